package allocate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// A trial puts a mask to the joint placement, as if device plugins offered each slot's devices. That knows
// no constraint or counter, and may give one device to two slots. So it admits whatever can be admitted
// and is never too wide, and with a mask that leaves no choice it is exact.

// trial is a placement that was admitted.
type trial struct {
	// picks has the devices that the placement took.
	picks mask
	// nodes has what each container touches.
	nodes []idset.Set
	score score
}

// score is the sum of the widths that the policy judges, and then the pod's width.
type score struct{ sum, pod int }

func (s score) less(other score) bool {
	return cmp.Or(cmp.Compare(s.sum, other.sum), cmp.Compare(s.pod, other.pod)) < 0
}

// supply is a resource that exists only in a trial.
type supply struct {
	resource placement.Resource
	devices  []int
	// common is set if several slots can draw on it, as they cannot have the same device.
	common bool
}

// stage is a trial in the making.
type stage struct {
	*search
	request  placement.Request
	supplies []supply
	listed   []placement.Device
	// others are grants that stand for the holders of the listed devices that are taken.
	others map[string]*placement.Grant
}

func idOf(device int) placement.DeviceID { return placement.DeviceID(fmt.Sprintf("%05d", device)) }

// ask has a container draw on some devices. taken are those that it could have had on the idle machine.
func (s *stage) ask(container, count int, devices, taken []int, common bool) placement.Resource {
	common = common && !slices.ContainsFunc(devices, func(d int) bool { return s.devices[d].shareable() })
	i := slices.IndexFunc(s.supplies, func(other supply) bool { return common && other.common && slices.Equal(other.devices, devices) })
	if i < 0 {
		resource := s.devices[devices[0]].place.Resource
		if len(s.state.Devices(resource)) > 0 || slices.ContainsFunc(s.supplies, func(other supply) bool { return other.resource == resource }) {
			resource += placement.Resource(fmt.Sprintf(" (%d)", len(s.supplies)+1))
		}
		i, s.supplies = len(s.supplies), append(s.supplies, supply{resource, devices, common})
		for _, d := range slices.Concat(devices, taken) {
			listed := s.devices[d].place
			listed.Resource, listed.ID = resource, idOf(d)
			s.listed = append(s.listed, listed)
		}
		for _, d := range taken {
			s.hold(resource, d)
		}
	}
	c := &s.request.Containers[container]
	if c.Requests == nil {
		c.Requests = placement.Amounts{}
	}
	c.Requests[s.supplies[i].resource] += int64(count)
	return s.supplies[i].resource
}

func (s *stage) hold(resource placement.Resource, device int) {
	holder := s.holders[device].holder
	g := s.others[holder.String()]
	if g == nil {
		g = &placement.Grant{Containers: []placement.ContainerGrant{{Devices: decide.Devices{}}}, Request: placement.Request{
			UID: placement.PodUID("claims of " + holder.String()), Namespace: holder.Namespace, Name: holder.Name,
			QoS: placement.BestEffort, Containers: []placement.Container{{Name: "claims"}},
		}}
		s.others[holder.String()] = g
	}
	g.Containers[0].Devices[resource] = append(g.Containers[0].Devices[resource], idOf(device))
}

// try places the pod under a policy, with each slot's devices from its mask. An exact mask is taken whole.
func (h *search) try(m mask, policy placement.TopologyPolicy, exact bool) (*trial, *placement.Refusal) {
	if !h.spend(placeSteps) {
		return nil, searchLimit()
	}
	s := &stage{search: h, request: decide.CloneRequest(h.request), listed: h.state.AllDevices(), others: map[string]*placement.Grant{}}
	s.request.Intent.Topology = policy
	resources, counts := make([]placement.Resource, len(m)), make([]int, len(m))
	for i := range h.slots {
		slot := &h.slots[i]
		var taken []int
		if counts[i] = len(m[i]); !exact {
			counts[i], taken = slot.least, keep(slot.candidates, h.isTaken)
		}
		// Containers that share devices would compete for them in one supply.
		for n, user := range slices.Backward(slot.users) {
			if last := n == len(slot.users)-1; last {
				resources[i] = s.ask(user, counts[i], m[i], taken, true)
			} else {
				s.ask(user, counts[i], m[i], taken, false)
			}
		}
	}
	for container, devices := range h.followed {
		if len(devices) > 0 {
			s.ask(container, len(devices), devices, nil, false)
		}
	}
	state, grant, refusal := s.place()
	if refusal != nil {
		h.cut = h.cut || refusal.Reason == placement.SearchLimit
		return nil, refusal
	}
	t := h.measure(state, grant)
	t.picks = slices.Clone(m)
	for i, slot := range h.slots {
		if len(slot.users) > 0 {
			left := grant.Containers[slot.users[len(slot.users)-1]].Devices
			t.picks[i] = nil
			for _, id := range left[resources[i]][:counts[i]] {
				d, _ := strconv.Atoi(string(id)) // It is from idOf.
				t.picks[i] = append(t.picks[i], d)
			}
			left[resources[i]] = left[resources[i]][counts[i]:]
		}
	}
	return t, nil
}

func (h *search) isTaken(device int) bool {
	_, taken := h.holders[device]
	return taken
}

func (s *stage) place() (*placement.State, *placement.Grant, *placement.Refusal) {
	policy := *s.state.Policy()
	// The grants that stand for holders are no pods.
	policy.MaxPods = 0
	state, err := s.state.With(s.state.Machine(), policy, s.listed)
	for _, name := range slices.Sorted(maps.Keys(s.others)) {
		if err == nil {
			err = state.Apply(placement.Change{Pod: s.others[name].Request.UID, Grant: s.others[name]})
		}
	}
	var change placement.Change
	if err == nil {
		change, err = s.joint.Place(state, s.request)
	}
	if err != nil {
		return nil, nil, cmp.Or(decide.RefusalIn(err), refusef("%v", err))
	}
	s.unproven = s.unproven || change.Grant.Unproven
	return state, change.Grant, nil
}

func (h *search) measure(s *placement.State, g *placement.Grant) *trial {
	t := &trial{}
	var whole, running idset.Set
	for i := range g.Containers {
		nodes := decide.Touched(s, &g.Containers[i])
		if t.nodes, whole = append(t.nodes, nodes), whole.Union(nodes); g.Request.Containers[i].Role != placement.Init {
			t.score.sum, running = t.score.sum+h.width(nodes), running.Union(nodes)
		}
	}
	if t.score.pod = h.width(running); s.Policy().Scope == placement.PodScope {
		t.score.sum = h.width(whole)
		t.nodes = slices.Repeat([]idset.Set{whole}, len(t.nodes))
	}
	return t
}

func (h *search) width(nodes idset.Set) int { return h.joint.Width(h.state, nodes) }
