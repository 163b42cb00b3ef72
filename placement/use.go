package placement

import "slices"

// WithUse returns a copy of the state that knows how much memory, and how many hugepages, are in
// use outside what the grants have booked: by workloads that are not pinned, and by the system.
// That is a reading of the kernel's, so no Change carries it. Only the joint placement heeds it.
func (s *State) WithUse(use []Block) *State {
	clone := s.Clone()
	clone.use = slices.Clone(use)
	return clone
}

// Use returns what WithUse was given. It must not be changed.
func (s *State) Use() []Block { return slices.Clip(s.use) }

// InUse returns how much of a kind of memory could be granted on the node at this position in
// Machine.Nodes, but for the state's Use. That fills the node's reserved memory first.
func (s *State) InUse(resource Resource, position int) (bytes int64) {
	book := s.memory[resource]
	if book == nil || len(s.use) == 0 || s.policy.IgnoreMemoryInUse {
		return 0
	}
	place := Block{Resource: resource, Node: s.machine.Nodes[position].ID}
	bytes = min(bytesAt(s.use, place)-bytesAt(s.policy.ReservedMemory, place), book.allocatable[position]-book.used[position])
	return max(bytes, 0)
}

// BooksInUse reports whether a grant, beyond what its pod holds now, books memory that is InUse.
func (s *State) BooksInUse(g *Grant) bool {
	if len(s.use) == 0 {
		return false
	}
	var had []Block
	if old := s.grants[g.Request.UID]; old != nil {
		had = old.AppendMemory(nil)
	}
	return slices.ContainsFunc(g.AppendMemory(nil), func(block Block) bool {
		i, exists := s.machine.NodeIndex(block.Node)
		if !exists || s.InUse(block.Resource, i) == 0 {
			return false
		}
		book := s.memory[block.Resource]
		return block.Bytes-bytesAt(had, block) > book.allocatable[i]-book.used[i]-s.InUse(block.Resource, i)
	})
}

func bytesAt(blocks []Block, place Block) (bytes int64) {
	for _, block := range blocks {
		if block.samePlace(place) {
			bytes += block.Bytes
		}
	}
	return bytes
}
