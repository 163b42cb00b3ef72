package allocate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
)

// search finds the narrowest allocation with one option for each request.
//
// A trial proposes devices and bounds the width. Mostly the allocator accepts them, and that is all. If not,
// one group of slots after another is confined to each set of zones, smallest first. The placement cannot tell
// the devices of a zone apart, so once every group is confined, whatever the allocator finds is as good as any.
type search struct {
	*job
	request placement.Request
	slots   []slot
	// followed has, by container, the devices that are allocated already.
	followed [][]int
	// policy judges an allocation, and loose bounds a mask: restricted depends on the devices that are listed.
	policy, loose placement.TopologyPolicy
	// groups has the slots that the same containers use.
	groups [][]int
	// zones numbers each device's. It is anywhere for one that ties nothing down.
	zones []int
	// idle has, as far as it has been needed, the nodes that each container would touch on the idle machine.
	idle map[int]idset.Set

	best     []resourceapi.AllocationResult
	score    score
	unproven bool
}

const anywhere = -1

// search tries the options in Kubernetes' order, so an earlier one wins even if it is wider.
func (j *job) search(first []resourceapi.AllocationResult) (_ []resourceapi.AllocationResult, refusal *placement.Refusal) {
	if first != nil && !slices.ContainsFunc(slices.Concat(j.options...), func(s slot) bool { return len(s.users) > 0 }) {
		return first, nil
	}
	r := decide.CloneRequest(j.request)
	followed, used := make([][]int, len(r.Containers)), j.used()
	for i, c := range r.Containers {
		// Whether a resource that is no device of this machine stops the pod is not decided here.
		maps.DeleteFunc(c.Requests, func(resource placement.Resource, _ int64) bool {
			return resource.IsDevice() && len(j.state.Devices(resource)) == 0
		})
		for _, ref := range used[c.Name] {
			if d, here := j.positions[ref]; here {
				followed[i] = append(followed[i], d)
			}
		}
	}
	// Devices that others have chosen are no reason to refuse.
	attempts := [][][]int{followed, nil}
	if len(used) == 0 {
		attempts = attempts[1:]
	}
	for slots := range j.combinations {
		var h *search
		for _, followed := range attempts {
			if h = j.newSearch(r, slots, followed); h.run() {
				j.choice.Unproven = j.cut || h.unproven
				return h.best, nil
			}
		}
		if refusal == nil {
			refusal = h.explain()
		}
	}
	if j.cut {
		return nil, searchLimit()
	}
	return nil, cmp.Or(refusal, j.unmet())
}

// combinations yields one option of each request, until the steps run out.
func (j *job) combinations(yield func([]slot) bool) {
	var extend func(slots []slot) bool
	extend = func(slots []slot) bool {
		if len(slots) == len(j.options) {
			return j.spend(1) && yield(slots)
		}
		return !slices.ContainsFunc(j.options[len(slots)], func(s slot) bool { return !extend(append(slots, s)) })
	}
	extend(nil)
}

func (j *job) newSearch(r placement.Request, slots []slot, followed [][]int) *search {
	h := &search{job: j, request: r, slots: slots, followed: followed, policy: decide.Topology(j.state.Policy(), &r), idle: map[int]idset.Set{}}
	if h.loose = h.policy; h.policy == placement.TopologyRestricted {
		h.loose = placement.TopologyBestEffort
	}
	together := j.state.Policy().Scope == placement.PodScope && r.Intent.PCIe == ""
	for i := range slots {
		switch at := slices.IndexFunc(h.groups, func(g []int) bool { return together || slices.Equal(slots[g[0]].users, slots[i].users) }); {
		case len(slots[i].users) == 0:
		case at < 0:
			h.groups = append(h.groups, []int{i})
		default:
			h.groups[at] = append(h.groups[at], i)
		}
	}
	var first []*placement.Device
	for i := range j.devices {
		d := &j.devices[i].place
		zone := slices.IndexFunc(first, func(other *placement.Device) bool { return h.sameZone(d, other) })
		if d.Nodes.IsZero() && r.Intent.PCIe == "" {
			zone = anywhere
		} else if zone < 0 {
			zone, first = len(first), append(first, d)
		}
		h.zones = append(h.zones, zone)
	}
	return h
}

func (h *search) sameZone(a, b *placement.Device) bool {
	if !a.Nodes.Equal(b.Nodes) && (a.Nodes.IsZero() || b.Nodes.IsZero() || h.width(a.Nodes.Union(b.Nodes)) > 1) {
		return false
	}
	if h.request.Intent.PCIe == "" || a.PCI == b.PCI {
		return true
	}
	x, y := devices.FindPCI(h.machine, a.PCI), devices.FindPCI(h.machine, b.PCI)
	depth := map[placement.PCIeLevel]int{placement.PCIeRootPort: 1, placement.PCIeSwitch: 2}[h.request.Intent.PCIe]
	return x != nil && y != nil && min(len(x.Bridges), len(y.Bridges)) >= depth && slices.Equal(x.Bridges[:depth], y.Bridges[:depth])
}

func (h *search) run() bool {
	h.explore(h.freeMask(h.slots), 0)
	return h.best != nil
}

// explore looks within a mask in which some groups are confined.
func (h *search) explore(m mask, confined int) {
	for i := range m {
		if len(m[i]) < h.slots[i].least {
			return
		}
	}
	bound, refusal := h.try(m, h.loose, false)
	settled := func() bool { return h.steps < 0 || h.best != nil && !bound.score.less(h.score) }
	if refusal != nil || settled() || !h.mayBeNarrow(bound) {
		return
	}
	nearby := m
	for _, group := range h.groups {
		nearby = h.confine(nearby, group, h.zonesOf(bound.picks, group))
	}
	for _, within := range []mask{bound.picks, nearby} {
		if _, _ = h.offer(within); settled() {
			return
		}
	}
	found, err := h.offer(m)
	unknown, last := errors.Is(err, errSpent), confined == len(h.groups)
	if h.cut = h.cut || unknown && last; last || !found && !unknown {
		return
	}
	group := h.groups[confined]
	zones := h.zonesOf(m, group)
	for size := 0; size <= len(zones) && !settled() && h.mayTouch(group, size); size++ {
		fewest.EachSubset(zones, size, func(some []int) bool {
			if h.spend(1) {
				h.explore(h.confine(m, group, some), confined+1)
			}
			return !settled()
		})
	}
}

func (h *search) zonesOf(m mask, group []int) (zones []int) {
	for _, i := range group {
		for _, d := range m[i] {
			if h.zones[d] != anywhere && !slices.Contains(zones, h.zones[d]) {
				zones = append(zones, h.zones[d])
			}
		}
	}
	return zones
}

func (h *search) confine(m mask, group, zones []int) mask {
	m = slices.Clone(m)
	for _, i := range group {
		m[i] = keep(m[i], func(d int) bool { return h.zones[d] == anywhere || slices.Contains(zones, h.zones[d]) })
	}
	return m
}

// mayTouch reports whether a group could have devices in so many zones, and beat the best.
func (h *search) mayTouch(group []int, zones int) bool {
	most, users := 0, h.slots[group[0]].users
	for _, i := range group {
		if most += h.slots[i].least; h.slots[i].all() {
			most += len(h.slots[i].candidates)
		}
	}
	switch {
	case zones <= 1:
		return true
	case zones > most:
		return false
	case h.request.Intent.PCIe != "":
		// Zones are then smaller than nodes.
		return true
	case h.policy == placement.TopologySingleNode:
		return false
	case h.policy == placement.TopologyRestricted && !h.state.Policy().CPUOptions.AlignBySocket && zones > h.width(h.idleNodes(users[0])):
		return false
	}
	return h.best == nil || zones <= h.score.sum || h.request.Containers[users[len(users)-1]].Role == placement.Init
}

// offer takes up what the allocator finds within a mask, and reports whether that is anything.
func (h *search) offer(m mask) (bool, error) {
	allocations, err := h.judge(h.slots, m)
	if allocations == nil {
		return false, err
	}
	t, refusal := h.try(h.maskOf(h.slots, allocations), h.policy, true)
	if refusal == nil && (h.best == nil || t.score.less(h.score)) && h.isNarrow(t) {
		h.best, h.score = allocations, t.score
	}
	return true, nil
}

// claimants returns the containers whose devices are being chosen.
func (h *search) claimants() (all []int) {
	for i := range h.slots {
		all = append(all, h.slots[i].users...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// isNarrow applies restricted. The placement alone would take the chosen devices for all that there are.
func (h *search) isNarrow(t *trial) bool {
	return h.policy != placement.TopologyRestricted || !slices.ContainsFunc(h.claimants(), func(c int) bool {
		if nodes := t.nodes[c]; h.width(nodes) > 1 && h.width(nodes) > h.width(h.idleNodes(c)) {
			return !h.state.Policy().CPUOptions.AlignBySocket || h.sockets(nodes) > h.sockets(h.idleNodes(c))
		}
		return false
	})
}

// mayBeNarrow is isNarrow for a bound, which holds for a unit only if there is no other.
func (h *search) mayBeNarrow(bound *trial) bool {
	alone := len(bound.nodes) == 1 || h.state.Policy().Scope == placement.PodScope
	return !alone || h.state.Policy().CPUOptions.AlignBySocket || h.isNarrow(bound)
}

func (h *search) sockets(nodes idset.Set) (count int) {
	for _, socket := range h.machine.Sockets {
		if h.machine.NodesOf(socket).Overlaps(nodes) {
			count++
		}
	}
	return count
}

// idleNodes searches the idle machine for a container alone or, in pod scope, for its pod.
func (h *search) idleNodes(container int) idset.Set {
	podScope := h.state.Policy().Scope == placement.PodScope
	if podScope {
		container = 0
	}
	if nodes, known := h.idle[container]; known {
		return nodes
	}
	idle := &job{Site: h.Site, budget: h.budget, pending: h.pending}
	idle.state, _ = placement.NewState(h.machine, *h.state.Policy(), h.state.AllDevices()) // They have made a state before.
	idle.take(nil)
	r, slots, followed := h.request, slices.Clone(h.slots), h.followed
	r.Intent.Topology = placement.TopologyBestEffort
	if !podScope {
		r.Containers = []placement.Container{r.Containers[container]}
		r.Containers[0].Role = placement.App
		for i := range slots {
			if slots[i].users = nil; slices.Contains(h.slots[i].users, container) {
				slots[i].users = []int{0}
			}
		}
		if followed != nil {
			followed = followed[container : container+1]
		}
	}
	h.idle[container] = idset.Set{}
	if alone := idle.newSearch(r, slots, followed); alone.run() {
		if t, refusal := alone.try(alone.maskOf(slots, alone.best), alone.policy, true); refusal == nil {
			h.idle[container] = t.nodes[0]
		}
	}
	return h.idle[container]
}

// explain words the failure of a search, or returns nil if these options have no allocation at all.
func (h *search) explain() *placement.Refusal {
	_, refusal := h.try(h.freeMask(h.slots), h.policy, false)
	if allocations, _ := h.judge(h.slots, h.freeMask(h.slots)); refusal == nil && allocations == nil {
		return nil
	}
	return cmp.Or(refusal, &placement.Refusal{
		Reason:  placement.TopologyAffinityError,
		Message: fmt.Sprintf("of the sets of free devices that Kubernetes allows for its claims, none lies close enough to free CPUs and memory for %s", h.policy),
	})
}
