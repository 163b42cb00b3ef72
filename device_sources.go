package berth

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
)

// DeviceSource makes a Manager the machine's device manager. Package
// [github.com/berth/berth/device/host] makes one, and is apart so that
// only those who host device plugins link gRPC and the kubelet's API. The zero
// value leaves the Manager with Options.Devices alone.
type DeviceSource devices.Opener

// sourcing is the part of a Manager that follows its DeviceSource.
type sourcing struct {
	// feed is nil without one.
	feed devices.Feed
	// current is replaced under Manager.configuring.
	current atomic.Pointer[devices.Sources]
	// stale is set while the state has not taken current.
	stale atomic.Bool
	// fallback is the caller's allocator, for the resources that have no source.
	fallback DeviceAllocator
}

// startSources needs the ledger, which has made and checked the state folder.
func (m *Manager) startSources(source DeviceSource, stateDir string) (err error) {
	opener := devices.Opener(source)
	if opener.IsZero() || m.pinsNothing() {
		return nil
	}
	m.sources.fallback, m.allocator = m.allocator, &m.sources
	m.sources.feed, err = opener.Open(devices.Consumer{StateDir: stateDir, ReadOnly: m.readOnly, Logger: m.log, Take: m.takeSources})
	return err
}

func (s *sourcing) now() devices.Sources {
	if current := s.current.Load(); current != nil {
		return *current
	}
	return nil
}

func (s *sourcing) stop() {
	if s.feed != nil {
		s.feed.Stop()
	}
}

func (m *Manager) takeSources(sources devices.Sources) {
	m.configuring.Lock()
	defer m.configuring.Unlock()
	if len(m.sources.now())+len(sources) > 0 {
		m.sources.current.Store(&sources)
		m.rebaseOnSources()
	}
}

// rebaseOnSources is called with configuring held.
func (m *Manager) rebaseOnSources() {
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
		if m.rebaseOnSources(); m.sources.stale.Load() {
			return errors.New("the list of devices is out of date, and the state cannot be read to renew it")
		}
	}
	return nil
}

// awaitSources is awaitDevices for the devices that containers newly ask for.
func (m *Manager) awaitSources(ctx context.Context, pod placement.PodUID, containers ...placement.Container) error {
	if m.sources.feed == nil {
		return nil
	}
	needs, err := m.newDeviceNeeds(pod, containers)
	if err != nil {
		return err
	}
	return m.awaitDevices(ctx, needs)
}

// awaitDevices gives the sources of devices their time to come, and refuses if a
// plugin stays away.
func (m *Manager) awaitDevices(ctx context.Context, needs placement.Amounts) error {
	if m.sources.feed == nil || len(needs) == 0 {
		return nil
	}
	if err := m.sources.feed.Refresh(); err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(needs)) {
		if err := m.sources.feed.Await(ctx, resource, m.hasDevicesOf(resource)); err != nil {
			return err
		}
		if err := m.sources.now().Absent(resource, needs[resource]); err != nil {
			return err
		}
	}
	return m.catchUpSources()
}

func (m *Manager) hasDevicesOf(resource placement.Resource) bool {
	m.configuring.Lock()
	defer m.configuring.Unlock()
	return m.sources.now()[resource] != nil || slices.ContainsFunc(m.config.Devices, func(d placement.Device) bool { return d.Resource == resource })
}

// Allocate implements DeviceAllocator.
func (s *sourcing) Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	if s.now()[resource] == nil && s.fallback != nil {
		return s.fallback.Allocate(ctx, resource, ids)
	}
	if err := s.awaitKnown(ctx, resource); err != nil {
		return device.RunOptions{}, err
	}
	return s.now().Allocate(ctx, resource, ids)
}

// awaitKnown waits for a resource's plugin, if it has ever had one.
func (s *sourcing) awaitKnown(ctx context.Context, resource placement.Resource) error {
	if s.feed == nil {
		return nil
	}
	return s.feed.Await(ctx, resource, true)
}
