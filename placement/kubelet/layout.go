package kubelet

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// layout is a machine's CPUs as the kubelet groups them. Each list is sorted by
// the ids with which the kubelet breaks ties.
type layout struct {
	machine *topology.Machine
	// nodes leaves out those without CPUs.
	nodes, sockets, caches, cores []idset.Set
	// The kubelet takes every core, socket and cache to be of average size.
	perCore, perSocket, perCache int
}

func newLayout(m *topology.Machine) *layout {
	l := &layout{machine: m, cores: m.Cores}
	for i := range m.Nodes {
		if cpus := m.Nodes[i].CPUs; !cpus.IsZero() {
			l.nodes = append(l.nodes, cpus)
		}
	}
	sockets, caches := map[int]idset.Set{}, map[int]idset.Set{}
	uncached := m.CPUs
	for i, cpus := range m.L3 {
		if id := idAt(m.L3IDs, i); id >= 0 {
			caches[id] = caches[id].Union(cpus)
			uncached = uncached.Minus(cpus)
		}
	}
	for i, cpus := range m.Sockets {
		id := idAt(m.SocketIDs, i)
		sockets[id] = sockets[id].Union(cpus)
		// A socket's id stands in for a missing cache's, even if a cache has it.
		if rest := cpus.Intersect(uncached); !rest.IsZero() {
			caches[id] = caches[id].Union(rest)
		}
	}
	l.sockets, l.caches = sortedByID(sockets), sortedByID(caches)
	total := m.CPUs.Len()
	l.perCore, l.perSocket, l.perCache = total/len(l.cores), total/len(l.sockets), total/len(l.caches)
	return l
}

func idAt(ids []int, index int) int {
	if len(ids) == 0 {
		return index
	}
	return ids[index]
}

func sortedByID(groups map[int]idset.Set) []idset.Set {
	sorted := make([]idset.Set, 0, len(groups))
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		sorted = append(sorted, groups[id])
	}
	return sorted
}

// cpusOn returns the CPUs of the nodes.
func (l *layout) cpusOn(nodes mask) idset.Set {
	var cpus idset.Set
	for position := range nodes.positions() {
		cpus = cpus.Union(l.machine.Nodes[position].CPUs)
	}
	return cpus
}

// nodesOf returns the nodes that have any of the CPUs.
func (l *layout) nodesOf(cpus idset.Set) mask {
	var nodes mask
	for position := range l.machine.Nodes {
		if l.machine.Nodes[position].CPUs.Overlaps(cpus) {
			nodes |= 1 << position
		}
	}
	return nodes
}

// countByNode counts the CPUs on each node.
func (l *layout) countByNode(cpus idset.Set) []int64 {
	counts := make([]int64, len(l.machine.Nodes))
	for position := range counts {
		counts[position] = int64(cpus.CountIn(l.machine.Nodes[position].CPUs))
	}
	return counts
}

// widen returns the union of the groups that have any of the CPUs.
func widen(cpus idset.Set, groups []idset.Set) idset.Set {
	var union idset.Set
	for _, group := range groups {
		if group.Overlaps(cpus) {
			union = union.Union(group)
		}
	}
	return union
}
