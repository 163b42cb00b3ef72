package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Devices are prepared in one sequence, outside the ledger's lock: the grant is
// stored, plugins may swap its devices for equal ones, each is allocated and the
// answer stored, and before each start they are readied. Every step goes by what is
// missing, so it also completes a grant that a crash has cut short.

// Allocator prepares devices for a container, as a device plugin's Allocate does.
type Allocator interface {
	Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error)
}

// Prepare takes a container that has a grant through the whole sequence, and
// returns what to create it with. If it fails, Drop the container.
func (e *Engine) Prepare(ctx context.Context, pod placement.PodUID, container string) (Assignment, error) {
	keep := func(*placement.State) (placement.Change, error) { return placement.Change{}, nil }
	if _, err := e.regrant(ctx, pod, keep); err != nil {
		return Assignment{}, err
	}
	a, err := e.Allocate(ctx, pod, container)
	if err != nil {
		return Assignment{}, err
	}
	return a, e.PreStart(ctx, pod, container)
}

// allocateOrUndo completes the record after and returns it, or goes back to before.
func (e *Engine) allocateOrUndo(ctx context.Context, before, after *Record) (*Record, error) {
	storedEarlier := before == after
	after, revised, err := e.preferDevices(ctx, before, after)
	// The daemon may revise such a grant at any time. The plugin is then asked again,
	// for as long as ctx allows, and a failure has no change of this call's to undo.
	if storedEarlier && err == nil && revised != nil {
		return e.allocateOrUndo(ctx, revised, revised)
	}
	if storedEarlier {
		before = after
	}
	if missing := e.unallocated(after); err == nil && len(missing) > 0 {
		err = e.allocate(ctx, after.Grant, missing)
	}
	if err != nil {
		return nil, e.undoAfter(ctx, err, func(tx *ledger.Tx) error { return e.undoGrant(tx, before, after) })
	}
	return after, nil
}

// undoAfter cleans up after a failure, even one that was the end of ctx. A lock that
// could not be had in time is not waited for again.
func (e *Engine) undoAfter(ctx context.Context, failure error, undo func(*ledger.Tx) error) error {
	if !errors.Is(failure, ErrBusy) {
		ctx = context.WithoutCancel(ctx)
	}
	return errors.Join(failure, e.ledger.Update(ctx, undo))
}

// Allocate is Assignment with the run options of a container that was adopted, which
// it needs only now that it is created again.
func (e *Engine) Allocate(ctx context.Context, uid placement.PodUID, container string) (Assignment, error) {
	if e.allocator == nil {
		return e.Assignment(ctx, uid, container)
	}
	pod, err := Read(ctx, e, func(b *Books) (*Record, error) { return b.Pod(uid), nil })
	if err != nil {
		return Assignment{}, err
	}
	isUnknown := func(a ledger.Allocation) bool { return a.Adopted && a.Container == container }
	if pod != nil && slices.ContainsFunc(pod.Allocations, isUnknown) {
		own := slices.DeleteFunc(deviceAllocations(pod.Grant), func(a ledger.Allocation) bool { return a.Container != container })
		if err := e.allocate(ctx, pod.Grant, own); err != nil {
			return Assignment{}, err
		}
	}
	return e.Assignment(ctx, uid, container)
}

// PreStart readies a container's devices for one start. If a plugin fails and no
// container of the pod has been added, the pod is released.
func (e *Engine) PreStart(ctx context.Context, pod placement.PodUID, container string) error {
	if e.readOnly {
		return ErrReadOnly
	}
	a, err := e.Assignment(ctx, pod, container)
	if err != nil {
		return err
	}
	for _, resource := range slices.Sorted(maps.Keys(a.Devices)) {
		err := e.sources.awaitKnown(ctx, resource)
		if err == nil {
			err = e.sources.now().PreStart(ctx, resource, a.Devices[resource])
		}
		if err == nil {
			continue
		}
		err = fmt.Errorf("ready %s for container %q of pod %q: %w", resource, container, pod, err)
		return e.undoAfter(ctx, err, func(tx *ledger.Tx) error {
			if record := tx.Pod(pod); record == nil || len(record.Runs) > 0 || record.Job != nil {
				return nil
			}
			return e.release(tx, pod)
		})
	}
	return nil
}

// preferDevices takes the plugins' choice among the devices that are as good as
// those just granted, and returns the pod's record. The grant holds its first
// choice meanwhile, and keeps that if another pod has taken the plugin's. If another
// call has changed the grant, nothing is taken and revised is the new record.
func (e *Engine) preferDevices(ctx context.Context, before, after *Record) (pod, revised *Record, err error) {
	sources := e.sources.now()
	if !sources.Prefers(after.Grant) || before == after && len(e.unallocated(after)) == 0 {
		return after, nil, nil
	}
	var inUse []placement.ContainerGrant
	if before != nil && before != after {
		inUse = before.Grant.Containers
	} else {
		// The grant was stored earlier, so only its allocations tell what is in use.
		for _, a := range after.Allocations {
			inUse = append(inUse, placement.ContainerGrant{Devices: map[placement.Resource][]placement.DeviceID{a.Resource: a.IDs}})
		}
	}
	state, err := e.Snapshot(ctx)
	if err != nil {
		return after, nil, err
	}
	preferred, err := sources.Prefer(ctx, state, after.Grant, inUse)
	if err != nil || preferred == after.Grant {
		return after, nil, err
	}
	uid := after.Grant.Request.UID
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if !decide.Same(tx.State().Grant(uid), after.Grant) {
			revised = tx.Pod(uid)
			return nil
		}
		if !devices.Available(tx.State(), after.Grant, preferred) {
			return nil
		}
		if err := e.commit(tx, placement.Change{Pod: uid, Grant: preferred}); err != nil {
			return err
		}
		after = tx.Pod(uid)
		return nil
	})
	return after, revised, err
}

// deviceAllocations lists the allocations that a grant needs, without options.
func deviceAllocations(g *placement.Grant) []ledger.Allocation {
	var needed []ledger.Allocation
	for i := range g.Containers {
		c, spec := &g.Containers[i], &g.Request.Containers[i]
		if c.Returned || len(c.Devices) == 0 || spec.Name == decide.Reservation {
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
func (e *Engine) unallocated(pod *Record) []ledger.Allocation {
	if e.allocator == nil {
		return nil
	}
	return slices.DeleteFunc(deviceAllocations(pod.Grant), func(a ledger.Allocation) bool { return hasAllocation(pod, a) })
}

func hasAllocation(pod *Record, a ledger.Allocation) bool {
	return slices.ContainsFunc(pod.Allocations, func(stored ledger.Allocation) bool {
		return stored.Container == a.Container && stored.Resource == a.Resource
	})
}

// allocate asks for the run options of some devices, and stores them.
func (e *Engine) allocate(ctx context.Context, g *placement.Grant, allocations []ledger.Allocation) error {
	for i := range allocations {
		a := &allocations[i]
		fixed := g.Request.Containers[g.Index(a.Container)].FixedDevices[a.Resource]
		chosen := slices.DeleteFunc(slices.Clone(a.IDs), func(id placement.DeviceID) bool { return slices.Contains(fixed, id) })
		options, err := e.allocator.Allocate(ctx, a.Resource, chosen)
		if err != nil {
			return fmt.Errorf("allocate %s for container %q of pod %q: %w", a.Resource, a.Container, g.Request.String(), err)
		}
		a.Options.Merge(options)
	}
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error { return e.storeAllocations(tx, g, allocations) })
}

func (e *Engine) storeAllocations(tx *ledger.Tx, g *placement.Grant, allocations []ledger.Allocation) error {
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
		next = next.With(now.Grant)
		if len(e.unallocated(next)) == 0 {
			return tx.Commit(ledger.Entry{UID: uid, Pod: next})
		}
	}
	return fmt.Errorf("%w: pod %q lost its devices while they were being prepared", ErrNotAllocated, g.Request.String())
}

func (e *Engine) undoGrant(tx *ledger.Tx, before, after *Record) error {
	uid := after.Grant.Request.UID
	now := tx.Pod(uid)
	switch {
	case now == nil || len(e.unallocated(now)) == 0 && !decide.Same(now, after):
		// Another call has released or completed it.
		return nil
	case before != nil && before != after:
		restored := now.With(before.Grant)
		restored.Allocations = before.Allocations
		// The IDs of containers that the change had dropped come back with them.
		dropped := slices.DeleteFunc(slices.Clone(before.Runs), func(run ledger.Run) bool { return after.Grant.Index(run.Container) >= 0 })
		restored.Runs = append(dropped, restored.Runs...)
		return e.commitHoused(tx, decide.Rehoming{}, ledger.Entry{UID: uid, Pod: restored})
	case len(now.Runs) > 0 || len(now.Allocations) > 0 || now.Job != nil:
		// Something may be running on it.
		return nil
	}
	return e.release(tx, uid)
}
