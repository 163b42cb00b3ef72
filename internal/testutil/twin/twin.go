// Package twin is the naive double of the joint placement, for tests and
// measurements. It has no code in common with the search.
package twin

import (
	"math/bits"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Twin decides a pod by trying every set of nodes for every container, and every
// way to split a sidecar's share. Nodes are bits, so it suits only small machines
// with dense ids. It knows nothing of a pod's Intent.
type Twin struct {
	state   *placement.State
	request *placement.Request
	// Needs is by container, then resource; free and idle are by resource.
	Needs      [][]int64
	free, idle [][]lot
}

// lot is a count that lies on any of some nodes, or on none.
type lot struct {
	nodes uint
	count int64
}

// Verdict is the best that a pod can get. In pod scope only Union is set.
type Verdict struct {
	Admitted   bool
	Sum, Union int
}

// Mask returns a set of nodes as bits.
func Mask(nodes idset.Set) uint {
	var mask uint
	for node := range nodes.All() {
		mask |= 1 << node
	}
	return mask
}

// New counts memory in multiples of memoryUnit bytes.
func New(s *placement.State, r *placement.Request, memoryUnit int64) *Twin {
	t := &Twin{state: s, request: r, Needs: make([][]int64, len(r.Containers))}
	for _, resource := range s.Resources() {
		unit := int64(1)
		switch {
		case resource == placement.CPU:
			unit = 1000 * t.listCPUs()
		case resource.IsMemory():
			unit = memoryUnit
			t.listMemory(resource, unit)
		default:
			t.listDevices(resource)
		}
		for i, c := range r.Containers {
			need := c.Requests[resource] / unit
			if !resource.IsDevice() && r.QoS != placement.Guaranteed || resource == placement.CPU && c.Requests[resource]%1000 != 0 {
				need = 0
			}
			t.Needs[i] = append(t.Needs[i], need)
		}
	}
	return t
}

// listCPUs returns the CPUs in one count.
func (t *Twin) listCPUs() int64 {
	m, unit := t.state.Machine(), 1
	if t.state.Policy().CPUOptions.FullPCPUsOnly {
		unit = m.Cores[0].Len()
	}
	lots := func(cpus idset.Set) (lots []lot) {
		for _, node := range m.Nodes {
			count := 0
			for _, core := range m.Cores {
				count += core.Intersect(node.CPUs).CountIn(cpus) / unit
			}
			lots = append(lots, lot{1 << node.ID, int64(count)})
		}
		return lots
	}
	t.free, t.idle = append(t.free, lots(t.state.FreeCPUs())), append(t.idle, lots(t.state.GrantableCPUs()))
	return int64(unit)
}

func (t *Twin) listMemory(resource placement.Resource, unit int64) {
	var free, idle []lot
	allocatable, used := t.state.MemoryByNode(resource)
	for node := range allocatable {
		free = append(free, lot{1 << node, (allocatable[node] - used[node]) / unit})
		idle = append(idle, lot{1 << node, allocatable[node] / unit})
	}
	t.free, t.idle = append(t.free, free), append(t.idle, idle)
}

func (t *Twin) listDevices(resource placement.Resource) {
	var free, idle []lot
	for _, device := range t.state.Devices(resource) {
		if !device.Unhealthy {
			idle = append(idle, lot{Mask(device.Nodes), 1})
		}
		if device.Free() {
			free = append(free, lot{Mask(device.Nodes), 1})
		}
	}
	t.free, t.idle = append(t.free, free), append(t.idle, idle)
}

func within(lots []lot, nodes uint) (count int64) {
	for _, l := range lots {
		if l.nodes == 0 || l.nodes&nodes != 0 {
			count += l.count
		}
	}
	return count
}

func holds(stock [][]lot, nodes uint, need []int64) bool {
	for resource, lots := range stock {
		if within(lots, nodes) < need[resource] {
			return false
		}
	}
	return true
}

// Sets returns the sets of nodes that hold a need and that the policy allows for it.
func (t *Twin) Sets(need []int64) []uint {
	all, policy := uint(1)<<len(t.state.Machine().Nodes)-1, t.state.Policy()
	limit, sockets := bits.OnesCount(all), 0
	for nodes := uint(1); nodes <= all; nodes++ {
		width := bits.OnesCount(nodes)
		if policy.Topology == placement.TopologySingleNode {
			limit = 1
		} else if policy.Topology == placement.TopologyRestricted && width <= limit && holds(t.idle, nodes, need) {
			if policy.CPUOptions.AlignBySocket && (width < limit || sockets == 0 || t.sockets(nodes) < sockets) {
				sockets = t.sockets(nodes)
			}
			limit = width
		}
	}
	var sets []uint
	for nodes := uint(1); nodes <= all; nodes++ {
		if (bits.OnesCount(nodes) <= limit || sockets > 0 && t.sockets(nodes) <= sockets) && holds(t.free, nodes, need) && !t.mixes(nodes) {
			sets = append(sets, nodes)
		}
	}
	return sets
}

func (t *Twin) sockets(nodes uint) (count int) {
	m := t.state.Machine()
	for _, cpus := range m.Sockets {
		if Mask(m.NodesOf(cpus))&nodes != 0 {
			count++
		}
	}
	return count
}

// mixes reports whether any two of these sets and the state's grants put a narrow and a wide
// grant on one node, where the policy forbids that.
func (t *Twin) mixes(sets ...uint) bool {
	if !t.state.Policy().SeparateWideMemory || t.request.QoS != placement.Guaranteed {
		return false
	}
	for node := range t.state.Machine().Nodes {
		narrow, wide := t.state.MemoryGrants(node)
		for _, nodes := range sets {
			if nodes == 1<<node {
				narrow++
			} else if nodes>>node&1 == 1 {
				wide++
			}
		}
		if narrow > 0 && wide > 0 {
			return true
		}
	}
	return false
}

// Peak returns the most that the pod needs at one time.
func (t *Twin) Peak() []int64 {
	peak, running := make([]int64, len(t.free)), make([]int64, len(t.free))
	for i, need := range t.Needs {
		for resource, count := range need {
			peak[resource] = max(peak[resource], running[resource]+count)
			if t.request.Containers[i].Role != placement.Init {
				running[resource] += count
			}
		}
	}
	return peak
}

// Decide returns the best that the pod can get.
func (t *Twin) Decide() Verdict {
	for _, resource := range t.state.Resources() {
		if t.request.Effective(resource) > max(t.state.Allocatable(resource)-t.state.Requested(resource), 0) {
			return Verdict{}
		}
	}
	if slices.Max(t.Peak()) == 0 {
		return Verdict{Admitted: true}
	}
	if t.state.Policy().Scope == placement.ContainerScope {
		return t.decideContainers()
	}
	var best Verdict
	for _, nodes := range t.Sets(t.Peak()) {
		if width := bits.OnesCount(nodes); !best.Admitted || width < best.Union {
			best = Verdict{Admitted: true, Union: width}
		}
	}
	return best
}

func (t *Twin) decideContainers() (best Verdict) {
	chosen, options := make([]uint, len(t.Needs)), make([][]uint, len(t.Needs))
	for i, need := range t.Needs {
		if options[i] = t.Sets(need); slices.Max(need) == 0 {
			options[i] = []uint{0}
		}
	}
	var try func(i, sum int, union uint)
	try = func(i, sum int, union uint) {
		mine := Verdict{true, sum, bits.OnesCount(union)}
		if best.Admitted && (sum > best.Sum || sum == best.Sum && mine.Union >= best.Union) {
			return
		}
		if i == len(chosen) {
			if !t.mixes(chosen...) && t.shareable(chosen) {
				best = mine
			}
			return
		}
		for _, chosen[i] = range options[i] {
			if t.request.Containers[i].Role == placement.Init {
				try(i+1, sum, union)
			} else {
				try(i+1, sum+bits.OnesCount(chosen[i]), union|chosen[i])
			}
		}
	}
	try(0, 0, 0)
	return best
}

func (t *Twin) shareable(chosen []uint) bool {
	for resource := range t.free {
		if !t.share(resource, slices.Clone(t.free[resource]), chosen, 0) {
			return false
		}
	}
	return true
}

// share walks the containers in the order that they start.
func (t *Twin) share(resource int, lots []lot, chosen []uint, i int) bool {
	switch {
	case i == len(chosen):
		return true
	case t.request.Containers[i].Role == placement.Init:
		return within(lots, chosen[i]) >= t.Needs[i][resource] && t.share(resource, lots, chosen, i+1)
	case t.request.Containers[i].Role == placement.Sidecar:
		return eachSplit(lots, 0, chosen[i], t.Needs[i][resource], func() bool { return t.share(resource, lots, chosen, i+1) })
	}
	// Hall's condition: every group of apps has enough on its nodes together.
	for group := 1; group < 1<<(len(chosen)-i); group++ {
		var nodes uint
		var need int64
		for j := i; j < len(chosen); j++ {
			if group>>(j-i)&1 == 1 {
				nodes, need = nodes|chosen[j], need+t.Needs[j][resource]
			}
		}
		if within(lots, nodes) < need {
			return false
		}
	}
	return true
}

func eachSplit(lots []lot, from int, nodes uint, need int64, next func() bool) bool {
	if need == 0 {
		return next()
	}
	for i := from; i < len(lots); i++ {
		if within(lots[i:i+1], nodes) > 0 {
			lots[i].count--
			ok := eachSplit(lots, i, nodes, need-1, next)
			lots[i].count++
			if ok {
				return true
			}
		}
	}
	return false
}

// Apart returns how many copies of the pod fit at once if each has its nodes to itself.
func (t *Twin) Apart() int {
	var most func(sets []uint, taken uint) int
	most = func(sets []uint, taken uint) (count int) {
		for i, nodes := range sets {
			if nodes&taken == 0 {
				count = max(count, 1+most(sets[i+1:], taken|nodes))
			}
		}
		return count
	}
	return most(t.Sets(t.Peak()), 0)
}
