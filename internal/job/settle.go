package job

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// settleAll tells the kernel of every grant that it does not match. The shared
// pool shrinks first and grows last: besides the moment of overlap, a partition
// turns invalid if a cgroup beside it names one of its CPUs.
func (r *Runner) settleAll(tx *ledger.Tx) {
	r.makeWay(tx)
	for _, sharing := range []bool{false, true} {
		for _, pod := range tx.Pods() {
			job := JobOf(pod)
			if job == nil || job.Foreign() || usesPool(pod.Grant) != sharing {
				continue
			}
			if cpus := runnableCPUs(tx.State(), pod.Grant); job.drifted(cpus) {
				r.settleOrWarn(tx, job, pod.Grant, cpus)
			}
		}
	}
}

// makeWay takes the jobs of the shared pool off the CPUs that have left it.
func (r *Runner) makeWay(tx *ledger.Tx) {
	for _, pod := range tx.Pods() {
		job := JobOf(pod)
		if job == nil || job.Foreign() || job.Stale || !usesPool(pod.Grant) {
			continue
		}
		cpus := runnableCPUs(tx.State(), pod.Grant)
		if kept := job.Bound.Intersect(cpus); !kept.IsZero() && !kept.Equal(job.Bound) {
			r.settleOrWarn(tx, job, pod.Grant, kept)
		} else if cpus.IsZero() && !job.Bound.IsZero() {
			r.warnf("%s stays on CPUs %s, as its caller allowed it none that are still in the shared pool", &pod.Grant.Request, job.Bound)
		}
	}
}

func (r *Runner) settleOrWarn(tx *ledger.Tx, job *Job, grant *placement.Grant, cpus idset.Set) {
	if err := r.settle(tx, job, grant, cpus); err != nil {
		r.warnf("%s cannot be bound to its grant: %v", &grant.Request, err)
	}
}

// settle binds a running job to its grant, on these CPUs, and stores that it has.
func (r *Runner) settle(tx *ledger.Tx, job *Job, grant *placement.Grant, cpus idset.Set) error {
	limits := job.limits(tx.State(), grant)
	limits.CPUs = cpus
	if job.Isolate {
		own, err := job.Processes()
		if err != nil {
			return err
		}
		summary, err := job.isolate(grant, own, func() error { return job.rebind(limits) })
		if err != nil {
			return err
		}
		r.informf("%s: %s", &grant.Request, summary)
	} else if err := job.rebind(limits); err != nil {
		return err
	}
	job.Bound, job.Stale = cpus, false
	return tx.Commit(job.entry(tx.Books, grant))
}
