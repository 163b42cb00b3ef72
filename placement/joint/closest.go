package joint

import (
	"cmp"
	"slices"
)

// closest looks among sets of one size for the one that costs least. It starts
// from a set that is known to be enough, so it may stop at any time.
type closest struct {
	*problem
	query *query
	cover *cover
	steps budget
	// forced is how many of the cover's chosen cells are not up for choice.
	forced int
	room   []int64
	// most is the largest count in each dimension from each open cell onwards.
	most []int64
	best cost
}

// improve replaces the set that a cover has found with the best of its size.
func (p *problem) improve(q *query, c *cover) cost {
	if len(c.found) == len(c.chosen) {
		return cost{}
	}
	defer p.release(p.mark())
	// A pod of several containers comes here several times.
	allowance := min(preferenceSteps/budget(min(max(len(p.items), 1), 4)), max(p.budget, 0))
	s := closest{problem: p, query: q, cover: c, steps: allowance, forced: len(c.chosen), room: p.amounts.take(len(p.cells))}
	for _, cell := range c.open {
		s.room[cell] = p.worth(q.stock, cell, nil)<<idBits + int64(cell)
	}
	slices.SortFunc(c.open, func(a, b int) int { return cmp.Compare(s.room[a], s.room[b]) })
	s.best = s.completed(s.partialCost(c.found), c.found)
	if len(c.open) >= relaxFromCells && len(c.pools) == 0 {
		s.swapCells()
	}
	dims := len(c.need)
	s.most = p.amounts.take((len(c.open) + 1) * dims)
	for i, cell := range slices.Backward(c.open) {
		for dim, count := range c.row(cell) {
			s.most[i*dims+dim] = max(count, s.most[(i+1)*dims+dim])
		}
	}
	s.extend(0, s.partialCost(c.chosen))
	p.budget.spend(int(allowance - s.steps))
	return s.best
}

// partialCost returns the parts of the cost that add up cell by cell.
func (s *closest) partialCost(cells []int) cost {
	var total cost
	for i, cell := range cells {
		total.distance += s.distanceTo(cell, cells[:i])
		total.room += s.room[cell]
	}
	return total
}

func (s *closest) completed(partial cost, cells []int) cost {
	partial.pcie, partial.scatter = s.pcieCost(s.query, cells), s.scatter(s.query, cells)
	s.steps.spend(4 * len(cells) * (len(s.query.need) + 2*len(s.leaves)))
	return partial
}

// extend tries the open cells from one position on as the next of the set.
func (s *closest) extend(from int, sofar cost) {
	c := s.cover
	size, dims := len(c.found), len(c.need)
	slots := size - len(c.chosen)
	laterPairs := int64((slots - 1) * (size + len(c.chosen)) / 2)
	for i := s.firstThatMayDo(from, slots); i+slots <= len(c.open) && s.steps.spend(dims+len(c.chosen)+2); i++ {
		cell := c.open[i]
		if !s.mayComplete(cell, slots-1, s.most[(i+1)*dims:]) {
			continue
		}
		next := cost{distance: sofar.distance + s.distanceTo(cell, c.chosen), room: sofar.room + s.room[cell]}
		// The cells are sorted by room, so no later one costs less than this one.
		hope := cost{distance: next.distance + laterPairs*s.leastApart, room: next.room + int64(slots-1)*s.room[cell]}
		if !hope.less(s.best) {
			continue
		}
		c.choose(cell)
		if slots > 1 {
			s.extend(i+1, next)
		} else if next = s.completed(next, c.chosen); next.less(s.best) {
			s.best = next
			copy(c.found, c.chosen)
		}
		c.unchoose()
	}
}

// firstThatMayDo passes over the open cells that cannot be the last of a set, more quickly than mayComplete.
func (s *closest) firstThatMayDo(from, slots int) int {
	c, start := s.cover, from
	for dim := 0; dim < len(c.need) && slots == 1; dim++ {
		for from < len(c.open) && c.have[c.open[from]*len(c.need)+dim] < c.need[dim] {
			from++
		}
	}
	s.steps.spend(from - start)
	return from
}

func (s *closest) mayComplete(cell, others int, most []int64) bool {
	for dim, count := range s.cover.row(cell) {
		if count+int64(others)*most[dim] < s.cover.need[dim] {
			return false
		}
	}
	return true
}

// swapCells trades one cell for another for as long as that costs less. On a
// large machine it gets close long before extend could.
func (s *closest) swapCells() {
	c := s.cover
	spare, links := s.amounts.take(len(c.need)), s.amounts.take(len(s.cells))
	inSet := s.flags.take(len(s.cells))
	for improved := true; improved && s.steps.spend(2*len(c.open)*len(c.found)); {
		clear(inSet)
		for dim, need := range c.need {
			spare[dim] = -need
		}
		for _, cell := range c.found[s.forced:] {
			inSet[cell] = true
			for dim, count := range c.row(cell) {
				spare[dim] += count
			}
		}
		for _, cell := range c.open {
			links[cell] = s.distanceTo(cell, c.found)
		}
		improved = s.bestSwap(spare, links, inSet)
	}
}

func (s *closest) bestSwap(spare, links []int64, inSet []bool) bool {
	c, before := s.cover, s.best
	at, entering := -1, -1
	for i := s.forced; i < len(c.found); i++ {
		leaving := c.found[i]
		for _, cell := range c.open {
			next := cost{
				distance: before.distance + links[cell] - links[leaving] - s.distanceTo(cell, c.found[i:i+1]),
				room:     before.room + s.room[cell] - s.room[leaving],
			}
			if inSet[cell] || !s.canSwap(leaving, cell, spare) || !next.less(s.best) || s.steps.exhausted() {
				continue
			}
			c.found[i] = cell
			if next = s.completed(next, c.found); next.less(s.best) {
				s.best, at, entering = next, i, cell
			}
			c.found[i] = leaving
		}
	}
	if at >= 0 {
		c.found[at] = entering
	}
	return at >= 0
}

func (s *closest) canSwap(leaving, entering int, spare []int64) bool {
	lost := s.cover.row(leaving)
	for dim, gained := range s.cover.row(entering) {
		if lost[dim]-gained > spare[dim] {
			return false
		}
	}
	return true
}
