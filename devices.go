package berth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// DeviceAllocator prepares devices for a container, as a device plugin's
// Allocate does. The Manager calls it after the decision and outside its lock,
// once for each container and resource, and stores the answer with the grant.
// If it fails the grant is undone. Fixed devices are not passed to it.
type DeviceAllocator interface {
	Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error)
}

// deviceAllocations lists the allocations that a grant needs, without options.
func deviceAllocations(g *placement.Grant) []ledger.Allocation {
	var needed []ledger.Allocation
	for i := range g.Containers {
		c, spec := &g.Containers[i], &g.Request.Containers[i]
		if c.Returned || len(c.Devices) == 0 || spec.Name == Reservation {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
			if ids := c.Devices[resource]; len(ids) > len(spec.FixedDevices[resource]) {
				needed = append(needed, ledger.Allocation{Container: spec.Name, Resource: resource, IDs: ids})
			}
		}
	}
	return needed
}

// unallocated lists the allocations that a pod still lacks.
func (m *Manager) unallocated(pod *ledger.Pod) []ledger.Allocation {
	if m.allocator == nil {
		return nil
	}
	return slices.DeleteFunc(deviceAllocations(pod.Grant), func(a ledger.Allocation) bool { return hasAllocation(pod, a) })
}

func hasAllocation(pod *ledger.Pod, a ledger.Allocation) bool {
	return slices.ContainsFunc(pod.Allocations, func(stored ledger.Allocation) bool {
		return stored.Container == a.Container && stored.Resource == a.Resource
	})
}

// prepareDevices completes the record after and returns it, or goes back to before.
func (m *Manager) prepareDevices(ctx context.Context, before, after *ledger.Pod) (*ledger.Pod, error) {
	after, err := m.preferDevices(ctx, before, after)
	if err == nil {
		err = m.allocateDevices(ctx, after)
	}
	if err != nil {
		err = errors.Join(err, m.ledger.Update(func(tx *ledger.Tx) error { return m.undoGrant(tx, before, after) }))
	}
	return after, err
}

// allocateDevices goes by what is missing, so it also completes a grant that a
// crash cut short.
func (m *Manager) allocateDevices(ctx context.Context, pod *ledger.Pod) error {
	allocations := m.unallocated(pod)
	if len(allocations) == 0 {
		return nil
	}
	if err := m.askAllocator(ctx, pod.Grant, allocations); err != nil {
		return err
	}
	return m.ledger.Update(func(tx *ledger.Tx) error { return m.storeAllocations(tx, pod.Grant, allocations) })
}

// assignmentToCreate is Assignment with the run options of a container that was
// adopted, which it needs only now that it is created again.
func (m *Manager) assignmentToCreate(ctx context.Context, uid placement.PodUID, container string) (Assignment, error) {
	if m.allocator == nil {
		return m.Assignment(uid, container)
	}
	isUnknown := func(a ledger.Allocation) bool { return a.Adopted && a.Container == container }
	pod, err := view(m, func(b *ledger.Books) (*ledger.Pod, error) { return b.Pod(uid), nil })
	if err != nil || pod == nil || !slices.ContainsFunc(pod.Allocations, isUnknown) {
		return m.Assignment(uid, container)
	}
	answers := slices.DeleteFunc(deviceAllocations(pod.Grant), func(a ledger.Allocation) bool { return a.Container != container })
	if err = m.askAllocator(ctx, pod.Grant, answers); err == nil {
		err = m.ledger.Update(func(tx *ledger.Tx) error { return m.storeAllocations(tx, pod.Grant, answers) })
	}
	if err != nil {
		return Assignment{}, err
	}
	return m.Assignment(uid, container)
}

func (m *Manager) askAllocator(ctx context.Context, g *placement.Grant, allocations []ledger.Allocation) error {
	for i := range allocations {
		a := &allocations[i]
		fixed := g.Request.Containers[g.Index(a.Container)].FixedDevices[a.Resource]
		chosen := slices.DeleteFunc(slices.Clone(a.IDs), func(id placement.DeviceID) bool { return slices.Contains(fixed, id) })
		options, err := m.allocator.Allocate(ctx, a.Resource, chosen)
		if err != nil {
			return fmt.Errorf("allocate %s for container %q of pod %q: %w", a.Resource, a.Container, g.Request.String(), err)
		}
		a.Options.Merge(options)
	}
	return nil
}

func (m *Manager) storeAllocations(tx *ledger.Tx, g *placement.Grant, allocations []ledger.Allocation) error {
	uid := g.Request.UID
	if now := tx.Pod(uid); now != nil {
		next := now.With(now.Grant)
		for _, a := range allocations {
			next.Allocations = slices.DeleteFunc(next.Allocations, func(stored ledger.Allocation) bool {
				return stored.Adopted && stored.Container == a.Container && stored.Resource == a.Resource
			})
			if !hasAllocation(next, a) {
				next.Allocations = append(next.Allocations, a)
			}
		}
		// With drops those for devices that the pod has lost in the meantime.
		if next = next.With(now.Grant); len(m.unallocated(next)) == 0 {
			return tx.Commit(ledger.Entry{UID: uid, Pod: next})
		}
	}
	return fmt.Errorf("%w: pod %q lost its devices while they were being prepared", ErrNotAllocated, g.Request.String())
}

func (m *Manager) undoGrant(tx *ledger.Tx, before, after *ledger.Pod) error {
	uid := after.Grant.Request.UID
	now := tx.Pod(uid)
	switch {
	case now == nil || len(m.unallocated(now)) == 0 && !sameStored(now, after):
		// Another call has released or completed it.
		return nil
	case before != nil && before != after:
		restored := now.With(before.Grant)
		restored.Allocations = before.Allocations
		// The IDs of containers that the change had dropped come back with them.
		dropped := slices.DeleteFunc(slices.Clone(before.Runs), func(run ledger.Run) bool { return after.Grant.Index(run.Container) >= 0 })
		restored.Runs = append(dropped, restored.Runs...)
		return tx.Commit(ledger.Entry{UID: uid, Pod: restored})
	case len(now.Runs) > 0 || len(now.Allocations) > 0 || now.Job != nil:
		// Something may be running on it.
		return nil
	}
	return m.release(tx, uid)
}

// turns lets one call at a time work on a pod, and keeps no other pod waiting.
type turns struct {
	mu   sync.Mutex
	busy map[placement.PodUID]chan struct{}
}

func (t *turns) isTaken(pod placement.PodUID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.busy[pod] != nil
}

func (t *turns) take(ctx context.Context, pod placement.PodUID) (done func(), err error) {
	for {
		t.mu.Lock()
		over, busy := t.busy[pod]
		if !busy {
			break
		}
		t.mu.Unlock()
		select {
		case <-over:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.busy == nil {
		t.busy = map[placement.PodUID]chan struct{}{}
	}
	over := make(chan struct{})
	t.busy[pod] = over
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.busy, pod)
		close(over)
	}, nil
}
