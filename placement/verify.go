package placement

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/berth/berth/idset"
)

// Verify checks the state's invariants from the ground up: nothing is held by
// two pods, or by two containers that run together, and every running total
// matches the grants. It visits every grant, so call it on load and in tests.
func (s *State) Verify() error {
	rebuilt, err := s.With(s.machine, s.policy, s.AllDevices())
	if err != nil {
		return err
	}
	for _, g := range s.Grants() {
		if err := g.verify(); err != nil {
			return fmt.Errorf("grant of pod %q: %w", g.Request.String(), err)
		}
	}
	switch {
	case !s.held.Equal(rebuilt.held):
		return fmt.Errorf("CPUs %s are booked, but the grants hold %s", s.held, rebuilt.held)
	case !maps.Equal(s.requested, rebuilt.requested):
		return fmt.Errorf("requests of %v are booked, but the grants add up to %v", s.requested, rebuilt.requested)
	case !reflect.DeepEqual(s.memory, rebuilt.memory) || !reflect.DeepEqual(s.nodes, rebuilt.nodes):
		return errors.New("the memory that is booked does not match the grants")
	case !reflect.DeepEqual(s.devices, rebuilt.devices):
		return errors.New("the devices that are booked do not match the grants")
	}
	return nil
}

func (g *Grant) verify() error {
	var runningCPUs idset.Set
	runningDevices := map[deviceKey]bool{}
	for i := range g.Containers {
		c, spec := &g.Containers[i], &g.Request.Containers[i]
		if c.Returned {
			continue
		}
		cpus := c.CPUs.Union(c.IdleCPUs)
		if cpus.Overlaps(runningCPUs) {
			return fmt.Errorf("container %q shares CPUs %s with one that runs beside it", spec.Name, cpus.Intersect(runningCPUs))
		}
		if spec.Role != Init {
			runningCPUs = runningCPUs.Union(cpus)
		}
		for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
			for _, id := range c.Devices[resource] {
				key := deviceKey{resource, id}
				if runningDevices[key] {
					return fmt.Errorf("container %q shares device %q with one that runs beside it", spec.Name, id)
				}
				runningDevices[key] = spec.Role != Init
			}
		}
		for _, block := range c.Memory {
			if !c.MemoryNodes.Has(block.Node) {
				return fmt.Errorf("container %q has memory on node %d, outside %q", spec.Name, block.Node, c.MemoryNodes)
			}
		}
	}
	return nil
}
