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
		if choice, err = e.decider.Choose(e.withUse(tx.Books, admission.Request.UID), admission); err != nil {
			return err
		}
		return e.commit(tx, choice.Change(tx.State()))
	})
	return choice, err
}
