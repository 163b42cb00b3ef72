package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Touched returns the nodes that a container touches. A device on several counts
// as being on the first, unless the container is on another of them anyway.
func Touched(s *placement.State, c *placement.ContainerGrant) idset.Set {
	nodes := s.Machine().NodesOf(c.CPUs).Union(c.MemoryNodes)
	for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
		for _, id := range c.Devices[resource] {
			if device, _ := s.Device(resource, id); !device.Nodes.IsZero() && !device.Nodes.Overlaps(nodes) {
				nodes = nodes.Union(idset.Of(device.Nodes.Min()))
			}
		}
	}
	return nodes
}
