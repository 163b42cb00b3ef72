package memuse

import (
	"slices"

	"github.com/berth/berth/placement"
)

// Settle returns figures for a state's use that seldom change, given the last ones. Hugepages are exact.
// Memory is at most two steps too high and never too low, so that what fits by them does fit.
func Settle(s *placement.State, last []placement.Block) (use []placement.Block) {
	was := byPosition(s, last, placement.Memory)
	reserved := byPosition(s, s.Policy().ReservedMemory, placement.Memory)
	for _, block := range s.Use() {
		i, _ := s.Machine().NodeIndex(block.Node)
		size := sizeOf(&s.Machine().Nodes[i], 0)
		// The steps are fine where a node is nearly empty or nearly full.
		step := max(min(block.Bytes, size-block.Bytes)/16, grain(s, i))
		switch {
		case s.Policy().IgnoreMemoryInUse:
			continue
		case block.Resource != placement.Memory:
		case block.Bytes <= was[i] && was[i] <= block.Bytes+2*step:
			block.Bytes = was[i]
		case block.Bytes <= reserved[i]:
			continue
		default:
			block.Bytes = (block.Bytes + step) &^ (1<<20 - 1)
		}
		use = append(use, block)
	}
	return use
}

// grain is the least step for the node at a position.
func grain(s *placement.State, position int) int64 {
	return max(sizeOf(&s.Machine().Nodes[position], 0)/256, 4<<20)
}

// Moved reports whether two results of AtMost differ by enough to bear on Settle.
func Moved(s *placement.State, before, now []placement.Block) bool {
	return slices.ContainsFunc(s.Resources(), func(resource placement.Resource) bool {
		was := byPosition(s, before, resource)
		for i, bytes := range byPosition(s, now, resource) {
			if by := max(bytes-was[i], was[i]-bytes); by > 0 && (resource != placement.Memory || by > grain(s, i)/2) {
				return true
			}
		}
		return false
	})
}
