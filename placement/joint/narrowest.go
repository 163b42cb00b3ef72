package joint

import (
	"math"
	"slices"
)

// query asks for the cells of one item, apart from all other items.
type query struct {
	item *item
	// need and forced are the item's own, or those that it has on the idle machine.
	need   []int64
	forced []int
	stock  stock
	// within, unless nil, holds the only cells that may be added.
	within []bool
	limit  int
	idle   bool
}

func (p *problem) ask(it *item, st stock) query {
	return query{item: it, need: it.need, forced: it.forced, stock: st, within: p.within, limit: it.widest}
}

// narrowest returns a smallest set of cells that answers the query, or nil if
// there is none within its limit. With preferred set, it is the best such set.
func (p *problem) narrowest(q query, preferred bool) []int {
	if len(q.forced) > q.limit {
		return nil
	}
	if len(q.forced) <= 1 {
		if cell := p.bestCell(&q, preferred); cell >= 0 {
			return append(p.ints.room(1), cell)
		}
	}
	if q.limit == 1 {
		return nil
	}
	cells, _ := p.narrowestWide(&q, preferred)
	if cells != nil && !q.idle && !p.meets(q.item, cells) {
		return p.narrowestInSockets(q, preferred)
	}
	return cells
}

// narrowestWide is narrowest for two cells or more, in any sockets. A set that is preferred comes with its cost.
func (p *problem) narrowestWide(q *query, preferred bool) (cells []int, least cost) {
	allowed, ok := p.allowedWide(q)
	if !ok {
		return nil, least
	}
	c := p.newCover(q.need, q.forced, q.stock, allowed)
	if !p.findSmallest(&c, q.limit) || !c.padToTwo() {
		return nil, least
	}
	if preferred {
		least = p.improve(q, &c)
	}
	slices.Sort(c.found)
	return c.found, least
}

// findSmallest tries ever larger sets, from the lower bound up.
func (p *problem) findSmallest(c *cover, limit int) bool {
	forced, open := len(c.chosen), len(c.open)
	if !c.meetsWith(c.open) {
		return false
	}
	slots := max(2-forced, 0)
	if open >= relaxFromCells && !c.met() && !p.budget.exhausted() {
		slots = max(slots, int(math.Ceil(c.relax(open)-tolerance)))
	}
	for ; forced+slots <= limit; slots++ {
		if c.walk(slots, open) {
			return true
		}
		if p.budget.exhausted() {
			found := c.greedy() && len(c.found) <= limit
			p.unproven = p.unproven || !found || len(c.found) > forced+slots
			return found
		}
	}
	return false
}

// padToTwo widens a one-cell set. One arises only where the cell is kept for wide grants.
func (c *cover) padToTwo() bool {
	for _, cell := range c.open {
		if len(c.found) < 2 && !slices.Contains(c.found, cell) {
			c.found = append(c.found, cell)
		}
	}
	return len(c.found) >= 2
}

// bestCell returns a cell that answers the query alone, or -1.
func (p *problem) bestCell(q *query, preferred bool) int {
	best, bestCost := -1, cost{}
	p.budget.spend(len(p.cells) * len(q.need))
	for cell := range p.cells {
		if !p.holdsAlone(q, cell) {
			continue
		}
		if !preferred {
			return cell
		}
		if mine := p.costOfCell(q, cell); best < 0 || mine.less(bestCost) {
			best, bestCost = cell, mine
		}
	}
	return best
}

func (p *problem) holdsAlone(q *query, cell int) bool {
	switch {
	case len(q.forced) > 0 && (len(q.forced) > 1 || q.forced[0] != cell):
		return false
	case len(q.forced) == 0 && q.within != nil && !q.within[cell]:
		return false
	}
	for dim, need := range q.need {
		if need > q.stock[dim][cell] && need > p.inReach(q.stock, dim, cell) {
			return false
		}
	}
	return p.suitsKind(q, cell, false)
}

// inReach returns what a cell has of a supply, together with its pools.
func (p *problem) inReach(st stock, dim, cell int) int64 {
	count := st[dim][cell]
	for i, pool := range p.supplies[dim].pools {
		if pool == nil || slices.Contains(pool, cell) {
			count += st[dim][len(p.cells)+i]
		}
	}
	return count
}
