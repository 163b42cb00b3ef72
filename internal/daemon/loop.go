package daemon

import (
	"context"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/k8s/nri"
)

// loop does all that need not happen within an event. Its state is its goroutine's own.
type loop struct {
	*parts
	options   *Options
	allocator *allocator
	reloader  *reloader
	link      *nri.Link
	// jobsDue is raised at each full check.
	jobsDue signal

	nextCheck time.Time
	// unknown counts the listings in a row that had a container which the roster lacks.
	unknown map[containermap.ID]int
	// steered is nil when interrupts are to be steered whatever has changed.
	steered *idset.Set
}

// workPause makes one round do for the several events of a pod's start or end.
const workPause = 10 * time.Millisecond

func (l *loop) run(ctx context.Context) error {
	poll := time.NewTicker(l.options.PollInterval)
	defer poll.Stop()
	defer l.enforcer.Wait()
	for idle := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-l.work:
			l.work.gather(workPause)
		case <-l.recheck:
			l.nextCheck = time.Time{}
		case <-l.options.Reload:
			l.reloader.reloadConfig(ctx)
		case <-poll.C:
			l.reloader.poll(ctx, l.checkIsDue())
			l.allocator.rehome(ctx)
			if idle && !l.checkIsDue() && l.allocator.current(ctx) {
				continue
			}
			l.enforcer.Doubt(false)
		}
		if l.checkIsDue() {
			l.check(ctx)
		}
		round := l.allocator.revise(ctx)
		idle = round.idle
		if round.active {
			l.steer(round.exclusive)
			idle = l.enforcer.Reconcile(ctx) && idle
		}
	}
}

func (l *loop) checkIsDue() bool { return time.Now().After(l.nextCheck) }

// check makes a full check. A container that has just ended is unknown once; one that
// is unknown twice was never shown to berth.
func (l *loop) check(ctx context.Context) {
	pause := l.options.Interval
	defer func() { l.nextCheck = time.Now().Add(pause) }()
	if !l.allocator.sees() {
		return
	}
	l.jobsDue.raise()
	// Interrupts come and go with their devices.
	l.steered = nil
	connected := l.allocator.standing().Connected
	ids, err := l.allocator.check(ctx)
	if err != nil {
		pause = min(pause, enforce.RetryInterval)
		return
	}
	// The connection that is yet to come will show them all.
	if !connected {
		ids = nil
	}
	unknown := map[containermap.ID]int{}
	for _, id := range ids {
		unknown[id] = l.unknown[id] + 1
		switch unknown[id] {
		case 1:
			pause = min(pause, enforce.RetryInterval)
		case 2:
			l.link.Resynchronize()
		}
	}
	l.unknown = unknown
}

// steer keeps interrupts off the CPUs that pods hold.
func (l *loop) steer(exclusive idset.Set) {
	if l.options.Steer == nil || l.options.Observe || l.steered != nil && l.steered.Equal(exclusive) {
		return
	}
	stuck, err := l.options.Steer(exclusive)
	l.warn("cannot steer interrupts", err)
	if len(stuck) > 0 {
		l.log.Warn("the kernel keeps some interrupts on exclusive CPUs", "interrupts", stuck)
	}
	l.steered = &exclusive
}
