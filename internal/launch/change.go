package launch

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/placement"
)

// Resize gives a running job other amounts of the resources named, and returns
// its new grant. If it fails, the job is as it was.
func (b *Books) Resize(name string, amounts placement.Amounts) (grant *placement.Grant, err error) {
	err = b.update(func(tx *ledger.Tx) error {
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
		change, err := b.placer.Revise(tx.State(), request)
		if err != nil {
			return err
		}
		grant = change.Grant
		return b.shift(tx, job, old, grant)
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

// Mend moves jobs off what the machine or the policy no longer grants, and returns
// their new grants. Without names it takes every job that has a conflict.
func (b *Books) Mend(names []string) (grants []*placement.Grant, err error) {
	err = b.update(func(tx *ledger.Tx) error {
		if len(names) == 0 {
			for _, conflict := range tx.State().Conflicts() {
				if JobOf(tx.Pod(conflict.Pod)) != nil {
					names = append(names, string(conflict.Pod))
				}
			}
		}
		var errs error
		for _, name := range slices.Compact(names) {
			job, old, err := findJob(tx.Books, name)
			if err != nil {
				errs = errors.Join(errs, err)
				continue
			}
			change, err := b.placer.Mend(tx.State(), old.Request.UID)
			if err == nil && change.Grant != nil {
				if err = b.shift(tx, job, old, change.Grant); err == nil {
					grants = append(grants, change.Grant)
				}
			}
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("%s stays where it is: %w", &old.Request, err))
			}
		}
		return errs
	})
	return grants, err
}

// shift takes a running job to another grant, or leaves it on the old one.
func (b *Books) shift(tx *ledger.Tx, job *Job, old, next *placement.Grant) error {
	if err := job.canTake(old, next); err != nil {
		return err
	}
	if err := regrant(tx, job, next); err != nil {
		return err
	}
	defer b.settleAll(tx)
	if err := settle(tx, job, next); err != nil {
		return errors.Join(err, regrant(tx, job, old))
	}
	return nil
}
