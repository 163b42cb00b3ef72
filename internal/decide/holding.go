package decide

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Holding is what a running container or job is seen to have for itself.
type Holding struct {
	// CPUs is empty for the shared pool, and MemoryNodes when memory is not pinned.
	CPUs        idset.Set
	IdleCPUs    idset.Set
	MemoryNodes idset.Set
	Devices     Devices
}

// Book returns the change that books what is already running, with one holding
// for each of the request's containers. It asks no policy, and fails only if
// another pod or container holds the same CPU or device.
func Book(s *placement.State, r placement.Request, holdings []Holding) (placement.Change, error) {
	if err := r.Validate(); err != nil {
		return placement.Change{}, err
	}
	if len(holdings) != len(r.Containers) {
		return placement.Change{}, fmt.Errorf("pod %q has %d containers, not %d", r.String(), len(r.Containers), len(holdings))
	}
	g := &placement.Grant{Request: r, Containers: make([]placement.ContainerGrant, len(holdings))}
	for i, h := range holdings {
		spec := &r.Containers[i]
		g.Containers[i] = placement.ContainerGrant{
			CPUs: h.CPUs, IdleCPUs: h.IdleCPUs, Devices: maps.Clone(h.Devices),
			AlsoShared: spec.Pinning == placement.PinMixed && spec.Requests[placement.CPU]%1000 != 0 && !h.CPUs.IsZero(),
		}
		bookMemory(s, g, i, h.MemoryNodes)
	}
	change := placement.Change{Pod: r.UID, Grant: g}
	if err := s.Check(change); err != nil {
		return placement.Change{}, err
	}
	alone, err := placement.NewState(s.Machine(), placement.DefaultPolicy(), nil)
	if err == nil {
		err = alone.Apply(change)
	}
	if err == nil {
		err = alone.Verify()
	}
	return change, err
}

// bookMemory binds the memory of one container of a grant that is not yet
// committed to the given nodes. The kernel does not say how much lies where, so
// it fills the nodes of the container's CPUs first, and overbooks the first of
// them if there is no room.
func bookMemory(s *placement.State, g *placement.Grant, container int, nodes idset.Set) {
	c := &g.Containers[container]
	c.MemoryNodes = nodes
	c.Memory = nil
	if nodes.IsZero() {
		return
	}
	near := s.Machine().NodesOf(c.CPUs).Intersect(nodes)
	order := append(near.Slice(), nodes.Minus(near).Slice()...)
	own := g.AppendMemory(nil)
	requests := g.Request.Containers[container].Requests
	for _, resource := range slices.Sorted(maps.Keys(requests)) {
		if !resource.IsMemory() {
			continue
		}
		shares, left := make([]int64, len(order)), requests[resource]
		for i, node := range order {
			shares[i] = min(left, freeBytes(s, own, resource, node))
			left -= shares[i]
		}
		shares[0] += left
		for i, node := range order {
			if shares[i] > 0 {
				c.Memory = append(c.Memory, placement.Block{Resource: resource, Node: node, Bytes: shares[i]})
			}
		}
	}
}

func freeBytes(s *placement.State, own []placement.Block, resource placement.Resource, node int) int64 {
	allocatable, used := s.MemoryByNode(resource)
	i, ok := s.Machine().NodeIndex(node)
	if !ok || allocatable == nil {
		return 0
	}
	free := allocatable[i] - used[i]
	for _, block := range own {
		if block.Node == node && block.Resource == resource {
			free -= block.Bytes
		}
	}
	return max(free, 0)
}
