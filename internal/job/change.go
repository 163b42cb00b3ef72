package job

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
)

var (
	errNoJob   = errors.New("it is a pod, whose containers are the runtime's to change")
	errForeign = errors.New("it runs in another PID namespace")
)

// Resize gives a running job other amounts of the resources named, and returns
// its new grant. If it fails, the job is as it was.
func (r *Runner) Resize(ctx context.Context, name string, amounts placement.Amounts) (grant *placement.Grant, err error) {
	err = r.update(ctx, func(view *View) error {
		old, err := view.find(name)
		if err != nil {
			return err
		}
		uid := old.Request.UID
		job := view.Jobs[uid]
		switch {
		case job == nil:
			return fmt.Errorf("%s: %w", name, errNoJob)
		case job.Foreign():
			return fmt.Errorf("%s: %w", name, errForeign)
		}
		if err := job.canResize(old, amounts); err != nil {
			return err
		}
		grant, err = r.moveLocked(ctx, uid, job, func(s *placement.State) (placement.Change, error) {
			request := decide.CloneRequest(s.Grant(uid).Request)
			maps.Copy(request.Containers[0].Requests, amounts)
			change, err := r.engine.Decider().Revise(s, request)
			if err != nil {
				return placement.Change{}, err
			}
			return change, job.canTake(s.Grant(uid), change.Grant)
		})
		return err
	})
	return grant, err
}

func (j *Job) canResize(old *placement.Grant, amounts placement.Amounts) error {
	c := &old.Request.Containers[0]
	if amounts[placement.CPU]%1000 != 0 && c.Pinning != placement.PinMixed && c.Pinning != placement.PinNone {
		return errors.New("the job has exclusive CPUs, so it needs a whole number of them")
	}
	for resource := range amounts {
		if c.Requests[resource] == 0 {
			return fmt.Errorf("the job was started without %s, and cannot be given any now", resource)
		}
	}
	if bytes, ok := amounts[placement.Memory]; ok && j.Cgroup.Has(cgroup.Memory) {
		used, err := j.Cgroup.AnonymousBytes()
		if err == nil && used > bytes {
			return fmt.Errorf("the job uses %s, and would be killed", placement.Memory.Phrase(used))
		}
		return err
	}
	return nil
}

// canTake returns why a running job cannot go from one grant to another, if it cannot.
func (j *Job) canTake(old, next *placement.Grant) error {
	from, to := old.Containers[0].MemoryNodes, next.Containers[0].MemoryNodes
	switch {
	case j.Foreign():
		return errForeign
	case j.Mode == ByAffinity && !from.Equal(to):
		return fmt.Errorf(
			"its memory would go from nodes %q to %q, and without a cgroup only a process itself can change that", from, to)
	}
	return nil
}

// decision runs under the ledger's lock. It returns the zero Change to leave a grant alone.
type decision func(*placement.State) (placement.Change, error)

// regrantLocked stores another grant, ahead of telling the kernel. job is nil for a pod.
func (r *Runner) regrantLocked(
	ctx context.Context, uid placement.PodUID, job *Job, ask decision,
) (old, next *placement.Grant, err error) {
	return r.engine.MoveRunning(ctx, uid, func(s *placement.State) (placement.Change, engine.JobRecord, error) {
		change, err := ask(s)
		if err != nil || change.IsZero() || job == nil {
			return change, nil, err
		}
		job.Stale = true
		job.Nodes = s.Machine().NodesOf(change.Grant.CPUs())
		return change, job.record(), nil
	})
}

// moveLocked takes a job to another grant, or leaves it on the old one and returns nil.
// Of a pod it changes only the grant: the daemon follows, and moves the containers.
func (r *Runner) moveLocked(ctx context.Context, uid placement.PodUID, job *Job, ask decision) (*placement.Grant, error) {
	var conflicts int
	old, next, err := r.regrantLocked(ctx, uid, job, func(s *placement.State) (placement.Change, error) {
		conflicts = len(s.Conflicts())
		return ask(s)
	})
	if next == nil {
		return nil, err
	}
	defer r.enforceLatestLocked(ctx)
	if job == nil {
		return next, nil
	}
	view, err := r.read(ctx)
	if err == nil {
		r.shrinkPoolLocked(ctx, view)
		err = r.enforceLocked(ctx, view.State, next, job, desiredCPUs(view.State, next))
	}
	if err == nil {
		return next, nil
	}
	_, _, undoErr := r.regrantLocked(ctx, uid, job, func(s *placement.State) (placement.Change, error) {
		return restore(s, old, conflicts)
	})
	return nil, errors.Join(err, undoErr)
}

// restore gives a job back a grant, unless a pod has since taken what the job gave up.
// conflicts is how many there were with that grant.
func restore(s *placement.State, old *placement.Grant, conflicts int) (placement.Change, error) {
	change := placement.Change{Pod: old.Request.UID, Grant: old}
	trial := s.Clone()
	if trial.Apply(change) != nil || len(trial.Conflicts()) > conflicts {
		return placement.Change{}, errors.New("the job keeps its new grant, as the old one is no longer free")
	}
	return change, nil
}
