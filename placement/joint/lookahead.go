package joint

import (
	"slices"

	"github.com/berth/berth/placement"
)

// outlook holds lower bounds on the width of the next item, and on the sum over
// the running items after it.
type outlook struct{ least, others int }

// lookAhead bounds what can still come of the items placed so far, and reports
// false if that is nothing better than the best.
func (s *search) lookAhead(position int) (outlook, bool) {
	defer s.release(s.mark())
	var o outlook
	// useful marks the cells that hold some waiting item alone.
	useful := s.flags.take(len(s.cells))
	least, narrowOnly := 0, true
	for i, it := range s.order[position:] {
		if i == 0 || !it.sameAs(s.order[position+i-1]) {
			least = s.leastNow(it, useful)
		}
		switch {
		case least > it.widest || s.budget.exhausted():
			return o, false
		case it.role == placement.Init:
			continue
		case i == 0:
			o.least = least
		default:
			o.others += least
		}
		narrowOnly = narrowOnly && it.widest == 1
	}
	waiting, newCells := s.order[position:s.running], len(s.cells)
	sum := s.now.sum + o.least + o.others
	if sum > s.best.sum {
		return o, false
	}
	if max(sum, s.floor.sum) == s.best.sum {
		newCells = s.best.union - 1 - s.now.union
	}
	narrowOnly = narrowOnly || s.now.sum+len(waiting) == s.best.sum
	if !narrowOnly {
		useful = nil
	}
	return o, newCells >= 0 && s.mayHold(waiting, useful, newCells)
}

// leastNow returns a lower bound on an item's width, and marks the cells that hold it alone.
func (s *search) leastNow(it *item, useful []bool) int {
	defer s.release(s.mark())
	q, least := s.askHopefully(it), 2
	for cell := 0; cell < len(s.cells) && it.least == 1; cell++ {
		if s.holdsAlone(&q, cell) {
			least, useful[cell] = 1, useful[cell] || it.role != placement.Init
		}
	}
	s.budget.spend(6 * len(s.cells))
	if least == 1 || it.widest == 1 {
		return least
	}
	if cells := s.narrowest(q, false); cells != nil {
		return len(cells)
	}
	return it.widest + 1
}

// mayHold reports whether the cells in use and a number of new ones have enough
// for the waiting items. If each must fit in one cell, only the useful cells
// count, and they must also have enough places for the smallest item.
func (s *search) mayHold(waiting []*item, useful []bool, newCells int) bool {
	last := len(s.phases) - 1
	left := s.leftFor(&item{firstPhase: last, lastPhase: last}, true)
	strict := s.phases[last].left
	places := s.amounts.take(len(s.cells))
	for c := range places {
		places[c] = int64(len(waiting) * oneIf((useful == nil || useful[c]) && (s.only == nil || s.only[c])))
	}
	for dim := range s.supplies {
		total, smallest := needsOf(waiting, dim)
		if total == 0 || len(s.supplies[dim].pools) > 0 {
			continue
		}
		counts := left[dim]
		for c := range counts {
			if places[c] == 0 {
				counts[c] = 0
			} else if useful != nil && smallest > 0 {
				places[c] = min(places[c], counts[c]/smallest)
			}
		}
		if total > sum(strict[dim]) || total > s.mostIn(counts, newCells) {
			return false
		}
	}
	return s.mostIn(places, newCells) >= int64(len(waiting))
}

func needsOf(items []*item, dim int) (total, smallest int64) {
	smallest = items[0].need[dim]
	for _, it := range items {
		total, smallest = total+it.need[dim], min(smallest, it.need[dim])
	}
	return total, smallest
}

// mostIn sums the counts of the cells in use and of the best new ones.
func (s *search) mostIn(counts []int64, newCells int) int64 {
	var total int64
	unused := s.amounts.room(len(counts))
	for c, count := range counts {
		if s.uses[c] > 0 || newCells >= len(counts) {
			total += count
		} else if count > 0 && newCells > 0 {
			unused = append(unused, count)
		}
	}
	slices.Sort(unused)
	s.budget.spend(2*len(counts) + 12*len(unused) + len(s.order))
	return total + sum(unused[max(len(unused)-newCells, 0):])
}
