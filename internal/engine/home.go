package engine

import (
	"context"
	"maps"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// commit stores a change with the homes that follow from it, and keeps the rest of its pod's record.
func (e *Engine) commit(tx *ledger.Tx, change placement.Change) error {
	if change.IsZero() {
		return nil
	}
	return e.commitHoused(tx, decide.Starts(tx.State(), change), tx.Entry(change))
}

// commitHoused stores entries, and in the last of them the homes that follow.
func (e *Engine) commitHoused(tx *ledger.Tx, terms decide.Rehoming, entries ...ledger.Entry) (err error) {
	var buffer [1]placement.Change
	changes := buffer[:0]
	for i := range entries {
		if !entries[i].IsZero() {
			changes = append(changes, entries[i].Change())
		}
	}
	if entries[len(entries)-1].Homes, err = e.rehome(tx.Books, terms, changes...); err != nil {
		return err
	}
	return tx.Commit(entries...)
}

func (e *Engine) rehome(b *Books, terms decide.Rehoming, changes ...placement.Change) (map[placement.PodUID]*placement.Home, error) {
	if terms.Only == nil {
		terms.Only = e.ownHomes(b)
	}
	s := b.State()
	terms.Unwatched = e.meter == nil
	if e.meter != nil && (s.HasHomes() || len(terms.Starting) > 0) {
		use, err := e.meter.AtMost(s)
		s, terms.Unwatched = s.WithUse(beyondBookings(s, e.usable(use, err))), err != nil
	}
	return e.decider.Rehome(s, terms, changes...)
}

// ownHomes returns decide.Rehoming's Only.
func (e *Engine) ownHomes(b *Books) func(placement.PodUID) bool {
	if !e.jobsOnly {
		return nil
	}
	return func(uid placement.PodUID) bool { return b.Pod(uid) == nil || b.Pod(uid).Job != nil }
}

// beyondBookings takes the holders to use all that they have booked, which spares reading their
// cgroups every second. A home then still has no more than the kernel can hand out now.
func beyondBookings(s *placement.State, use []placement.Block) []placement.Block {
	for i := range use {
		_, booked := s.MemoryByNode(use[i].Resource)
		position, _ := s.Machine().NodeIndex(use[i].Node)
		use[i].Bytes = max(use[i].Bytes-booked[position], 0)
	}
	return use
}

// Rehome brings the homes into line with what no commit of this engine has brought: another
// config, the memory in use, and the grants of other processes. only is as in decide.Rehoming.
func (e *Engine) Rehome(ctx context.Context, only func(placement.PodUID) bool) error {
	terms := decide.Rehoming{Only: only}
	due, err := Read(ctx, e, func(b *Books) (bool, error) {
		homes, err := e.rehome(b, terms)
		return len(homes) > 0, err
	})
	if !due {
		return err
	}
	return e.ledger.Update(ctx, func(tx *ledger.Tx) error { return e.commitHoused(tx, terms, ledger.Entry{}) })
}

// adoptionRehoming gives homes to pods that already run only if their pages may move.
func (e *Engine) adoptionRehoming(s *placement.State, changes []placement.Change) decide.Rehoming {
	terms := decide.Rehoming{Starting: map[placement.PodUID]idset.Set{}}
	for _, change := range changes {
		if e.moveMemory {
			maps.Copy(terms.Starting, decide.Starts(s, change).Starting)
		}
	}
	return terms
}
