package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Admit grants a pod all that it needs and has its devices allocated, or returns a
// *placement.Refusal and leaves no trace. A pod that has a grant keeps it.
func (e *Engine) Admit(ctx context.Context, request placement.Request) (*placement.Grant, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	if e.sources.feed != nil && !e.holds(ctx, request.UID) {
		if err := e.AwaitDevicesOf(ctx, request.UID, request.Containers...); err != nil {
			return nil, err
		}
	}
	return e.grant(ctx, request.UID, func(s *placement.State) (placement.Change, error) {
		if s.Grant(request.UID) != nil {
			return placement.Change{}, nil
		}
		return e.decider.Place(s, decide.CloneRequest(request))
	})
}

func (e *Engine) holds(ctx context.Context, pod placement.PodUID) bool {
	// The caller's update meets the same error.
	held, _ := Read(ctx, e, func(b *Books) (bool, error) { return b.Pod(pod) != nil, nil })
	return held
}

// Revise lets edit change a copy of a pod's request, and grants all of that or refuses.
func (e *Engine) Revise(ctx context.Context, pod placement.PodUID, edit func(*placement.Request)) (*placement.Grant, error) {
	return e.regrant(ctx, pod, func(s *placement.State) (placement.Change, error) {
		request := s.Grant(pod).Request
		request.Containers = slices.Clone(request.Containers)
		edit(&request)
		if err := request.Validate(); err != nil {
			return placement.Change{}, err
		}
		return e.decider.Revise(s, decide.CloneRequest(request))
	})
}

// Mend resolves a pod's conflicts, those of its devices included, or refuses.
func (e *Engine) Mend(ctx context.Context, pod placement.PodUID) (*placement.Grant, error) {
	return e.regrant(ctx, pod, func(s *placement.State) (placement.Change, error) { return e.decider.Mend(s, pod) })
}

// decision returns the change that gives a pod its grant, or the zero Change to
// keep the one that it has.
type decision func(*placement.State) (placement.Change, error)

func (e *Engine) regrant(ctx context.Context, pod placement.PodUID, ask decision) (*placement.Grant, error) {
	if err := e.decider.CanRevise(); err != nil {
		return nil, err
	}
	return e.grant(ctx, pod, func(s *placement.State) (placement.Change, error) {
		if s.Grant(pod) == nil {
			return placement.Change{}, fmt.Errorf("%w to pod %q: call Admit or Reserve first", ErrNotAllocated, pod)
		}
		return ask(s)
	})
}

// grant commits a decision, and then has the devices allocated that need it.
func (e *Engine) grant(ctx context.Context, uid placement.PodUID, ask decision) (*placement.Grant, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if e.allocator != nil {
		// Or one call's failure could undo the grant that another has returned.
		done, err := e.turns.take(ctx, uid)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	var before, after *Record
	err := e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		before = tx.Pod(uid)
		change, err := e.heedingUse(tx.Books, uid, ask)
		// Even a refusal can come with a change: it shifts the kubelet's accounts.
		if before == nil || !decide.Same(change.Grant, before.Grant) {
			err = cmp.Or(e.commit(tx, change), err)
		}
		after = tx.Pod(uid)
		return err
	})
	if err == nil {
		after, err = e.allocateOrUndo(ctx, before, after)
	}
	if err != nil {
		return nil, err
	}
	return after.Grant, nil
}

// Fill gives a pod the best grant that there is for an order, which is made from
// the state under the lock. It returns the grant from before and after, either of
// which may be nil. Devices that it chooses still need Prepare.
//
// starting is the ID of the order's starting container, if it has one. Stored with
// the grant, it spares a creation a second sync.
func (e *Engine) Fill(
	ctx context.Context, starting containermap.ID, makeOrder func(*placement.State) decide.Order,
) (before, after *placement.Grant, err error) {
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		order := makeOrder(tx.State())
		before = tx.State().Grant(order.Request.UID)
		after = before
		change, err := e.heedingUse(tx.Books, order.Request.UID, func(s *placement.State) (placement.Change, error) {
			return e.decider.Fill(s, order)
		})
		terms := order.Starts(tx.State().Policy())
		if err != nil || change.IsZero() && len(terms.Starting) == 0 {
			return err
		}
		entry := tx.Entry(change)
		if _, _, known := tx.Container(starting); starting != "" && !known && entry.Pod != nil && change.Grant.Index(order.Starting) >= 0 {
			entry.Pod.Runs = append(entry.Pod.Runs, ledger.Run{ID: starting, Container: order.Starting})
		}
		if err := e.commitHoused(tx, terms, entry); err != nil {
			return err
		}
		after = cmp.Or(change.Grant, before)
		return nil
	})
	return before, after, err
}

// Finish gives back what an init container no longer needs.
func (e *Engine) Finish(ctx context.Context, pod placement.PodUID, container string) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error { return e.commit(tx, e.decider.Finish(tx.State(), pod, container)) })
}

// Drop takes a container that does not run out of its pod's grant, and with the
// last one releases the pod.
func (e *Engine) Drop(ctx context.Context, pod placement.PodUID, container string) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error { return e.commit(tx, e.decider.Without(tx.State(), pod, container)) })
}

// Release gives back all that pods hold. Their undo records stay.
func (e *Engine) Release(ctx context.Context, pods ...placement.PodUID) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		for _, pod := range pods {
			if err := e.release(tx, pod); err != nil {
				return err
			}
		}
		return nil
	})
}

func (e *Engine) release(tx *ledger.Tx, pod placement.PodUID) error {
	if err := e.commit(tx, e.decider.Release(tx.State(), pod)); err != nil || !e.decider.Leaks(tx.State()) {
		return err
	}
	return tx.Commit(ledger.Entry{Memory: e.decider.Accounts(tx.State())})
}
