package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// settle makes a pod's grant suit the pod as it is now. If mayRefuse is set, the
// error can be a *placement.Refusal, and the grant is then as it was.
func (k *keeper) settle(p *pod, starting *container, mayRefuse bool) error {
	var id containermap.ID
	if starting != nil {
		id = starting.ID
	}
	old, next, err := k.manager.Fill(context.Background(), id, func(s *placement.State) decide.Order {
		order := k.order(s, p, starting)
		order.MayRefuse = mayRefuse
		return order
	})
	refusal, refused := errors.AsType[*placement.Refusal](err)
	if p.unsettled = err != nil && !refused; mayRefuse {
		p.refusal = refusal
	}
	switch {
	case refused && mayRefuse:
		k.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
		k.Log.Warn(k.would("refuse"), "pod", p.String(), "reason", refusal.Reason, "message", refusal.Message)
	case err == nil && next != old:
		k.announce(p, old, next)
	}
	k.news.raise()
	return err
}

func (k *keeper) announce(p *pod, old, next *placement.Grant) {
	if old == nil {
		k.metrics.Admissions.Inc()
	}
	if shortfall := decide.ShortfallOf(next); shortfall != nil && reasonOf(shortfall) != reasonOf(decide.ShortfallOf(old)) {
		k.metrics.Shortfalls.WithLabelValues(string(shortfall.Reason)).Inc()
		k.Log.Warn(k.would("settle for less"), "pod", p.String(), "reason", shortfall.Reason, "message", shortfall.Message)
	}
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

// release frees what an ended pod held. If it fails, the next full check does it.
func (k *keeper) release(p *pod) {
	k.warn("cannot free what a pod held", k.books.Update(context.Background(), func(tx *ledger.Tx) error {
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
