package cluster

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

// leastMemory is what a pod is taken to need at least, beside its CPUs.
const leastMemory = 128 << 20

// Room is what one machine has left. Amounts are in the units of placement.Amounts.
type Room struct {
	Name      string           `json:"name"`
	Source    snapshot.Source  `json:"source"`
	Guessed   bool             `json:"guessed,omitempty"`
	Cordoned  bool             `json:"cordoned,omitempty"`
	NotReady  bool             `json:"notReady,omitempty"`
	Placement decide.Placement `json:"placement,omitempty"`
	// Policy is nil if it is not known.
	Policy *placement.Policy `json:"policy,omitempty"`
	// Nodes has only what is pinned.
	Nodes       []NodeRoom        `json:"nodes"`
	Allocatable placement.Amounts `json:"allocatable"`
	Unrequested placement.Amounts `json:"unrequested"`
	// Largest is the Guaranteed pod of one container with the most CPUs, and then the most memory, that is admitted.
	Largest placement.Amounts `json:"largestPod"`
	// Stranded is free, and of no use to a pod with exclusive CPUs.
	Stranded placement.Amounts `json:"stranded"`
}

// NodeRoom is what can be granted on one node, and how much of that is free.
type NodeRoom struct {
	Node        int               `json:"node"`
	Allocatable placement.Amounts `json:"allocatable"`
	Free        placement.Amounts `json:"free"`
}

// Top returns the room of every machine.
func (c *Cluster) Top() []Room {
	rooms := make([]Room, len(c.Machines))
	c.each(c.Machines, func(i int, m *Machine) { rooms[i] = m.Room() })
	return rooms
}

// Room returns what the machine has left.
func (m *Machine) Room() Room {
	room := Room{
		Name: m.Name, Source: m.Source, Guessed: m.Guessed() || len(m.guessedDevices) > 0, Cordoned: m.Node.Spec.Unschedulable, NotReady: !eligible.IsReady(m.Node),
		Nodes: []NodeRoom{}, Allocatable: placement.Amounts{}, Unrequested: placement.Amounts{}, Largest: placement.Amounts{}, Stranded: placement.Amounts{},
	}
	for _, resource := range append([]placement.Resource{placement.Pods}, m.State.Resources()...) {
		if m.allocatable[resource] > 0 {
			room.Allocatable[resource], room.Unrequested[resource] = m.allocatable[resource], m.unrequested(resource)
		}
	}
	if m.Source == snapshot.Unknown {
		return room
	}
	room.Placement, room.Policy = m.Rules.Placement, m.State.Policy()
	asked := placer{Predictor: m.terse, allocatable: m.allocatable}
	if r, fits := m.mostCPUs(asked, m.State, "largest"); fits {
		r.Containers[0].Requests[placement.Memory] = m.unrequested(placement.Memory) >> 20 << 20
		r, _ = explain.Most(m.State, asked, r, placement.Memory)
		room.Largest = r.Containers[0].Requests
	}
	if m.Pins() {
		room.Nodes = m.nodeRooms()
	}
	if room.Policy.CPU == placement.CPUStatic {
		m.strand(&room, asked)
	}
	return room
}

func (m *Machine) mostCPUs(asked placer, s *placement.State, uid placement.PodUID) (placement.Request, bool) {
	milli := max(m.allocatable[placement.CPU]-s.Requested(placement.CPU), 0) / 1000 * 1000
	r := placement.Request{UID: "\x00" + uid, QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: milli, placement.Memory: leastMemory}},
	}}
	if milli == 0 {
		return r, false
	}
	return explain.Most(s, asked, r, placement.CPU)
}

func (m *Machine) nodeRooms() (rooms []NodeRoom) {
	s := m.State
	for i, node := range s.Machine().Nodes {
		room := NodeRoom{node.ID, placement.Amounts{}, placement.Amounts{}}
		add := func(resource placement.Resource, allocatable, free int64) {
			if allocatable > 0 && allocatable < placement.UnknownBytes/2 {
				room.Allocatable[resource] += allocatable
				room.Free[resource] += max(free, 0)
			}
		}
		if s.Policy().CPU == placement.CPUStatic {
			add(placement.CPU, 1000*int64(s.GrantableCPUs().CountIn(node.CPUs)), 1000*int64(s.FreeCPUs().CountIn(node.CPUs)))
		}
		for _, resource := range s.Resources() {
			if allocatable, used := s.MemoryByNode(resource); used != nil && s.Policy().Memory == placement.MemoryStatic {
				add(resource, allocatable[i], allocatable[i]-used[i]-s.InUse(resource, i))
			}
			for _, device := range s.Devices(resource) {
				if !device.Nodes.IsZero() && device.Nodes.Min() == node.ID && device.Free() {
					add(resource, 1, 1)
				} else if !device.Nodes.IsZero() && device.Nodes.Min() == node.ID {
					add(resource, 1, 0)
				}
			}
		}
		if len(room.Allocatable) > 0 {
			rooms = append(rooms, room)
		}
	}
	return rooms
}

// strand counts the CPUs that stay free however many pods come, and what lies on nodes where no CPU can be had.
func (m *Machine) strand(room *Room, asked placer) {
	filled, machine := m.State.Clone(), m.State.Machine()
	asked.allocatable = maps.Clone(m.allocatable)
	asked.allocatable[placement.Pods] = placement.MaxAmount
	for uid := placement.PodUID("filler"); ; uid += "+" {
		r, fits := m.mostCPUs(asked, filled, uid)
		if !fits {
			break
		}
		if decision, err := replay.Admit(filled, asked, r); err != nil || decision.Refusal != nil {
			break
		}
	}
	left := filled.FreeCPUs()
	if m.Rules.Placement == decide.Joint {
		left = left.Minus(machine.Isolated)
		// The shared pool keeps its last core.
		if filled.SharedCPUs().Minus(machine.Isolated).Equal(left) && left.Len() <= machine.Cores[0].Len() {
			left = idset.Set{}
		}
	}
	stranded := placement.Amounts{placement.CPU: min(1000*int64(left.Len()), (m.allocatable[placement.CPU]-filled.Requested(placement.CPU))/1000*1000)}
	for _, node := range room.Nodes {
		if node.Allocatable[placement.CPU] == 0 || m.hasCPUsOn(node.Node) && m.unrequested(placement.CPU) >= 1000 {
			continue
		}
		for resource, free := range node.Free {
			if resource != placement.CPU {
				stranded[resource] = min(stranded[resource]+free, m.unrequested(resource))
			}
		}
	}
	maps.DeleteFunc(stranded, func(_ placement.Resource, amount int64) bool { return amount <= 0 })
	room.Stranded = stranded
}

func (m *Machine) hasCPUsOn(node int) bool {
	machine := m.State.Machine()
	position, _ := machine.NodeIndex(node)
	free := m.State.FreeCPUs().Intersect(machine.Nodes[position].CPUs)
	if m.State.Policy().CPUOptions.FullPCPUsOnly {
		return slices.ContainsFunc(machine.Cores, func(core idset.Set) bool { return core.SubsetOf(free) })
	}
	return !free.IsZero()
}
