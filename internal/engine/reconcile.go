package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Records is the books at one moment.
type Records map[placement.PodUID]*Record

// Reconciled says what Reconcile changed.
type Reconciled struct{ Released, Adopted []placement.PodUID }

// Reconcile brings the books into line with an inventory: it releases the pods that
// are gone, adopts those that run without a grant, and follows their containers.
// One failure does not stop the rest.
//
// It skips jobs, pods whose devices are being prepared, and pods whose records are
// not as they were before the inventory was taken, unless before is nil.
func (e *Engine) Reconcile(ctx context.Context, inventory decide.Inventory, before Records) (done Reconciled, err error) {
	if err := inventory.Validate(); err != nil {
		return done, err
	}
	observed := inventory.ByPod()
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		now := tx.Records()
		skip := func(uid placement.PodUID) bool {
			return e.isBusy(now[uid]) || before != nil && !decide.Same(before[uid], now[uid])
		}
		// What is given back comes first, so that adoption can use it.
		var faults []error
		for _, g := range tx.State().Grants() {
			uid := g.Request.UID
			switch {
			case skip(uid):
			case !inventory.Complete || observed[uid].Active():
				faults = append(faults, e.followContainers(tx, uid, observed[uid], inventory.Complete))
			default:
				if err := e.release(tx, uid); err != nil {
					return err
				}
				done.Released = append(done.Released, uid)
			}
		}
		var orphans []decide.Observed
		for _, r := range inventory.Pods {
			if !skip(r.UID) && decide.NeedsAdoption(tx.State(), observed[r.UID], e.adoptOptions(tx)) {
				orphans = append(orphans, observed[r.UID])
			}
		}
		done.Adopted, err = e.adopt(tx, orphans)
		faults = append(faults, err)
		for _, uid := range done.Adopted {
			faults = append(faults, e.followContainers(tx, uid, observed[uid], inventory.Complete))
		}
		if err := errors.Join(faults...); err != nil || !inventory.Complete || !tx.Lost().Containers {
			return err
		}
		// The lost lines may have held memory accounts too.
		return tx.Commit(ledger.Entry{Memory: e.decider.Accounts(tx.State()), Rebuilt: Loss{Containers: true}})
	})
	return done, err
}

// isBusy reports whether a record, which may be nil, is another call's or command's to change.
func (e *Engine) isBusy(record *Record) bool {
	return record != nil && (record.Job != nil || e.turns.isTaken(record.Grant.Request.UID) && len(e.unallocated(record)) > 0)
}

func (e *Engine) adoptOptions(tx *ledger.Tx) decide.AdoptOptions {
	return decide.AdoptOptions{MoveMemory: e.moveMemory, Lost: tx.Lost().Containers}
}

// Improve gives the running pods of an inventory more of what they are owed, in its
// order, and returns those that got some.
func (e *Engine) Improve(ctx context.Context, inventory decide.Inventory) (improved []placement.PodUID, err error) {
	observed := inventory.ByPod()
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for _, r := range inventory.Pods {
			record := tx.Pod(r.UID)
			if record == nil || e.isBusy(record) {
				continue
			}
			change := e.improve(tx, record.Grant, observed[r.UID])
			if change.IsZero() {
				continue
			}
			if _, err := e.commitRunning(tx, []placement.Change{change}, observed); err != nil {
				return err
			}
			improved = append(improved, r.UID)
		}
		return nil
	})
	return improved, err
}

func (e *Engine) improve(tx *ledger.Tx, old *placement.Grant, pod decide.Observed) placement.Change {
	// The decision has no error.
	change, _ := e.heedingUse(tx.Books, old.Request.UID, func(s *placement.State) (placement.Change, error) {
		return e.decider.Improve(s, old, pod, e.adoptOptions(tx)), nil
	})
	return change
}

// Adopt books one pod, and never refuses it.
func (e *Engine) Adopt(ctx context.Context, request placement.Request, containers []decide.Container) (*placement.Grant, error) {
	inventory := decide.Inventory{Pods: []placement.Request{request}, Containers: containers}
	if err := errors.Join(request.Validate(), inventory.Validate()); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(containers, func(c decide.Container) bool { return c.Pod != request.UID }); i >= 0 {
		return nil, fmt.Errorf("container %q is of pod %q, not %q", containers[i].Name, containers[i].Pod, request.UID)
	}
	observed := inventory.ByPod()
	pod := observed[request.UID]
	var grant *placement.Grant
	err := e.ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		old := tx.State().Grant(request.UID)
		if old == nil || decide.NeedsAdoption(tx.State(), pod, e.adoptOptions(tx)) {
			_, err = e.adopt(tx, []decide.Observed{pod})
		} else if change := e.improve(tx, old, pod); !change.IsZero() {
			_, err = e.commitRunning(tx, []placement.Change{change}, observed)
		}
		if err == nil {
			err = e.followContainers(tx, request.UID, pod, false)
		}
		grant = tx.State().Grant(request.UID)
		return err
	})
	if err != nil {
		return nil, err
	}
	return grant, nil
}

func (e *Engine) adopt(tx *ledger.Tx, orphans []decide.Observed) (adopted []placement.PodUID, fault error) {
	var valid []decide.Observed
	observed := map[placement.PodUID]decide.Observed{}
	for _, pod := range orphans {
		if err := pod.Request.Validate(); err != nil {
			fault = errors.Join(fault, err)
			continue
		}
		valid = append(valid, pod)
		observed[pod.Request.UID] = pod
	}
	if len(valid) == 0 {
		return nil, fault
	}
	changes, err := e.decider.Adopt(tx.State(), valid, e.adoptOptions(tx))
	if err == nil && len(changes) > 0 {
		adopted, err = e.commitRunning(tx, changes, observed)
	}
	return adopted, errors.Join(fault, err)
}

// commitRunning stores grants that were made for running pods, and returns their UIDs.
func (e *Engine) commitRunning(
	tx *ledger.Tx, changes []placement.Change, observed map[placement.PodUID]decide.Observed,
) (pods []placement.PodUID, err error) {
	var releases, entries []ledger.Entry
	blocked := false
	for _, change := range changes {
		entry := tx.Entry(change)
		// A running container has its run options already.
		for _, allocation := range deviceAllocations(change.Grant) {
			if observed[change.Pod].Runs(allocation.Container) && !hasAllocation(entry.Pod, allocation) {
				allocation.Adopted = true
				entry.Pod.Allocations = append(entry.Pod.Allocations, allocation)
			}
		}
		entries = append(entries, entry)
		releases = append(releases, ledger.Entry{UID: change.Pod})
		pods = append(pods, change.Pod)
		blocked = blocked || tx.State().Check(change) != nil
	}
	// An old grant is in the way of a new one when two pods have changed places.
	if blocked {
		entries = append(releases, entries...)
	}
	after, err := tx.After(entries)
	if err != nil {
		return nil, err
	}
	entries = append(entries, ledger.Entry{Memory: e.decider.Accounts(after)})
	if err := e.commitHoused(tx, e.adoptionRehoming(tx.State(), changes), entries...); err != nil {
		return nil, err
	}
	return pods, nil
}

// followContainers brings a pod's IDs and init containers up to date.
func (e *Engine) followContainers(tx *ledger.Tx, uid placement.PodUID, pod decide.Observed, complete bool) error {
	record := tx.Pod(uid)
	next := record.With(record.Grant)
	next.Runs = slices.DeleteFunc(next.Runs, func(run ledger.Run) bool {
		return complete && !slices.ContainsFunc(pod.Containers, func(c decide.Container) bool { return c.ID == run.ID })
	})
	for _, c := range pod.Containers {
		if _, _, known := tx.Container(c.ID); known || record.Grant.Index(c.Name) < 0 {
			continue
		}
		// The last ID answers for the container, so one that has ended goes first.
		at := 0
		if c.Running {
			at = len(next.Runs)
		}
		next.Runs = slices.Insert(next.Runs, at, ledger.Run{ID: c.ID, Container: c.Name})
	}
	if !slices.Equal(next.Runs, record.Runs) {
		if err := tx.Commit(ledger.Entry{UID: uid, Pod: next}); err != nil {
			return err
		}
	}
	return e.finishAll(tx, uid, pod.Ended(record.Grant.Request.Containers))
}
