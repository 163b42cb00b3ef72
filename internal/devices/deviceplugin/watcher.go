package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const longestRetry = 30 * time.Second

// watcher registers the plugins whose sockets appear in a folder. It looks again
// and again instead of asking for events, which can be lost, and which end when
// the folder is made anew.
type watcher struct {
	host    *Host
	sockets map[string]watched
	// trouble is the last failure to read the folder, which is logged once.
	trouble string
}

type watched struct {
	file   fs.FileInfo
	forget context.CancelFunc
}

func newWatcher(h *Host) *watcher { return &watcher{host: h, sockets: map[string]watched{}} }

func (w *watcher) scan() {
	h := w.host
	if h.options.WatchDir == "" {
		return
	}
	found, err := FindSockets(h.options.WatchDir, h.options.Dir)
	if err != nil && err.Error() != w.trouble {
		w.trouble = err.Error()
		h.options.Logger.Warn("cannot look for device plugins", "error", err)
	}
	for path, known := range w.sockets {
		if file, ok := found[path]; ok && !unixsock.Same(known.file, file) || !ok && err == nil {
			known.forget()
			delete(w.sockets, path)
		}
	}
	for path, file := range found {
		if _, known := w.sockets[path]; !known {
			ctx, forget := context.WithCancel(h.ctx)
			w.sockets[path] = watched{file, forget}
			h.tasks.Go(func() { h.attend(ctx, path) })
		}
	}
}

// FindSockets searches a tree, but for hidden files and the folder skip.
func FindSockets(root, skip string) (map[string]fs.FileInfo, error) {
	found := map[string]fs.FileInfo{}
	var fault error
	// The slash makes the walk follow a root that is a link.
	top := root + string(filepath.Separator)
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // It returns what this does.
		switch {
		case err != nil:
			if !errors.Is(err, fs.ErrNotExist) {
				fault = cmp.Or(fault, err)
			}
		case path != top && strings.HasPrefix(entry.Name(), ".") || path == skip:
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type() == fs.ModeSocket:
			if file, err := entry.Info(); err == nil {
				found[path] = file
			}
		}
		return nil
	})
	return found, fault
}

// errNotOurs ends the attempts on a socket until it is made anew.
var errNotOurs = errors.New("not a device plugin that berth can host")

// attend keeps the plugin behind one socket registered until ctx ends.
func (h *Host) attend(ctx context.Context, path string) {
	for delay := tick; ; delay = min(2*delay, longestRetry) {
		p, err := h.enrol(ctx, path)
		switch {
		case errors.Is(err, errNotOurs):
			return
		case err == nil:
			began := time.Now()
			select {
			case <-p.done:
			case <-ctx.Done():
				p.disconnect()
			}
			if time.Since(began) > longestRetry {
				delay = tick
			}
		case delay == 2*tick && ctx.Err() == nil: // The first try often comes before the plugin serves.
			h.options.Logger.Warn("cannot register a plugin, and will go on trying", "socket", path, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// enrol asks a socket who is there, connects, and tells the plugin the outcome.
func (h *Host) enrol(ctx context.Context, path string) (*plugin, error) {
	conn, err := unixsock.Dial(path)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)
	var info *registration.PluginInfo
	if err := within(ctx, h.options.Timeout, func(ctx context.Context) (err error) {
		info, err = client.GetInfo(ctx, &registration.InfoRequest{})
		return err
	}); err != nil {
		return nil, fmt.Errorf("GetInfo: %w", err)
	}
	if info.GetType() != registration.DevicePlugin {
		return nil, errNotOurs // Storage and DRA drivers share the folder, and exit when refused.
	}
	tell := func(refusal error) error {
		outcome := &registration.RegistrationStatus{PluginRegistered: refusal == nil}
		if refusal != nil {
			outcome.Error = refusal.Error()
		}
		return within(ctx, h.options.Timeout, func(ctx context.Context) error {
			_, err := client.NotifyRegistrationStatus(ctx, outcome)
			return err
		})
	}
	endpoint := cmp.Or(info.GetEndpoint(), path)
	refusal := errors.Join(checkVersions(info.GetSupportedVersions()...), CheckResource(info.GetName()))
	if !filepath.IsAbs(endpoint) {
		refusal = errors.Join(refusal, fmt.Errorf("endpoint %.80q is not an absolute path", endpoint))
	}
	if refusal != nil {
		h.options.Logger.Warn("a device plugin is refused", "socket", path, "error", errors.Join(refusal, tell(refusal)))
		return nil, errNotOurs
	}
	p, err := h.connect(ctx, placement.Resource(info.GetName()), endpoint)
	if err != nil {
		return nil, errors.Join(err, tell(err))
	}
	if err := tell(nil); err != nil {
		p.disconnect()
		return nil, fmt.Errorf("NotifyRegistrationStatus: %w", err)
	}
	return p, nil
}
