package daemon

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// This file is the allocator's work between events.

// round is what the loop needs to know after the grants have been looked after.
type round struct {
	// active is set while the runtime is there and the containers are berth's to set.
	active bool
	// idle is set unless a grant is still to be made, revised or released.
	idle bool
	// exclusive is the CPUs that pods hold.
	exclusive idset.Set
}

// revise fills the orders of the pods whose grants may be stale, and updates the targets.
func (a *allocator) revise(ctx context.Context) round {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if !a.seesLocked() || a.mode == standingBy {
		return round{idle: true}
	}
	a.recoverLocked(ctx)
	a.releaseEndedLocked(ctx, nil)
	a.desireLocked(ctx)
	if a.fillDueLocked(ctx, nil) {
		a.desireLocked(ctx)
	}
	// The kernel may have strayed from a grant, or come back to it.
	a.news.raise()
	r := round{active: true, idle: !a.behind && len(a.roster.Due()) == 0}
	for _, p := range a.roster.Pods {
		if p.Grant != nil {
			r.exclusive = r.exclusive.Union(p.Grant.CPUs())
		}
	}
	return r
}

// current reports whether no other process has changed the ledger.
func (a *allocator) current(ctx context.Context) bool {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	version, err := engine.Read(ctx, a.engine, func(b *engine.Books) (engine.Version, error) { return b.Version(), nil })
	a.warn("cannot read the ledger", err)
	return err == nil && (version == a.version || a.mode == standingBy)
}

// recoverLocked books again what the ledger has lost, or `berth release` has taken
// out of it, and makes up for what has timed out, before anything is decided.
func (a *allocator) recoverLocked(ctx context.Context) {
	lost, err := engine.Read(ctx, a.engine, func(b *engine.Books) (bool, error) {
		for uid, p := range a.roster.Pods {
			if p.Grant != nil && b.Pod(uid) == nil {
				return true, nil
			}
		}
		return b.Lost() != engine.Loss{}, nil
	})
	a.warn("cannot read the ledger", err)
	if lost || a.behind {
		a.reconcileLocked(ctx)
	}
}

// reconcileLocked frees the pods that have ended, and adopts those that run without a grant.
func (a *allocator) reconcileLocked(ctx context.Context) {
	a.behind = false
	a.recallLocked(ctx)
	a.listDevicesLocked(ctx)
	// The enforcer learns of new containers here, and says what they have.
	a.desireLocked(ctx)
	if a.mode == standingBy {
		return
	}
	cpusets := map[containermap.ID]nri.Settings{}
	for id, status := range a.enforcer.Statuses() {
		cpusets[id] = status.Sent
		// One that is being created has no pages, and gets its nodes in the reply.
		if c := a.roster.Containers[id]; c != nil && c.Confirmed() && status.KeepsMemory {
			c.Pages = status.Seen.MemoryNodes
			c.Pod.Stale = true
		}
	}
	a.releaseEndedLocked(ctx, nil)
	terms, lostJobs := a.termsLocked(), false
	inventory, err := engine.Read(ctx, a.engine, func(b *engine.Books) (decide.Inventory, error) {
		lostJobs = b.Lost().Jobs
		return a.roster.Inventory(b.State(), terms, cpusets, b.Lost().Containers), nil
	})
	if lostJobs {
		a.warn("cannot check on the jobs of berth run", a.jobs.Reclaim(ctx))
	}
	var done engine.Reconciled
	if err == nil {
		done, err = a.engine.Reconcile(ctx, inventory, nil)
	}
	a.retryLocked("cannot reconcile the ledger with what runs", err)
	if err == nil {
		// What is not booked by now has nothing to recover.
		for _, p := range a.roster.Pods {
			p.Grant = nil
		}
	}
	a.retryLocked("cannot replace offline CPUs", a.engine.ReplaceOffline(ctx))
	a.desireLocked(ctx)
	for _, uid := range done.Adopted {
		p := a.roster.Pods[uid]
		p.Stale = true
		a.metrics.Adoptions.Inc()
		a.log.Info(a.mode.would("adopt"), "pod", p.String())
		a.announceShortfallLocked(p, nil, p.Grant)
	}
}

// check compares the roster with the runtime's own list, and has everything read back.
// It returns the running containers that the roster lacks.
func (a *allocator) check(ctx context.Context) (unknown []containermap.ID, err error) {
	began := time.Now()
	listing, err := a.runtime.List(ctx)
	if ctx.Err() != nil {
		return nil, nil
	}
	a.warn("cannot check what runs", err)
	survey := a.surveyDevices(ctx, enforce.RetryInterval, a.wantsDevices() || !a.manifests.Listed())

	ctx, unlock := a.lock(ctx)
	defer unlock()
	a.listFault = err
	if err == nil {
		a.roster.Prune(listing, began, time.Now())
		unknown = a.roster.Unknown(listing)
	}
	a.roster.HearKubelet(survey.chosen, began)
	a.learnDevicesLocked(survey)
	a.reconcileLocked(ctx)
	for _, p := range a.roster.Pods {
		// A reservation ends with time, and nothing announces that memory is no longer in use.
		p.Stale = p.Stale || p.Grant != nil && (p.Grant.Index(decide.Reservation) >= 0 || decide.Owed(a.engine.Idle().Policy(), p.Grant))
	}
	maps.DeleteFunc(a.read, func(uid placement.PodUID, _ *apiserver.Pod) bool { return a.roster.Pods[uid] == nil })
	a.enforcer.Doubt(true)
	a.warn("cannot tidy the ledger", a.tidyLocked(ctx))
	return unknown, err
}

// tidyLocked removes the undo records of pods that ended while no daemon ran, and warns of conflicts.
func (a *allocator) tidyLocked(ctx context.Context) error {
	var removals []engine.Undo
	conflicts, err := engine.Read(ctx, a.engine, func(b *engine.Books) ([]placement.Conflict, error) {
		for _, undo := range b.Undos() {
			if uid, ofPod := engine.OwningPod(undo); ofPod && a.roster.Pods[uid] == nil {
				removals = append(removals, engine.Undo{Owner: undo.Owner})
			}
		}
		return b.State().Conflicts(), nil
	})
	if err != nil {
		return err
	}
	for _, conflict := range conflicts {
		switch conflict.Kind {
		case placement.MissingDevice: // The kubelet looks after its devices, and the host logs a plugin that is gone.
		case placement.UnhealthyDevice:
			a.log.Warn("a device that is held is not healthy; a container that is created anew gets another", "message", conflict.Message)
		default:
			a.log.Warn("a grant conflicts with the config or the machine, and stays until `berth mend` moves it",
				"kind", conflict.Kind, "message", conflict.Message)
		}
	}
	return a.engine.StoreUndos(ctx, removals...)
}

// reconfigure puts the grants under another machine, policy and limits.
func (a *allocator) reconfigure(ctx context.Context, machine *topology.Machine, policy placement.Policy, limits decide.Limits) error {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if back := machine.CPUs.Minus(a.machine.CPUs); !back.IsZero() && a.mode == enforcing {
		for _, p := range a.roster.Pods {
			a.enforcer.Readmit(p.Cgroup, back)
		}
	}
	// A request has its memory limit only while homes are on.
	for _, p := range a.roster.Pods {
		p.Stale = p.Stale || p.Grant != nil && policy.Homes != a.engine.Idle().Policy().Homes
	}
	err := a.engine.Reconfigure(ctx, func(c *engine.Config) {
		c.Machine = machine
		c.Policy = policy
	})
	if err != nil {
		return err
	}
	a.machine = machine
	a.limits = limits
	a.retryLocked("cannot replace offline CPUs", a.engine.ReplaceOffline(ctx))
	a.desireLocked(ctx)
	a.recheck.raise()
	return nil
}

// followJobs frees the jobs of `berth run` that have ended, and moves the others, when
// that is due. It has a goroutine to itself, as that can wait for systemd.
func (a *allocator) followJobs(ctx context.Context, due signal) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-due:
		}
		// The allocator logs a ledger that cannot be read.
		hasJobs, _ := engine.Read(ctx, a.engine, func(b *engine.Books) (bool, error) {
			return slices.ContainsFunc(b.Pods(), func(r *engine.Record) bool { return r.Job != nil }), nil
		})
		if hasJobs && a.standing().Enforcing {
			a.warn("cannot check on the jobs of berth run", a.jobs.Reconcile(ctx))
			a.work.raise()
		}
	}
}
