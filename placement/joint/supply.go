package joint

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// supply is one dimension of the search: something countable that lies in bins.
// There is a bin for each cell, and after those a bin for each pool.
type supply struct {
	kind     supplyKind
	resource placement.Resource
	// unit is the CPUs, bytes or devices that one count stands for.
	unit int64
	// pools lists the cells from which each further bin can be reached. They hold
	// the devices that are on several nodes or, for a nil list, on none.
	pools [][]int
	// largest is the most that one cell of the idle machine has.
	largest int64
	// unwanted is set for devices that no room is kept for.
	unwanted bool
}

type supplyKind int

const (
	cpuSupply supplyKind = iota
	memorySupply
	deviceSupply
	// A singleSupply counts one-thread cores, which whole cores need to make up
	// an odd number.
	singleSupply
	// An anchorSupply stands for one fixed device that is on several nodes: to
	// draw it is to touch one of them.
	anchorSupply
)

// CPUs and ordinary memory are always the first two supplies.
const (
	cpuDim = iota
	memoryDim
)

// stock holds counts by supply, then by bin.
type stock [][]int64

func (p *problem) newStock() stock {
	st := stock(p.rows.take(len(p.supplies)))
	for dim := range st {
		st[dim] = p.amounts.take(len(p.free[dim]))
	}
	return st
}

func (p *problem) cloneStock(from stock) stock {
	st := stock(p.rows.take(len(from)))
	for dim := range st {
		st[dim] = p.amounts.clone(from[dim])
	}
	return st
}

// reaches reports whether a bin can be drawn on from any of the cells.
func (p *problem) reaches(dim, bin int, cells []int) bool {
	if bin < len(p.cells) {
		return slices.Contains(cells, bin)
	}
	pool := p.supplies[dim].pools[bin-len(p.cells)]
	return pool == nil || slices.ContainsFunc(pool, func(c int) bool { return slices.Contains(cells, c) })
}

// countSupplies counts every resource of the machine, asked for or not: what
// a pod leaves behind matters too.
func (p *problem) countSupplies() {
	resources := p.state.Resources()
	p.supplies = p.supplies[:0]
	p.free, p.idle = p.rows.room(len(resources)+1), p.rows.room(len(resources)+1)
	for _, resource := range resources {
		switch {
		case resource == placement.CPU:
			p.countCPUs()
		case resource.IsMemory():
			p.countMemory(resource)
		default:
			p.countDevices(resource)
		}
	}
	if p.cpus.mixed {
		free, idle := p.countByCell(p.cpus.free.Intersect(p.singles)), p.countByCell(p.cpus.idle.Intersect(p.singles))
		p.addSupply(supply{kind: singleSupply, resource: placement.CPU, unit: 1}, free, idle)
	}
	p.spareSoughtCells()
}

func (p *problem) addSupply(s supply, free, idle []int64) {
	s.largest = max(slices.Max(idle[:len(p.cells)]), 1)
	p.supplies, p.free, p.idle = append(p.supplies, s), append(p.free, free), append(p.idle, idle)
}

func (p *problem) countByCell(cpus idset.Set) []int64 {
	counts := p.amounts.take(len(p.cells))
	for c := range p.cells {
		counts[c] = int64(cpus.CountIn(p.cells[c].cpus))
	}
	return counts
}

func (p *problem) countCPUs() {
	free, idle := p.countByCell(p.cpus.countable(p.layout, p.cpus.free)), p.countByCell(p.cpus.countable(p.layout, p.cpus.idle))
	for c := range free {
		free[c] /= p.cpus.unit
		idle[c] /= p.cpus.unit
	}
	p.addSupply(supply{kind: cpuSupply, resource: placement.CPU, unit: p.cpus.unit}, free, idle)
}

func (p *problem) countMemory(resource placement.Resource) {
	unit := max(resource.PageBytes(), 1)
	allocatable, used := p.state.MemoryByNode(resource)
	free, idle := p.amounts.take(len(p.cells)), p.amounts.take(len(p.cells))
	for c := range p.cells {
		if home := p.cells[c].home; p.givesMemory(&p.cells[c]) {
			free[c], idle[c] = max(allocatable[home]-used[home], 0)/unit, allocatable[home]/unit
		}
	}
	p.addSupply(supply{kind: memorySupply, resource: resource, unit: unit}, free, idle)
}

// givesMemory reports whether the pod may have memory from a cell.
func (p *problem) givesMemory(c *cell) bool {
	allowed := p.request.Intent.AllowedMemoryNodes
	return (allowed.IsZero() || allowed.Has(p.machine.Nodes[c.home].ID)) && p.isOfMemoryKind(c)
}

// isOfMemoryKind reports whether a cell's memory is of the kind that the pod asks for.
func (p *problem) isOfMemoryKind(c *cell) bool {
	switch kind, node := p.request.Intent.MemoryKind, &p.machine.Nodes[c.home]; kind {
	case "":
		return !c.cpus.IsZero()
	case topology.CPULess:
		return node.CPUs.IsZero()
	default:
		return node.Kind() == kind
	}
}

func (p *problem) hasMemoryKind() bool {
	return p.request.Intent.MemoryKind == "" || slices.ContainsFunc(p.cells, func(c cell) bool { return p.isOfMemoryKind(&c) })
}

func (p *problem) countDevices(resource placement.Resource) {
	s := supply{kind: deviceSupply, resource: resource, unit: 1, unwanted: p.isUnwanted(resource)}
	free, idle := p.amounts.take(len(p.cells)), p.amounts.take(len(p.cells))
	stocks := p.state.Devices(resource)
	for i := range stocks {
		bin := p.binOf(&s, stocks[i].Nodes)
		if bin == len(free) {
			free, idle = append(free, 0), append(idle, 0)
		}
		free[bin] += int64(oneIf(stocks[i].Free()))
		idle[bin] += int64(oneIf(!stocks[i].Unhealthy))
	}
	p.addSupply(s, free, idle)
}

// binOf returns the bin for a device on these nodes, and adds a pool if it has to.
func (p *problem) binOf(s *supply, nodes idset.Set) int {
	if first := nodes.Min(); first >= 0 && first == nodes.Max() {
		return p.cellOfNode[first]
	}
	cells := p.cellsOf(nodes)
	if len(cells) == 1 {
		return cells[0]
	}
	pool := slices.IndexFunc(s.pools, func(pool []int) bool { return slices.Equal(pool, cells) })
	if pool < 0 {
		pool, s.pools = len(s.pools), append(s.pools, cells)
	}
	return len(p.cells) + pool
}

// cellsOf returns the sorted cells of those nodes that the machine has.
func (l *layout) cellsOf(nodes idset.Set) []int {
	var cells []int
	for node := range nodes.All() {
		if c := l.cellOf(node); c >= 0 {
			cells = append(cells, c)
		}
	}
	slices.Sort(cells)
	return slices.Compact(cells)
}

// dimOf returns the supply of a resource, or -1 if the machine has none.
func (p *problem) dimOf(resource placement.Resource) int {
	return slices.IndexFunc(p.supplies, func(s supply) bool { return s.resource == resource })
}

func sum(amounts []int64) int64 {
	var total int64
	for _, amount := range amounts {
		total += amount
	}
	return total
}
