package joint

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// pickCPUs divides an item's CPUs among its cells and picks them in each.
func (p *problem) pickCPUs(it *item, grant *placement.ContainerGrant, weights []int64) bool {
	open := p.openCPUs(it)
	picked := p.ints.room(int(it.need[cpuDim] * p.cpus.unit))
	for i, share := range p.cpuShares(it, open, weights) {
		if share == 0 {
			continue
		}
		var ok bool
		if picked, ok = p.pickInCell(it.cells[i], int(share*p.cpus.unit), open, grant.CPUs, picked); !ok {
			return false
		}
		p.take(it, cpuDim, it.cells[i], share)
	}
	cpus := idset.Of(picked...)
	grant.CPUs = grant.CPUs.Union(cpus)
	if p.cpus.use == placement.IdleSiblings {
		siblings := p.ints.room(len(picked) * p.threads)
		for _, cpu := range picked {
			siblings = append(siblings, p.core(cpu).cpus[1:]...)
		}
		grant.IdleCPUs = grant.IdleCPUs.Union(idset.Of(siblings...))
	}
	p.holdCPUs(it, grant.CPUs.Union(grant.IdleCPUs))
	return len(picked) == cap(picked)
}

// openCPUs returns the CPUs that an item may pick from.
func (p *problem) openCPUs(it *item) idset.Set {
	open := p.cpus.free
	for i := it.firstPhase; i <= it.lastPhase; i++ {
		open = open.Minus(p.phases[i].cpus)
	}
	if p.cpus.mixed {
		open = open.Minus(p.singlesOfOthers(it, open))
	}
	return open
}

// singlesOfOthers sets aside the one-thread cores that items not yet picked for depend on.
func (p *problem) singlesOfOthers(it *item, open idset.Set) idset.Set {
	var aside []int
	for _, c := range it.cells {
		var count int64
		for phase := it.firstPhase; phase <= it.lastPhase; phase++ {
			var inPhase int64
			for i := range p.items {
				if other := &p.items[i]; other != it && other.firstPhase <= phase && phase <= other.lastPhase {
					inPhase += other.drawn[p.singleDim()][c]
				}
			}
			count = max(count, inPhase)
		}
		singles := open.Intersect(p.singles).Intersect(p.cells[c].cpus).Slice()
		aside = append(aside, singles[max(len(singles)-int(count), 0):]...)
	}
	return idset.Of(aside...)
}

// cpuShares returns the counts that an item takes from each of its cells.
func (p *problem) cpuShares(it *item, open idset.Set, weights []int64) []int64 {
	quota, need := p.quota(it, cpuDim), it.need[cpuDim]
	if p.cpus.mixed {
		return p.mixedShares(it, open, quota, weights)
	}
	if len(quota) == 1 {
		return append(quota[:0], need)
	}
	// Spare the core that is granted last, if the rest will do.
	if i := slices.Index(it.cells, p.lastCell); i >= 0 && p.lastCount > 0 {
		without := p.amounts.clone(quota)
		without[i] = min(without[i], max(p.free[cpuDim][p.lastCell]-p.lastCount, 0))
		quota = p.ifAsFew(need, without, quota)
	}
	if sum(weights) > 0 {
		return p.divide(need, quota, weights, 1)
	}
	if p.policy.CPUOptions.DistributeAcrossNUMA {
		return p.evenShares(need, quota)
	}
	quota = p.ifAsFew(need, p.sparingDevices(it, quota), quota)
	if p.cpus.use == "" {
		return p.coreShares(it, p.wholeCores(open), quota)
	}
	return p.divide(need, quota, weights, 1)
}

// sparingDevices cuts the quota of the cells that have devices left to what the other cells cannot give,
// unless that would leave the free CPUs in smaller pieces.
func (p *problem) sparingDevices(it *item, quota []int64) []int64 {
	plain, beside := p.amounts.clone(quota), p.amounts.take(len(quota))
	for dim := range p.supplies {
		for i, c := range it.cells {
			if s := &p.supplies[dim]; s.kind == deviceSupply && !s.unwanted && p.left(it, dim, c) > 0 {
				plain[i], beside[i] = 0, quota[i]
			}
		}
	}
	if sum(plain) == 0 {
		return quota
	}
	spill := p.amounts.take(len(quota))
	divideIntoFewest(it.need[cpuDim]-sum(plain), spill, beside)
	for i := range plain {
		plain[i] += spill[i]
	}
	if p.squaresLeft(it, quota, plain) < p.squaresLeft(it, quota, quota) {
		return quota
	}
	return plain
}

// squaresLeft sums the squares of what remains of each quota when an item's CPUs are divided within limits.
func (p *problem) squaresLeft(it *item, quota, limits []int64) (squares int64) {
	shares := p.amounts.take(len(quota))
	divideIntoFewest(it.need[cpuDim], shares, limits)
	for i, share := range shares {
		squares += (quota[i] - share) * (quota[i] - share)
	}
	return squares
}

// ifAsFew returns the tighter quota if as few cells hold the need under it.
func (p *problem) ifAsFew(need int64, tighter, quota []int64) []int64 {
	if sum(tighter) >= need && cellsToHold(p.amounts.clone(tighter), need) == cellsToHold(p.amounts.clone(quota), need) {
		return tighter
	}
	return quota
}

// coreShares divides into the fewest cells, along whole cores as far as they go.
func (p *problem) coreShares(it *item, whole idset.Set, quota []int64) []int64 {
	need, none := it.need[cpuDim], p.amounts.take(len(quota))
	inCores := p.amounts.take(len(quota))
	for i, c := range it.cells {
		inCores[i] = min(quota[i], int64(whole.CountIn(p.cells[c].cpus)))
	}
	shares := p.divide(need, p.ifAsFew(need, inCores, quota), none, 1)
	// Stay on those cells, and take loose threads only once their cores are gone.
	for i, share := range shares {
		if share == 0 {
			inCores[i], quota[i] = 0, 0
		}
	}
	shares = p.divide(need, inCores, none, 1)
	divideIntoFewest(need-sum(shares), shares, quota)
	return shares
}

// evenShares divides equally among the fewest cells that allow it, or failing
// that as equally as all of them allow.
func (p *problem) evenShares(need int64, quota []int64) []int64 {
	weights := p.amounts.take(len(quota))
	if slices.Max(quota) >= need {
		return p.divide(need, quota, weights, 1)
	}
	var shares []int64
	for used := int64(1); used <= int64(len(quota)); used++ {
		roomiest := -1
		for i := range quota {
			if weights[i] == 0 && (roomiest < 0 || quota[i] > quota[roomiest]) {
				roomiest = i
			}
		}
		weights[roomiest] = 1
		shares = p.divide(need, quota, weights, 1)
		if countPositive(shares) == int(used) && slices.Max(shares) <= (need+used-1)/used {
			break
		}
	}
	return shares
}

// mixedShares divides a count into parts that whole cores of two sizes can make:
// the odd threads where the search drew them, then the rest a large core's worth
// at a time, then whatever one-thread cores are left.
func (p *problem) mixedShares(it *item, open idset.Set, quota, weights []int64) []int64 {
	size, need := int64(p.threads), it.need[cpuDim]
	shares, inCores := p.amounts.take(len(quota)), p.amounts.take(len(quota))
	singles := p.amounts.take(len(quota))
	for i, c := range it.cells {
		inCell := open.Intersect(p.cells[c].cpus)
		if p.onePool {
			quota[i] = int64(inCell.Len())
		}
		quota[i], singles[i] = min(quota[i], int64(inCell.Len())), int64(inCell.CountIn(p.singles))
		shares[i] = min(it.drawn[p.singleDim()][c], quota[i])
		inCores[i] = (quota[i] - shares[i]) / size
	}
	p.giveBack(it, p.singleDim())
	for i, cores := range p.divide((need-sum(shares))/size, inCores, weights, 1) {
		shares[i] += cores * size
		for shares[i] < quota[i] && quota[i]%size > singles[i] {
			quota[i]--
		}
	}
	divideIntoFewest(need-sum(shares), shares, quota)
	return shares
}
