package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// memoryState is layout 2, and the content of layout 3.
type memoryState struct {
	PolicyName   string
	MachineState storedNodes
	Entries      storedContainerBlocks
	PodEntries   storedPodBlocks
	Checksum     checksum `json:"-"`
}

// storedMemory is layout 1.
type storedMemory struct {
	PolicyName   string
	MachineState storedNodes
	Entries      storedContainerBlocks
	Checksum     checksum
}

type (
	storedNodes           map[int]*storedNode
	storedContainerBlocks map[placement.PodUID]map[string][]storedBlock
	storedPodBlocks       map[placement.PodUID]struct{ MemoryBlocks []storedBlock }
)

type storedNode struct {
	NumberOfAssignments int
	MemoryMap           map[placement.Resource]*storedAmounts
	Cells               []int
}

type storedAmounts struct {
	TotalMemSize   uint64 `json:"total"`
	SystemReserved uint64
	Allocatable    uint64
	// Reserved is what containers hold.
	Reserved uint64
	Free     uint64
}

// storedBlock does not say how much lies on which of its nodes.
type storedBlock struct {
	NUMAAffinity []int
	Type         placement.Resource
	Size         uint64
}

const memoryTypeName = "MemoryManagerCheckpoint"

func parseMemory(text []byte) (*memoryState, int, error) {
	e, content, err := unwrap(text)
	if err != nil {
		return nil, 0, err
	}
	// A map that the file leaves out was hashed as empty, not as nil.
	s := &memoryState{MachineState: storedNodes{}, Entries: storedContainerBlocks{}, PodEntries: storedPodBlocks{}}
	if err := decode(content, s); err != nil {
		return nil, 0, err
	}
	layout := 3
	if !e.wraps() {
		if layout, err = s.layoutFor(e.Checksum); err != nil {
			return nil, 0, err
		}
	}
	return s, layout, s.validate()
}

func (s *memoryState) layoutFor(sum checksum) (int, error) {
	err := verify(sum, *s, memoryTypeName)
	if err == nil || len(s.PodEntries) > 0 {
		return 2, err
	}
	if sum == 0 {
		// The kubelet takes this to mean that no sum was stored.
		return 1, nil
	}
	return 1, verify(sum, storedMemory{s.PolicyName, s.MachineState, s.Entries, 0}, memoryTypeName)
}

func (s *memoryState) validate() error {
	for _, id := range slices.Sorted(maps.Keys(s.MachineState)) {
		if err := s.validateNode(id); err != nil {
			return fmt.Errorf("machineState: node %d: %w", id, err)
		}
	}
	for _, pod := range slices.Sorted(maps.Keys(s.Entries)) {
		for _, container := range slices.Sorted(maps.Keys(s.Entries[pod])) {
			if err := s.validateBlocks(s.Entries[pod][container]); err != nil {
				return fmt.Errorf("container %q of pod %q: %w", container, pod, err)
			}
		}
	}
	for _, pod := range slices.Sorted(maps.Keys(s.PodEntries)) {
		if err := s.validateBlocks(s.PodEntries[pod].MemoryBlocks); err != nil {
			return fmt.Errorf("pod %q: %w", pod, err)
		}
	}
	return nil
}

func (s *memoryState) validateNode(id int) error {
	node := s.MachineState[id]
	if node == nil || id < 0 || id >= topology.MaxNodes || node.NumberOfAssignments < 0 {
		return errors.New("it is empty or out of range")
	}
	for _, kind := range slices.Sorted(maps.Keys(node.MemoryMap)) {
		if a := node.MemoryMap[kind]; a == nil || !kind.IsMemory() || max(a.TotalMemSize, a.SystemReserved, a.Reserved) > placement.MaxAmount {
			return fmt.Errorf("%q is not a kind of memory with amounts in range", kind)
		}
	}
	return s.validateIDs(node.Cells)
}

func (s *memoryState) validateIDs(ids []int) error {
	for _, id := range ids {
		if s.MachineState[id] == nil {
			return fmt.Errorf("it names node %d, which machineState does not have", id)
		}
	}
	return nil
}

func (s *memoryState) validateBlocks(blocks []storedBlock) error {
	for _, block := range blocks {
		if len(block.NUMAAffinity) == 0 || !block.Type.IsMemory() || block.Size > placement.MaxAmount {
			return fmt.Errorf("a block of %d bytes of %q on nodes %v makes no sense", block.Size, block.Type, block.NUMAAffinity)
		}
		if err := s.validateIDs(block.NUMAAffinity); err != nil {
			return err
		}
	}
	return nil
}

// account returns the file's books on each node.
func (s *memoryState) account() []placement.NodeMemory {
	var accounts []placement.NodeMemory
	for _, id := range slices.Sorted(maps.Keys(s.MachineState)) {
		node, used := s.MachineState[id], placement.Amounts{}
		for kind, amounts := range node.MemoryMap {
			if amounts.Reserved > 0 {
				used[kind] = int64(amounts.Reserved)
			}
		}
		accounts = append(accounts, placement.NodeMemory{Node: id, Group: idset.Of(node.Cells...), Assignments: node.NumberOfAssignments, Used: used})
	}
	return accounts
}

// claim is a stored block and the container that it goes to.
type claim struct {
	storedBlock
	into *placement.ContainerGrant
}

// settle divides each block among its nodes so that they add up to the file's
// account of each node. Narrow blocks go first, as they have less choice.
func (s *memoryState) settle(claims []claim) {
	unclaimed := map[int]placement.Amounts{}
	for _, node := range s.account() {
		unclaimed[node.Node] = node.Used
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(len(a.NUMAAffinity), len(b.NUMAAffinity)) })
	for _, c := range claims {
		nodes, left := idset.Of(c.NUMAAffinity...), int64(c.Size)
		c.into.MemoryNodes = c.into.MemoryNodes.Union(nodes)
		for node := range nodes.All() {
			bytes := min(left, max(unclaimed[node][c.Type], 0))
			if node == nodes.Max() {
				bytes = left
			}
			if bytes > 0 || c.Size == 0 && node == nodes.Min() {
				c.into.Memory = append(c.into.Memory, placement.Block{Resource: c.Type, Node: node, Bytes: bytes})
			}
			unclaimed[node][c.Type] -= bytes
			left -= bytes
		}
	}
}

// ReservedMemory returns what the kubelet kept back on each node.
func (f *Files) ReservedMemory() []placement.Block {
	if f.memory == nil {
		return nil
	}
	var blocks []placement.Block
	for _, id := range slices.Sorted(maps.Keys(f.memory.MachineState)) {
		if a := f.memory.MachineState[id].MemoryMap[placement.Memory]; a != nil && a.SystemReserved > 0 {
			blocks = append(blocks, placement.Block{Resource: placement.Memory, Node: id, Bytes: int64(a.SystemReserved)})
		}
	}
	return blocks
}
