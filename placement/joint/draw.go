package joint

import (
	"math/bits"
	"slices"

	"github.com/berth/berth/placement"
)

// move is one step of a draw, logged so that it can be undone.
type move struct {
	item     *item
	dim, bin int
	count    int64
}

// left returns what remains in a bin through all the phases of an item.
func (p *problem) left(it *item, dim, bin int) int64 {
	left := p.phases[it.firstPhase].left[dim][bin]
	for i := it.firstPhase + 1; i <= it.lastPhase; i++ {
		left = min(left, p.phases[i].left[dim][bin])
	}
	return left
}

func (p *problem) charge(it *item, dim, bin int, count int64) {
	for i := it.firstPhase; i <= it.lastPhase; i++ {
		p.phases[i].left[dim][bin] -= count
	}
}

func (p *problem) take(it *item, dim, bin int, count int64) {
	p.charge(it, dim, bin, count)
	it.drawn[dim][bin] += count
}

// leftFor returns what an item could draw. With hopeful set, that includes
// what other items might be able to draw elsewhere.
func (p *problem) leftFor(it *item, hopeful bool) stock {
	st := p.cloneStock(p.phases[it.firstPhase].left)
	p.budget.spend(len(st) * len(p.cells) * (1 + it.lastPhase - it.firstPhase))
	for dim := range st {
		for bin := 0; bin < len(st[dim]) && it.lastPhase > it.firstPhase; bin++ {
			st[dim][bin] = p.left(it, dim, bin)
		}
	}
	if hopeful && p.addMovable(st, it) {
		p.capBySlack(st, it)
	}
	return st
}

func (p *problem) addMovable(st stock, it *item) (added bool) {
	pooled := slices.ContainsFunc(p.supplies, func(s supply) bool { return len(s.pools) > 0 })
	p.budget.spend(len(p.items))
	for i := range p.items {
		other := &p.items[i]
		if len(other.cells)+oneIf(pooled) < 2 || !other.sharesPhase(it) {
			continue
		}
		p.budget.spend(len(st))
		for dim := range st {
			if p.movable(other, dim) {
				added = true
				p.budget.spend(len(p.cells))
				for bin, count := range other.drawn[dim] {
					st[dim][bin] += count
				}
			}
		}
	}
	return added
}

// capBySlack takes back the hope of what other items have no room for elsewhere.
func (p *problem) capBySlack(st stock, it *item) {
	for dim := range st {
		for bin := 0; bin < len(st[dim]) && (it.need == nil || it.need[dim] > 0); bin++ {
			if count := st[dim][bin]; count > p.phases[it.lastPhase].left[dim][bin] {
				st[dim][bin] = min(count, p.slack(dim, it.lastPhase, []int{bin}))
			}
		}
	}
}

func (p *problem) movable(it *item, dim int) bool {
	return it.cells != nil && it.need[dim] > 0 && len(it.cells)+len(p.supplies[dim].pools) > 1
}

// binsOf returns the bins that an item reaches from its cells. Do not change them.
func (p *problem) binsOf(it *item, dim int) []int {
	pools := len(p.supplies[dim].pools)
	if pools == 0 {
		return it.cells
	}
	bins := append(p.ints.room(len(it.cells)+pools), it.cells...)
	for bin := len(p.cells); bin < len(p.cells)+pools; bin++ {
		if p.reaches(dim, bin, it.cells) {
			bins = append(bins, bin)
		}
	}
	return bins
}

// put gives an item its cells and draws all that it needs from them, shifting
// the draws of other items between their own cells where that makes room. If
// no shifting does, it leaves the item unplaced.
func (p *problem) put(it *item, cells []int) bool {
	it.cells = cells
	p.markKind(it, 1)
	for dim, need := range it.need {
		if need > 0 && !p.draw(it, dim, need) {
			p.lift(it)
			return false
		}
	}
	return true
}

// lift undoes put.
func (p *problem) lift(it *item) {
	if it.cells == nil {
		return
	}
	for dim, need := range it.need {
		if need > 0 {
			p.giveBack(it, dim)
		}
	}
	p.markKind(it, -1)
	it.cells = nil
}

func (p *problem) giveBack(it *item, dim int) {
	defer p.release(p.mark())
	for _, bin := range p.binsOf(it, dim) {
		p.take(it, dim, bin, -it.drawn[dim][bin])
	}
}

// draw is a maximum flow by capacity scaling: it pushes ever smaller portions
// along augmenting paths, and fails only when not even one count gets through.
func (p *problem) draw(it *item, dim int, need int64) bool {
	defer p.release(p.mark())
	for _, bin := range p.binsOf(it, dim) {
		count := min(need, p.left(it, dim, bin))
		p.take(it, dim, bin, count)
		need -= count
	}
	p.budget.spend(len(it.cells) + 8)
	if need == 0 {
		return true
	}
	for phase := it.firstPhase; phase <= it.lastPhase; phase++ {
		if p.slack(dim, phase, p.binsOf(it, dim)) < need {
			return false
		}
	}
	seen := p.flags.take(len(p.request.Containers) * len(p.free[dim]))
	for portion := need; need > 0; {
		clear(seen)
		p.moves = p.moves[:0]
		switch {
		case p.push(it, dim, portion, seen):
			need -= portion
			portion = min(portion, need)
		case portion == 1 || p.budget.exhausted():
			p.unproven = p.unproven || p.budget.exhausted() || p.tangled()
			return false
		default:
			// Amounts are mostly round in binary, and stay so.
			portion = 1 << (bits.Len64(uint64(portion-1)) - 1)
		}
	}
	return true
}

// slack bounds what can be had from some bins in one phase, however others' draws are shifted.
func (p *problem) slack(dim, phase int, from []int) int64 {
	defer p.release(p.mark())
	left := p.phases[phase].left[dim]
	reached, shifted := p.flags.take(len(left)), p.flags.take(len(p.items))
	var total int64
	queue := p.ints.room(len(left))
	add := func(bins []int) {
		for _, bin := range bins {
			if !reached[bin] {
				reached[bin], queue, total = true, append(queue, bin), total+left[bin]
			}
		}
	}
	add(from)
	for next := 0; next < len(queue); next++ { //nolint:intrange // The queue grows.
		for i := range p.items {
			if other := &p.items[i]; !shifted[i] && other.drawn[dim][queue[next]] > 0 && other.firstPhase <= phase && phase <= other.lastPhase {
				shifted[i] = true
				add(p.binsOf(other, dim))
			}
		}
	}
	p.budget.spend(len(queue)*len(p.items) + 8)
	return total
}

// push gives an item one more portion, from a bin in which there is or can be
// made room. It changes nothing if it fails.
func (p *problem) push(it *item, dim int, portion int64, seen []bool) bool {
	row := seen[it.container*len(p.free[dim]):]
	for _, bin := range p.binsOf(it, dim) {
		if row[bin] || !p.budget.spend(2*len(p.items)+len(seen)/32+8) {
			continue
		}
		row[bin] = true
		start, visited := len(p.moves), seen
		if it.firstPhase != it.lastPhase {
			// What fails after one move of a sidecar may succeed after another.
			visited = p.flags.clone(seen)
		}
		p.shift(move{it, dim, bin, portion})
		if p.makeRoom(it, dim, bin, portion, visited) {
			return true
		}
		p.undoMoves(start)
	}
	return false
}

// makeRoom pushes other items out of a bin until none of the item's phases is overdrawn.
func (p *problem) makeRoom(it *item, dim, bin int, portion int64, seen []bool) bool {
	for phase := it.firstPhase; phase <= it.lastPhase; phase++ {
		for i := 0; p.phases[phase].left[dim][bin] < 0; i++ {
			if i == len(p.items) {
				return false
			}
			other := &p.items[i]
			if other == it || phase < other.firstPhase || phase > other.lastPhase ||
				!p.movable(other, dim) || other.drawn[dim][bin] < portion {
				continue
			}
			start := len(p.moves)
			seen[other.container*len(p.free[dim])+bin] = true
			p.shift(move{other, dim, bin, -portion})
			if !p.push(other, dim, portion, seen) {
				p.undoMoves(start)
			}
		}
	}
	return true
}

func (p *problem) shift(m move) {
	p.take(m.item, m.dim, m.bin, m.count)
	p.moves = append(p.moves, m)
}

func (p *problem) undoMoves(start int) {
	for _, m := range p.moves[start:] {
		p.take(m.item, m.dim, m.bin, -m.count)
	}
	p.moves = p.moves[:start]
}

// tangled reports whether a failed draw proves nothing. A sidecar's split must
// suit every phase that it runs in. Over three or more cells and phases that is
// no longer a flow, and augmenting paths can miss a split.
func (p *problem) tangled() bool {
	for i := range p.items {
		if it := &p.items[i]; it.role == placement.Sidecar && len(it.cells) > 2 && it.lastPhase-it.firstPhase > 1 {
			return true
		}
	}
	return false
}
