package job

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Resize gives a running job other amounts of the resources named, and returns
// its new grant. If it fails, the job is as it was.
func (r *Runner) Resize(name string, amounts placement.Amounts) (grant *placement.Grant, err error) {
	err = r.update(func(tx *ledger.Tx) error {
		job, old, err := findJob(tx.Books, name)
		if err != nil {
			return err
		}
		if err := job.canResize(old, amounts); err != nil {
			return err
		}
		request := old.Request
		request.Containers = slices.Clone(request.Containers)
		request.Containers[0].Requests = maps.Clone(request.Containers[0].Requests)
		maps.Copy(request.Containers[0].Requests, amounts)
		change, err := r.placer.Revise(tx.State(), request)
		if err != nil {
			return err
		}
		grant = change.Grant
		return r.shift(tx, job, old, grant)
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

// Mend moves holders off what the machine or the policy no longer grants, and
// returns their new grants. Without names it takes every one that has a conflict.
func (r *Runner) Mend(names []string) (grants []*placement.Grant, err error) {
	err = r.update(func(tx *ledger.Tx) error {
		if len(names) == 0 {
			for _, conflict := range viewOf(tx.Books).Conflicts() {
				if conflict.Pod != "" {
					names = append(names, string(conflict.Pod))
				}
			}
		}
		var errs error
		for _, name := range slices.Compact(names) {
			pod, err := find(tx.Books, name)
			if err != nil {
				errs = errors.Join(errs, err)
			} else if grant, err := r.mend(tx, pod); err != nil {
				errs = errors.Join(errs, fmt.Errorf("%s stays where it is: %w", &pod.Grant.Request, err))
			} else if grant != nil {
				grants = append(grants, grant)
			}
		}
		return errs
	})
	return grants, err
}

// mend returns nil for a pod that needs no change.
func (r *Runner) mend(tx *ledger.Tx, pod *ledger.Pod) (*placement.Grant, error) {
	change, err := r.mendBesideDevices(tx.State(), pod.Grant)
	if err != nil || reflect.DeepEqual(change.Grant.Containers, pod.Grant.Containers) {
		return nil, err
	}
	switch job := JobOf(pod); {
	case job == nil:
		// The daemon follows the ledger, and moves the containers.
		return change.Grant, tx.Commit(tx.Entry(change))
	case job.Foreign():
		return nil, errForeign
	default:
		return change.Grant, r.shift(tx, job, pod.Grant, change.Grant)
	}
}

// shift takes a running job to another grant, or leaves it on the old one.
func (r *Runner) shift(tx *ledger.Tx, job *Job, old, next *placement.Grant) error {
	if err := job.canTake(old, next); err != nil {
		return err
	}
	if err := regrant(tx, job, next); err != nil {
		return err
	}
	defer r.settleAll(tx)
	r.makeWay(tx)
	if err := r.settle(tx, job, next, runnableCPUs(tx.State(), next)); err != nil {
		return errors.Join(err, regrant(tx, job, old))
	}
	return nil
}
