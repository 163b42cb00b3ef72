package kubelet

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// account is a working copy of the kubelet's books on memory. Slices go by
// position in Machine.Nodes.
type account struct {
	state *placement.State
	// groups gives the nodes that each node's memory was last handed out with.
	groups []mask
	// blocks counts, for each node, the pairs of container and kind of memory
	// that name it.
	blocks []int
	kinds  map[placement.Resource]*stock
}

// stock is one kind of memory.
type stock struct{ allocatable, used, free []int64 }

func newAccount(s *placement.State) *account {
	m := s.Machine()
	a := &account{s, make([]mask, len(m.Nodes)), make([]int, len(m.Nodes)), map[placement.Resource]*stock{}}
	for position := range m.Nodes {
		group, blocks := s.KubeletGroup(position)
		a.groups[position], a.blocks[position] = maskOf(m, group)|1<<position, blocks
	}
	return a
}

// stock has nothing to give of a kind that the machine lacks.
func (a *account) stock(kind placement.Resource) *stock {
	if known := a.kinds[kind]; known != nil {
		return known
	}
	n := len(a.groups)
	k := &stock{make([]int64, n), make([]int64, n), make([]int64, n)}
	allocatable, used := a.state.MemoryByNode(kind)
	copy(k.allocatable, allocatable)
	for position, bytes := range used {
		k.add(position, bytes)
	}
	a.kinds[kind] = k
	return k
}

func (k *stock) add(position int, bytes int64) {
	k.used[position] += bytes
	k.free[position] = max(k.allocatable[position]-k.used[position], 0)
}

// busy returns the nodes that some block names.
func (a *account) busy() mask {
	var nodes mask
	for position, blocks := range a.blocks {
		if blocks > 0 {
			nodes |= 1 << position
		}
	}
	return nodes
}

// breaksGroup reports whether several nodes cannot be used together, because one
// of the busy ones belongs to another set.
func (a *account) breaksGroup(nodes, busy mask) bool {
	for position := range (nodes & busy).positions() {
		if a.groups[position] != nodes {
			return nodes.width() > 1
		}
	}
	return false
}

// charge books a block, lowest node first, and returns what each node gave.
func (a *account) charge(nodes mask, kind placement.Resource, bytes int64) []int64 {
	k, given := a.stock(kind), make([]int64, len(a.groups))
	for position := range nodes.positions() {
		a.groups[position] = nodes
		a.blocks[position]++
		given[position] = min(bytes, k.free[position])
		k.add(position, given[position])
		bytes -= given[position]
	}
	return given
}

// credit frees a block, lowest node first, wherever it was charged.
func (a *account) credit(nodes mask, kind placement.Resource, bytes int64) {
	k := a.stock(kind)
	for position := range nodes.positions() {
		if a.blocks[position] = max(a.blocks[position]-1, 0); a.blocks[position] == 0 {
			a.groups[position] = 1 << position
		}
		freed := min(bytes, k.used[position])
		k.add(position, -freed)
		bytes -= freed
	}
}

func holdsMemory(c *placement.ContainerGrant) bool { return !c.Returned && !c.MemoryNodes.IsZero() }

// drop takes a container's memory out of g, and frees as much of it as the other
// containers on the same nodes do not reuse.
func (a *account) drop(g *placement.Grant, index int) {
	c := &g.Containers[index]
	nodes, blocks := c.MemoryNodes, c.Memory
	var before []need
	for _, block := range blocks {
		if !slices.ContainsFunc(before, func(n need) bool { return n.resource == block.Resource }) {
			before = append(before, need{block.Resource, charged(g, nodes, block.Resource)})
		}
	}
	c.MemoryNodes, c.Memory = idset.Set{}, nil
	for _, n := range before {
		a.credit(maskOf(a.state.Machine(), nodes), n.resource, n.amount-charged(g, nodes, n.resource))
	}
}

// dropAll frees a pod's memory. The kubelet goes in any order; narrow blocks go
// first here, so that a wide one cannot take what they would free.
func (a *account) dropAll(g *placement.Grant) {
	left := placement.Grant{Request: g.Request, Containers: slices.Clone(g.Containers)}
	var order []int
	for i := range g.Containers {
		if holdsMemory(&g.Containers[i]) {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(i, j int) int { return g.Containers[i].MemoryNodes.Len() - g.Containers[j].MemoryNodes.Len() })
	for _, i := range order {
		a.drop(&left, i)
	}
}

// charged returns what a pod has booked on exactly this set of nodes.
func charged(g *placement.Grant, nodes idset.Set, kind placement.Resource) int64 {
	return peak(&g.Request, func(i int) (bytes int64) {
		if c := &g.Containers[i]; holdsMemory(c) && c.MemoryNodes.Equal(nodes) {
			for _, block := range c.Memory {
				if block.Resource == kind {
					bytes += block.Bytes
				}
			}
		}
		return bytes
	})
}

// memoryNodes returns the nodes that any container's memory is pinned to.
func memoryNodes(g *placement.Grant) idset.Set {
	var nodes idset.Set
	for i := range g.Containers {
		nodes = nodes.Union(g.Containers[i].MemoryNodes)
	}
	return nodes
}

// entries returns the books on some nodes, in the form that a Change carries.
func (a *account) entries(ids idset.Set) []placement.NodeMemory {
	if ids.IsZero() {
		return nil
	}
	m := a.state.Machine()
	var entries []placement.NodeMemory
	for position := range maskOf(m, ids).positions() {
		entry := placement.NodeMemory{Node: m.Nodes[position].ID, Group: a.groups[position].ids(m), Assignments: a.blocks[position]}
		for _, kind := range a.state.Resources() {
			if !kind.IsMemory() {
				continue
			}
			if bytes := a.stock(kind).used[position]; bytes != 0 {
				if entry.Used == nil {
					entry.Used = placement.Amounts{}
				}
				entry.Used[kind] = bytes
			}
		}
		entries = append(entries, entry)
	}
	return entries
}
