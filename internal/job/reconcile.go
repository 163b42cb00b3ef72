package job

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
)

// reconcile finishes what killed commands left undone, and follows the machine.
// Trouble with one job is a warning, so that it holds up no other.
func (r *Runner) reconcile(tx *ledger.Tx) error {
	if r.mayLackJobs(tx.Books) {
		if err := r.rebuild(tx); err != nil {
			return err
		}
	}
	var ended []ledger.Entry
	for _, pod := range tx.Pods() {
		if job := JobOf(pod); job != nil && !job.Alive() {
			if err := job.dismantle(); err != nil {
				r.warnf("%s has ended, but keeps its grant until it is tidied up: %v", &pod.Grant.Request, err)
				continue
			}
			ended = append(ended, ledger.Entry{UID: pod.Grant.Request.UID})
		}
	}
	if err := tx.Commit(ended...); err != nil {
		return err
	}
	for _, pod := range tx.Pods() {
		if job := JobOf(pod); job != nil && !job.Foreign() && !pod.Grant.Containers[0].CPUs.SubsetOf(tx.State().Machine().CPUs) {
			if err := r.replaceOffline(tx, job, pod.Grant); err != nil {
				return err
			}
		}
	}
	r.settleAll(tx)
	return nil
}

// dismantle undoes all that was done to the host for a job without processes.
func (j *Job) dismantle() error {
	if j.Realm.Boot != proc.Here().Boot {
		return nil
	}
	if j.Isolate {
		if err := j.endIsolation(); err != nil {
			return err
		}
	}
	if j.Mode != ByCgroup {
		return nil
	}
	// A process that is listed no more may need a moment to leave.
	for pause := time.Millisecond; ; pause *= 2 {
		if err := j.Cgroup.Remove(); !errors.Is(err, syscall.EBUSY) || pause > 100*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}

// replaceOffline gives a job other CPUs of its own nodes. Without any it stays
// degraded: its grant has a conflict until the CPUs come back or others are freed.
func (r *Runner) replaceOffline(tx *ledger.Tx, job *Job, old *placement.Grant) error {
	machine, request := tx.State().Machine(), old.Request
	var near idset.Set
	for i := range machine.Nodes {
		if job.Nodes.Has(machine.Nodes[i].ID) {
			near = near.Union(machine.Nodes[i].CPUs)
		}
	}
	if allowed := request.Intent.AllowedCPUs; !allowed.IsZero() {
		near = near.Intersect(allowed)
	}
	if request.Intent.AllowedCPUs = near; near.IsZero() {
		return nil
	}
	change, err := r.placer.Revise(tx.State(), request)
	if _, refused := errors.AsType[*placement.Refusal](err); refused {
		return nil
	} else if err != nil {
		return err
	}
	grant := *change.Grant
	if grant.Request = old.Request; job.canTake(old, &grant) != nil {
		return nil
	}
	r.warnf("%s now has CPUs %s, as %s went offline", &old.Request, grant.Containers[0].CPUs, old.CPUs().Minus(machine.CPUs))
	return regrant(tx, job, &grant)
}

// canTake returns why a running job cannot go from one grant to another, if it cannot.
func (j *Job) canTake(old, next *placement.Grant) error {
	from, to := old.Containers[0].MemoryNodes, next.Containers[0].MemoryNodes
	if j.Mode == ByAffinity && !from.Equal(to) {
		return fmt.Errorf("its memory would go from nodes %q to %q, and without a cgroup only a process itself can change that", from, to)
	}
	return nil
}

// regrant stores another grant for a job, ahead of telling the kernel.
func regrant(tx *ledger.Tx, job *Job, grant *placement.Grant) error {
	job.Stale, job.Nodes = true, tx.State().Machine().NodesOf(grant.CPUs())
	return tx.Commit(job.entry(tx.Books, grant))
}
