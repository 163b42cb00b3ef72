// Package deviceplugin hosts Kubernetes device plugins (API v1beta1) where no
// kubelet does. It follows what they offer and makes the calls to them; which
// devices a container gets is decided elsewhere.
package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const (
	// SocketName is where, in Options.Dir, plugins expect a kubelet.
	SocketName = "kubelet.sock"

	defaultWait    = 30 * time.Second
	defaultTimeout = 10 * time.Second
	defaultGrace   = 5 * time.Minute
	// preStartFactor makes the API's 30 s out of the default timeout.
	preStartFactor = 3
	tick           = 250 * time.Millisecond
)

// Options configures a Host. A zero duration means the default.
type Options struct {
	// Dir holds the registration socket and the plugins' own.
	Dir string
	// WatchDir, if set, is searched for the sockets of plugins that do not call in.
	WatchDir string
	// StateDir, if set, is an existing folder in which the catalog is kept.
	StateDir string
	// Timeout bounds each call to a plugin. Wait is how long after the host's
	// start, or a plugin's leaving, Await waits for it. Grace is how long its
	// devices stay listed.
	Timeout, Wait, Grace time.Duration
	// Changed gets each new catalog, one at a time, before Catalog and Await see it.
	Changed func(Catalog)
	Logger  *slog.Logger
}

// Host accepts plugins and follows their devices. It holds no lock while it
// calls a plugin, so one that hangs delays no other.
type Host struct {
	options  Options
	waiting  waiting
	listener *unixsock.Listener
	server   *grpc.Server
	ctx      context.Context
	cancel   context.CancelCauseFunc
	tasks    sync.WaitGroup
	stopOnce sync.Once
	dirty    chan struct{}

	mu sync.Mutex
	// plugins has each resource's connected plugins, oldest first.
	plugins map[placement.Resource][]*plugin
	offers  Catalog
	// published is what Changed last got, and replaced is closed when it is outdated.
	published Catalog
	replaced  chan struct{}
}

var errStopped = errors.New("the device plugin host has stopped")

// Start listens for plugins. It fails, having changed nothing, if a kubelet or
// another host listens in the folder.
func Start(options Options) (*Host, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	listener, err := claim(options.Dir)
	if err != nil {
		return nil, err
	}
	h := &Host{
		options: options, waiting: waiting{time.Now(), options.Wait}, listener: listener, server: grpc.NewServer(grpc.WaitForHandlers(true)),
		dirty: make(chan struct{}, 1), plugins: map[placement.Resource][]*plugin{}, offers: Catalog{}, replaced: make(chan struct{}),
	}
	h.ctx, h.cancel = context.WithCancelCause(context.Background())
	h.expectStored()
	h.publish()
	api.RegisterRegistrationServer(h.server, &registrar{host: h})
	h.tasks.Go(func() {
		if err := h.server.Serve(listener); err != nil {
			h.cancel(fmt.Errorf("the device plugin host cannot accept plugins: %w", err))
		}
	})
	h.tasks.Go(h.run)
	return h, nil
}

func (o *Options) complete() (err error) {
	switch {
	case o.Dir == "":
		return errors.New("device plugins need a folder for their sockets")
	case o.Timeout < 0 || o.Wait < 0 || o.Grace < 0:
		return errors.New("a length of time for device plugins is negative")
	}
	// Other processes find the sockets by the paths in the catalog.
	if o.Dir, err = filepath.Abs(o.Dir); err == nil && o.WatchDir != "" {
		o.WatchDir, err = filepath.Abs(o.WatchDir)
	}
	if o.WatchDir == o.Dir {
		return fmt.Errorf("%s cannot be both the device plugins' folder and the watched one, as the first is emptied of sockets", o.Dir)
	}
	o.Timeout, o.Wait, o.Grace = cmp.Or(o.Timeout, defaultTimeout), cmp.Or(o.Wait, defaultWait), cmp.Or(o.Grace, defaultGrace)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return err
}

// claim listens in the folder. It first removes the plugins' sockets, which is
// how they learn that they must register again.
func claim(dir string) (*unixsock.Listener, error) {
	path := filepath.Join(dir, SocketName)
	if err := unixsock.Vacate(path); errors.Is(err, unixsock.ErrInUse) {
		return nil, fmt.Errorf("a kubelet or another berth already hosts the device plugins: %w", err)
	} else if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if entry.Type() != fs.ModeSocket || entry.Name() == SocketName {
			continue
		}
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return unixsock.Listen(path)
}

// expectStored lists the last host's plugins as away.
func (h *Host) expectStored() {
	stored, err := readStored(h.options.StateDir)
	if err != nil {
		h.options.Logger.Warn("devices are unknown until their plugins register", "error", err)
	}
	for _, offer := range stored.Offers {
		if !offer.Gone {
			h.offers[offer.Resource] = offer.left(h.waiting.Started)
		}
	}
}

// Stop closes the socket and leaves the plugins. Calling it again does nothing.
func (h *Host) Stop() {
	h.stopOnce.Do(func() {
		h.cancel(errStopped)
		h.server.Stop()
		h.tasks.Wait()
	})
}

// Err returns why the host takes no more plugins, or nil while it does.
func (h *Host) Err() error { return context.Cause(h.ctx) }

// Catalog returns what the plugins offer.
func (h *Host) Catalog() Catalog {
	catalog, _ := h.latest()
	return catalog
}

func (h *Host) latest() (catalog Catalog, replaced <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.published, h.replaced
}

// Await returns once a resource's plugin is there, or has had its time to come.
func (h *Host) Await(ctx context.Context, resource placement.Resource) error {
	for {
		catalog, replaced := h.latest()
		left := h.waiting.left(catalog[resource])
		if left <= 0 {
			return nil
		}
		select {
		case <-replaced:
		case <-time.After(left):
		case <-h.ctx.Done():
			return h.Err()
		case <-ctx.Done():
			return fmt.Errorf("the device plugin of %s has not registered yet: %w", resource, ctx.Err())
		}
	}
}

// run publishes changes, and does what goes by the clock.
func (h *Host) run() {
	ticker, watcher := time.NewTicker(tick), newWatcher(h)
	defer ticker.Stop()
	for {
		select {
		case <-h.ctx.Done():
			h.withdraw()
			return
		case <-h.dirty:
			h.publish()
		case <-ticker.C:
			if h.listener.Displaced() {
				// Two hosts would grant each device twice, so the newcomer gets them.
				h.cancel(fmt.Errorf("another program, perhaps a kubelet, has removed or replaced %s", h.listener.Addr()))
				continue
			}
			h.expire()
			h.restore()
			watcher.scan()
		}
	}
}

// withdraw makes sure that no device is granted once nobody follows its health.
func (h *Host) withdraw() {
	if err := h.Err(); !errors.Is(err, errStopped) {
		h.options.Logger.Error("no more devices of plugins are granted until berth is restarted", "error", err)
	}
	h.mu.Lock()
	clear(h.plugins)
	for resource := range h.offers {
		h.elect(resource)
	}
	h.mu.Unlock()
	h.publish()
}

// restore writes the catalog again if it has been lost, as with its whole folder.
func (h *Host) restore() {
	if _, err := os.Lstat(CatalogPath(h.options.StateDir)); h.options.StateDir != "" && errors.Is(err, fs.ErrNotExist) {
		_ = h.Catalog().store(h.options.StateDir, h.listener.Addr().String(), h.waiting) // The next tick tries again.
	}
}

func (h *Host) expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for resource, offer := range h.offers {
		if !offer.Present() && !offer.Gone && time.Since(offer.Away) >= h.options.Grace {
			gone := *offer
			gone.Gone, gone.Devices = true, nil
			h.set(&gone)
			h.options.Logger.Warn("a resource is gone, as its device plugin has not come back", "resource", resource)
		}
	}
}

// set is called with mu held. Changes that pile up are published as one.
func (h *Host) set(offer *Offer) {
	h.offers[offer.Resource] = offer
	select {
	case h.dirty <- struct{}{}:
	default:
	}
}

func (h *Host) publish() {
	h.mu.Lock()
	catalog := maps.Clone(h.offers)
	h.mu.Unlock()
	if h.options.Changed != nil {
		h.options.Changed(catalog)
	}
	if h.options.StateDir != "" {
		socket := h.listener.Addr().String()
		if h.Err() != nil {
			socket = ""
		}
		if err := catalog.store(h.options.StateDir, socket, h.waiting); err != nil {
			h.options.Logger.Warn("`berth run` will not see the devices of plugins", "error", err)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.replaced)
	h.published, h.replaced = catalog, make(chan struct{})
}
