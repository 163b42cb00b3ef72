package berth

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// AddContainer binds the runtime's ID to a container, and finishes the init
// containers before it. It returns ErrNotAllocated unless Allocate or Admit has
// succeeded, whatever the policy. Calling it again changes nothing.
func (m *Manager) AddContainer(pod placement.PodUID, container string, id containermap.ID) error {
	if id == "" {
		return errors.New("the container ID is empty")
	}
	return m.ledger.Update(func(tx *ledger.Tx) error {
		record, index, err := m.allocated(tx.Books, pod, container)
		if err != nil {
			return err
		}
		if owner, name, known := tx.Container(id); known && (owner != pod || name != container) {
			return fmt.Errorf("ID %q already names container %q of pod %q", id, name, owner)
		} else if !known {
			next := record.With(record.Grant)
			next.Runs = append(next.Runs, ledger.Run{ID: id, Container: container})
			if err := tx.Commit(ledger.Entry{UID: pod, Pod: next}); err != nil {
				return err
			}
		}
		return m.finishAll(tx, pod, record.Grant.Request.Containers[:index])
	})
}

// finishAll finishes those of the containers that are init containers.
func (m *Manager) finishAll(tx *ledger.Tx, pod placement.PodUID, containers []placement.Container) error {
	for _, c := range containers {
		if c.Role != placement.Init || c.Name == Reservation {
			continue
		}
		if err := tx.Commit(tx.Entry(m.placer.Finish(tx.State(), pod, c.Name))); err != nil {
			return err
		}
	}
	return nil
}

// RemoveContainer forgets an ID, if it is known. It frees nothing: the container
// may be started again, or have a successor already. Finish and Release do that.
func (m *Manager) RemoveContainer(id containermap.ID) error {
	return m.ledger.Update(func(tx *ledger.Tx) error {
		pod, _, known := tx.Container(id)
		if !known {
			return nil
		}
		next := tx.Pod(pod).With(tx.Pod(pod).Grant)
		next.Runs = slices.DeleteFunc(next.Runs, func(run ledger.Run) bool { return run.ID == id })
		return tx.Commit(ledger.Entry{UID: pod, Pod: next})
	})
}

// Containers returns a copy of the map between IDs and containers.
func (m *Manager) Containers() (*containermap.Map, error) {
	return view(m, func(b *ledger.Books) (*containermap.Map, error) { return b.Containers(), nil })
}

// allocated returns a pod's record and a container's position in its grant.
func (m *Manager) allocated(b *ledger.Books, pod placement.PodUID, container string) (*ledger.Pod, int, error) {
	record := b.Pod(pod)
	if record == nil {
		return nil, 0, fmt.Errorf("%w to container %q of pod %q: call Allocate or Admit first", ErrNotAllocated, container, pod)
	}
	name := record.Grant.Request.String()
	index := record.Grant.Index(container)
	if index < 0 {
		return nil, 0, fmt.Errorf("%w to container %q: the grant of pod %q has none of that name", ErrNotAllocated, container, name)
	}
	if slices.ContainsFunc(m.unallocated(record), func(a ledger.Allocation) bool { return a.Container == container }) {
		return nil, 0, fmt.Errorf("%w to container %q of pod %q: Allocate has not yet prepared its devices", ErrNotAllocated, container, name)
	}
	return record, index, nil
}
