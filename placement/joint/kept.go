package joint

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// startGrants begins each container's grant with what it keeps from an earlier
// one and with its fixed devices.
func (p *problem) startGrants(kept []placement.ContainerGrant) *placement.Refusal {
	p.grants = make([]placement.ContainerGrant, len(p.request.Containers))
	copy(p.grants, kept)
	for i := range p.grants {
		grant, spec := &p.grants[i], &p.request.Containers[i]
		grant.Memory, grant.Devices = slices.Clone(grant.Memory), maps.Clone(grant.Devices)
		if len(spec.FixedDevices) == 0 || grant.Returned {
			continue
		}
		for _, resource := range slices.Sorted(maps.Keys(spec.FixedDevices)) {
			for _, id := range spec.FixedDevices[resource] {
				if slices.Contains(grant.Devices[resource], id) {
					continue
				}
				if refusal := p.checkFixed(i, resource, id); refusal != nil {
					return refusal
				}
				addDevice(grant, resource, id)
			}
		}
	}
	return nil
}

// checkFixed lets an unhealthy device pass: whoever fixed it has the last word.
func (p *problem) checkFixed(container int, resource placement.Resource, id placement.DeviceID) *placement.Refusal {
	device, listed := p.state.Device(resource, id)
	obstacle := ""
	switch {
	case !listed:
		obstacle = "is not listed"
	case device.Holder != "" && !p.mayName(device.Holder):
		obstacle = "is held by " + stranger
	case device.Holder != "":
		obstacle = "is held by " + p.state.Grant(device.Holder).Request.String()
	}
	if rival := p.rival(p.grants, container, resource, id); rival >= 0 {
		obstacle = "is also given to container " + p.request.Containers[rival].Name
	}
	if obstacle == "" {
		return nil
	}
	name := p.request.Containers[container].Name
	return &placement.Refusal{
		Reason: placement.UnexpectedAdmissionError, Container: name,
		Message: fmt.Sprintf("container %s must have %s %s, which %s", name, resource, id, obstacle),
		Short:   []placement.Shortfall{{Resource: resource, Need: 1}},
	}
}

// rival returns a container that has a device and runs beside another, or -1.
func (p *problem) rival(grants []placement.ContainerGrant, container int, resource placement.Resource, id placement.DeviceID) int {
	for i := range grants {
		together := p.request.Containers[min(i, container)].Role != placement.Init
		if i != container && together && !grants[i].Returned && slices.Contains(grants[i].Devices[resource], id) {
			return i
		}
	}
	return -1
}

func addDevice(grant *placement.ContainerGrant, resource placement.Resource, id placement.DeviceID) {
	if grant.Devices == nil {
		grant.Devices = map[placement.Resource][]placement.DeviceID{}
	}
	ids := grant.Devices[resource]
	at, _ := slices.BinarySearch(ids, id)
	grant.Devices[resource] = slices.Insert(slices.Clip(ids), at, id)
}

// settled reports whether a container is to stay exactly as it is.
func (p *problem) settled(container int) bool {
	return container < len(p.unchanged) && p.unchanged[container]
}

// eachDevice visits the listed devices of a grant, in a fixed order.
func (p *problem) eachDevice(grant *placement.ContainerGrant, visit func(dim int, device *placement.Stock)) {
	if len(grant.Devices) == 0 {
		return
	}
	for dim, resource := range p.state.Resources() {
		stocks := p.state.Devices(resource)
		for _, id := range grant.Devices[resource] {
			if i, listed := slices.BinarySearchFunc(stocks, id, compareID); listed {
				visit(dim, &stocks[i])
			}
		}
	}
}

// anchorPools returns the cells of each of a grant's devices that is on several.
func (p *problem) anchorPools(grant *placement.ContainerGrant) (pools [][]int) {
	if grant.Returned {
		return nil
	}
	p.eachDevice(grant, func(_ int, device *placement.Stock) {
		if cells := p.cellsOf(device.Nodes); len(cells) > 1 {
			pools = append(pools, cells)
		}
	})
	return pools
}

func (p *problem) firstAnchor() int { return p.singleDim() + oneIf(p.cpus.mixed) }

func (p *problem) addAnchorSupplies(grant *placement.ContainerGrant) {
	for _, pool := range p.anchorPools(grant) {
		counts := p.amounts.take(len(p.cells) + 1)
		counts[len(p.cells)] = 1
		p.addSupply(supply{kind: anchorSupply, unit: 1, pools: [][]int{pool}}, counts, counts)
	}
}

// bookKept takes what an item already has out of its phases, and ties the item
// to the cells that it touches.
func (p *problem) bookKept(it *item, grant *placement.ContainerGrant) {
	var had []int
	keep := func(dim, bin int, count int64) {
		// What is kept need not be grantable any more, and so need not be in stock.
		count = min(count, p.left(it, dim, bin))
		p.charge(it, dim, bin, count)
		it.whole[dim] += count
	}
	if cpus := grant.CPUs.Union(grant.IdleCPUs); !cpus.IsZero() {
		p.holdCPUs(it, cpus)
		counted := p.cpus.countable(p.layout, cpus.Intersect(p.cpus.free))
		for c := range p.cells {
			if grant.CPUs.Overlaps(p.cells[c].cpus) {
				had = append(had, c)
				keep(cpuDim, c, (int64(counted.CountIn(p.cells[c].cpus))+p.cpus.unit-1)/p.cpus.unit)
			}
			if p.cpus.mixed {
				keep(p.singleDim(), c, int64(counted.Intersect(p.singles).CountIn(p.cells[c].cpus)))
			}
		}
	}
	had = merged(had, p.cellsOf(grant.MemoryNodes)...)
	for _, block := range grant.Memory {
		if dim, c := p.dimOf(block.Resource), p.cellOf(block.Node); dim >= 0 && c >= 0 {
			keep(dim, c, block.Bytes/p.supplies[dim].unit)
		}
	}
	p.eachDevice(grant, func(dim int, device *placement.Stock) {
		bin := p.binOf(&p.supplies[dim], device.Nodes)
		p.holdDevice(it, device)
		keep(dim, bin, int64(oneIf(device.Free())))
		if bin < len(p.cells) {
			it.anchors = merged(it.anchors, bin)
		}
	})
	it.forced = merged(had, it.anchors...)
	if len(had) > 0 || p.settled(it.container) {
		it.had, p.hadCells = len(it.forced), merged(p.hadCells, it.forced...)
	}
}

func (p *problem) holdCPUs(it *item, cpus idset.Set) {
	p.own = p.own.Union(cpus)
	for i := it.firstPhase; i <= it.lastPhase; i++ {
		p.phases[i].cpus = p.phases[i].cpus.Union(cpus)
	}
}

func (p *problem) holdDevice(it *item, device *placement.Stock) {
	for i := it.firstPhase; i <= it.lastPhase; i++ {
		p.phases[i].devices = append(p.phases[i].devices, device)
	}
}
