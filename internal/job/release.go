package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/isolation"
	"github.com/berth/berth/internal/host/proc"
)

// Release frees a grant whatever its holder is doing. It ends no process: those
// of a job run on, bound no more.
func (r *Runner) Release(name string) error {
	known := false
	// A job that has just ended is reclaimed on the way, which is all that was asked.
	if err := r.ledger.View(context.Background(), func(books *ledger.Books) error {
		_, err := find(books, name)
		known = err == nil
		return nil
	}); err != nil {
		return err
	}
	return r.update(func(tx *ledger.Tx) error {
		pod, err := find(tx.Books, name)
		if err != nil && known {
			return nil
		} else if err != nil {
			return err
		}
		defer r.settleAll(tx)
		if err := r.setFree(tx, pod); err != nil {
			r.warnf("%s is struck from the books, but not all is undone: %v", &pod.Grant.Request, err)
		}
		return r.strike(tx, pod)
	})
}

func (r *Runner) strike(tx *ledger.Tx, pod *ledger.Pod) error {
	return tx.Commit(tx.Entry(r.placer.Release(tx.State(), pod.Grant.Request.UID)))
}

// setFree undoes what holds a job whose processes may still be running.
func (r *Runner) setFree(tx *ledger.Tx, pod *ledger.Pod) error {
	job := JobOf(pod)
	if job == nil {
		return errNoJob
	}
	if job.Isolate {
		if err := job.endIsolation(); err != nil {
			return err
		}
		job.Isolate = false
	}
	if job.Foreign() {
		return errForeign
	}
	pids, err := job.Processes()
	if err != nil {
		return err
	}
	if len(pids) > 0 {
		state := tx.State()
		cpus := state.SharedCPUs().Union(pod.Grant.CPUs()).Minus(state.Machine().Isolated)
		if allowed := pod.Grant.Request.Intent.AllowedCPUs; cpus.Overlaps(allowed) {
			cpus = cpus.Intersect(allowed)
		}
		if err := job.unbind(cpus); err != nil {
			return err
		}
		r.warnf("%s still has processes (%d, such as %d), which run on without a grant", &pod.Grant.Request, len(pids), pids[0])
	}
	return job.dismantle()
}

// Reset frees every grant and restores every setting that these books have
// changed. It carries on past a failure, and keeps the record of what failed.
func (r *Runner) Reset() (grants, settings int, err error) {
	err = r.update(func(tx *ledger.Tx) error {
		var errs error
		for _, pod := range tx.Pods() {
			// The undo records below restore the cgroups of pods.
			if err := r.setFree(tx, pod); err != nil && !errors.Is(err, errNoJob) && !errors.Is(err, errForeign) {
				errs = errors.Join(errs, fmt.Errorf("%s: %w", &pod.Grant.Request, err))
			} else if err := r.strike(tx, pod); err != nil {
				return errors.Join(errs, err)
			} else {
				grants++
			}
		}
		for _, undo := range slices.Backward(tx.Undos()) {
			restored, err := replay(undo)
			if settings += restored; err == nil {
				err = tx.Commit(ledger.Entry{Undo: &ledger.Undo{Owner: undo.Owner}})
			}
			errs = errors.Join(errs, err)
		}
		if owners, _ := isolation.Owners(); slices.Contains(owners, DaemonOwner(r.options.Dir)) {
			_, err := isolation.Apply(isolation.Claim{Owner: DaemonOwner(r.options.Dir), SteeringOnly: true})
			errs = errors.Join(errs, err)
		}
		return errors.Join(errs, r.endStrayIsolation(viewOf(tx.Books).Jobs))
	})
	return grants, settings, err
}

// replay writes back what files held, last first. One that is gone needs nothing.
func replay(undo *ledger.Undo) (restored int, errs error) {
	if undo.BootID != "" && undo.BootID != proc.Here().Boot {
		return 0, nil
	}
	for _, write := range slices.Backward(undo.Writes) {
		file, err := os.OpenFile(write.File, os.O_WRONLY|os.O_TRUNC, 0)
		if err == nil {
			// The line end lets an empty value reach the kernel.
			_, err = file.WriteString(write.Old + "\n")
			err = errors.Join(err, file.Close())
		}
		if err == nil {
			restored++
		}
		errs = errors.Join(errs, unlessGone(err))
	}
	return restored, errs
}
