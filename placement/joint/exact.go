package joint

import (
	"slices"

	"github.com/berth/berth/placement"
)

// exact looks for the best assignment in two complete ways. Going item by item
// suits small machines and narrow items. Going through the sets of cells that
// the pod could touch suits wide items, for which few such sets are small enough.
func (s *search) exact() {
	s.twins = s.findTwins()
	byItems := func() { s.step(0, nil) }
	done := s.finishesWithin(s.budget/32, byItems) ||
		s.unionsDecide() && s.finishesWithin(s.budget*3/4, s.byUnions) ||
		s.finishesWithin(s.budget, byItems)
	s.unproven = s.unproven || !done
}

// finishesWithin runs a search on a part of the budget.
func (s *search) finishesWithin(steps budget, search func()) bool {
	rest, unproven := s.budget-steps, s.unproven
	s.budget = steps
	search()
	finished := !s.budget.exhausted() || s.atFloor()
	if s.budget.exhausted() || s.atFloor() {
		s.unproven = unproven
	}
	s.budget += rest
	return finished
}

// unionsDecide reports whether there is a best to beat, and a cell with more of
// everything can always stand in for another.
func (s *search) unionsDecide() bool {
	sidecars := slices.ContainsFunc(s.order, func(it *item) bool { return it.role == placement.Sidecar })
	pools := slices.ContainsFunc(s.supplies, func(s supply) bool {
		return slices.ContainsFunc(s.pools, func(cells []int) bool { return cells != nil })
	})
	return s.saved != nil && !pools && (!sidecars || len(s.phases) == 1) && s.kinds.narrow == nil && !s.policy.CPUOptions.AlignBySocket
}

func (s *search) byUnions() {
	defer s.release(s.mark())
	defer func() { s.only = nil }()
	running := s.wholePod(false)
	c := s.newCover(running.need, running.forced, s.free, s.within)
	// No assignment is left with a union below size, and its sum is at least its union.
	size := s.floor.union
	hopeless := func() bool { return !widths{max(s.floor.sum, size), size}.less(s.best) || s.budget.exhausted() }
	c.visit = func(cells []int) bool {
		defer s.release(s.mark())
		s.only = s.flagsOf(cells)
		s.step(0, nil)
		return hopeless()
	}
	for ; !hopeless() && size <= len(s.cells); size++ {
		c.walk(size-len(running.forced), len(c.open))
	}
}
