package berth

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Report says what Reconcile changed.
type Report struct {
	Released []placement.PodUID
	Adopted  []placement.PodUID
	Updated  []containermap.ID
}

// Reconcile squares the state with what the runtime lists, and the running
// containers with the state. It
//
//   - releases pods that are neither listed nor running, if the list is complete;
//   - adopts listed pods that run without a grant, as Adopt does;
//   - learns and forgets container IDs, and finishes init containers that have ended;
//   - updates each running container whose cpuset is not its Assignment.
//
// When nothing differs it writes nothing, to the disk or to the runtime. A pod
// whose grant changes while the list is being made, or whose devices are being
// prepared, is left for the next call, and the jobs of `berth run` are left alone.
// One failure does not stop the rest.
func (m *Manager) Reconcile(ctx context.Context, runtime Runtime) (Report, error) {
	if m.readOnly {
		return Report{}, ErrReadOnly
	}
	before, err := view(m, func(b *ledger.Books) (records, error) { return recordsOf(b), nil })
	if err != nil {
		return Report{}, err
	}
	inventory, err := runtime.List(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("list containers: %w", err)
	}
	if err := inventory.validate(); err != nil {
		return Report{}, err
	}
	report, err := m.square(inventory, before)
	faults := []error{err}
	m.followMachine(nil)
	// If adoption has failed, a container without a grant may be rightly pinned.
	strays := inventory.Complete && err == nil
	for _, c := range inventory.Containers {
		if ctx.Err() != nil {
			return report, errors.Join(append(faults, ctx.Err())...)
		}
		updated, err := m.enforce(ctx, runtime, c, strays)
		if updated {
			report.Updated = append(report.Updated, c.ID)
		}
		faults = append(faults, err)
	}
	return report, errors.Join(faults...)
}

// records is the books at one moment.
type records map[placement.PodUID]*ledger.Pod

func recordsOf(b *ledger.Books) records {
	all := records{}
	for _, pod := range b.Pods() {
		all[pod.Grant.Request.UID] = pod
	}
	return all
}

// square brings the books into line with an inventory. It skips the pods whose
// records are not as they were before the inventory was taken, unless that is nil.
func (m *Manager) square(inventory Inventory, before records) (report Report, err error) {
	seen := inventory.byPod()
	err = m.ledger.Update(func(tx *ledger.Tx) error {
		now := recordsOf(tx.Books)
		skip := func(uid placement.PodUID) bool {
			return now[uid] != nil && (now[uid].Job != nil || m.turns.isTaken(uid) && len(m.unallocated(now[uid])) > 0) ||
				before != nil && !sameStored(before[uid], now[uid])
		}
		// What is given back comes first, so that adoption can use it.
		var faults []error
		for _, g := range tx.State().Grants() {
			switch uid := g.Request.UID; {
			case skip(uid):
			case !inventory.Complete || seen[uid].request != nil || seen[uid].anyRunning():
				faults = append(faults, m.squareContainers(tx, uid, seen[uid], inventory.Complete))
			default:
				if err := m.release(tx, uid); err != nil {
					return err
				}
				report.Released = append(report.Released, uid)
			}
		}
		var orphans []sighting
		for _, r := range inventory.Pods {
			if !skip(r.UID) && needsAdoption(tx.Books, seen[r.UID]) {
				orphans = append(orphans, seen[r.UID])
			}
		}
		report.Adopted, err = m.adopt(tx, orphans)
		for _, uid := range report.Adopted {
			faults = append(faults, m.squareContainers(tx, uid, seen[uid], inventory.Complete))
		}
		if err = errors.Join(append(faults, err)...); err != nil || !inventory.Complete {
			return err
		}
		return m.markRebuilt(tx)
	})
	return report, err
}

// markRebuilt ends a loss. The lost lines may have held memory accounts too.
func (m *Manager) markRebuilt(tx *ledger.Tx) error {
	if !tx.Lost().Containers {
		return nil
	}
	return tx.Commit(ledger.Entry{Memory: m.memoryAccounts(tx.State()), Rebuilt: ledger.Loss{Containers: true}})
}

// squareContainers brings a pod's IDs and init containers up to date.
func (m *Manager) squareContainers(tx *ledger.Tx, uid placement.PodUID, seen sighting, complete bool) error {
	record := tx.Pod(uid)
	next := record.With(record.Grant)
	next.Runs = slices.DeleteFunc(next.Runs, func(run ledger.Run) bool {
		return complete && !slices.ContainsFunc(seen.containers, func(c Container) bool { return c.ID == run.ID })
	})
	for _, c := range seen.containers {
		if _, _, known := tx.Container(c.ID); known || record.Grant.Index(c.Name) < 0 {
			continue
		}
		// The last ID answers for the container, so one that has ended goes first.
		at := 0
		if c.State == Running {
			at = len(next.Runs)
		}
		next.Runs = slices.Insert(next.Runs, at, ledger.Run{ID: c.ID, Container: c.Name})
	}
	if !slices.Equal(next.Runs, record.Runs) {
		if err := tx.Commit(ledger.Entry{UID: uid, Pod: next}); err != nil {
			return err
		}
	}
	return m.finishAll(tx, uid, seen.ended(record.Grant.Request.Containers))
}

// enforce updates one container if it differs from its assignment. The state
// can change during the update, so it looks again afterwards.
func (m *Manager) enforce(ctx context.Context, runtime Runtime, c Container, strays bool) (updated bool, err error) {
	const attempts = 3
	if c.State != Running || m.pinsNothing() {
		return false, nil
	}
	for range attempts {
		want, err := view(m, func(b *ledger.Books) (*Assignment, error) { return m.correction(b, c, strays), nil })
		if want == nil {
			return updated, err
		}
		if err := runtime.Update(ctx, c.ID, *want); err != nil {
			return updated, fmt.Errorf("update container %q of pod %q: %w", c.Name, c.Pod, err)
		}
		updated, c.CPUs, c.MemoryNodes = true, want.CPUs, want.MemoryNodes
	}
	return true, nil
}

// correction returns what a container must be set to, or nil if it is right. A
// stray is a container whose pod has no grant; it belongs in the shared pool.
func (m *Manager) correction(b *ledger.Books, c Container, strays bool) *Assignment {
	s, record := b.State(), b.Pod(c.Pod)
	want := Assignment{CPUs: m.sharedCPUs(s)}
	switch {
	case record == nil && !strays:
		return nil
	case record != nil && record.Grant.Index(c.Name) >= 0:
		want = m.assignment(s, record, record.Grant.Index(c.Name))
	}
	rightCPUs := c.CPUs.Equal(want.CPUs) || c.CPUs.IsZero() && want.CPUs.Equal(s.Machine().CPUs)
	rightMemory := want.MemoryNodes.IsZero() || want.MemoryNodes.Equal(memoryNodesOf(s, &c))
	if rightCPUs && rightMemory {
		return nil
	}
	return &want
}
