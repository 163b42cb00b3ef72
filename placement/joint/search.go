package joint

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/placement"
)

// search places the items of one pod together, by branch and bound on their widths.
type search struct {
	*problem
	// order lists the items; the first running of them are not init containers.
	order   []*item
	running int
	twins   []int
	// only, unless nil, holds the cells that the running items may have.
	only []bool

	// uses counts the running items on each cell, and now is their widths.
	uses []int
	now  widths
	// No assignment beats floor, and one must beat best to be saved.
	floor, best widths
	// sumAlone says that only a smaller sum counts.
	sumAlone    bool
	saved       []savedItem
	savedWidths widths
}

type savedItem struct {
	cells []int
	drawn stock
}

func (p *problem) newSearch() *search {
	s := &search{problem: p, order: p.searchOrder(), uses: p.ints.take(len(p.cells)), best: widths{math.MaxInt, 0}}
	for _, it := range s.order {
		if it.role != placement.Init {
			s.running++
			s.floor.sum += it.least
		}
	}
	return s
}

func (s *search) atFloor() bool { return s.saved != nil && !s.floor.less(s.best) }

func (s *search) place(it *item, cells []int) bool {
	if !s.meets(it, cells) || !s.put(it, cells) {
		return false
	}
	s.count(it, 1)
	return true
}

func (s *search) unplace(it *item) {
	s.count(it, -1)
	s.lift(it)
}

func (s *search) count(it *item, sign int) {
	if it.role == placement.Init {
		return
	}
	s.now.sum += sign * len(it.cells)
	for _, c := range it.cells {
		if s.uses[c] += sign; s.uses[c] == oneIf(sign > 0) {
			s.now.union += sign
		}
	}
}

func (s *search) saveIfBetter() {
	if !s.now.less(s.best) {
		return
	}
	s.aimBelow(s.now, s.sumAlone)
	s.savedWidths, s.saved = s.now, make([]savedItem, len(s.order))
	for i, it := range s.order {
		s.saved[i] = savedItem{slices.Clone(it.cells), slices.Clone(it.drawn)}
		for dim, row := range it.drawn {
			s.saved[i].drawn[dim] = slices.Clone(row)
		}
	}
}

func (s *search) restoreBest() bool {
	for i, saved := range s.saved {
		it := s.order[i]
		it.cells = saved.cells
		for dim, row := range saved.drawn {
			for bin, count := range row {
				s.take(it, dim, bin, count)
			}
		}
	}
	return s.saved != nil
}

// greedy places the items one by one, each as narrowly as it can be, and on the
// home cells or those in use if that makes it no wider.
func (s *search) greedy(home []int) {
	defer s.release(s.mark())
	// It proves nothing, so its giving up disproves nothing.
	unproven := s.unproven
	placed := 0
	for placed < len(s.order) && s.placeGreedily(s.order[placed], home) {
		placed++
	}
	if placed == len(s.order) {
		s.saveIfBetter()
	}
	for _, it := range s.order[:placed] {
		s.unplace(it)
	}
	s.unproven = unproven
}

func (s *search) placeGreedily(it *item, home []int) bool {
	before := s.mark()
	q := s.ask(it, s.leftFor(it, false))
	near := s.flagsOf(home)
	for c, uses := range s.uses {
		near[c] = near[c] || uses > 0
	}
	cells := s.narrowest(q, true)
	if cells != nil && slices.ContainsFunc(cells, func(c int) bool { return !near[c] }) {
		q.within, q.limit = near, len(cells)
		if closer := s.narrowest(q, true); closer != nil {
			cells = closer
		}
	}
	cells = slices.Clone(cells)
	s.release(before)
	return cells != nil && s.place(it, cells)
}

// step places the items from one position on, and reports whether the search is
// over. An item equal to the one before skips the cells that were tried for that.
func (s *search) step(position int, tried []bool) bool {
	defer s.release(s.mark())
	if position == s.running {
		s.stepInits(position)
		return s.atFloor() || s.budget.exhausted()
	}
	if !(widths{max(s.now.sum, s.floor.sum), s.now.union}).less(s.best) {
		return false
	}
	it := s.order[position]
	outlook, ok := s.lookAhead(position)
	if !ok {
		return s.budget.exhausted()
	}
	if position == 0 || !it.sameAs(s.order[position-1]) {
		tried = s.flags.take(len(s.cells))
	} else {
		tried = s.flags.clone(tried)
	}
	// The sum may equal the best so far, as the union may then be smaller.
	for width := outlook.least; width <= it.widest && s.now.sum+width+outlook.others <= s.best.sum; width++ {
		if s.eachPlace(it, width, tried, func() bool { return s.step(position+1, tried) }) {
			return true
		}
	}
	return s.budget.exhausted()
}

// stepInits places the init containers, whose widths do not count towards the
// best, and reports whether it could.
func (s *search) stepInits(position int) bool {
	if !s.now.less(s.best) {
		return false
	}
	if position == len(s.order) {
		s.saveIfBetter()
		return true
	}
	defer s.release(s.mark())
	it, found := s.order[position], false
	independent := !s.initsInteract()
	for width := it.least; width <= it.widest; width++ {
		if s.eachPlace(it, width, s.flags.take(len(s.cells)), func() bool {
			found = s.stepInits(position + 1)
			return found || independent
		}) {
			break
		}
	}
	return found
}

// initsInteract reports whether one init container's cells can matter to another.
func (s *search) initsInteract() bool {
	return s.kinds.narrow != nil || slices.ContainsFunc(s.order[:s.running], func(it *item) bool {
		for dim := range it.need {
			if it.role == placement.Sidecar && s.movable(it, dim) {
				return true
			}
		}
		return false
	})
}

// eachPlace puts an item on each set of this width in turn and calls next,
// until that returns true. It notes the single cells that it has tried.
func (s *search) eachPlace(it *item, width int, tried []bool, next func() bool) bool {
	defer s.release(s.mark())
	visit := func(cells []int) bool {
		if !s.place(it, cells) {
			return false
		}
		defer s.unplace(it)
		return next()
	}
	q, twins := s.askHopefully(it), s.untouchedTwins()
	if s.onlyUsedCells(it, width) {
		q.within = s.flags.take(len(s.cells))
		for c, uses := range s.uses {
			q.within[c] = uses > 0
		}
	}
	if width > 1 {
		return s.eachWideSet(&q, width, twins, visit)
	}
	cells := s.singleCells(&q)
	for i, cell := range cells {
		if tried[cell] {
			continue
		}
		if visit(cells[i:i+1]) || !s.budget.spend(len(twins)) {
			return true
		}
		for other, twin := range twins {
			tried[other] = tried[other] || twin == twins[cell]
		}
	}
	return false
}

func (s *search) askHopefully(it *item) query {
	q := s.ask(it, s.leftFor(it, true))
	if s.only != nil && it.role != placement.Init {
		q.within = s.only
	}
	return q
}

// onlyUsedCells reports whether a further cell would rule out beating the best.
func (s *search) onlyUsedCells(it *item, width int) bool {
	least := s.now.sum + width
	for _, other := range s.order[:s.running] {
		if other != it && other.cells == nil {
			least += other.least
		}
	}
	return it.role != placement.Init && max(least, s.floor.sum) >= s.best.sum && s.now.union+1 >= s.best.union
}

// singleCells lists the cells that hold an item alone, those in use first.
func (s *search) singleCells(q *query) []int {
	cells, room := s.ints.room(len(s.cells)), s.amounts.take(len(s.cells))
	for cell := range s.cells {
		if s.holdsAlone(q, cell) {
			cells, room[cell] = append(cells, cell), s.roomLost(q, cell)
		}
	}
	slices.SortFunc(cells, func(a, b int) int {
		return cmp.Or(oneIf(s.uses[a] == 0)-oneIf(s.uses[b] == 0), cmp.Compare(room[a], room[b]), a-b)
	})
	s.budget.spend(len(s.cells) + 16*len(cells)*len(q.need))
	return cells
}

// eachWideSet offers the sorted sets of one width that answer the query and
// meet the policy, until visit returns true.
func (p *problem) eachWideSet(q *query, width int, twins []int, visit func(cells []int) bool) bool {
	if width <= q.item.limit {
		return p.eachSetWithin(*q, q.within, width, twins, visit)
	}
	return p.eachRegion(q, func(within []bool) bool { return p.eachSetWithin(*q, within, width, twins, visit) })
}

func (p *problem) eachSetWithin(q query, within []bool, width int, twins []int, visit func(cells []int) bool) bool {
	q.within = within
	allowed, ok := p.allowedWide(&q)
	if !ok || width < len(q.forced) {
		return false
	}
	c := p.newCover(q.need, q.forced, q.stock, allowed)
	// A cell that has nothing for the item can only serve to make it count as wide.
	if width > 2 || !p.separates(q.item) {
		c.open = c.open[:c.keepOpen(len(c.open), func(cell int) bool { return sum(c.row(cell)) > 0 })]
	}
	sorted := p.ints.take(width)
	c.twin, c.visit = twins, func(cells []int) bool {
		copy(sorted, cells)
		slices.Sort(sorted)
		return p.budget.spend(width*width) && visit(sorted)
	}
	return c.walk(width-len(q.forced), len(c.open))
}
