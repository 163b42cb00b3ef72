package daemon

import (
	"cmp"
	"context"

	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
)

// This file carries the books over to the roster and the enforcer.

// desireLocked tells the enforcer where each container should run, whoever may have
// changed the books. If they cannot be read, each keeps what it has.
func (a *allocator) desireLocked(ctx context.Context) {
	a.targets = a.targets[:0]
	for _, p := range a.roster.Pods {
		a.listTargetsLocked(p)
	}
	if a.mode != standingBy {
		a.retryLocked("cannot read the ledger", a.engine.View(ctx, func(b *engine.Books) error {
			a.followLocked(b)
			a.aimTargetsLocked(b.State())
			return nil
		}))
	}
	a.enforcer.Desire(a.machine, a.pool, a.targets)
}

// desireForLocked is desireLocked for a reply. A pod without exclusive CPUs moves no other in that,
// so the others are left to the loop.
func (a *allocator) desireForLocked(ctx context.Context, p *roster.Pod) {
	a.targets = a.targets[:0]
	a.listTargetsLocked(p)
	alone, _ := engine.Read(ctx, a.engine, func(b *engine.Books) (bool, error) { // desireLocked logs an error.
		s := b.State()
		if g := s.Grant(p.UID); g == nil || !g.CPUs().IsZero() || a.idle != a.engine.Idle() {
			return false, nil
		}
		a.pool = decide.Joint.SharedPool(s, nil)
		a.followPodLocked(s, p, false)
		a.aimTargetsLocked(s)
		return true, nil
	})
	if alone {
		a.enforcer.DesirePod(a.machine, a.pool, p.UID, a.targets)
	} else {
		a.desireLocked(ctx)
	}
}

func (a *allocator) listTargetsLocked(p *roster.Pod) {
	for _, c := range p.Containers {
		a.targets = append(a.targets, enforce.Target{
			Pod: p.Pod, Container: &c.Container, Confirmed: c.Confirmed(), Foreign: c.Foreign, Ending: a.read[p.UID].Grace() > 0,
		})
	}
}

func (a *allocator) aimTargetsLocked(s *placement.State) {
	cpusets := decide.Joint.Cpusets(s)
	for i := range a.targets {
		t := &a.targets[i]
		g := s.Grant(t.Pod.UID)
		if g == nil {
			continue
		}
		t.PodHasCPUs = !g.CPUs().IsZero()
		t.Desired = decide.Cpuset{CPUs: a.pool, Shared: true}
		if index := g.Index(t.Name); index >= 0 {
			t.Desired = cpusets.Desired(g, index)
		}
	}
}

// followLocked brings the pods' grants up to date.
func (a *allocator) followLocked(b *engine.Books) {
	s, changed, reconfigured := b.State(), b.Version() != a.version, a.idle != a.engine.Idle()
	a.idle, a.machine, a.pool, a.version = a.engine.Idle(), s.Machine(), decide.Joint.SharedPool(s, nil), b.Version()
	for _, p := range a.roster.Pods {
		g := a.followPodLocked(s, p, reconfigured)
		// Any change may have made room.
		owed := g != nil && decide.Owed(s.Policy(), g) || p.Waiting() != nil
		p.Stale = p.Stale || changed && owed
	}
}

// followPodLocked returns the pod's grant in the books, or nil.
func (a *allocator) followPodLocked(s *placement.State, p *roster.Pod, reconfigured bool) *placement.Grant {
	g := s.Grant(p.UID)
	if g != p.Judged || reconfigured {
		p.Shortfall, p.Judged = decide.Shortfall(s, g), g
		a.news.raise()
	}
	// A grant that has gone stays known, so that it is booked again.
	p.Grant = cmp.Or(g, p.Grant)
	return g
}
