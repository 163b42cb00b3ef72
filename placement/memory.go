package placement

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// UnknownBytes stands in for memory that the machine's description does not
// give. Every request fits in it; anything above half of it means "unknown".
const UnknownBytes = 1 << 52

// memoryBook tracks one kind of memory, by position in Machine.Nodes.
type memoryBook struct {
	allocatable []int64
	used        []int64
}

// NodeMemory is the kubelet's account of one node's memory. The kubelet frees
// memory from other nodes than it charged and remembers past groups, so its
// account does not follow from the grants, and its changes carry it along.
type NodeMemory struct {
	Node int `json:"node"`
	// Group is the set of nodes that the node's memory is handed out with.
	Group idset.Set `json:"group,omitzero"`
	// Assignments counts the blocks that name the node.
	Assignments int `json:"assignments,omitempty"`
	// Used replaces what the grants add up to on the node. A kind of memory that
	// it leaves out is unused.
	Used Amounts `json:"used,omitempty"`
}

func newMemoryBooks(m *topology.Machine, reserved []Block) map[Resource]*memoryBook {
	books := map[Resource]*memoryBook{}
	book := func(resource Resource) *memoryBook {
		if books[resource] == nil {
			books[resource] = &memoryBook{make([]int64, len(m.Nodes)), make([]int64, len(m.Nodes))}
		}
		return books[resource]
	}
	for i := range m.Nodes {
		node, ordinary := &m.Nodes[i], int64(UnknownBytes)
		if node.MemoryBytes != nil {
			ordinary = *node.MemoryBytes
		}
		for _, pages := range node.HugePages {
			book(HugePages(pages.PageBytes)).allocatable[i] = pages.PageBytes * pages.Count
			ordinary -= pages.PageBytes * pages.Count
		}
		book(Memory).allocatable[i] = max(ordinary, 0)
	}
	for _, block := range reserved {
		if i, ok := m.NodeIndex(block.Node); ok && books[block.Resource] != nil {
			amounts := books[block.Resource].allocatable
			amounts[i] = max(amounts[i]-block.Bytes, 0)
		}
	}
	return books
}

// MemoryByNode returns what can be granted of a kind of memory and how much of
// that is booked, by position in Machine.Nodes. More can be booked than is
// allocatable after the machine or the policy has changed. Both slices are nil
// if the machine has no such memory. They are the state's own: read them, and
// not beyond the next Apply.
func (s *State) MemoryByNode(resource Resource) (allocatable, used []int64) {
	if book := s.memory[resource]; book != nil {
		return book.allocatable, book.used
	}
	return nil, nil
}

// MemoryGrants counts the containers whose memory is bound to the node at this
// position in Machine.Nodes: to it alone, and to it among others.
func (s *State) MemoryGrants(position int) (narrow, wide int) {
	return s.nodes[position].narrow, s.nodes[position].wide
}

// KubeletGroup returns the Group and Assignments that the last NodeMemory gave
// the node at this position in Machine.Nodes.
func (s *State) KubeletGroup(position int) (group idset.Set, assignments int) {
	return s.nodes[position].group, s.nodes[position].assignments
}

func (s *State) bookMemory(g *Grant, sign int) {
	var buffer [8]Block
	for _, block := range g.AppendMemory(buffer[:0]) {
		if i, ok := s.machine.NodeIndex(block.Node); ok && s.memory[block.Resource] != nil {
			s.memory[block.Resource].used[i] += int64(sign) * block.Bytes
		}
	}
	for c := range g.Containers {
		if g.Containers[c].Returned {
			continue
		}
		nodes := g.Containers[c].MemoryNodes
		wide := nodes.Min() != nodes.Max()
		for id := range nodes.All() {
			switch i, ok := s.machine.NodeIndex(id); {
			case ok && wide:
				s.nodes[i].wide += sign
			case ok:
				s.nodes[i].narrow += sign
			}
		}
	}
}

func (s *State) setNodeMemory(account NodeMemory) {
	i, ok := s.machine.NodeIndex(account.Node)
	if !ok {
		return
	}
	node := &s.nodes[i]
	node.hasAccount, node.group, node.assignments = true, account.Group, account.Assignments
	for resource, book := range s.memory {
		book.used[i] = account.Used[resource]
	}
}

// nodeMemories returns the accounts that bring a copy of the state into line.
func (s *State) nodeMemories() []NodeMemory {
	var accounts []NodeMemory
	for i, node := range s.nodes {
		if !node.hasAccount {
			continue
		}
		used := Amounts{}
		for _, resource := range slices.Sorted(maps.Keys(s.memory)) {
			if bytes := s.memory[resource].used[i]; bytes != 0 {
				used[resource] = bytes
			}
		}
		accounts = append(accounts, NodeMemory{s.machine.Nodes[i].ID, node.group, node.assignments, used})
	}
	return accounts
}
