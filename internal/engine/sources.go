package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
)

// sourcing is the part of an Engine that follows its DeviceSource.
type sourcing struct {
	// feed is nil without one.
	feed devices.Feed
	// current is replaced under Engine.configuring.
	current atomic.Pointer[devices.Sources]
	// stale is set while the state has not taken current.
	stale atomic.Bool
	// retrying is set, under Engine.configuring, while another attempt at that is planned.
	retrying bool
	// fallback is the caller's allocator, for the resources that have no source.
	fallback Allocator
}

// startSources needs the ledger, which has made and checked the state folder.
func (e *Engine) startSources(opener devices.Opener, stateDir string) (err error) {
	if opener.IsZero() || e.Placement() == decide.Noop {
		return nil
	}
	e.sources.fallback = e.allocator
	e.allocator = &e.sources
	e.sources.feed, err = opener.Open(devices.Consumer{StateDir: stateDir, ReadOnly: e.readOnly, Logger: e.log, Take: e.takeSources})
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

const rebaseTimeout = 250 * time.Millisecond

func (e *Engine) takeSources(sources devices.Sources) {
	e.configuring.Lock()
	defer e.configuring.Unlock()
	if len(e.sources.now())+len(sources) > 0 {
		e.sources.current.Store(&sources)
		e.rebaseSoonLocked()
	}
}

// rebaseSoonLocked waits for a busy ledger in short spells, as creations wait behind this lock.
func (e *Engine) rebaseSoonLocked() {
	ctx, cancel := context.WithTimeout(context.Background(), rebaseTimeout)
	defer cancel()
	if !errors.Is(e.rebaseLocked(ctx), ErrBusy) || e.sources.retrying {
		return
	}
	e.sources.retrying = true
	time.AfterFunc(time.Second, func() {
		e.configuring.Lock()
		defer e.configuring.Unlock()
		e.sources.retrying = false
		e.rebaseSoonLocked()
	})
}

func (e *Engine) rebaseLocked(ctx context.Context) error {
	empty, err := e.emptyState(e.config)
	if err == nil {
		err = e.ledger.Rebase(ctx, empty)
	}
	e.sources.stale.Store(err != nil)
	if err != nil && !errors.Is(err, ErrClosed) {
		e.log.Warn("cannot take the new list of devices", "error", err)
	}
	return err
}

// catchUpSources makes sure that nothing is granted from an outdated list.
func (e *Engine) catchUpSources(ctx context.Context) error {
	if e.sources.stale.Load() {
		e.configuring.Lock()
		defer e.configuring.Unlock()
		if err := e.rebaseLocked(ctx); err != nil {
			return fmt.Errorf("the list of devices is out of date, and the state cannot be read to renew it: %w", err)
		}
	}
	return nil
}

// AwaitDevicesOf is AwaitDevices for the devices that containers newly ask for.
func (e *Engine) AwaitDevicesOf(ctx context.Context, pod placement.PodUID, containers ...placement.Container) error {
	if e.sources.feed == nil {
		return nil
	}
	needs, err := e.newDeviceNeeds(ctx, pod, containers)
	if err != nil {
		return err
	}
	return e.AwaitDevices(ctx, needs)
}

// AwaitDevices gives the sources of devices their time to come, and refuses if a
// plugin stays away.
func (e *Engine) AwaitDevices(ctx context.Context, needs placement.Amounts) error {
	if e.sources.feed == nil || len(needs) == 0 {
		return nil
	}
	if err := e.sources.feed.Refresh(); err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(needs)) {
		if err := e.sources.feed.Await(ctx, resource, e.hasDevicesOf(resource)); err != nil {
			return err
		}
		if err := e.sources.now().Absent(resource, needs[resource]); err != nil {
			return err
		}
	}
	return e.catchUpSources(ctx)
}

func (e *Engine) hasDevicesOf(resource placement.Resource) bool {
	e.configuring.Lock()
	defer e.configuring.Unlock()
	return e.sources.now()[resource] != nil || slices.ContainsFunc(e.config.Devices, func(d placement.Device) bool { return d.Resource == resource })
}

// Allocate implements Allocator.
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

// newDeviceNeeds returns, by resource, how many devices containers ask for
// beyond those that they hold or that are fixed.
func (e *Engine) newDeviceNeeds(ctx context.Context, pod placement.PodUID, containers []placement.Container) (placement.Amounts, error) {
	return Read(ctx, e, func(b *Books) (placement.Amounts, error) {
		needs, grant := placement.Amounts{}, b.State().Grant(pod)
		for _, c := range containers {
			for resource, amount := range c.Requests {
				had := len(c.FixedDevices[resource])
				if grant != nil && grant.Index(c.Name) >= 0 {
					had = max(had, len(grant.Containers[grant.Index(c.Name)].Devices[resource]))
				}
				if more := amount - int64(had); resource.IsDevice() && more > 0 {
					needs[resource] += more
				}
			}
		}
		return needs, nil
	})
}

// DeviceCapacity is as package berth describes it.
type DeviceCapacity struct {
	Capacity, Allocatable placement.Amounts
	Gone                  []placement.Resource
	HostErr               error
}

// DeviceCapacity counts the devices of every source. It needs no ledger.
func (e *Engine) DeviceCapacity() DeviceCapacity {
	c := DeviceCapacity{Capacity: placement.Amounts{}, Allocatable: placement.Amounts{}}
	if e.sources.feed != nil {
		c.HostErr = e.sources.feed.Err()
	}
	// The lock keeps the sources and the state in step.
	e.configuring.Lock()
	defer e.configuring.Unlock()
	sources := e.sources.now()
	for _, resource := range slices.Sorted(maps.Keys(sources)) {
		if sources[resource].Gone {
			c.Gone = append(c.Gone, resource)
		} else {
			c.Capacity[resource], c.Allocatable[resource] = 0, 0
		}
	}
	for _, d := range e.Idle().AllDevices() {
		healthy := c.Allocatable[d.Resource]
		if !d.Unhealthy {
			healthy++
		}
		c.Capacity[d.Resource]++
		c.Allocatable[d.Resource] = healthy
	}
	return c
}
