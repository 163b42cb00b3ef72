package joint

import "slices"

// cover searches for sets of cells that together hold what one item needs. It
// is a branch and bound: take a cell or leave it, and give up on a branch as
// soon as a bound shows that the cells still open cannot make up the rest.
type cover struct {
	// need is what the chosen cells still lack, in each dimension that the item
	// needs. have is what each cell would add, by cell and then dimension.
	need, have []int64
	pools      []pool
	// open holds the cells that may be chosen. A branch works on a prefix of it.
	open   []int
	chosen []int

	budget *budget
	lp     *relaxation

	// Without visit, the search stops at the first set and leaves it in found.
	// With it, every set of exactly the size asked for is offered, until visit
	// returns true; of cells with the same twin number only one is tried. Without
	// twin numbers, a set is skipped if one with more of everything was offered.
	visit func(cells []int) bool
	twin  []int
	found []int
}

// pool is a bin that several cells reach. It counts for the first of them that
// is chosen.
type pool struct {
	dim    int
	count  int64
	cells  []int
	takers int
}

// Below these sizes, trying the sets is faster than solving a relaxation.
const (
	relaxFromSlots = 3
	relaxFromCells = 10
)

// newCover starts a search with the forced cells chosen, among the cells that
// are allowed (all, if that is nil).
func (p *problem) newCover(need []int64, forced []int, st stock, allowed []bool) cover {
	dims := 0
	for _, count := range need {
		dims += oneIf(count > 0)
	}
	n := len(p.cells)
	c := cover{
		need: p.amounts.room(dims), have: p.amounts.take(n * dims),
		open: p.ints.room(n), chosen: p.ints.room(n), found: p.ints.room(n),
		budget: &p.budget, lp: &p.lp,
	}
	p.budget.spend(n * (dims + 1))
	for dim, count := range need {
		if count > 0 {
			c.addDimension(count, dims, st[dim][:n], st[dim][n:], p.supplies[dim].pools)
		}
	}
	for cell := range n {
		if slices.Contains(forced, cell) {
			c.choose(cell)
		} else if allowed == nil || allowed[cell] {
			c.open = append(c.open, cell)
		}
	}
	return c
}

func (c *cover) addDimension(need int64, dims int, inCells, inPools []int64, pools [][]int) {
	dim := len(c.need)
	for cell, count := range inCells {
		c.have[cell*dims+dim] = count
	}
	for i, cells := range pools {
		if cells == nil {
			need -= inPools[i]
		} else if inPools[i] > 0 {
			c.pools = append(c.pools, pool{dim: dim, count: inPools[i], cells: cells})
			for _, cell := range cells {
				c.have[cell*dims+dim] += inPools[i]
			}
		}
	}
	c.need = append(c.need, need)
}

func (c *cover) row(cell int) []int64 {
	dims := len(c.need)
	return c.have[cell*dims : (cell+1)*dims]
}

func (c *cover) choose(cell int) {
	c.chosen = append(c.chosen, cell)
	for dim, count := range c.row(cell) {
		c.need[dim] -= count
	}
	c.claimPools(cell, 1)
}

// unchoose undoes the last choose.
func (c *cover) unchoose() {
	cell := c.chosen[len(c.chosen)-1]
	c.chosen = c.chosen[:len(c.chosen)-1]
	c.claimPools(cell, -1)
	for dim, count := range c.row(cell) {
		c.need[dim] += count
	}
}

func (c *cover) claimPools(cell, sign int) {
	for i := range c.pools {
		pool := &c.pools[i]
		if !slices.Contains(pool.cells, cell) {
			continue
		}
		if pool.takers += sign; pool.takers == oneIf(sign > 0) {
			for _, other := range pool.cells {
				c.row(other)[pool.dim] -= int64(sign) * pool.count
			}
		}
	}
}

func (c *cover) met() bool {
	return !slices.ContainsFunc(c.need, func(need int64) bool { return need > 0 })
}

// walk looks for sets of up to slots more cells among the first open ones, and
// reports whether the search is over. It leaves the chosen cells as they were.
func (c *cover) walk(slots, open int) bool {
	if c.met() {
		if c.visit == nil {
			c.found = append(c.found[:0], c.chosen...)
			return true
		}
		if slots == 0 {
			return c.visit(c.chosen)
		}
	}
	for slots > 0 && c.budget.spend((open+4)*(2*len(c.need)+c.poolCost())) {
		next := c.branch(slots, open)
		if next.take == 0 {
			return false
		}
		open = next.open - next.take
		if c.walkWith(c.open[open:next.open], slots, open) {
			return true
		}
		if next.forced {
			return false
		}
		open = c.leaveOutLike(c.open[open], open)
	}
	return false
}

func (c *cover) poolCost() int { return 1 + len(c.pools) }

func (c *cover) walkWith(cells []int, slots, open int) bool {
	if len(cells) > slots {
		return false
	}
	for _, cell := range cells {
		c.choose(cell)
	}
	done := c.walk(slots-len(cells), open)
	for range cells {
		c.unchoose()
	}
	return done
}

// leaveOutLike closes the cells that need no trying once one has failed: its
// twins, or every cell that has no more of anything that counts.
func (c *cover) leaveOutLike(failed, open int) int {
	if c.inPool(failed) {
		return open
	}
	return c.keepOpen(open, func(cell int) bool {
		if c.twin != nil {
			return c.twin[cell] != c.twin[failed]
		}
		theirs := c.row(failed)
		for dim, count := range c.row(cell) {
			if count > theirs[dim] && (c.visit != nil || c.need[dim] > theirs[dim]) {
				return true
			}
		}
		return false
	})
}

func (c *cover) inPool(cell int) bool {
	return slices.ContainsFunc(c.pools, func(p pool) bool { return p.takers == 0 && slices.Contains(p.cells, cell) })
}

// keepOpen moves the cells to keep to the front, and returns how many they are.
func (c *cover) keepOpen(open int, keep func(cell int) bool) int {
	kept := 0
	for i, cell := range c.open[:open] {
		if keep(cell) {
			c.open[kept], c.open[i] = cell, c.open[kept]
			kept++
		}
	}
	return kept
}

// greedy finds a set, not always the smallest, without spending steps.
func (c *cover) greedy() bool {
	start, open := len(c.chosen), len(c.open)
	for !c.met() && open > 0 {
		c.moveToEnd(c.mostUseful(open), open)
		open--
		c.choose(c.open[open])
	}
	met := c.met()
	c.found = append(c.found[:0], c.chosen...)
	for len(c.chosen) > start {
		c.unchoose()
	}
	return met
}

func (c *cover) moveToEnd(i, open int) {
	c.open[i], c.open[open-1] = c.open[open-1], c.open[i]
}
