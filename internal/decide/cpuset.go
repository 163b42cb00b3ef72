package decide

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// SharedPool returns the CPUs for a container without its own. r is its pod's
// request, or nil for the pool as a whole.
//
// Isolated CPUs go only to those who ask, but the kubelet knows nothing of them.
// The pool is never empty, which a runtime would read as "no change": after a
// change of machine or policy it may have to take in CPUs that it would not choose.
func (p Placement) SharedPool(s *placement.State, r *placement.Request) idset.Set {
	machine := s.Machine()
	pool := orElse(s.SharedCPUs(), orElse(machine.CPUs.Minus(s.HeldCPUs()), machine.CPUs))
	if p == Joint {
		pool = orElse(pool.Minus(machine.Isolated), pool)
	}
	return p.partOf(pool, r)
}

func (p Placement) partOf(pool idset.Set, r *placement.Request) idset.Set {
	if p != Joint || r == nil {
		return pool
	}
	return orElse(pool.Intersect(r.Intent.AllowedCPUs), pool)
}

func orElse(cpus, fallback idset.Set) idset.Set {
	if cpus.IsZero() {
		return fallback
	}
	return cpus
}

// Cpuset is where a container should run now.
type Cpuset struct {
	// CPUs is Exclusive, and the shared pool if Shared is set.
	CPUs, Exclusive idset.Set
	Shared          bool
	// AtHome is set if a home says which part of the pool, and which memory nodes.
	AtHome bool
	// MemoryNodes is empty when memory is not pinned, and the pod has no home.
	MemoryNodes idset.Set
	// Degraded means that some of its own CPUs are offline.
	Degraded bool
}

// Desired returns the cpuset of a grant's container. One that has ended, or has
// lost all its CPUs, runs in the shared pool.
func (p Placement) Desired(s *placement.State, g *placement.Grant, index int) Cpuset {
	return p.Cpusets(s).Desired(g, index)
}

// Cpusets answers for many containers, while its state does not change.
type Cpusets struct {
	placement         Placement
	state             *placement.State
	pool, memoryNodes idset.Set
}

// Cpusets works out what all containers have in common.
func (p Placement) Cpusets(s *placement.State) Cpusets {
	return Cpusets{p, s, p.SharedPool(s, nil), MemoryNodes(s.Machine())}
}

// Desired is Placement.Desired.
func (all Cpusets) Desired(g *placement.Grant, index int) (want Cpuset) {
	p, s := all.placement, all.state
	if p == Noop {
		return want
	}
	c := &g.Containers[index]
	if !c.Returned {
		want.Exclusive = c.CPUs.Intersect(s.Machine().CPUs)
		want.Degraded = !want.Exclusive.Equal(c.CPUs)
		// The kernel would refuse a node that has gone.
		want.MemoryNodes = c.MemoryNodes.Intersect(all.memoryNodes)
	}
	want.CPUs = want.Exclusive
	want.Shared = want.Exclusive.IsZero() || c.AlsoShared
	if want.Shared {
		want.CPUs = want.CPUs.Union(p.partOf(all.pool, &g.Request))
	}
	if want.Exclusive.IsZero() {
		want.atHome(s, g)
	}
	return want
}

// Matches reports whether a container is where it should be. An empty set is one that was never set.
func (want *Cpuset) Matches(machine *topology.Machine, cpus, memoryNodes idset.Set) bool {
	return want.CPUs.Equal(orElse(cpus, machine.CPUs)) &&
		(want.MemoryNodes.IsZero() || want.MemoryNodes.Equal(orElse(memoryNodes, MemoryNodes(machine))))
}

// MemoryNodes returns the nodes that a container with unpinned memory may use.
func MemoryNodes(machine *topology.Machine) idset.Set {
	var ids []int
	for i := range machine.Nodes {
		if node := &machine.Nodes[i]; node.HasMemory() {
			ids = append(ids, node.ID)
		}
	}
	return idset.Of(ids...)
}

// Nodes returns those on which a container has CPUs, booked memory or devices.
func Nodes(s *placement.State, c *placement.ContainerGrant) idset.Set {
	if c.Returned {
		return idset.Set{}
	}
	nodes := s.Machine().NodesOf(c.CPUs).Union(bookedNodes(c))
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if stock, _ := s.Device(resource, id); !nodes.IsZero() && stock.Nodes.Len() == 1 {
				nodes = nodes.Union(stock.Nodes)
			}
		}
	}
	return nodes
}

func bookedNodes(c *placement.ContainerGrant) (nodes idset.Set) {
	for _, block := range c.Memory {
		nodes = nodes.Union(idset.Of(block.Node))
	}
	return nodes
}
