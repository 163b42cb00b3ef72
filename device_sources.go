package berth

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/cdi"
	"github.com/berth/berth/internal/deviceplugin"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
)

// DeviceSources makes the Manager the machine's device manager. The zero value
// leaves it with Options.Devices alone.
//
// A resource's devices come from its plugin, or else from CDI specs, or else
// from Options.Devices. In the first two cases an entry of Options.Devices with
// a device's id adds its PCI address and nodes.
type DeviceSources struct {
	// PluginDir is where device plugins register and keep their sockets. Unchanged
	// plugins use /var/lib/kubelet/device-plugins. Start fails if a kubelet listens
	// there, and otherwise removes the sockets in it, as a kubelet does.
	PluginDir string
	// WatchDir is also searched for plugins' sockets, as the kubelet searches
	// /var/lib/kubelet/plugins_registry. It needs PluginDir.
	WatchDir string
	// CDIDirs are folders of CDI specs, such as /etc/cdi and /var/run/cdi.
	CDIDirs []string

	// Timeout bounds a call to a plugin, and is 10 s when zero. PreStartContainer
	// gets three times as long.
	Timeout time.Duration
	// Wait is how long after Start, or after a plugin has left, a request waits
	// for it. It is 30 s when zero.
	Wait time.Duration
	// Grace is how long a plugin's devices count as capacity after it has left. It
	// is five minutes when zero.
	Grace time.Duration
}

// sourcing is the part of a Manager that follows DeviceSources.
type sourcing struct {
	cdiDirs []string
	// host is nil without plugins, and in a read-only Manager.
	host *deviceplugin.Host
	// current is never nil, and is replaced under Manager.configuring.
	current atomic.Pointer[devices.Sources]
	// stale is set while the state has not taken current.
	stale atomic.Bool
	// fallback is the caller's allocator, for the resources that have no source.
	fallback DeviceAllocator
}

// startSources needs the ledger, which has made and checked the state folder.
func (m *Manager) startSources(from DeviceSources, stateDir string) (err error) {
	if m.pinsNothing() {
		return nil
	}
	m.sources.cdiDirs = slices.Clone(from.CDIDirs)
	if err := m.rereadCDI(); err != nil {
		return err
	}
	hosting := from.PluginDir != "" || from.WatchDir != ""
	if m.readOnly {
		catalog, _, err := deviceplugin.ReadCatalog(stateDir)
		if err != nil {
			m.log.Warn("the devices of plugins are left out", "error", err)
		}
		m.takeCatalog(catalog)
		return nil
	}
	if hosting || len(from.CDIDirs) > 0 {
		m.sources.fallback, m.allocator = m.allocator, &m.sources
	}
	if hosting {
		m.sources.host, err = deviceplugin.Start(deviceplugin.Options{
			Dir: from.PluginDir, WatchDir: from.WatchDir, StateDir: stateDir,
			Timeout: from.Timeout, Wait: from.Wait, Grace: from.Grace, Changed: m.takeCatalog, Logger: m.log,
		})
	}
	return err
}

func (s *sourcing) stop() {
	if s.host != nil {
		s.host.Stop()
	}
}

func (m *Manager) takeCatalog(catalog deviceplugin.Catalog) {
	m.configuring.Lock()
	defer m.configuring.Unlock()
	if old := m.sources.current.Load(); len(old.Plugins)+len(catalog) > 0 {
		m.replaceSources(&devices.Sources{Plugins: catalog, CDI: old.CDI})
	}
}

// rereadCDI follows the specs, which are often generated some time after boot.
func (m *Manager) rereadCDI() error {
	if len(m.sources.cdiDirs) == 0 {
		return nil
	}
	m.configuring.Lock()
	defer m.configuring.Unlock()
	specs, err := cdi.Load(m.sources.cdiDirs)
	if err != nil {
		return err
	}
	old := m.sources.current.Load()
	same := func(a, b []placement.Device) bool { return slices.EqualFunc(a, b, deviceplugin.SameDevice) }
	if old.CDI != nil && maps.EqualFunc(old.CDI.Devices(), specs.Devices(), same) && slices.Equal(old.CDI.Warnings(), specs.Warnings()) {
		return nil
	}
	for _, warning := range specs.Warnings() {
		m.log.Warn(warning)
	}
	m.replaceSources(&devices.Sources{Plugins: old.Plugins, CDI: specs})
	return nil
}

// replaceSources is called with configuring held.
func (m *Manager) replaceSources(sources *devices.Sources) {
	m.sources.current.Store(sources)
	empty, err := m.emptyState(m.config)
	if err == nil {
		err = m.ledger.Rebase(empty)
	}
	m.sources.stale.Store(err != nil)
	if err != nil {
		m.log.Warn("cannot take the new list of devices", "error", err)
	}
}

// catchUpSources makes sure that nothing is granted from an outdated list.
func (m *Manager) catchUpSources() error {
	if m.sources.stale.Load() {
		m.configuring.Lock()
		defer m.configuring.Unlock()
		if m.replaceSources(m.sources.current.Load()); m.sources.stale.Load() {
			return errors.New("the list of devices is out of date, and the state cannot be read to renew it")
		}
	}
	return nil
}

// awaitSources gives the sources of the devices that containers newly ask for
// their time to come, and refuses if a plugin stays away.
func (m *Manager) awaitSources(ctx context.Context, pod placement.PodUID, containers ...placement.Container) error {
	if m.sources.host == nil && len(m.sources.cdiDirs) == 0 {
		return nil
	}
	needs, err := m.newDeviceNeeds(pod, containers)
	if err != nil || len(needs) == 0 {
		return err
	}
	if err := m.rereadCDI(); err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(needs)) {
		if m.expectsPlugin(resource) {
			if err := m.sources.host.Await(ctx, resource); err != nil {
				return err
			}
		}
		if err := m.sources.current.Load().Absent(resource, needs[resource]); err != nil {
			return err
		}
	}
	return m.catchUpSources()
}

// expectsPlugin reports whether a resource is a plugin's, or nobody's so far.
func (m *Manager) expectsPlugin(resource placement.Resource) bool {
	sources := m.sources.current.Load()
	if m.sources.host == nil || sources.Has(resource) {
		return m.sources.host != nil && sources.Plugins[resource] != nil
	}
	m.configuring.Lock()
	defer m.configuring.Unlock()
	return !slices.ContainsFunc(m.config.Devices, func(d placement.Device) bool { return d.Resource == resource })
}

// Allocate implements DeviceAllocator.
func (s *sourcing) Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	if !s.current.Load().Has(resource) && s.fallback != nil {
		return s.fallback.Allocate(ctx, resource, ids)
	}
	if err := s.awaitKnown(ctx, resource); err != nil {
		return device.RunOptions{}, err
	}
	return s.current.Load().Allocate(ctx, resource, ids)
}

// awaitKnown waits for a resource's plugin, if it has ever had one.
func (s *sourcing) awaitKnown(ctx context.Context, resource placement.Resource) error {
	if s.host == nil || s.current.Load().Plugins[resource] == nil {
		return nil
	}
	return s.host.Await(ctx, resource)
}
