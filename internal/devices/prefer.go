package devices

import (
	"context"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Prefers reports whether a plugin wants a say in any of a grant's devices.
func (s Sources) Prefers(grant *placement.Grant) bool {
	for i := range grant.Containers {
		for resource := range grant.Containers[i].Devices {
			if supply := s[resource]; supply != nil && supply.Prefer != nil {
				return true
			}
		}
	}
	return false
}

// Prefer lets plugins swap a grant's devices for free ones that are as good: on
// the same nodes, and no further in the PCIe tree from the container's others.
// It leaves alone fixed devices and those of inUse, which containers may already
// have been given. With nothing swapped it returns grant itself.
//
// The API cannot say "two of these and one of those", so a plugin is asked once
// for each group of interchangeable devices, with the rest as given. Whatever it
// answers is then as good as the grant.
func (s Sources) Prefer(ctx context.Context, state *placement.State, grant *placement.Grant, inUse []placement.ContainerGrant) (*placement.Grant, error) {
	x := exchange{state: state, grant: grant, settled: map[deviceKey]bool{}}
	for i := range grant.Request.Containers {
		x.settle(grant.Request.Containers[i].FixedDevices)
	}
	for i := range inUse {
		x.settle(inUse[i].Devices)
	}
	// App containers come last and choose first; init containers follow them.
	for i := range slices.Backward(grant.Containers) {
		for _, resource := range slices.Sorted(maps.Keys(grant.Containers[i].Devices)) {
			if supply := s[resource]; supply != nil && supply.Prefer != nil {
				if err := x.consult(ctx, supply.Prefer, i, resource); err != nil {
					return nil, err
				}
			}
		}
	}
	return x.grant, nil
}

// Available reports whether the devices that preferred has and grant has not can
// still be granted: the state may have changed while plugins were being asked.
func Available(state *placement.State, grant, preferred *placement.Grant) bool {
	for i := range preferred.Containers {
		for resource, ids := range preferred.Containers[i].Devices {
			for _, id := range ids {
				if stock, listed := state.Device(resource, id); !holds(grant, deviceKey{resource, id}) && (!listed || !stock.Free()) {
					return false
				}
			}
		}
	}
	return true
}

type deviceKey struct {
	resource placement.Resource
	id       placement.DeviceID
}

// exchange is a grant whose devices are being swapped.
type exchange struct {
	state *placement.State
	grant *placement.Grant
	// settled devices are not swapped, or not again.
	settled map[deviceKey]bool
}

func (x *exchange) settle(devices map[placement.Resource][]placement.DeviceID) {
	for resource, ids := range devices {
		for _, id := range ids {
			x.settled[deviceKey{resource, id}] = true
		}
	}
}

// consult asks about each group of one container's devices of one resource.
func (x *exchange) consult(ctx context.Context, ask PreferFunc, container int, resource placement.Resource) error {
	for {
		held := x.grant.Containers[container].Devices[resource]
		group, spare := x.nextGroup(resource, held)
		if len(group) == 0 {
			return nil
		}
		chosen := group
		if len(spare) > 0 {
			include := without(held, group)
			answer, err := ask(ctx, slices.Sorted(slices.Values(slices.Concat(held, spare))), include, len(held))
			if err != nil {
				return err
			}
			chosen = firstAmong(slices.Concat(answer, group), slices.Concat(group, spare), len(group))
			x.swap(resource, without(group, chosen), without(chosen, group))
		}
		x.settle(map[placement.Resource][]placement.DeviceID{resource: chosen})
	}
}

// nextGroup returns unsettled devices among held that have the same bounds, and
// the free devices within those bounds.
func (x *exchange) nextGroup(resource placement.Resource, held []placement.DeviceID) (group, spare []placement.DeviceID) {
	var first placement.Stock
	var bridges []topology.PCIAddress
	for _, id := range held {
		stock, listed := x.state.Device(resource, id)
		if !listed || x.settled[deviceKey{resource, id}] {
			continue
		}
		shared := x.sharedBridges(deviceKey{resource, id})
		if group == nil {
			first, bridges = stock, shared
		}
		if stock.Nodes.Equal(first.Nodes) && slices.Equal(shared, bridges) {
			group = append(group, id)
		}
	}
	if group == nil {
		return nil, nil
	}
	for _, stock := range x.state.Devices(resource) {
		key := deviceKey{resource, stock.ID}
		if stock.Free() && stock.Nodes.Equal(first.Nodes) && !holds(x.grant, key) && commonPrefix(x.branch(key), bridges) == len(bridges) {
			spare = append(spare, stock.ID)
		}
	}
	return group, spare
}

// sharedBridges returns the longest part of a device's branch that it shares
// with another device of a container that has it. If every device stays under
// that part, no two of them move apart.
func (x *exchange) sharedBridges(key deviceKey) []topology.PCIAddress {
	branch, longest := x.branch(key), 0
	for i := range x.grant.Containers {
		devices := x.grant.Containers[i].Devices
		if len(branch) == 0 || !slices.Contains(devices[key.resource], key.id) {
			continue
		}
		for resource, ids := range devices {
			for _, id := range ids {
				if other := (deviceKey{resource, id}); other != key && longest < len(branch) {
					longest = max(longest, commonPrefix(branch, x.branch(other)))
				}
			}
		}
	}
	return branch[:longest]
}

// branch returns a device's root port and switch. One that is under neither
// stands for itself, since several ids can share a PCI function.
func (x *exchange) branch(key deviceKey) []topology.PCIAddress {
	stock, _ := x.state.Device(key.resource, key.id)
	function := FindPCI(x.state.Machine(), stock.PCI)
	switch {
	case function == nil:
		return nil
	case len(function.Bridges) == 0:
		return []topology.PCIAddress{function.Address}
	}
	return function.Bridges[:min(len(function.Bridges), 2)]
}

// swap replaces devices in every container, so those that shared one still do.
func (x *exchange) swap(resource placement.Resource, out, in []placement.DeviceID) {
	if len(out) == 0 {
		return
	}
	next := *x.grant
	next.Containers = slices.Clone(next.Containers)
	for i := range next.Containers {
		c := &next.Containers[i]
		if len(c.Devices[resource]) == 0 {
			continue
		}
		ids := slices.Clone(c.Devices[resource])
		for j, id := range ids {
			if at := slices.Index(out, id); at >= 0 {
				ids[j] = in[at]
			}
		}
		slices.Sort(ids)
		c.Devices = maps.Clone(c.Devices)
		c.Devices[resource] = ids
	}
	x.grant = &next
}

func holds(grant *placement.Grant, key deviceKey) bool {
	return slices.ContainsFunc(grant.Containers, func(c placement.ContainerGrant) bool {
		return slices.Contains(c.Devices[key.resource], key.id)
	})
}

// firstAmong returns the first count distinct ids that are allowed.
func firstAmong(ids, allowed []placement.DeviceID, count int) (picked []placement.DeviceID) {
	open := make(map[placement.DeviceID]bool, len(allowed))
	for _, id := range allowed {
		open[id] = true
	}
	for _, id := range ids {
		if open[id] && len(picked) < count {
			open[id], picked = false, append(picked, id)
		}
	}
	return picked
}

func without(ids, unwanted []placement.DeviceID) []placement.DeviceID {
	return slices.DeleteFunc(slices.Clone(ids), func(id placement.DeviceID) bool { return slices.Contains(unwanted, id) })
}

func commonPrefix(a, b []topology.PCIAddress) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
