package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Assignment is what one container should run with now. It is the caller's to keep.
type Assignment struct {
	decide.Cpuset
	Memory     []placement.Block
	Devices    decide.Devices
	RunOptions device.RunOptions
}

// Assignment returns a container's, or ErrNotAllocated.
func (e *Engine) Assignment(ctx context.Context, pod placement.PodUID, container string) (Assignment, error) {
	return Read(ctx, e, func(b *Books) (Assignment, error) {
		record, index, err := e.allocated(b, pod, container)
		if err != nil {
			return Assignment{}, err
		}
		return e.assignment(b.State(), record, index), nil
	})
}

func (e *Engine) assignment(s *placement.State, record *Record, index int) Assignment {
	g := record.Grant
	a, c := Assignment{Cpuset: e.Placement().Desired(s, g, index)}, &g.Containers[index]
	if !c.Returned {
		a.Memory = slices.Clone(c.Memory)
	}
	// An init container that is run again has its devices if the pod still holds them all.
	if c.Returned && !stillHolds(s, g.Request.UID, c) {
		return a
	}
	a.Devices = decide.CloneDevices(c.Devices)
	for _, allocation := range record.Allocations {
		if allocation.Container == g.Request.Containers[index].Name {
			a.RunOptions.Merge(allocation.Options)
		}
	}
	return a
}

func stillHolds(s *placement.State, pod placement.PodUID, c *placement.ContainerGrant) bool {
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if stock, _ := s.Device(resource, id); stock.Holder != pod {
				return false
			}
		}
	}
	return true
}

// allocated returns a pod's record and a container's position in its grant.
func (e *Engine) allocated(b *Books, pod placement.PodUID, container string) (*Record, int, error) {
	record := b.Pod(pod)
	if record == nil {
		return nil, 0, fmt.Errorf("%w to container %q of pod %q: call Allocate or Admit first", ErrNotAllocated, container, pod)
	}
	name, index := record.Grant.Request.String(), record.Grant.Index(container)
	if index < 0 {
		return nil, 0, fmt.Errorf("%w to container %q: the grant of pod %q has none of that name", ErrNotAllocated, container, name)
	}
	if slices.ContainsFunc(e.unallocated(record), func(a ledger.Allocation) bool { return a.Container == container }) {
		return nil, 0, fmt.Errorf("%w to container %q of pod %q: Allocate has not yet prepared its devices", ErrNotAllocated, container, name)
	}
	return record, index, nil
}

// AddContainer binds the runtime's ID to a container, and finishes the init
// containers before it.
func (e *Engine) AddContainer(ctx context.Context, pod placement.PodUID, container string, id containermap.ID) error {
	if id == "" {
		return errors.New("the container ID is empty")
	}
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		record, index, err := e.allocated(tx.Books, pod, container)
		if err != nil {
			return err
		}
		owner, name, known := tx.Container(id)
		if known && (owner != pod || name != container) {
			return fmt.Errorf("ID %q already names container %q of pod %q", id, name, owner)
		}
		if !known {
			next := record.With(record.Grant)
			next.Runs = append(next.Runs, ledger.Run{ID: id, Container: container})
			if err := tx.Commit(ledger.Entry{UID: pod, Pod: next}); err != nil {
				return err
			}
		}
		return e.finishAll(tx, pod, record.Grant.Request.Containers[:index])
	})
}

// finishAll finishes those of the containers that are init containers.
func (e *Engine) finishAll(tx *ledger.Tx, pod placement.PodUID, containers []placement.Container) error {
	for _, c := range containers {
		if c.Role != placement.Init || c.Name == decide.Reservation {
			continue
		}
		if err := e.commit(tx, e.decider.Finish(tx.State(), pod, c.Name)); err != nil {
			return err
		}
	}
	return nil
}

// RemoveContainer forgets an ID, if it is known. It frees nothing.
func (e *Engine) RemoveContainer(ctx context.Context, id containermap.ID) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		pod, _, known := tx.Container(id)
		if !known {
			return nil
		}
		next := tx.Pod(pod).With(tx.Pod(pod).Grant)
		next.Runs = slices.DeleteFunc(next.Runs, func(run ledger.Run) bool { return run.ID == id })
		return tx.Commit(ledger.Entry{UID: pod, Pod: next})
	})
}

// Correction returns what a running container must be set to, or nil if it is
// right. With strays set, one whose pod has no grant belongs in the shared pool.
func (e *Engine) Correction(ctx context.Context, c decide.Container, strays bool) (*Assignment, error) {
	return Read(ctx, e, func(b *Books) (*Assignment, error) {
		s, record := b.State(), b.Pod(c.Pod)
		var want Assignment
		switch {
		case e.Placement() == decide.Noop || record == nil && !strays:
			return nil, nil
		case record != nil && record.Grant.Index(c.Name) >= 0:
			want = e.assignment(s, record, record.Grant.Index(c.Name))
		default:
			want.CPUs = e.Placement().SharedPool(s, nil)
		}
		if want.Matches(s.Machine(), c.CPUs, c.MemoryNodes) {
			return nil, nil
		}
		want.LetGo(s.Machine(), c.CPUs, c.MemoryNodes)
		return &want, nil
	})
}
