package joint

import (
	"slices"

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
//
// A taken device counts for nothing: to spare its node would split others, and it comes back with its holder's CPUs.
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
	return worth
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
