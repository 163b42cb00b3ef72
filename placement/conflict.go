package placement

import (
	"fmt"
	"maps"
	"slices"
)

// Conflict is something held that the present machine or policy would not grant.
// It arises when they change under running work.
type Conflict struct {
	Kind ConflictKind `json:"kind"`
	// Pod and Container are empty when no one holder is at fault.
	Pod       PodUID `json:"pod,omitempty"`
	Container string `json:"container,omitempty"`
	Message   string `json:"message"`
}

// ConflictKind classifies a conflict.
type ConflictKind string

// The kinds of conflict.
const (
	OfflineCPUs      ConflictKind = "OfflineCPUs"
	ReservedCPUs     ConflictKind = "ReservedCPUs"
	MissingMemory    ConflictKind = "MissingMemory"
	MissingDevice    ConflictKind = "MissingDevice"
	UnhealthyDevice  ConflictKind = "UnhealthyDevice"
	OverbookedMemory ConflictKind = "OverbookedMemory"
	EmptySharedPool  ConflictKind = "EmptySharedPool"
)

// Conflicts lists the conflicts in a fixed order. It visits every grant.
func (s *State) Conflicts() []Conflict {
	var conflicts []Conflict
	for _, g := range s.Grants() {
		for i := range g.Containers {
			if g.Containers[i].Returned {
				continue
			}
			name := g.Request.Containers[i].Name
			s.containerConflicts(&g.Containers[i], func(kind ConflictKind, what string) {
				message := fmt.Sprintf("container %s of %s holds %s", name, g.Request.String(), what)
				conflicts = append(conflicts, Conflict{kind, g.Request.UID, name, message})
			})
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(s.memory)) {
		book := s.memory[resource]
		for i, used := range book.used {
			if used > book.allocatable[i] {
				conflicts = append(conflicts, Conflict{Kind: OverbookedMemory, Message: fmt.Sprintf(
					"node %d has %s more booked than it can give", s.machine.Nodes[i].ID, resource.Phrase(used-book.allocatable[i]))})
			}
		}
	}
	if s.SharedCPUs().IsZero() {
		conflicts = append(conflicts, Conflict{Kind: EmptySharedPool, Message: "no CPU is left in the shared pool"})
	}
	return conflicts
}

func (s *State) containerConflicts(c *ContainerGrant, report func(kind ConflictKind, what string)) {
	if gone := c.CPUs.Minus(s.machine.CPUs); !gone.IsZero() {
		report(OfflineCPUs, fmt.Sprintf("CPUs %s, which are offline", gone))
	}
	if reserved := c.CPUs.Union(c.IdleCPUs).Intersect(s.policy.ReservedCPUs); !reserved.IsZero() {
		report(ReservedCPUs, fmt.Sprintf("CPUs %s, which are reserved", reserved))
	}
	for _, block := range c.Memory {
		if _, ok := s.machine.NodeIndex(block.Node); !ok || s.memory[block.Resource] == nil {
			report(MissingMemory, fmt.Sprintf("%s on node %d, which is gone", block.Resource.Phrase(block.Bytes), block.Node))
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(c.Devices)) {
		for _, id := range c.Devices[resource] {
			if stock, ok := s.Device(resource, id); !ok {
				report(MissingDevice, fmt.Sprintf("%s %s, which is no longer listed", resource, id))
			} else if stock.Unhealthy {
				report(UnhealthyDevice, fmt.Sprintf("%s %s, which is unhealthy", resource, id))
			}
		}
	}
}
