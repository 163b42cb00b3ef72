package roster

import (
	"maps"
	"slices"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// Inventory lists everything for adoption, in an order that equal machines share.
// cpusets has what containers were last told. With lost set, no grant is believed.
func (r *Roster) Inventory(s *placement.State, terms Terms, cpusets map[containermap.ID]nri.Settings, lost bool) decide.Inventory {
	inventory := decide.Inventory{Complete: true}
	for _, uid := range slices.Sorted(maps.Keys(r.Pods)) {
		p, g := r.Pods[uid], s.Grant(uid)
		if lost && p.Absent() {
			continue
		}
		// Only what has no place in a grant is adopted. The rest is for an order.
		var request placement.Request
		if lost || slices.ContainsFunc(p.Containers, func(c *Container) bool { return specOf(g, c.Name).Name == "" }) {
			request = p.Order(s, terms, nil).Request
		}
		if len(request.Containers) == 0 && g != nil {
			request = g.Request
		}
		if len(request.Containers) > 0 {
			inventory.Pods = append(inventory.Pods, request)
		}
		for _, c := range p.Containers {
			inventory.Containers = append(inventory.Containers, c.observed(cpusets))
		}
	}
	return inventory
}

func (c *Container) observed(cpusets map[containermap.ID]nri.Settings) decide.Container {
	has := cpusets[c.ID]
	// A mixed container's own CPUs are those that nobody else has.
	if c.Pod.annotations != nil && c.Pod.annotations.pinningOf(c.Name) == placement.PinMixed {
		for id, other := range cpusets {
			if id != c.ID {
				has.CPUs = has.CPUs.Minus(other.CPUs)
			}
		}
	}
	return decide.Container{
		ID: c.ID, Pod: c.Pod.UID, Name: c.Name, Running: true, CPUs: has.CPUs, MemoryNodes: has.MemoryNodes, Devices: c.Devices,
	}
}
