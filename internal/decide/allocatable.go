package decide

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Allocatable is what can be granted, whether or not it is held now.
type Allocatable struct {
	CPUs    idset.Set
	Memory  []placement.Block
	Devices []placement.Device
}

// Allocatable leaves out what is reserved, unhealthy, or not pinned under the policy.
func (p Placement) Allocatable(s *placement.State) (a Allocatable) {
	if p == Noop {
		return a
	}
	if s.Policy().CPU == placement.CPUStatic {
		a.CPUs = s.GrantableCPUs()
	}
	for _, resource := range s.Resources() {
		amounts, _ := s.MemoryByNode(resource)
		for i, bytes := range amounts {
			if bytes > 0 && s.Policy().Memory == placement.MemoryStatic {
				a.Memory = append(a.Memory, placement.Block{Resource: resource, Node: s.Machine().Nodes[i].ID, Bytes: bytes})
			}
		}
	}
	a.Devices = slices.DeleteFunc(s.AllDevices(), func(d placement.Device) bool { return d.Unhealthy })
	return a
}
