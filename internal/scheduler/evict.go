package scheduler

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
)

// This file has the two options under which berth ends pods itself.

// markTime is how long it is remembered that a pod's end was asked for, or refused.
const markTime = time.Minute

// cause is why a pod is evicted, and the reason of its event.
type cause string

const (
	preempted cause = "Preempted"
	stuck     cause = "Stuck"
)

// ownEviction is a preemption that kube-scheduler would not make.
type ownEviction struct {
	*eviction
	pod *pod
}

// evictOwnLocked keeps a machine's room for a pod, and has any victims evicted.
func (e *extender) evictOwnLocked(p *pod, best *eviction, now time.Time) {
	if len(best.victims) > 0 {
		select {
		case e.evictions <- ownEviction{best, p}:
		default:
			e.retries[p.uid] = now.Add(deferral)
			return
		}
	}
	e.nominateLocked(p, best.machine, now)
	for _, victim := range best.victims {
		e.evicted[victim.uid] = now.Add(markTime)
	}
}

// awaitsOwnVictimsLocked reports whether pods that berth has evicted for one are still there.
func (v *view) awaitsOwnVictimsLocked(p *pod) bool {
	if m := v.nominated[p.uid]; m != nil {
		for uid, other := range m.pods {
			if _, evicted := v.evicted[uid]; evicted && other.priority < p.priority {
				return true
			}
		}
	}
	return false
}

// carryOut first asks whether every victim may go, so that none goes for nothing.
func (e *extender) carryOut(ctx context.Context, own ownEviction) {
	message := fmt.Sprintf("evicted to make room on one NUMA node of %s for a pod of priority %d", own.machine.name, own.pod.priority)
	for _, dryRun := range []bool{true, false} {
		for i, victim := range own.victims {
			if e.evict(ctx, victim, preempted, message, dryRun) {
				continue
			}
			e.mu.Lock()
			defer e.mu.Unlock()
			for j, other := range own.victims {
				if dryRun || j >= i {
					delete(e.evicted, other.uid)
				}
			}
			e.unnominateLocked(own.pod.uid)
			// Another set may do.
			e.retries[own.pod.uid] = time.Now()
			return
		}
	}
}

func (e *extender) evict(ctx context.Context, p *pod, why cause, message string, dryRun bool) bool {
	if err := e.api.evict(ctx, p, dryRun); err != nil {
		e.log.Warn("cannot evict", "pod", p.String(), "cause", why, "error", err)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.spared[p.uid] = time.Now().Add(markTime)
		return false
	}
	if !dryRun {
		e.metrics.evictions.WithLabelValues(string(why)).Inc()
		e.log.Info("evict", "pod", p.String(), "cause", why)
		if err := e.api.tell(ctx, p, why, message); err != nil {
			e.log.Warn("cannot record an event", "pod", p.String(), "error", err)
		}
	}
	return true
}

// evictStuck evicts one pod, if there is one that its machine has refused for a time.
// Only serve leaves a pod so: a kubelet fails it, and its controller then acts.
func (e *extender) evictStuck(ctx context.Context, patience time.Duration) {
	if e.ready() != nil {
		return
	}
	e.mu.Lock()
	p := e.stuckLocked(time.Now(), patience)
	e.mu.Unlock()
	if p != nil {
		e.evict(ctx, p, stuck, "evicted so that its controller can start it elsewhere, as "+p.node+" has no room for it", false)
	}
}

func (v *view) stuckLocked(now time.Time, patience time.Duration) *pod {
	var all []*resident
	for _, m := range v.machines {
		if v.currentLocked(m, now).outlook == nil || m.object.model.rules.Placement != decide.Joint {
			continue
		}
		for uid, r := range m.residents {
			p := m.pods[uid]
			_, spared := v.spared[uid]
			// Under a loose policy it starts all the same.
			if p != nil && !r.refused.IsZero() && now.Sub(r.refused) >= patience && m.object.model.rules.IsStrict(m.object.held, r.ask.Order) &&
				p.controller != "" && !p.running && !p.terminating && !spared {
				all = append(all, r)
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	return slices.MinFunc(all, func(a, b *resident) int { return outranks(a.pod, b.pod) }).pod
}
