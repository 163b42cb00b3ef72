package joint

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// pick turns the items' counts into devices, CPUs and memory. Narrow items have
// the least choice and go first; init containers go last, to reuse the rest.
func (p *problem) pick() bool {
	for turn := range 3 {
		for i := range p.items {
			it := &p.items[i]
			mine := oneIf(len(it.cells) > 1)
			if it.role == placement.Init {
				mine = 2
			}
			if mine == turn && !p.pickFor(it) {
				return false
			}
		}
	}
	return true
}

func (p *problem) pickFor(it *item) bool {
	defer p.release(p.mark())
	grant := &p.grants[it.container]
	if !p.pickDevices(it, grant) {
		return false
	}
	weights := p.deviceWeights(it, grant)
	if it.need[cpuDim] > 0 && !p.pickCPUs(it, grant, weights) {
		return false
	}
	if !grant.CPUs.IsZero() {
		for i, c := range it.cells {
			weights[i] = int64(grant.CPUs.CountIn(p.cells[c].cpus))
		}
	}
	p.pickMemory(it, grant, weights)
	return true
}

// quota gives back what an item has drawn of a supply, and returns what it may
// now take from each of its cells without hurting another item.
func (p *problem) quota(it *item, dim int) []int64 {
	p.giveBack(it, dim)
	quota := p.amounts.take(len(it.cells))
	for i, c := range it.cells {
		quota[i] = p.left(it, dim, c)
	}
	return quota
}

// deviceWeights counts a container's devices on each of its cells. A cell that
// it asks to be near counts as having one.
func (p *problem) deviceWeights(it *item, grant *placement.ContainerGrant) []int64 {
	weights := p.amounts.take(len(it.cells))
	if len(it.cells) == 1 {
		return weights
	}
	p.eachDevice(grant, func(dim int, device *placement.Stock) {
		if i := slices.Index(it.cells, p.binOf(&p.supplies[dim], device.Nodes)); i >= 0 {
			weights[i]++
		}
	})
	for i, c := range it.cells {
		weights[i] = max(weights[i], int64(oneIf(slices.Contains(it.anchors, c))))
	}
	return weights
}

// pickMemory books memory in proportion to the CPUs, which is where the kernel
// will put the pages.
func (p *problem) pickMemory(it *item, grant *placement.ContainerGrant, weights []int64) {
	nodes, blocks := p.ints.room(len(it.cells)*len(it.need)), 0
	for dim, need := range it.need {
		blocks += oneIf(need > 0 && p.supplies[dim].kind == memorySupply) * len(it.cells)
	}
	grant.Memory = slices.Grow(grant.Memory, blocks)
	for dim, need := range it.need {
		s := &p.supplies[dim]
		if need == 0 || s.kind != memorySupply {
			continue
		}
		// Ordinary memory is divided in MiB, to keep the figures round.
		step := max(1<<20/s.unit, 1)
		for i, share := range p.divide(need, p.quota(it, dim), weights, step) {
			if c := it.cells[i]; share > 0 {
				p.take(it, dim, c, share)
				addBlock(grant, placement.Block{Resource: s.resource, Node: p.nodeID(c), Bytes: share * s.unit})
				nodes = append(nodes, p.nodeID(c))
			}
		}
	}
	if p.separates(it) && len(nodes) > 0 {
		// The nodes that a grant is bound to are what tells its kind later.
		nodes = nodes[:0]
		for _, c := range it.cells {
			nodes = append(nodes, p.nodeID(c))
		}
	}
	grant.MemoryNodes = grant.MemoryNodes.Union(idset.Of(nodes...))
}

// addBlock keeps the blocks merged, with ordinary memory first, then by resource and node.
func addBlock(grant *placement.ContainerGrant, block placement.Block) {
	at, found := slices.BinarySearchFunc(grant.Memory, block, compareBlocks)
	if found {
		grant.Memory[at].Bytes += block.Bytes
	} else {
		grant.Memory = slices.Insert(grant.Memory, at, block)
	}
}

func compareBlocks(a, b placement.Block) int {
	return cmp.Or(oneIf(b.Resource == placement.Memory)-oneIf(a.Resource == placement.Memory),
		cmp.Compare(a.Resource, b.Resource), a.Node-b.Node)
}
