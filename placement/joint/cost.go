package joint

import (
	"cmp"
	"slices"
)

// cost ranks equally narrow sets of cells. Earlier fields outweigh later ones.
type cost struct {
	pcie     int64
	distance int64
	// scatter is how far the CPUs fall short of lying where they should.
	scatter int64
	// room is what later requests lose. Its low bits break ties by id.
	room int64
}

const idBits = 20

// scatterUpTo is the widest set whose scatter is worth working out.
const scatterUpTo = 8

func (c cost) less(other cost) bool {
	return cmp.Or(cmp.Compare(c.pcie, other.pcie), cmp.Compare(c.distance, other.distance),
		cmp.Compare(c.scatter, other.scatter), cmp.Compare(c.room, other.room)) < 0
}

func (p *problem) costOfCell(q *query, cell int) cost {
	cells := [1]int{cell}
	return cost{
		pcie:    p.pcieCost(q, cells[:]),
		scatter: int64(oneIf(p.needsLastCore(q, cells[:]))),
		room:    p.roomLost(q, cell)<<idBits + int64(cell),
	}
}

// needsLastCore reports whether the cells hold the CPUs only with the core that
// is granted last.
func (p *problem) needsLastCore(q *query, cells []int) bool {
	if p.lastCount == 0 || q.need[cpuDim] == 0 || !slices.Contains(cells, p.lastCell) {
		return false
	}
	count := -p.lastCount
	for _, c := range cells {
		count += q.stock[cpuDim][c]
	}
	return count < q.need[cpuDim]
}

// scatter estimates, for a wide set, the CPUs that cannot lie beside their
// devices or in even shares, or else the further cells that they spill onto.
func (p *problem) scatter(q *query, cells []int) int64 {
	need, last := q.need[cpuDim], int64(oneIf(p.needsLastCore(q, cells)))
	if need == 0 || len(cells) > scatterUpTo {
		return last
	}
	var buffers [4][scatterUpTo]int64
	n := len(cells)
	free, weights, quota, shares := buffers[0][:n], buffers[1][:n], buffers[2][:n], buffers[3][:n]
	for i, c := range cells {
		free[i] = q.stock[cpuDim][c]
		weights[i] = int64(oneIf(slices.Contains(q.item.anchors, c)))
	}
	// Only the devices that it would be given count, as pickDevices divides them.
	for dim, count := range q.need {
		if count == 0 || p.supplies[dim].kind != deviceSupply {
			continue
		}
		for i, c := range cells {
			quota[i] = q.stock[dim][c]
		}
		clear(shares)
		if i := slices.Index(weights, sum(weights)); i >= 0 && weights[i] > 0 && quota[i] >= count {
			shares[i] = count
		} else {
			divideIntoFewest(divideInProportion(count, shares, quota, weights, 1), shares, quota)
		}
		for i, share := range shares {
			weights[i] += share
		}
	}
	if sum(weights) == 0 {
		spill := cellsToHold(free, need) - 1
		if spill == 0 || !p.policy.CPUOptions.DistributeAcrossNUMA {
			return 2*spill + last
		}
		for i := range cells {
			weights[i] = 1
		}
	}
	var misplaced int64
	total := sum(weights)
	for i, weight := range weights {
		misplaced += max(need*weight/total-free[i], 0)
	}
	return 2*misplaced + last
}

// cellsToHold returns how many of the counts make up the need. It sorts them.
func cellsToHold(counts []int64, need int64) int64 {
	slices.Sort(counts)
	var used int64
	for i := len(counts) - 1; i >= 0 && need > 0; i-- {
		need -= counts[i]
		used++
	}
	return used
}
