package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// settle makes a pod's grant suit the pod as it is now. If mayRefuse is set, the
// error can be a *placement.Refusal, and the grant is then as it was.
func (k *keeper) settle(p *pod, starting *container, mayRefuse bool) error {
	var old, next *placement.Grant
	err := k.books.Update(func(tx *ledger.Tx) (err error) {
		s := tx.State()
		order := k.order(s, p, starting)
		order.MayRefuse, old = mayRefuse, s.Grant(p.UID)
		if len(order.Request.Containers) == 0 || starting == nil && (old == nil || suits(s, old, &order)) {
			return nil
		}
		if next, err = k.decide(s, order); err != nil || old != nil && sameOutcome(old, next) {
			next = nil
			return err
		}
		entry := tx.Entry(placement.Change{Pod: p.UID, Grant: next})
		// With the ID in the same entry, a creation waits for one sync.
		if starting != nil && next.Index(starting.Name) >= 0 {
			if _, _, known := tx.Container(starting.ID); !known {
				entry.Pod.Runs = append(entry.Pod.Runs, ledger.Run{ID: starting.ID, Container: starting.Name})
			}
		}
		return tx.Commit(entry)
	})
	refusal, refused := errors.AsType[*placement.Refusal](err)
	if p.unsettled = err != nil && !refused; mayRefuse {
		p.refusal = refusal
	}
	switch {
	case refused && mayRefuse:
		k.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
		k.Log.Warn(k.would("refuse"), "pod", p.String(), "reason", refusal.Reason, "message", refusal.Message)
	case err == nil && next != nil:
		k.announce(p, old, next)
	}
	k.news.raise()
	return err
}

// decide places an order, without its reservation if that costs the pod anything.
func (k *keeper) decide(s *placement.State, order decide.Order) (*placement.Grant, error) {
	grant, err := decide.Decide(k.placer, s, order)
	if containers := order.Request.Containers; len(containers) > 1 && isReservation(containers[0]) && (err != nil || decide.Shortfall(grant) != nil) {
		order.Request.Containers = containers[1:]
		return decide.Decide(k.placer, s, order)
	}
	return grant, err
}

func (k *keeper) announce(p *pod, old, next *placement.Grant) {
	if old == nil {
		k.metrics.Admissions.Inc()
	}
	if shortfall := decide.Shortfall(next); shortfall != nil && reasonOf(shortfall) != reasonOf(decide.Shortfall(old)) {
		k.metrics.Shortfalls.WithLabelValues(string(shortfall.Reason)).Inc()
		k.Log.Warn(k.would("settle for less"), "pod", p.String(), "reason", shortfall.Reason, "message", shortfall.Message)
	}
}

// suits reports whether deciding again could not improve a grant.
func suits(s *placement.State, g *placement.Grant, order *decide.Order) bool {
	return sameStored(&g.Request, &order.Request) && !isOwed(s, g) &&
		(order.Fault == nil || reasonOf(order.Fault) == reasonOf(decide.Shortfall(g)))
}

// isOwed reports whether a grant waits for room. One that is short only by a newer
// policy does not: that leaves running work alone.
func isOwed(s *placement.State, g *placement.Grant) bool {
	for i := range g.Containers {
		if len(g.Notes) > 0 && decide.Lacks(s.Policy(), g, i) {
			return true
		}
	}
	return false
}

// sameOutcome ignores the wording of a shortfall, which changes with every other pod.
func sameOutcome(a, b *placement.Grant) bool {
	reworded := *b
	reworded.Notes = a.Notes
	return reasonOf(decide.Shortfall(a)) == reasonOf(decide.Shortfall(b)) && sameStored(a, &reworded)
}

// sameStored compares values as the ledger would, where an empty map and none are one.
func sameStored[T placement.Grant | placement.Request](a, b *T) bool {
	first, _ := json.Marshal(a) // No field of either can fail.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

func reasonOf(r *placement.Refusal) string {
	if r == nil {
		return ""
	}
	return string(r.Reason)
}

func (k *keeper) grantOf(uid placement.PodUID) (g *placement.Grant, err error) {
	err = k.books.View(func(b *ledger.Books) error {
		if g = b.State().Grant(uid); g == nil {
			return fmt.Errorf("%w to pod %q", berth.ErrNotAllocated, uid)
		}
		return nil
	})
	return g, err
}

// release frees what an ended pod held. If it fails, the next full check does it.
func (k *keeper) release(p *pod) {
	k.warn("cannot free what a pod held", k.books.Update(func(tx *ledger.Tx) error {
		entry := tx.Entry(k.placer.Release(tx.State(), p.UID))
		if tx.Undo(undoOwner(p.UID)) != nil {
			entry.Undo = &ledger.Undo{Owner: undoOwner(p.UID)}
		}
		return tx.Commit(entry)
	}))
	if p.grant != nil && !p.grant.CPUs().IsZero() {
		k.Log.Info(k.would("release"), "pod", p.String(), "cpus", p.grant.CPUs())
	}
}
