package job

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
)

// Reclaim frees the jobs that have ended, and books again those that the ledger has
// lost. It moves nothing that runs, and waits for other commands only if it has work.
func (r *Runner) Reclaim(ctx context.Context) error {
	view, err := r.read(ctx)
	if err != nil || !view.mayLackJobs && len(view.endedJobs()) == 0 {
		return err
	}
	unlock, err := r.engine.LockJobs(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = r.reclaimLocked(ctx)
	return err
}

// Reconcile is Reclaim, and also replaces offline CPUs and binds each job to its
// grant and the shared pool. Trouble with one job is a warning, and holds up no other.
func (r *Runner) Reconcile(ctx context.Context) error {
	return r.update(ctx, func(*View) error { return nil })
}

func (v *View) endedJobs() (ended []placement.PodUID) {
	for _, uid := range slices.Sorted(maps.Keys(v.Jobs)) {
		if !v.Jobs[uid].Alive() {
			ended = append(ended, uid)
		}
	}
	return ended
}

// reclaimLocked returns what is held afterwards.
func (r *Runner) reclaimLocked(ctx context.Context) (*View, error) {
	view, err := r.read(ctx)
	if err == nil && view.mayLackJobs {
		err = r.rebuildLocked(ctx, view)
	}
	if err != nil {
		return nil, err
	}
	var freed []placement.PodUID
	for _, uid := range view.endedJobs() {
		if err := r.clearAway(ctx, view.Jobs[uid]); err != nil {
			r.warnf("%s has ended, but keeps its grant until it is tidied up: %v", &view.State.Grant(uid).Request, err)
			continue
		}
		view.remove(uid)
		freed = append(freed, uid)
	}
	if len(freed) == 0 {
		return view, nil
	}
	return view, r.engine.Release(ctx, freed...)
}

// reconcileLocked returns what is held afterwards.
func (r *Runner) reconcileLocked(ctx context.Context) (*View, error) {
	view, err := r.reclaimLocked(ctx)
	if err != nil {
		return nil, err
	}
	if !view.State.HeldCPUs().SubsetOf(view.State.Machine().CPUs) {
		view, err = r.replaceOfflineLocked(ctx, view)
		if err != nil {
			return nil, err
		}
	}
	r.enforceAllLocked(ctx, view)
	return view, nil
}

// replaceOfflineLocked gives jobs other CPUs of their own nodes, and returns what is held
// afterwards. Without any a job stays degraded, until its CPUs come back or others are freed.
func (r *Runner) replaceOfflineLocked(ctx context.Context, view *View) (*View, error) {
	for job, grant := range view.localJobs {
		offline := grant.CPUs().Minus(view.State.Machine().CPUs)
		if offline.IsZero() {
			continue
		}
		_, next, err := r.regrantLocked(ctx, grant.Request.UID, job, func(s *placement.State) (placement.Change, error) {
			return job.replaceOffline(r.engine.Decider(), s), nil
		})
		if err != nil && !errors.Is(err, engine.ErrNotAllocated) {
			return nil, err
		}
		if next != nil {
			r.warnf("%s now has CPUs %s, as %s went offline", &next.Request, next.CPUs(), offline)
		}
	}
	return r.read(ctx)
}

func (j *Job) replaceOffline(d *decide.Decider, s *placement.State) placement.Change {
	grant := s.Grant(j.Tag.uid())
	s, err := decide.ByRank(s, &grant.Request)
	if err != nil {
		return placement.Change{}
	}
	return d.ReplaceOffline(s, grant, func(cpus idset.Set) idset.Set {
		for rank, nodes := range j.RankNodes {
			if grant.Containers[rank].CPUs.Equal(cpus) {
				return nodes
			}
		}
		return j.Nodes
	})
}
