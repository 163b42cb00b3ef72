package scheduler

import (
	"math/big"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/forecast"
)

// waitingRoom has the pods that were refused everywhere. kube-scheduler tries them again
// at its own events, but knows nothing of objects or bookings, and its news can come first.
type waitingRoom struct {
	byPod map[types.UID]*waiter
	// byShape has them in order of rank.
	byShape map[forecast.Shape][]*waiter
}

type waiter struct {
	pod   *pod
	since time.Time
	// refusedBy has a bit for each machine that only berth kept from the pod. Nil stands for all.
	refusedBy *big.Int
}

func newWaitingRoom() waitingRoom {
	return waitingRoom{map[types.UID]*waiter{}, map[forecast.Shape][]*waiter{}}
}

func byRank(a, b *waiter) int { return outranks(a.pod, b.pod) }

// add is for a pod that does not wait yet. With no machines, any will do.
func (w *waitingRoom) add(p *pod, refusedBy []*machine, now time.Time) {
	next := &waiter{pod: p, since: now}
	if len(refusedBy) > 0 {
		next.refusedBy = new(big.Int)
	}
	for _, m := range refusedBy {
		next.refusedBy.SetBit(next.refusedBy, m.index, 1)
	}
	queue := w.byShape[p.ask.Shape]
	at, _ := slices.BinarySearchFunc(queue, next, byRank)
	w.byPod[p.uid], w.byShape[p.ask.Shape] = next, slices.Insert(queue, at, next)
}

func (w *waitingRoom) remove(uid types.UID) {
	gone := w.byPod[uid]
	if gone == nil {
		return
	}
	delete(w.byPod, uid)
	shape := gone.pod.ask.Shape
	at, _ := slices.BinarySearchFunc(w.byShape[shape], gone, byRank)
	if w.byShape[shape] = slices.Delete(w.byShape[shape], at, at+1); len(w.byShape[shape]) == 0 {
		delete(w.byShape, shape)
	}
}

// first returns the waiting pod of highest rank that a machine would now take, or nil. takes is asked about those with claims.
func (w *waitingRoom) first(m *machine, takes func(*pod) bool) (first *pod) {
	for _, queue := range w.byShape {
		onlyNominees := false
		for _, next := range queue {
			if next.refusedBy != nil && next.refusedBy.Bit(m.index) == 0 || onlyNominees && m.nominees[next.pod.uid] == nil {
				continue
			}
			if first != nil && outranks(first, next.pod) < 0 {
				break
			}
			reason := m.verdict(next.pod).Reason
			// Pods of one shape differ in their claims.
			if len(next.pod.claims) > 0 {
				if takes(next.pod) {
					first = next.pod
					break
				}
				continue
			}
			if reason == "" {
				first = next.pod
			}
			// Only that reason differs between pods of a shape.
			if onlyNominees = true; reason != promised {
				break
			}
		}
	}
	return first
}

// wakeLocked takes out of the room one pod for a machine that has opened. The machine
// stays open until it suits nobody, so that one free place does not wake every pod.
func (v *view) wakeLocked(m *machine, now time.Time) *pod {
	var p *pod
	if m.node != nil {
		answers := map[string]bool{}
		p = v.waiting.first(v.currentLocked(m, now), func(p *pod) bool {
			if !m.mayOffer(p, m.verdict(p)) {
				return false
			}
			key := v.shapeLocked(p)
			if _, known := answers[key]; !known {
				answers[key] = v.takesLocked(m, p)
			}
			return answers[key]
		})
	}
	if p == nil {
		delete(v.opened, m)
		return nil
	}
	v.waiting.remove(p.uid)
	return p
}
