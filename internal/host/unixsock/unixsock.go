// Package unixsock listens on and dials the Unix sockets of local gRPC services.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	probeTimeout = 2 * time.Second
	// maxPath is what sockaddr_un holds on Linux.
	maxPath = 107
	// maxMessage leaves room for plugins that list a device for each MiB of a GPU.
	maxMessage = 16 << 20
)

// ErrInUse means that another program listens on the socket.
var ErrInUse = errors.New("another program is listening on it")

// Listener is a socket that only its owner can connect to.
type Listener struct {
	net.Listener
	path string
	file fs.FileInfo
}

// Listen makes the socket and its folder. It replaces a socket that a dead
// program has left, but no live one and no other kind of file.
func Listen(path string) (*Listener, error) {
	if err := Vacate(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: restrict}
	inner, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	l := &Listener{Listener: inner, path: path}
	if err = os.Chmod(path, 0o600); err == nil {
		l.file, err = os.Lstat(path)
	}
	if err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	inner.(*net.UnixListener).SetUnlinkOnClose(false)
	return l, nil
}

// Vacate removes the socket at path if it is certain that nobody listens there.
func Vacate(path string) error {
	// A leading @ would name an abstract socket, which has no owner or mode.
	if len(path) > maxPath || path == "" || path[0] == '@' {
		return fmt.Errorf("socket %q: the path must have 1 to %d bytes, and not begin with @", path, maxPath)
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	switch err := Probe(path); {
	case err == nil:
		return fmt.Errorf("socket %s: %w", path, ErrInUse)
	case !errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("cannot tell whether socket %s is in use: %w", path, err)
	}
	return os.Remove(path)
}

// Probe returns nil if a program listens on the socket.
func Probe(path string) error {
	conn, err := net.DialTimeout("unix", path, probeTimeout)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Displaced reports whether the path has been removed, or leads to another file.
func (l *Listener) Displaced() bool {
	now, err := os.Lstat(l.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !Same(l.file, now)
}

// Close removes the socket, unless another program has put its own there.
func (l *Listener) Close() error {
	var err error
	if !l.Displaced() {
		err = os.Remove(l.path)
	}
	return errors.Join(err, l.Listener.Close())
}

// Same reports whether two looks saw one socket. The time counts because a new
// socket often gets the inode of the one that it replaces.
func Same(a, b fs.FileInfo) bool { return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) }

// Dial returns a client that connects at its first call. The path is not read
// as a URL, so it may hold any character.
func Dial(path string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
		// A server that restarts is found again within a second.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}))
}
