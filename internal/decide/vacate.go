package decide

import (
	"cmp"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// This file moves homes whose pages stand in a pinned pod's way.

// Vacate is for a pod that falls short by the state's use alone. It returns the change that ask makes
// once some pods have left a node, with their new homes, or the zero Change if that would not help.
// movable has the bytes of each bound pod that would follow it. A change is that of ask's last call.
func (d *Decider) Vacate(
	s *placement.State, terms Rehoming, movable map[placement.PodUID]int64, ask func(*placement.State) (placement.Change, error),
) placement.Change {
	for i := range s.Machine().Nodes {
		m, moves := housed(s, terms), map[placement.PodUID]*placement.Home{}
		from, use := &m.lodgings[i], slices.Clone(s.Use())
		slices.SortFunc(from.tenants, func(a, b *tenant) int {
			return cmp.Or(cmp.Compare(movable[b.uid], movable[a.uid]), byClaimToStay(a, b))
		})
		for _, t := range from.tenants {
			to := m.refuge(t, from)
			if to == nil || movable[t.uid] == 0 || len(moves) == mostVacated {
				continue
			}
			m.migration -= t.limit
			to.add(t)
			moves[t.uid] = &placement.Home{Node: to.id, MemoryBound: true}
			use = append(use,
				placement.Block{Resource: placement.Memory, Node: from.id, Bytes: -movable[t.uid]},
				placement.Block{Resource: placement.Memory, Node: to.id, Bytes: movable[t.uid]})
			if change, err := ask(s.WithUse(use)); Satisfies(change, err) && d.bearsOut(s, terms, change, moves) {
				change.Homes = moves
				return change
			}
		}
	}
	return placement.Change{}
}

// mostVacated bounds the decisions that are tried for one node.
const mostVacated = 32

// Satisfies reports whether an answer gives a pod all that it is due.
func Satisfies(change placement.Change, err error) bool {
	return err == nil && change.Grant != nil && change.Grant.Shortfall == nil
}

// housed returns the settlement with everybody where they are.
func housed(s *placement.State, terms Rehoming) *settlement {
	m := newSettlement(s)
	for g := range s.Homes() {
		t := newTenant(s, g, terms)
		if l := m.lodgingOf(t); l != nil && !t.Widened {
			l.add(t)
		}
	}
	return m
}

// refuge returns the other node to which a tenant's pages can move, or nil.
func (m *settlement) refuge(t *tenant, from *lodging) (best *lodging) {
	if !t.MemoryBound || t.Fixed || t.frozen || t.limit > m.migration {
		return nil
	}
	for i := range m.lodgings {
		if l := &m.lodgings[i]; l != from && l.canBind(t.limit) && m.welcomes(l, t) && (best == nil || l.isEmptier(best, t)) {
			best = l
		}
	}
	return best
}

// bearsOut reports whether the moves outlast the grant. A pod that is unbound again would leave its pages behind.
func (d *Decider) bearsOut(s *placement.State, terms Rehoming, change placement.Change, moves map[placement.PodUID]*placement.Home) bool {
	change.Homes = moves
	homes, err := d.Rehome(s, terms, change)
	maps.DeleteFunc(homes, func(uid placement.PodUID, _ *placement.Home) bool { return moves[uid] == nil })
	return err == nil && maps.EqualFunc(homes, moves, Same)
}
