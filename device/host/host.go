// Package host lets a [berth.Manager] take its devices from Kubernetes device
// plugins (API v1beta1) and from CDI specs, on a machine where no kubelet does.
//
// A resource's devices come from its plugin, or else from CDI specs, or else from
// the Manager's Options.Devices. In the first two cases an entry of Options.Devices
// with a device's id adds its PCI address and nodes.
//
// Unlike package berth, it links gRPC and k8s.io/kubelet.
package host

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/placement"
)

// Options says where devices come from. No folder is assumed.
type Options struct {
	// PluginDir is where device plugins register and keep their sockets. Unchanged
	// plugins use /var/lib/kubelet/device-plugins. berth.Start fails if a kubelet
	// listens there, and otherwise removes the sockets in it, as a kubelet does.
	PluginDir string
	// WatchDir is also searched for plugins' sockets, as the kubelet searches
	// /var/lib/kubelet/plugins_registry. It needs PluginDir.
	WatchDir string
	// CDIDirs are folders of CDI specs, such as /etc/cdi and /var/run/cdi.
	CDIDirs []string

	// Timeout bounds a call to a plugin, and is 10 s when zero. PreStartContainer
	// gets three times as long.
	Timeout time.Duration
	// Wait is how long after the Manager's start, or after a plugin has left, a
	// request waits for it. It is 30 s when zero.
	Wait time.Duration
	// Grace is how long a plugin's devices count as capacity after it has left. It
	// is five minutes when zero.
	Grace time.Duration
}

// Source returns the value for berth.Options.DeviceSource. The host starts and
// stops with the Manager. A read-only Manager hosts nothing, and sees the devices
// that the host on its state folder had when it started.
func Source(options Options) berth.DeviceSource {
	options.CDIDirs = slices.Clone(options.CDIDirs)
	return berth.DeviceSource(devices.NewOpener(options.open))
}

// feed implements devices.Feed.
type feed struct {
	consumer devices.Consumer
	cdiDirs  []string
	// host is nil without plugins, and for a read-only Manager.
	host *deviceplugin.Host

	// mu guards the rest, and keeps the calls to the consumer in order.
	mu      sync.Mutex
	catalog deviceplugin.Catalog
	specs   *cdi.Specs
}

func (o Options) open(consumer devices.Consumer) (devices.Feed, error) {
	f := &feed{consumer: consumer, cdiDirs: o.CDIDirs}
	err := f.Refresh()
	switch {
	case err != nil:
	case consumer.ReadOnly:
		catalog, _, err := deviceplugin.ReadCatalog(consumer.StateDir)
		if err != nil {
			consumer.Logger.Warn("the devices of plugins are left out", "error", err)
		}
		f.takeCatalog(catalog)
	case o.PluginDir != "" || o.WatchDir != "":
		f.host, err = deviceplugin.Start(deviceplugin.Options{
			Dir: o.PluginDir, WatchDir: o.WatchDir, StateDir: consumer.StateDir,
			Timeout: o.Timeout, Wait: o.Wait, Grace: o.Grace, Changed: f.takeCatalog, Logger: consumer.Logger,
		})
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (f *feed) takeCatalog(catalog deviceplugin.Catalog) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.catalog = catalog
	f.consumer.Take(catalog.Over(f.specs.Sources()))
}

// Refresh follows the CDI specs, which are often generated some time after boot.
func (f *feed) Refresh() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	specs, err := cdi.Load(f.cdiDirs)
	if err != nil || maps.EqualFunc(f.specs.Devices(), specs.Devices(), devices.Equal) && slices.Equal(f.specs.Warnings(), specs.Warnings()) {
		return err
	}
	for _, warning := range specs.Warnings() {
		f.consumer.Logger.Warn(warning)
	}
	f.specs = specs
	f.consumer.Take(f.catalog.Over(specs.Sources()))
	return nil
}

func (f *feed) Await(ctx context.Context, resource placement.Resource, hasAnother bool) error {
	if f.host == nil || hasAnother && f.host.Catalog()[resource] == nil {
		return nil
	}
	return f.host.Await(ctx, resource)
}

func (f *feed) Err() error {
	if f.host == nil {
		return nil
	}
	return f.host.Err()
}

func (f *feed) Stop() {
	if f.host != nil {
		f.host.Stop()
	}
}
