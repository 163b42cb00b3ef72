package berth

import (
	"slices"

	"github.com/berth/berth/device"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
)

// Assignment is what one container should run with now. It is the caller's to keep.
type Assignment struct {
	// CPUs is the container's cpuset: its exclusive CPUs, the shared pool, or both
	// for a mixed container. It is empty only where the Manager pins nothing.
	CPUs idset.Set
	// Exclusive is the part of CPUs on which no other container runs.
	Exclusive idset.Set
	// MemoryNodes is empty when memory is not pinned.
	MemoryNodes idset.Set
	Memory      []placement.Block
	Devices     map[placement.Resource][]placement.DeviceID
	RunOptions  device.RunOptions
	// Degraded means that some of the container's CPUs are offline and have not
	// been replaced. With none left it runs in the shared pool.
	Degraded bool
}

// Assignment returns a container's CPUs, memory and devices, or ErrNotAllocated.
//
// An init container that is run again after it has finished gets the shared
// pool, and its devices if the pod still holds them all.
func (m *Manager) Assignment(pod placement.PodUID, container string) (Assignment, error) {
	return view(m, func(b *ledger.Books) (Assignment, error) {
		record, index, err := m.allocated(b, pod, container)
		if err != nil {
			return Assignment{}, err
		}
		return m.assignment(b.State(), record, index), nil
	})
}

func (m *Manager) assignment(s *placement.State, record *ledger.Pod, index int) Assignment {
	var a Assignment
	if m.pinsNothing() {
		return a
	}
	c := &record.Grant.Containers[index]
	if !c.Returned {
		a.Exclusive = c.CPUs.Intersect(s.Machine().CPUs)
		a.Degraded = !a.Exclusive.Equal(c.CPUs)
		a.MemoryNodes, a.Memory = presentNodes(s, c.MemoryNodes), slices.Clone(c.Memory)
	}
	if a.CPUs = a.Exclusive; a.CPUs.IsZero() || c.AlsoShared {
		a.CPUs = a.CPUs.Union(m.sharedCPUs(s))
	}
	if !c.Returned || stillHolds(s, record.Grant.Request.UID, c) {
		a.Devices = cloneDevices(c.Devices)
		for _, allocation := range record.Allocations {
			if allocation.Container == record.Grant.Request.Containers[index].Name {
				a.RunOptions.Merge(allocation.Options)
			}
		}
	}
	return a
}

// presentNodes leaves out nodes that have gone, which the kernel would refuse.
func presentNodes(s *placement.State, nodes idset.Set) idset.Set {
	for node := range nodes.All() {
		if i, ok := s.Machine().NodeIndex(node); !ok || !s.Machine().Nodes[i].HasMemory() {
			nodes = nodes.Minus(idset.Of(node))
		}
	}
	return nodes
}

func stillHolds(s *placement.State, pod placement.PodUID, c *placement.ContainerGrant) bool {
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if stock, _ := s.Device(resource, id); stock.Holder != pod {
				return false
			}
		}
	}
	return true
}

// SharedCPUs returns the cpuset of containers that have no CPUs of their own.
// Under Joint it leaves out isolated CPUs, which go only to those who ask.
func (m *Manager) SharedCPUs() (idset.Set, error) {
	return view(m, func(b *ledger.Books) (idset.Set, error) { return m.sharedCPUs(b.State()), nil })
}

// sharedCPUs is never empty, as a runtime reads that as "leave it as it is".
// Only a change of machine or policy can make it fall back.
func (m *Manager) sharedCPUs(s *placement.State) idset.Set {
	pool, online := s.SharedCPUs(), s.Machine().CPUs
	if scheduled := pool.Minus(s.Machine().Isolated); m.placement == Joint && !scheduled.IsZero() {
		return scheduled
	}
	if pool.IsZero() {
		pool = online.Minus(s.HeldCPUs())
	}
	if pool.IsZero() {
		return online
	}
	return pool
}

// Allocatable is what can be granted, whether or not it is held now.
type Allocatable struct {
	// CPUs are online and not reserved. There are none under CPU policy none.
	CPUs idset.Set
	// Memory is by resource and node, less what is reserved. There is none under
	// memory policy None.
	Memory []placement.Block
	// Devices are the healthy ones.
	Devices []placement.Device
}

// Allocatable returns what can be granted.
func (m *Manager) Allocatable() (Allocatable, error) {
	return view(m, func(b *ledger.Books) (a Allocatable, _ error) {
		s := b.State()
		if m.pinsNothing() {
			return a, nil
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
		return a, nil
	})
}

// Snapshot returns a copy of the whole state, to read or to plan on.
func (m *Manager) Snapshot() (*placement.State, error) {
	return view(m, func(b *ledger.Books) (*placement.State, error) { return b.State().Clone(), nil })
}
