package job

import (
	"context"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// enforceLatestLocked follows a change of the grants.
func (r *Runner) enforceLatestLocked(ctx context.Context) {
	view, err := r.read(ctx)
	if err != nil {
		r.warnf("jobs cannot be bound to their grants: %v", err)
		return
	}
	r.enforceAllLocked(ctx, view)
}

// enforceAllLocked tells the kernel of every grant that it does not match. The shared
// pool shrinks first and grows last: besides the moment of overlap, a partition
// turns invalid if a cgroup beside it names one of its CPUs.
func (r *Runner) enforceAllLocked(ctx context.Context, view *View) {
	r.shrinkPoolLocked(ctx, view)
	for _, sharing := range []bool{false, true} {
		for job, grant := range view.localJobs {
			if usesPool(grant) != sharing {
				continue
			}
			if cpus := desiredCPUs(view.State, grant); job.drifted(cpus) || job.hasOldHome(view.State, grant) {
				r.enforceOrWarnLocked(ctx, view.State, job, cpus)
			}
		}
	}
}

// shrinkPoolLocked takes the jobs of the shared pool off the CPUs that have left it.
func (r *Runner) shrinkPoolLocked(ctx context.Context, view *View) {
	for job, grant := range view.localJobs {
		if job.Stale || !usesPool(grant) {
			continue
		}
		cpus := desiredCPUs(view.State, grant)
		kept := job.Bound.Intersect(cpus)
		switch {
		case !kept.IsZero() && (!kept.Equal(job.Bound) || job.hasOldHome(view.State, grant)):
			r.enforceOrWarnLocked(ctx, view.State, job, kept)
		case kept.IsZero() && !cpus.IsZero() && seeksHome(grant):
			r.enforceOrWarnLocked(ctx, view.State, job, cpus)
		case cpus.IsZero() && !job.Bound.IsZero():
			r.warnf("%s stays on CPUs %s, as its caller allowed it none that are still in the shared pool",
				&grant.Request, job.Bound)
		}
	}
}

func (r *Runner) enforceOrWarnLocked(ctx context.Context, s *placement.State, job *Job, cpus idset.Set) {
	grant := s.Grant(job.Tag.uid())
	if err := r.enforceLocked(ctx, s, grant, job, cpus); err != nil {
		r.warnf("%s cannot be bound to its grant: %v", &grant.Request, err)
	}
}

// enforceLocked binds a running job to its grant, on these CPUs, and stores that it has.
func (r *Runner) enforceLocked(
	ctx context.Context, s *placement.State, grant *placement.Grant, job *Job, cpus idset.Set,
) error {
	limits := job.limits(s, grant, cpus)
	if job.Isolate {
		own, err := job.Processes()
		if err != nil {
			return err
		}
		summary, err := job.isolate(grant, own, func() error { return job.rebind(ctx, limits) })
		if err != nil {
			return err
		}
		r.informf("%s: %s", &grant.Request, summary)
	} else if err := job.rebind(ctx, limits); err != nil {
		return err
	}
	job.Bound = cpus
	job.Stale = false
	return r.engine.StoreJob(ctx, grant, job.record())
}
