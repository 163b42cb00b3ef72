package joint

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// full is a cell's share of a supply when it has as much as any cell of the idle machine.
const full = 1 << 10

// togetherWeight is how much more resources are worth together than each alone.
const togetherWeight = 32

// roomLost returns what later requests lose if the query is answered from one cell.
func (p *problem) roomLost(q *query, cell int) int64 {
	return p.worth(q.stock, cell, nil) - p.worth(q.stock, cell, q.need)
}

// worth estimates what a cell is good for to later requests, after taken is gone.
//
// A request needs CPUs and memory together, and those too if it wants devices or
// hugepages, so each is worth only as much as the scarcest thing that goes with
// it. Squaring makes one large remainder worth more than two small ones. Each
// resource also counts a little on its own, which settles ties by best fit.
func (p *problem) worth(st stock, cell int, taken []int64) int64 {
	share := func(dim int) int64 {
		count := st[dim][cell]
		if taken != nil {
			count = max(count-taken[dim], 0)
		}
		return count * full / p.supplies[dim].largest
	}
	cpus, memory := share(cpuDim), share(memoryDim)
	base := min(cpus, memory)
	worth := togetherWeight*base*base + cpus*cpus + memory*memory
	for dim := memoryDim + 1; dim < p.singleDim(); dim++ {
		if !p.supplies[dim].unwanted {
			extra := share(dim)
			usable := min(extra, base)
			worth += togetherWeight*usable*usable + extra*extra
		}
	}
	if p.spared != nil {
		worth += p.spared[cell] * togetherWeight * full * base
	}
	return worth
}

// spareWeight makes a spared cell's room count for more than any best fit.
const spareWeight = 8

// spareSoughtCells keeps pods off the cells of devices that the machine's work is about, even
// while those are taken: their next holders may be larger. That must not cost the last whole cell.
func (p *problem) spareSoughtCells() {
	p.spared = nil
	for dim := range p.supplies {
		if !p.isSought(dim) {
			continue
		}
		if p.spared == nil {
			p.spared = p.amounts.take(len(p.cells))
		}
		for cell, count := range p.idle[dim][:len(p.cells)] {
			if count > 0 {
				p.spared[cell] = spareWeight
			}
		}
	}
	if p.spared == nil {
		return
	}
	whole, last := 0, 0
	for cell, idle := range p.idle[cpuDim] {
		if idle > 0 && p.free[cpuDim][cell] == idle {
			whole, last = whole+1, cell
		}
	}
	if whole == 1 {
		p.spared[last] += 2 * spareWeight
	}
}

// isSought reports whether a supply is of devices that only some cells have, and whose holders have
// over a fifth of the held CPUs. A cell's CPUs are added to those, as a few pods prove nothing.
func (p *problem) isSought(dim int) bool {
	if p.supplies[dim].kind != deviceSupply {
		return false
	}
	var bare, equipped bool
	for cell, cpus := range p.idle[cpuDim] {
		if cpus > 0 {
			bare, equipped = bare || p.idle[dim][cell] == 0, equipped || p.idle[dim][cell] > 0
		}
	}
	if !bare || !equipped {
		return false
	}
	var theirs idset.Set
	var previous placement.PodUID
	for _, device := range p.state.Devices(p.supplies[dim].resource) {
		if device.Holder != "" && device.Holder != previous {
			theirs, previous = theirs.Union(p.state.Grant(device.Holder).CPUs()), device.Holder
		}
	}
	held := sum(p.idle[cpuDim]) - sum(p.free[cpuDim]) + p.supplies[cpuDim].largest
	return 5*int64(theirs.Len()) > held*p.cpus.unit
}

// everyHostHas reports whether a resource is berth's name for cards that are there whether or not any pod needs them.
func everyHostHas(resource placement.Resource) bool {
	return resource == "berth/nic" || resource == "berth/rdma"
}

// isUnwanted reports whether there is no sign that a later pod will ask for a resource.
func (p *problem) isUnwanted(resource placement.Resource) bool {
	return everyHostHas(resource) && p.request.Effective(resource) == 0 &&
		!slices.ContainsFunc(p.state.Devices(resource), func(s placement.Stock) bool { return s.Holder != "" })
}
