package job

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/job/child"
)

// pollInterval is how soon a supervisor notices a CPU go or come.
const pollInterval = time.Second

// Run runs a job to the end of its command, and returns how that ended. It takes over this
// process's signals for good. If the command itself cannot be run, the error is a *child.ExecError.
func (r *Runner) Run(ctx context.Context, spec *Spec) (outcome child.Outcome, err error) {
	path, err := child.Find(spec.Command[0])
	if err != nil {
		return outcome, err
	}
	own := &children{path: path}
	s, err := r.begin(ctx, spec, spec.Command[0], own)
	if err != nil {
		return outcome, err
	}
	defer own.Close()
	s.announce()

	err = own.Proceed()
	if err != nil {
		own.Close()
	} else {
		supervising, stop := context.WithCancel(ctx)
		var supervisor sync.WaitGroup
		supervisor.Go(func() { s.supervise(supervising) })
		outcome = own.Wait()
		stop()
		supervisor.Wait()
	}
	s.explainEnd(outcome)
	if endErr := r.end(ctx, s.job.Tag, outcome.Orphans); endErr != nil {
		r.warnf("the next command will take the grant back, as this one cannot: %v", endErr)
	}
	return outcome, err
}

// children are new processes, one for each rank, which are held until they are bound.
type children struct {
	path string
	*child.Group
}

func (*children) pid() int { return os.Getpid() }

func (*children) choose(job *Job, wanted []cgroup.Controller) error {
	return job.chooseCgroup(os.Getpid(), wanted)
}

func (*children) bounds(s *start, view *View, mode Mode) (Bounds, error) {
	return s.boundsOf(view, os.Getpid(), mode)
}

func (o *children) enter(ctx context.Context, s *start, b *binding) (pids []int, denied bool, err error) {
	commands, err := s.commands(o.path)
	if err != nil {
		return nil, false, err
	}
	for rank, command := range commands {
		if s.job.Mode == ByCgroup {
			command.Cgroup = s.job.groupOf(rank)
		}
		if s.spec.Label && len(commands) > 1 {
			command.Label = fmt.Sprintf("[%d] ", rank)
		}
	}
	if o.Group, err = child.Start(commands...); err != nil {
		return nil, false, err
	}
	return o.PIDs, true, s.job.bindAll(ctx, o.PIDs, b)
}

func (o *children) leave(*Job) error {
	if o.Group != nil {
		o.Close()
	}
	return nil
}

// supervise keeps the grants in step with the online CPUs, and the job with the
// shared pool, until ctx ends.
func (s *start) supervise(ctx context.Context) {
	ticks := time.Tick(pollInterval)
	cpuset := s.job.Bound
	var held idset.Set
	// A failure is tried again, as the machine may have been read in mid-change.
	failed := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		changed, err := s.followHotplug(ctx)
		// v1 drops an offline CPU from every cpuset for good, even one that is back by now.
		if s.job.Cgroup.Version == cgroup.V1 {
			if now, _, err := s.job.Cgroup.Cpuset(); err == nil && !now.Equal(cpuset) {
				changed = true
				cpuset = now
			}
		}
		moved := false
		if err == nil {
			moved, err = s.followHome(ctx, changed)
		}
		if err == nil && (changed || moved || failed || usesPool(s.grant) && s.isOffPool(ctx, &held)) {
			// The job's end must not cut short a change to another.
			err = s.Reconcile(context.WithoutCancel(ctx))
		}
		if err != nil && !failed && ctx.Err() == nil {
			s.warnf("cannot follow a change of the CPUs: %v", err)
		}
		failed = err != nil
	}
}

// isOffPool reports whether the job is not bound to the shared pool after the held CPUs
// have changed, as when a library's Manager has granted some, or is on another's CPUs.
// A pool that differs only by another command's config is no reason to move it back.
func (s *start) isOffPool(ctx context.Context, held *idset.Set) bool {
	// A ledger that cannot be read is tried again.
	off, _ := engine.Read(ctx, s.engine, func(books *engine.Books) (bool, error) {
		state, record := books.State(), books.Pod(s.job.Tag.uid())
		changed := !state.HeldCPUs().Equal(*held)
		*held = state.HeldCPUs()
		job := jobOf(record)
		if job == nil || job.Bound.Equal(job.desiredCPUs(state, record.Grant)) {
			return false, nil
		}
		return changed || job.Bound.Minus(record.Grant.CPUs()).Overlaps(*held), nil
	})
	return off
}

// end gives a job's grant back after its command, unless processes are left.
func (r *Runner) end(ctx context.Context, tag Tag, orphans bool) error {
	return r.update(ctx, func(view *View) error {
		job := view.Jobs[tag.uid()]
		if job == nil {
			return nil // It has been released meanwhile.
		}
		left, err := job.Cgroup.Processes()
		if err == nil && len(left) == 0 && orphans {
			left, err = job.Processes()
		}
		if err != nil {
			return err
		}
		if len(left) > 0 {
			r.informf("%s keeps its grant until the processes that it left have ended (%d, such as %d)",
				&view.State.Grant(tag.uid()).Request, len(left), left[0])
			return nil
		}
		return r.removeLocked(ctx, job)
	})
}

// removeLocked takes back the grant of a job without processes.
func (r *Runner) removeLocked(ctx context.Context, job *Job) error {
	if err := r.clearAway(ctx, job); err != nil {
		return err
	}
	if err := r.engine.Release(ctx, job.Tag.uid()); err != nil {
		return err
	}
	r.enforceLatestLocked(ctx)
	return nil
}

func (s *start) explainEnd(outcome child.Outcome) {
	const killed = 128 + 9
	who := s.grant.Request.String()
	if len(s.job.Ranks) > 1 && outcome.Status != 0 {
		who = fmt.Sprintf("rank %d of %s", outcome.First, who)
		s.warnf("%s was the first to fail, with status %d", who, outcome.Status)
	}
	if outcome.Status != killed || !s.job.Cgroup.Has(cgroup.Memory) {
		return
	}
	if kills, _ := s.job.groupOf(outcome.First).OOMKills(); kills > 0 { // systemd may have removed the scope.
		s.warnf("%s ran out of memory, and the kernel killed it", who)
	}
}
