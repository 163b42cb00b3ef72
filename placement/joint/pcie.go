package joint

import (
	"cmp"
	"slices"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// The levels of the PCIe tree, closest first.
const (
	switchLevel = iota
	portLevel
	pcieLevels
)

// pciePlace numbers a device's switch and its root port. A device that is under
// none has numbers of its own.
type pciePlace [pcieLevels]int

func newPCIePlaces(m *topology.Machine) map[topology.PCIAddress]pciePlace {
	places := make(map[topology.PCIAddress]pciePlace, len(m.PCI))
	numbers := map[topology.PCIAddress]int{}
	number := func(address topology.PCIAddress) int {
		if _, known := numbers[address]; !known {
			numbers[address] = len(numbers)
		}
		return numbers[address]
	}
	for _, device := range m.PCI {
		top := device.Bridges[:min(len(device.Bridges), 2)]
		if len(top) == 0 {
			top = []topology.PCIAddress{device.Address}
		}
		places[device.Address] = pciePlace{number(top[len(top)-1]), number(top[0])}
	}
	return places
}

// leaf is a device with a known place in the PCIe tree.
type leaf struct {
	*placement.Stock
	place    pciePlace
	dim, bin int
	state    leafState
}

type leafState int

const (
	closedLeaf leafState = iota
	openLeaf
	// A chosen leaf is part of the pick; a kept one was before the pick began.
	chosenLeaf
	keptLeaf
)

func openIf(condition bool) leafState {
	if condition {
		return openLeaf
	}
	return closedLeaf
}

// listLeaves returns the placed devices of the kinds that the pod names, with
// those of one switch and those of one root port together.
func (p *problem) listLeaves() []leaf {
	if len(p.pcie) == 0 {
		return nil
	}
	var leaves []leaf
	for dim, resource := range p.state.Resources() {
		if !slices.ContainsFunc(p.request.Containers, func(c placement.Container) bool { return c.Amount(resource) > 0 }) {
			continue
		}
		stocks := p.state.Devices(resource)
		for i := range stocks {
			if place, known := p.pcie[stocks[i].PCI]; known {
				leaves = append(leaves, leaf{Stock: &stocks[i], place: place, dim: dim, bin: p.binOf(&p.supplies[dim], stocks[i].Nodes)})
			}
		}
	}
	slices.SortStableFunc(leaves, func(a, b leaf) int {
		return cmp.Or(a.place[portLevel]-b.place[portLevel], a.place[switchLevel]-b.place[switchLevel])
	})
	return leaves
}

// group returns the leaves that share a level of the tree with the first.
func group(leaves []leaf, level int) []leaf {
	n := 1
	for n < len(leaves) && leaves[n].place[level] == leaves[0].place[level] {
		n++
	}
	return leaves[:n]
}

// pcieCost rates the best devices that the cells could give.
func (p *problem) pcieCost(q *query, cells []int) int64 {
	if len(p.leaves) == 0 || q.idle {
		return 0
	}
	defer p.release(p.mark())
	for i := range p.leaves {
		l := &p.leaves[i]
		l.state = openIf(l.Free() && p.reaches(l.dim, l.bin, cells))
	}
	t := p.newTreePick(p.leaves, p.amounts.clone(q.need), p.cloneStock(q.stock))
	t.run()
	return t.cost()
}

// pickByTree picks what it can of the need, and takes that off it.
func (p *problem) pickByTree(it *item, grant *placement.ContainerGrant, need []int64, far []bool) {
	// An init container does best to reuse devices, wherever they are.
	reuse := it.role == placement.Init && p.request.Intent.PCIe == ""
	for i := range p.leaves {
		l := &p.leaves[i]
		l.state = openIf(l.Free() && p.reaches(l.dim, l.bin, it.cells) && !p.busy(it, l.Stock) && (!reuse || p.podHas(l.Stock)))
	}
	markKept(p.leaves, grant)
	t := p.newTreePick(p.leaves, need, p.leftFor(it, false))
	t.far = far
	t.run()
	for _, l := range p.leaves {
		if l.state == chosenLeaf {
			addDevice(grant, l.Resource, l.ID)
			p.holdDevice(it, l.Stock)
			p.take(it, l.dim, l.bin, 1)
		}
	}
}

func markKept(leaves []leaf, grant *placement.ContainerGrant) {
	for i := range leaves {
		if l := &leaves[i]; slices.Contains(grant.Devices[l.Resource], l.ID) {
			l.state = keptLeaf
		}
	}
}
