package berth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// DeviceCapacity is what a Kubernetes node would report of its devices.
type DeviceCapacity struct {
	// Capacity counts the devices of each resource, and Allocatable the healthy
	// ones, held or not. None is healthy while its plugin is away.
	Capacity, Allocatable placement.Amounts
	// Gone lists, sorted, the resources whose plugins have been away for the grace
	// period. They are in neither count.
	Gone []placement.Resource
	// Reset is Fresh: capacity that was published before this start is stale, and
	// should be set to zero.
	Reset bool
	// HostErr says why the Manager no longer hosts plugins, or is nil.
	HostErr error
}

// DeviceCapacity counts the devices of every source.
func (m *Manager) DeviceCapacity() (DeviceCapacity, error) {
	c := DeviceCapacity{Capacity: placement.Amounts{}, Allocatable: placement.Amounts{}}
	if m.sources.feed != nil {
		c.HostErr = m.sources.feed.Err()
	}
	// The lock keeps the sources and the state in step.
	m.configuring.Lock()
	defer m.configuring.Unlock()
	sources := m.sources.now()
	for _, resource := range slices.Sorted(maps.Keys(sources)) {
		if sources[resource].Gone {
			c.Gone = append(c.Gone, resource)
		} else {
			c.Capacity[resource], c.Allocatable[resource] = 0, 0
		}
	}
	return view(m, func(b *ledger.Books) (DeviceCapacity, error) {
		c.Reset = b.Fresh()
		for _, resource := range b.State().Resources() {
			stocks := b.State().Devices(resource)
			if len(stocks) == 0 {
				continue
			}
			c.Capacity[resource], c.Allocatable[resource] = int64(len(stocks)), 0
			for i := range stocks {
				if !stocks[i].Unhealthy {
					c.Allocatable[resource]++
				}
			}
		}
		return c, nil
	})
}

// PreStart readies a container's devices, where their plugins ask for that. Call
// it once before each start of the container and never while it runs, as a
// plugin may reset the device. It waits for a plugin that has just left or not
// yet come. If a plugin fails and no container of the pod has been added, the
// pod is released.
func (m *Manager) PreStart(ctx context.Context, pod placement.PodUID, container string) error {
	if m.readOnly {
		return ErrReadOnly
	}
	a, err := m.Assignment(pod, container)
	if err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(a.Devices)) {
		if err = m.sources.awaitKnown(ctx, resource); err == nil {
			err = m.sources.now().PreStart(ctx, resource, a.Devices[resource])
		}
		if err != nil {
			return errors.Join(fmt.Errorf("ready %s for container %q of pod %q: %w", resource, container, pod, err), m.releaseUnused(pod))
		}
	}
	return nil
}

func (m *Manager) releaseUnused(pod placement.PodUID) error {
	return m.ledger.Update(func(tx *ledger.Tx) error {
		if record := tx.Pod(pod); record == nil || len(record.Runs) > 0 || record.Job != nil {
			return nil
		}
		return m.release(tx, pod)
	})
}

// newDeviceNeeds returns, by resource, how many devices containers ask for
// beyond those that they hold or that are fixed.
func (m *Manager) newDeviceNeeds(pod placement.PodUID, containers []placement.Container) (placement.Amounts, error) {
	return view(m, func(b *ledger.Books) (placement.Amounts, error) {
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

// preferDevices takes the plugins' choice among the devices that are as good as
// those just granted, and returns the pod's record. The grant holds its first
// choice meanwhile, and keeps that if another pod has taken the plugin's.
func (m *Manager) preferDevices(ctx context.Context, before, after *ledger.Pod) (*ledger.Pod, error) {
	sources := m.sources.now()
	if !sources.Prefers(after.Grant) || before == after && len(m.unallocated(after)) == 0 {
		return after, nil
	}
	var inUse []placement.ContainerGrant
	if before != nil && before != after {
		inUse = before.Grant.Containers
	} else {
		// The daemon commits its own decisions, and a crash can cut a grant short.
		for _, a := range after.Allocations {
			inUse = append(inUse, placement.ContainerGrant{Devices: map[placement.Resource][]placement.DeviceID{a.Resource: a.IDs}})
		}
	}
	state, err := m.Snapshot()
	if err != nil {
		return after, err
	}
	preferred, err := sources.Prefer(ctx, state, after.Grant, inUse)
	if err != nil || preferred == after.Grant {
		return after, err
	}
	uid := after.Grant.Request.UID
	err = m.ledger.Update(func(tx *ledger.Tx) error {
		if !sameStored(tx.State().Grant(uid), after.Grant) || !devices.Available(tx.State(), after.Grant, preferred) {
			return nil
		}
		if err := tx.Commit(tx.Entry(placement.Change{Pod: uid, Grant: preferred})); err != nil {
			return err
		}
		after = tx.Pod(uid)
		return nil
	})
	return after, err
}
