package kubelet

import (
	"iter"
	"math/bits"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// mask is a set of nodes, by position in Machine.Nodes. Positions rise with ids,
// so masks compare as the kubelet's do.
type mask uint64

const maskBits = 64

func everyNode(m *topology.Machine) mask { return 1<<len(m.Nodes) - 1 }

// maskOf leaves out nodes that the machine does not have.
func maskOf(m *topology.Machine, ids idset.Set) mask {
	var nodes mask
	for id := range ids.All() {
		if position, ok := m.NodeIndex(id); ok {
			nodes |= 1 << position
		}
	}
	return nodes
}

func (m mask) ids(machine *topology.Machine) idset.Set {
	ids := make([]int, 0, maskBits)
	for position := range m.positions() {
		ids = append(ids, machine.Nodes[position].ID)
	}
	return idset.Of(ids...)
}

func (m mask) width() int { return bits.OnesCount64(uint64(m)) }

func (m mask) covers(other mask) bool { return other&^m == 0 }

func (m mask) positions() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := m; rest != 0; rest &= rest - 1 {
			if !yield(bits.TrailingZeros64(uint64(rest))) {
				return
			}
		}
	}
}

// total adds up the amounts at the mask's positions.
func (m mask) total(amounts []int64) int64 {
	var sum int64
	for position := range m.positions() {
		sum += amounts[position]
	}
	return sum
}

// maxSteps bounds the sets of nodes that one decision looks at. It is a fraction
// of a second's work, and far more than the kubelet gets through in a minute.
const maxSteps = 1 << 24

// budget counts the steps of one decision. Once it is exhausted every search
// ends at once, and their results mean nothing.
type budget struct{ steps int }

func (b *budget) spend(steps int) bool {
	b.steps += steps
	return !b.exhausted()
}

func (b *budget) exhausted() bool { return b.steps > maxSteps }

// subsets visits the subsets of one width in ascending order, until visit
// returns false.
func (b *budget) subsets(of mask, width int, visit func(mask) bool) {
	b.extend(0, of, width, visit)
}

func (b *budget) extend(chosen, from mask, more int, visit func(mask) bool) bool {
	if more == 0 {
		return b.spend(1) && visit(chosen)
	}
	for rest := from; rest != 0; rest &= rest - 1 {
		highest := rest & -rest
		below := from & (highest - 1)
		if below.width() >= more-1 && !b.extend(chosen|highest, below, more-1, visit) {
			return false
		}
	}
	return true
}

// narrowest returns the lowest of the narrowest subsets that pass, or 0.
func (b *budget) narrowest(of mask, passes func(mask) bool) mask {
	var found mask
	for width := 1; width <= of.width() && found == 0; width++ {
		b.subsets(of, width, func(nodes mask) bool {
			if passes(nodes) {
				found = nodes
			}
			return found == 0
		})
	}
	return found
}
