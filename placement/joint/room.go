package joint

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
// Where only some cells have a device, their CPUs and memory are worth more, by as much
// as any fit could gain. That holds while the device is taken too, as it will come back.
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
	equipped := false
	for dim := memoryDim + 1; dim < p.singleDim(); dim++ {
		extra := share(dim)
		usable := min(extra, base)
		worth += togetherWeight*usable*usable + extra*extra
		equipped = equipped || p.supplies[dim].uneven && p.idle[dim][cell] > 0
	}
	if equipped {
		worth += 2 * togetherWeight * full * (cpus + memory)
	}
	return worth
}
