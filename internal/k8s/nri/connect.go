package nri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"

	containerdlog "github.com/containerd/log"
	"github.com/containerd/nri/pkg/stub"
	"github.com/containerd/ttrpc"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/k8s/cri"
)

// Plugins are called in the order of their index. As the last, berth sees what
// the others have set, and can step aside instead of failing the request.
const (
	pluginName  = "berth"
	pluginIndex = "99"
)

// Link is a lasting connection to the runtime.
type Link struct {
	socket  string
	handler Handler
	await   func(context.Context) (cri.Identity, error)
	log     *slog.Logger
	restart chan struct{}
}

// silenceTransport keeps ttrpc from writing lines of its own, in another format, when a connection ends.
var silenceTransport = sync.OnceFunc(func() { containerdlog.L.Logger.SetOutput(io.Discard) })

// NewLink returns a link that Run brings up. await returns the runtime once connecting to it does no harm.
func NewLink(socket string, handler Handler, await func(context.Context) (cri.Identity, error), log *slog.Logger) *Link {
	silenceTransport()
	return &Link{socket, handler, await, log, make(chan struct{}, 1)}
}

// Run connects, and does so again whenever the connection ends, until ctx does or await fails.
func (l *Link) Run(ctx context.Context) error {
	var pause backoff.Pause
	for {
		runtime, err := l.await(ctx)
		if err != nil {
			return err
		}
		p := &plugin{handler: l.handler, runtime: runtime}
		err = l.serve(ctx, p)
		l.handler.Disconnected()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if p.synchronized.Load() {
			pause.Reset()
		}
		l.log.Warn("no connection to the runtime's NRI, so new containers start unpinned", "socket", l.socket, "error", err)
		pause.Wait(ctx)
	}
}

// Resynchronize connects anew, which is the only way to be sent every container again.
func (l *Link) Resynchronize() {
	select {
	case l.restart <- struct{}{}:
	default:
	}
}

func (l *Link) serve(ctx context.Context, p *plugin) error {
	// This connection is about to show every container.
	select {
	case <-l.restart:
	default:
	}
	raw, err := new(net.Dialer).DialContext(ctx, "unix", l.socket)
	if err != nil {
		return err
	}
	// Calls are ended only once the connection is closed: an error in a reply would fail a container.
	calls, endCalls := context.WithCancel(context.WithoutCancel(ctx))
	var underWay gate
	defer underWay.shut()
	defer endCalls()
	defer raw.Close()
	connected, disconnect := context.WithCancelCause(ctx)
	defer disconnect(nil)
	conn := &watchedConn{raw, disconnect}
	s, err := stub.New(p, stub.WithLogger(stubLog{l.log}), stub.WithConnection(conn),
		stub.WithPluginName(pluginName), stub.WithPluginIdx(pluginIndex),
		stub.WithTTRPCOptions(nil, []ttrpc.ServerOpt{ttrpc.WithUnaryServerInterceptor(underWay.pass)}))
	if err != nil {
		return err
	}
	// Start never returns if the runtime dies between registration and
	// configuration, so the connection is watched instead.
	go func() {
		if err := s.Start(calls); err != nil {
			disconnect(err)
		}
	}()
	select {
	case <-connected.Done():
		return context.Cause(connected)
	case <-l.restart:
		// The connection serves until another can follow at once.
		if _, err := l.await(connected); err != nil {
			return cmp.Or(context.Cause(connected), err)
		}
		return errors.New("berth closed it to learn of containers that it had missed")
	}
}

// gate keeps a connection's calls from outlasting it.
type gate struct {
	mu     sync.RWMutex
	isShut bool
}

func (g *gate) pass(ctx context.Context, request ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, call ttrpc.Method) (any, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.isShut {
		return nil, net.ErrClosed
	}
	return call(ctx, request)
}

// shut returns when the calls under way have.
func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isShut = true
}

// watchedConn tells when reading has failed.
type watchedConn struct {
	net.Conn
	disconnect context.CancelCauseFunc
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil {
		c.disconnect(errors.New("the runtime closed it: it has stopped, or berth took too long to answer"))
	}
	return n, err
}

// stubLog keeps the stub's messages for debugging. Its failures come back as errors.
type stubLog struct{ log *slog.Logger }

func (s stubLog) Debugf(ctx context.Context, format string, args ...any) {
	s.log.DebugContext(ctx, "nri: "+fmt.Sprintf(format, args...))
}

func (s stubLog) Infof(ctx context.Context, format string, args ...any) {
	s.Debugf(ctx, format, args...)
}

func (s stubLog) Warnf(ctx context.Context, format string, args ...any) {
	s.Debugf(ctx, format, args...)
}

func (s stubLog) Errorf(ctx context.Context, format string, args ...any) {
	s.Debugf(ctx, format, args...)
}
