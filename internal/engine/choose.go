package engine

import (
	"context"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Choose decides and books a pod that a kubelet is admitting, which is described from
// the state under the lock. The kubelet prepares the devices.
func (e *Engine) Choose(ctx context.Context, describe func(*placement.State) decide.Admission) (choice decide.Choice, err error) {
	err = e.ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		admission := describe(tx.State())
		uid := admission.Request.UID
		change, err := e.heedingUse(tx.Books, uid, func(s *placement.State) (_ placement.Change, err error) {
			if choice, err = e.decider.Choose(s, admission); err != nil || choice.Deferred {
				return placement.Change{}, err
			}
			return choice.Change(s), nil
		})
		// The books do not show the room that a deferred choice will have, nor so what is in use of it.
		if err == nil && choice.Deferred {
			if choice, err = e.decider.Choose(e.withUse(tx.Books, uid), admission); err == nil {
				change = choice.Change(tx.State())
			}
		}
		if err != nil {
			return err
		}
		return e.commit(tx, change)
	})
	return choice, err
}
