package joint

import "slices"

// treePick chooses open leaves so that as many sets as possible (one device of
// each kind, such as a GPU and a NIC) lie under one switch, then under one root
// port, and so that few switches and ports are used.
type treePick struct {
	leaves []leaf
	// kinds are the dimensions that make a set.
	kinds []int
	need  []int64
	// quota is nil when any open leaf may be chosen.
	quota stock
	// far marks cells that lose a tie.
	far []bool
}

func (p *problem) newTreePick(leaves []leaf, need []int64, quota stock) treePick {
	t := treePick{leaves: leaves, kinds: p.ints.room(len(need)), need: need, quota: quota}
	for _, l := range t.leaves {
		if (need[l.dim] > 0 || l.state == keptLeaf) && !slices.Contains(t.kinds, l.dim) {
			t.kinds = append(t.kinds, l.dim)
		}
	}
	return t
}

func (t *treePick) run() {
	for level := range pcieLevels {
		for more := len(t.kinds) > 1; more; {
			more = t.addSets(t.kinds, level)
		}
	}
	for i := range t.kinds {
		for t.addSets(t.kinds[i:i+1], switchLevel) {
		}
	}
}

// tally is what a group of leaves has of some kinds.
type tally struct {
	// sets is how many complete sets are chosen, and possible how many could be.
	sets, possible int64
	open           int64
	used           bool
}

func (t *treePick) tally(leaves []leaf, kinds []int) tally {
	var total tally
	for i, dim := range kinds {
		var have, more int64
		for _, l := range leaves {
			total.used = total.used || l.state >= chosenLeaf
			if l.dim == dim {
				have += int64(oneIf(l.state >= chosenLeaf))
				more += int64(oneIf(l.state == openLeaf && (t.quota == nil || more < t.quota[dim][l.bin])))
			}
		}
		total.open += more
		possible := have + min(more, t.need[dim])
		if i == 0 {
			total.sets, total.possible = have, possible
		}
		total.sets, total.possible = min(total.sets, have), min(total.possible, possible)
	}
	return total
}

// addSets completes as many sets as it can in the best group, and reports
// whether it chose anything.
func (t *treePick) addSets(kinds []int, level int) bool {
	var best []leaf
	var bestSets int64
	var bestRank [6]int64
	for ports := t.leaves; len(ports) > 0; {
		port := group(ports, portLevel)
		ports = ports[len(port):]
		above := t.tally(port, kinds)
		for rest := port; len(rest) > 0 && above.possible > above.sets; {
			leaves := group(rest, level)
			rest = rest[len(leaves):]
			here := t.tally(leaves, kinds)
			isFar := leaves[0].bin < len(t.far) && t.far[leaves[0].bin]
			rank := [6]int64{
				int64(oneIf(!here.used)), here.sets - here.possible, int64(oneIf(!above.used)), above.sets - above.possible, int64(oneIf(isFar)), here.open,
			}
			if here.possible > here.sets && (best == nil || slices.Compare(rank[:], bestRank[:]) < 0) {
				best, bestSets, bestRank = leaves, here.possible, rank
			}
		}
	}
	added := false
	for _, dim := range kinds {
		added = t.fill(best, dim, bestSets) || added
	}
	return added
}

// fill chooses leaves of one kind until the group has count of them.
func (t *treePick) fill(leaves []leaf, dim int, count int64) (added bool) {
	for _, l := range leaves {
		count -= int64(oneIf(l.dim == dim && l.state >= chosenLeaf))
	}
	for i := range leaves {
		if l := &leaves[i]; count > 0 && l.dim == dim && l.state == openLeaf && (t.quota == nil || t.quota[dim][l.bin] > 0) {
			l.state, added = chosenLeaf, true
			count--
			t.need[dim]--
			if t.quota != nil {
				t.quota[dim][l.bin]--
			}
		}
	}
	return added
}

// cost packs, most important first, the sets that lie under no one switch,
// those under no one root port, and the switches and ports beyond the first.
func (t *treePick) cost() int64 {
	const fieldBits = 15
	var apart, spread int64
	all := t.tally(t.leaves, t.kinds)
	for level := range pcieLevels {
		sets, used := all.sets, int64(-oneIf(all.used))
		for rest := t.leaves; len(rest) > 0; {
			leaves := group(rest, level)
			rest = rest[len(leaves):]
			here := t.tally(leaves, t.kinds)
			sets, used = sets-here.sets, used+int64(oneIf(here.used))
		}
		apart, spread = apart<<fieldBits+min(sets, 1<<fieldBits-1), spread<<fieldBits+min(used, 1<<fieldBits-1)
	}
	return apart<<(pcieLevels*fieldBits) + spread
}
