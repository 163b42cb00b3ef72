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
	if len(p.leaves) > 0 && sum(need) > 0 {
		p.pickByTree(it, grant, need)
	}
	for dim, count := range need {
		if count > 0 && !p.pickOfKind(it, grant, dim, p.deviceShares(it, grant, dim, count)) {
			return false
		}
	}
	return true
}

// deviceShares returns how many devices to take from each bin. Devices on the
// item's own cells go first, unless it needs nothing else that has a node.
func (p *problem) deviceShares(it *item, grant *placement.ContainerGrant, dim int, count int64) []int64 {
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
	quota := p.amounts.take(len(it.cells))
	for i, c := range it.cells {
		quota[i] = p.left(it, dim, c)
	}
	for i, share := range p.divide(count, quota, p.deviceWeights(it, grant), 1) {
		shares[it.cells[i]] = share
		count -= share
	}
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
