package joint

import (
	"cmp"
	"math"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// layout is a machine arranged for the search.
type layout struct {
	machine *topology.Machine
	cells   []cell
	// sockets lists those that have a cell.
	sockets []int
	// cellOfNode is indexed by node id, and is -1 for an id that the machine lacks.
	cellOfNode []int
	// apart holds, for each pair of cells, the distance there and back.
	apart      []int32
	leastApart int64
	// coreOfCPU is indexed by CPU id, and is nil for one that is not online.
	coreOfCPU []*core
	// threads is the size of the largest core.
	threads int
	// singles are the one-thread cores of a machine that also has larger ones.
	singles idset.Set
	// ragged are the cores that have lost some, but not all, of their siblings.
	ragged idset.Set
	pcie   map[topology.PCIAddress]pciePlace
}

// cell is what counts as one node: a node with memory, and the nodes without
// any that are paired with it.
type cell struct {
	// home is the position in Machine.Nodes of the node that has the memory.
	home int
	cpus idset.Set
	// cores is sorted by cache, then fastest first, then by id.
	cores []*core
	// socket is -1 for a cell without CPUs.
	socket int
}

type core struct {
	cpus       []int
	cell, kind int
	// cache is the same for cores that share a node, a socket and an L3 cache.
	cache int
}

func newLayout(m *topology.Machine) *layout {
	l := &layout{machine: m, pcie: newPCIePlaces(m)}
	l.formCells()
	l.measureDistances()
	l.arrangeCores()
	return l
}

func (l *layout) formCells() {
	nodes := l.machine.Nodes
	l.cellOfNode = slices.Repeat([]int{-1}, nodes[len(nodes)-1].ID+1)
	noMemory := !slices.ContainsFunc(nodes, func(n topology.Node) bool { return n.HasMemory() })
	for i := range nodes {
		if noMemory || nodes[i].HasMemory() {
			l.cellOfNode[nodes[i].ID] = len(l.cells)
			l.cells = append(l.cells, cell{home: i, cpus: nodes[i].CPUs, socket: -1})
		}
	}
	guests := make([]int, len(l.cells))
	for i := range nodes {
		if l.cellOfNode[nodes[i].ID] >= 0 {
			continue
		}
		host := l.nearestCell(i, guests)
		l.cellOfNode[nodes[i].ID] = host
		if !nodes[i].CPUs.IsZero() {
			l.cells[host].cpus = l.cells[host].cpus.Union(nodes[i].CPUs)
			guests[host]++
		}
	}
}

// nearestCell finds the host for a node without memory. Among equally near
// cells it takes ordinary memory first, then the one with the fewest guests.
func (l *layout) nearestCell(position int, guests []int) int {
	rank := func(c int) [3]int {
		home := l.cells[c].home
		return [3]int{l.machine.Distance(position, home), oneIf(l.machine.Nodes[home].Kind() != topology.DRAM), guests[c]}
	}
	best := 0
	for c := range l.cells {
		if mine, theirs := rank(c), rank(best); slices.Compare(mine[:], theirs[:]) < 0 {
			best = c
		}
	}
	return best
}

func (l *layout) measureDistances() {
	n := len(l.cells)
	l.apart, l.leastApart = make([]int32, n*n), math.MaxInt32
	for a := range l.cells {
		for b := range a {
			from, to := l.cells[a].home, l.cells[b].home
			distance := int32(l.machine.Distance(from, to) + l.machine.Distance(to, from))
			l.apart[a*n+b], l.apart[b*n+a] = distance, distance
			l.leastApart = min(l.leastApart, int64(distance))
		}
	}
}

// distanceTo returns the summed distance between one cell and others.
func (l *layout) distanceTo(from int, cells []int) int64 {
	row := l.apart[from*len(l.cells):]
	var sum int64
	for _, c := range cells {
		sum += int64(row[c])
	}
	return sum
}

func (l *layout) arrangeCores() {
	m := l.machine
	nodeCPUs := make([]idset.Set, len(m.Nodes))
	for i := range m.Nodes {
		nodeCPUs[i] = m.Nodes[i].CPUs
	}
	nodeOf, socketOf := l.groupOfCPU(nodeCPUs), l.groupOfCPU(m.Sockets)
	l3Of, kindOf := l.groupOfCPU(m.L3), l.groupOfCPU(m.CoreKinds)
	caches := map[[3]int]int{}
	l.coreOfCPU = make([]*core, m.CPUs.Max()+1)
	for _, cpus := range m.Cores {
		first := cpus.Min()
		place := [3]int{nodeOf[first], socketOf[first], l3Of[first]}
		if _, known := caches[place]; !known {
			caches[place] = len(caches)
		}
		c := &core{cpus: cpus.Slice(), cell: l.cellOfNode[m.Nodes[nodeOf[first]].ID], kind: max(kindOf[first], 0), cache: caches[place]}
		for _, cpu := range c.cpus {
			l.coreOfCPU[cpu] = c
		}
		l.cells[c.cell].cores = append(l.cells[c.cell].cores, c)
		l.cells[c.cell].socket = socketOf[first]
		l.threads = max(l.threads, len(c.cpus))
	}
	for i := range l.cells {
		if socket := l.cells[i].socket; socket >= 0 {
			l.sockets = merged(l.sockets, socket)
		}
		slices.SortStableFunc(l.cells[i].cores, func(a, b *core) int {
			return cmp.Or(a.cache-b.cache, a.kind-b.kind)
		})
	}
	for _, cpus := range m.Cores {
		if size := cpus.Len(); size == 1 && l.threads > 1 {
			l.singles = l.singles.Union(cpus)
		} else if size < l.threads {
			l.ragged = l.ragged.Union(cpus)
		}
	}
}

// groupOfCPU returns each CPU's index in groups, or -1.
func (l *layout) groupOfCPU(groups []idset.Set) []int {
	index := slices.Repeat([]int{-1}, l.machine.CPUs.Max()+1)
	for i, group := range groups {
		for cpu := range group.All() {
			index[cpu] = i
		}
	}
	return index
}

// core returns the core of an online CPU, and nil for any other.
func (l *layout) core(cpu int) *core {
	if cpu >= len(l.coreOfCPU) {
		return nil
	}
	return l.coreOfCPU[cpu]
}

// cellOf returns the cell of a node id, or -1 if the machine has no such node.
func (l *layout) cellOf(node int) int {
	if node < 0 || node >= len(l.cellOfNode) {
		return -1
	}
	return l.cellOfNode[node]
}

// nodeID returns the id by which a cell goes.
func (l *layout) nodeID(c int) int { return l.machine.Nodes[l.cells[c].home].ID }

func (l *layout) socketsOf(cells []int) int {
	count := 0
	for i, c := range cells {
		socket := l.cells[c].socket
		if socket >= 0 && !slices.ContainsFunc(cells[:i], func(other int) bool { return l.cells[other].socket == socket }) {
			count++
		}
	}
	return count
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
