package fleet

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Asking every full machine about every pod would take minutes. This file rules
// most of them out by counting, and never one that would admit the pod.

// shape is all pods that differ only in name.
type shape struct {
	request     placement.Request
	cpu, memory int64
	// byKind is filled as it is needed.
	byKind []*needs
}

type shapeSet map[*shape]bool

func (f *Fleet) shapeOf(r *placement.Request) (*shape, error) {
	nameless := *r
	nameless.UID, nameless.Name = "", ""
	key, err := json.Marshal(&nameless)
	if err != nil {
		return nil, err
	}
	// What one machine does with a claim can change another's answer.
	if r.Claims != nil {
		key = strconv.AppendInt(key, int64(f.books.Epoch), 10)
	}
	s := f.shapes[string(key)]
	if s == nil {
		s = &shape{*r, r.Effective(placement.CPU), r.Effective(placement.Memory), make([]*needs, len(f.kinds))}
		f.shapes[string(key)] = s
	}
	return s, nil
}

// needs is what a shape cannot do without on one kind of machine. Amounts go by
// position in State.Resources.
type needs struct {
	fitsFresh bool
	// impossible is set if the kind's totals rule the shape out.
	impossible bool
	totals     []int64
	// exclusive counts the CPUs that leave the shared pool, and pool adds one for it to keep.
	exclusive, pool int
	// units run at the same time, and must each lie on one node.
	units [][]int64
}

// mostUnits bounds the ways in which units are tried on nodes.
const mostUnits = 4

func (f *Fleet) needs(s *shape, kind *Kind) *needs {
	if s.byKind[kind.index] == nil {
		s.byKind[kind.index] = newNeeds(&s.request, kind)
	}
	return s.byKind[kind.index]
}

func newNeeds(request *placement.Request, kind *Kind) *needs {
	r, s := *request, kind.Fresh
	change, err := kind.placer.Place(s, r)
	n := &needs{fitsFresh: err == nil}
	for _, resource := range s.Resources() {
		n.totals = append(n.totals, r.Effective(resource))
	}
	for _, resource := range r.AppendResources(nil) {
		// The kubelet ignores a request for a device that it does not know.
		n.impossible = n.impossible || s.Fit(&r, resource) != nil && (!kind.isKubelet() || !resource.IsDevice()) && !allocate.Provides(&r, resource)
	}
	if err != nil {
		return n
	}
	var units [][]int64
	var touched idset.Set
	for i := range r.Containers {
		if r.Containers[i].Role == placement.Init {
			continue
		}
		unit, nodes := pinnedBy(change.Grant, i, kind)
		if n.exclusive += int(unit[0]); nodes.Len() == 1 {
			units = append(units, unit)
		}
		touched = touched.Union(nodes)
	}
	if n.exclusive > 0 && !kind.isKubelet() && !r.Intent.Isolated {
		n.pool = n.exclusive + 1
	}
	switch {
	case !keepsWidth(&r, kind):
	case s.Policy().Scope == placement.ContainerScope:
		slices.SortStableFunc(units, func(a, b []int64) int { return slices.Compare(b, a) })
		n.units = units[:min(len(units), mostUnits)]
	case touched.Len() == 1 && onOneNode(change.Grant, s, touched) && (n.exclusive > 0 || !kind.isKubelet()):
		n.units = [][]int64{sum(units)}
	}
	return n
}

// keepsWidth reports whether what lies on one node of a fresh machine must do so on any.
func keepsWidth(r *placement.Request, kind *Kind) bool {
	policy := kind.Idle.Policy()
	topologyPolicy := policy.Topology
	if !kind.isKubelet() {
		topologyPolicy = decide.Topology(policy, r)
	}
	if r.Claims != nil && topologyPolicy == placement.TopologyRestricted {
		// Claimed devices add to the width, and the grant does not show their nodes.
		return false
	}
	if kind.Decider.FollowsKubelet() && !policy.Topology.Strict() {
		// The kubelet reads no annotation, and the devices that it spreads widen what restricted allows.
		return false
	}
	// A node without CPUs or memory counts as one with another.
	partial := slices.ContainsFunc(kind.Idle.Machine().Nodes, func(node topology.Node) bool { return node.CPUs.IsZero() || !node.HasMemory() })
	return topologyPolicy.Strict() && !policy.CPUOptions.AlignBySocket && !partial
}

// onOneNode includes the init containers.
func onOneNode(g *placement.Grant, s *placement.State, node idset.Set) bool {
	for i := range g.Containers {
		if !nodesOf(s, &g.Containers[i]).SubsetOf(node) {
			return false
		}
	}
	return true
}

func nodesOf(s *placement.State, c *placement.ContainerGrant) idset.Set {
	nodes := s.Machine().NodesOf(c.CPUs).Union(c.MemoryNodes)
	for resource, ids := range c.Devices {
		for _, id := range ids {
			device, _ := s.Device(resource, id)
			nodes = nodes.Union(device.Nodes)
		}
	}
	return nodes
}

// pinnedBy returns the least that a container takes from nodes, and the nodes that it got.
func pinnedBy(g *placement.Grant, container int, kind *Kind) (unit []int64, nodes idset.Set) {
	s, c, granted := kind.Fresh, &g.Request.Containers[container], &g.Containers[container]
	for _, resource := range s.Resources() {
		var amount int64
		switch {
		case resource == placement.CPU && !granted.CPUs.IsZero():
			amount = c.Requests[resource] / 1000
		case resource.IsDevice(), resource.IsMemory() && !granted.MemoryNodes.IsZero() && (!kind.isKubelet() || resource == placement.Memory):
			amount = c.Amount(resource)
		}
		unit = append(unit, amount)
	}
	return unit, nodesOf(s, granted)
}

func sum(units [][]int64) []int64 {
	total := slices.Clone(units[0])
	for _, unit := range units[1:] {
		shift(total, unit, 1)
	}
	return total
}

// room is the most that a machine could still give.
type room struct {
	cpu, memory, pods int64
	totals            []int64
	exclusive, pool   int
	byNode            [][]int64
}

func roomOf(m *Machine) room {
	s := m.State
	left := func(resource placement.Resource) int64 { return max(s.Allocatable(resource)-s.Requested(resource), 0) }
	free, nodes := s.FreeCPUs(), s.Machine().Nodes
	r := room{
		cpu: left(placement.CPU), memory: left(placement.Memory), pods: left(placement.Pods),
		exclusive: free.Len(), pool: m.SharedPool().Len(), byNode: make([][]int64, len(nodes)),
	}
	for _, resource := range s.Resources() {
		r.totals = append(r.totals, left(resource))
		for i := range nodes {
			var amount int64
			if allocatable, used := s.MemoryByNode(resource); used != nil {
				amount = max(allocatable[i]-used[i], 0)
			} else if resource == placement.CPU {
				amount = int64(free.CountIn(nodes[i].CPUs))
			}
			for _, device := range s.Devices(resource) {
				if device.Free() && (device.Nodes.IsZero() || device.Nodes.Has(nodes[i].ID)) {
					amount++
				}
			}
			r.byNode[i] = append(r.byNode[i], amount)
		}
	}
	return r
}

func (r *room) mayHold(n *needs) bool {
	return !n.impossible && r.pods > 0 && r.exclusive >= n.exclusive && r.pool >= n.pool && covers(r.totals, n.totals) && r.packs(n.units)
}

func (r *room) packs(units [][]int64) bool {
	if len(units) == 0 {
		return true
	}
	for _, node := range r.byNode {
		if !covers(node, units[0]) {
			continue
		}
		shift(node, units[0], -1)
		packed := r.packs(units[1:])
		if shift(node, units[0], 1); packed {
			return true
		}
	}
	return false
}

func covers(have, need []int64) bool {
	for i, amount := range need {
		if have[i] < amount {
			return false
		}
	}
	return true
}

func shift(have, by []int64, sign int64) {
	for i, amount := range by {
		have[i] += sign * amount
	}
}
