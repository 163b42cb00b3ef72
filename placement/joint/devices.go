package joint

import (
	"cmp"
	"slices"

	"github.com/berth/berth/placement"
)

func compareID(s placement.Stock, id placement.DeviceID) int { return cmp.Compare(s.ID, id) }

// pickDevices picks an item's devices: by the PCIe tree where that is known,
// and otherwise on as few cells as hold them, each kind beside the earlier ones.
func (p *problem) pickDevices(it *item, grant *placement.ContainerGrant) bool {
	need := p.amounts.clone(it.need)
	for dim := range need {
		if p.supplies[dim].kind != deviceSupply {
			need[dim] = 0
		} else if need[dim] > 0 {
			p.giveBack(it, dim)
		}
	}
	if sum(need) == 0 {
		return true
	}
	far := p.farCells(it, grant)
	if len(p.leaves) > 0 {
		p.pickByTree(it, grant, need, far)
	}
	for dim, count := range need {
		if count > 0 && !p.pickOfKind(it, grant, dim, p.deviceShares(it, grant, dim, count, far)) {
			return false
		}
	}
	return true
}

// farCells marks those of a wide item's cells on which it will have no CPU. CPUs
// follow devices, and cannot follow them there.
func (p *problem) farCells(it *item, grant *placement.ContainerGrant) []bool {
	if len(it.cells) < 2 {
		return nil
	}
	far := p.flags.take(len(p.cells))
	for _, c := range it.cells {
		if it.whole[cpuDim] == 0 {
			far[c] = p.outOfBounds(c)
		} else {
			canGet := it.need[cpuDim] > 0 && it.drawn[cpuDim][c]+p.left(it, cpuDim, c) > 0
			far[c] = !canGet && !grant.CPUs.Overlaps(p.cells[c].cpus)
		}
	}
	return far
}

// outOfBounds reports whether a bin is a cell that has none of the CPUs to which the pod is bound.
func (p *problem) outOfBounds(bin int) bool {
	allowed := p.request.Intent.AllowedCPUs
	return bin < len(p.cells) && !allowed.IsZero() && !allowed.Overlaps(p.cells[bin].cpus)
}

// deviceShares returns how many devices to take from each bin. Devices on the
// item's own cells go first, unless it needs nothing else that has a node.
func (p *problem) deviceShares(it *item, grant *placement.ContainerGrant, dim int, count int64, far []bool) []int64 {
	shares, bins := p.amounts.take(len(p.free[dim])), p.binsOf(it, dim)
	fromPools := func(nodeless bool) {
		for _, bin := range bins[len(it.cells):] {
			if nodeless == (p.supplies[dim].pools[bin-len(p.cells)] == nil) && shares[bin] == 0 {
				shares[bin] = min(count, p.left(it, dim, bin))
				count -= shares[bin]
			}
		}
	}
	if len(it.forced) == 0 && sum(it.whole) == it.whole[dim] {
		fromPools(true)
	}
	quota, weights := p.amounts.take(len(it.cells)), p.deviceWeights(it, grant)
	fromCells := func(farToo bool) {
		for i, c := range it.cells {
			quota[i] = (p.left(it, dim, c) - shares[c]) * int64(oneIf(farToo || weights[i] > 0 || !far[c]))
		}
		for i, share := range p.divide(count, quota, weights, 1) {
			shares[it.cells[i]] += share
			count -= share
		}
	}
	if slices.Contains(far, true) {
		fromCells(false)
	}
	fromCells(true)
	fromPools(false)
	fromPools(true)
	return shares
}

// pickOfKind takes the shares, first from devices that the pod already has.
func (p *problem) pickOfKind(it *item, grant *placement.ContainerGrant, dim int, shares []int64) bool {
	s := &p.supplies[dim]
	stocks, wanted := p.state.Devices(s.resource), sum(shares)
	ids := slices.Grow(slices.Clip(grant.Devices[s.resource]), int(wanted))
	for pass := oneIf(len(p.phases) == 1); pass < 2; pass++ {
		for i := 0; i < len(stocks) && wanted > 0; i++ {
			device := &stocks[i]
			if !device.Free() {
				continue
			}
			bin := p.binOf(s, device.Nodes)
			if shares[bin] > 0 && !p.busy(it, device) && (pass == 1 || p.podHas(device)) {
				p.holdDevice(it, device)
				p.take(it, dim, bin, 1)
				ids, wanted = append(ids, device.ID), wanted-1
				shares[bin]--
			}
		}
	}
	if grant.Devices == nil {
		grant.Devices = map[placement.Resource][]placement.DeviceID{}
	}
	slices.Sort(ids)
	grant.Devices[s.resource] = ids
	return wanted == 0
}

// busy reports whether the item, or one that runs beside it, has the device.
func (p *problem) busy(it *item, device *placement.Stock) bool {
	return hasDevice(p.phases[it.firstPhase:it.lastPhase+1], device)
}

func (p *problem) podHas(device *placement.Stock) bool { return hasDevice(p.phases, device) }

func hasDevice(phases []phase, device *placement.Stock) bool {
	for i := range phases {
		if slices.Contains(phases[i].devices, device) {
			return true
		}
	}
	return false
}
