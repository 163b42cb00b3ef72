package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

const podOwnerPrefix = "pod/"

// PodOwner names the undo record of a pod's cgroups.
func PodOwner(pod placement.PodUID) string { return podOwnerPrefix + string(pod) }

// OwningPod reads PodOwner backwards.
func OwningPod(undo *Undo) (pod placement.PodUID, ok bool) {
	uid, ok := strings.CutPrefix(undo.Owner, podOwnerPrefix)
	return placement.PodUID(uid), ok
}

// StoreUndos replaces their owners' records, with one sync. One without writes removes it.
func (e *Engine) StoreUndos(ctx context.Context, undos ...Undo) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		var entries []ledger.Entry
		for _, undo := range undos {
			stored := tx.Undo(undo.Owner)
			if stored == nil {
				stored = &Undo{BootID: undo.BootID}
			}
			if !slices.Equal(undo.Writes, stored.Writes) || undo.BootID != stored.BootID {
				entries = append(entries, ledger.Entry{Undo: &undo})
			}
		}
		return tx.Commit(entries...)
	})
}

// Forget is Release for a pod whose cgroups have gone, and so need no undoing.
func (e *Engine) Forget(ctx context.Context, pod placement.PodUID) error {
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error {
		entry := tx.Entry(e.decider.Release(tx.State(), pod))
		if tx.Undo(PodOwner(pod)) != nil {
			entry.Undo = &Undo{Owner: PodOwner(pod)}
		}
		return e.commitHoused(tx, decide.Rehoming{}, entry)
	})
}
