package joint

// branching says how a search goes on: of the first open cells, take the last
// few. If they are forced there is no set without them; if take is 0 there is
// no set at all.
type branching struct {
	open, take int
	forced     bool
}

// branch closes the cells that no set can include, and picks what to try next.
func (c *cover) branch(slots, open int) branching {
	open = c.closeHopeless(slots, open)
	if open == 0 || c.visit != nil && open < slots {
		return branching{}
	}
	if slots >= relaxFromSlots && open >= relaxFromCells && !c.met() {
		return c.branchByRelaxation(slots, open)
	}
	c.moveToEnd(c.mostUseful(open), open)
	return branching{open: open, take: 1}
}

// closeHopeless closes each cell that falls short even if all the other slots
// go to the best cell, and all of them if together they fall short.
func (c *cover) closeHopeless(slots, open int) int {
	dims := len(c.need)
	for dim, need := range c.need {
		if need <= 0 {
			continue
		}
		var total, most int64
		for _, cell := range c.open[:open] {
			count := c.have[cell*dims+dim]
			total, most = total+count, max(most, count)
		}
		if total < need {
			return 0
		}
		if least := need - int64(slots-1)*most; least > 0 {
			open = c.keepOpen(open, func(cell int) bool { return c.have[cell*dims+dim] >= least })
		}
	}
	return open
}

// mostUseful returns the position of the open cell that covers the largest
// share of the need.
func (c *cover) mostUseful(open int) int {
	best, bestShare := 0, -1.0
	for i, cell := range c.open[:open] {
		share := 0.0
		for dim, count := range c.row(cell) {
			if need := c.need[dim]; need > 0 {
				share += float64(min(count, need)) / float64(need)
			}
		}
		if share > bestShare || share == bestShare && cell < c.open[best] {
			best, bestShare = i, share
		}
	}
	return best
}

func (c *cover) branchByRelaxation(slots, open int) branching {
	lp := c.lp
	slack := float64(slots) + tolerance - c.relax(open)
	if slack < 0 {
		return branching{}
	}
	// To take or leave a cell against its reduced cost adds that cost to the bound.
	open = c.keepOpen(open, func(cell int) bool { return lp.costOfCell[cell] <= slack })
	if c.visit == nil {
		// Rounding the relaxation up often gives a set at once.
		if rest := c.keepOpen(open, func(cell int) bool { return lp.shareOfCell[cell] < tolerance }); open-rest <= slots && c.meetsWith(c.open[rest:open]) {
			return branching{open: open, take: open - rest, forced: true}
		}
	}
	if rest := c.keepOpen(open, func(cell int) bool { return lp.costOfCell[cell] >= -slack }); rest < open {
		return branching{open: open, take: open - rest, forced: true}
	}
	if open == 0 {
		return branching{}
	}
	c.moveToEnd(c.mostInDoubt(open), open)
	return branching{open: open, take: 1}
}

// relax returns a lower bound on how many of the first open cells meet the need.
func (c *cover) relax(open int) float64 {
	c.lp.load(c, c.open[:open])
	bound, work := c.lp.solve()
	c.budget.spend(work)
	return bound
}

func (c *cover) meetsWith(cells []int) bool {
	for _, cell := range cells {
		c.choose(cell)
	}
	met := c.met()
	for range cells {
		c.unchoose()
	}
	return met
}

// mostInDoubt returns the position of the open cell with the largest fractional
// share in the relaxation, or else of one that it takes whole.
func (c *cover) mostInDoubt(open int) int {
	best, bestRank := 0, -1.0
	for i, cell := range c.open[:open] {
		rank := c.lp.shareOfCell[cell]
		if rank > tolerance && rank < 1-tolerance {
			rank++
		}
		if rank > bestRank {
			best, bestRank = i, rank
		}
	}
	return best
}
