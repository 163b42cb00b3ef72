// Package decide places pods that a kubelet has already admitted.
//
// Refusing such a pod does not send it elsewhere: the kubelet tries again on the
// same machine for ever. So unless a strict policy demands it, a pod gets the
// best placement that there is, and its grant records the shortfall.
//
// Like a placement.Placer it is pure.
package decide

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Order is a pod as it is now. It may have a grant for an earlier request.
type Order struct {
	Request placement.Request
	// Running names the containers that have pages, which stay on their nodes.
	Running []string
	// Starting names a container that is about to be created, perhaps not for the first time.
	Starting string
	// Ended names the init containers that need nothing any more.
	Ended []string
	// MayRefuse is set when something is about to be created or grow, which a
	// strict policy can still prevent.
	MayRefuse bool
	// Fault is a shortfall that the caller already knows of.
	Fault *placement.Refusal
}

// Strict reports whether a pod is refused when it cannot have all that it is due.
func Strict(policy *placement.Policy, r *placement.Request) bool {
	return cmp.Or(r.Intent.Topology, policy.Topology).Strict()
}

// Decide returns the pod's next grant, in which no container loses CPUs that it
// may keep. Apart from a strict policy, only a lack of devices refuses a pod.
func Decide(placer *joint.Placer, s *placement.State, order Order) (*placement.Grant, error) {
	d := &decision{placer: placer, state: s, Order: order, old: s.Grant(order.Request.UID)}
	if err := d.Request.Validate(); err != nil {
		return nil, err
	}
	mustFit := d.MayRefuse && Strict(s.Policy(), &d.Request)
	if d.Fault != nil && mustFit {
		return nil, d.Fault
	}
	grant, err := d.try(d.Request)
	refusal, refused := errors.AsType[*placement.Refusal](err)
	switch {
	case err == nil:
		refusal = d.tooWide(grant)
	case refused && !mustFit:
		grant, err = d.settleForLess()
	}
	if err != nil {
		return nil, err
	}
	return d.finish(grant, cmp.Or(d.Fault, refusal)), nil
}

type decision struct {
	Order
	placer *joint.Placer
	state  *placement.State
	old    *placement.Grant
	// basis is the state in which requests are revised. It is made on first use.
	basis *placement.State
}

// try places a version of the request.
func (d *decision) try(r placement.Request) (*placement.Grant, error) {
	if d.old == nil && d.basis == nil && len(d.Ended) == 0 {
		// The usual case needs no copy of the state.
		if change, err := d.placer.Place(d.state, r); err == nil {
			return change.Grant, nil
		}
	}
	if d.basis == nil {
		d.basis = d.state.Clone()
		if err := d.basis.Apply(placement.Change{Pod: r.UID, Grant: d.startingPoint()}); err != nil {
			return nil, err
		}
	}
	change, err := d.placer.Revise(d.basis, r)
	return change.Grant, err
}

// startingPoint is the old grant in the form from which Revise does what is wanted.
func (d *decision) startingPoint() *placement.Grant {
	start := &placement.Grant{Request: placement.Request{UID: d.Request.UID, QoS: d.Request.QoS, Overhead: placement.Amounts{}}}
	// Whether requests fit what is allocatable is the kubelet's business, and a
	// pod that does not grow is not asked.
	for _, resource := range d.Request.AppendResources(nil) {
		start.Request.Overhead[resource] = d.Request.Effective(resource)
	}
	for _, spec := range d.Request.Containers {
		was, held, had := d.before(spec.Name)
		if !had && !slices.Contains(d.Ended, spec.Name) {
			continue
		}
		// A container's role may be learnt late, and is no reason to move it.
		was.Name, was.Role = spec.Name, spec.Role
		held.Returned = slices.Contains(d.Ended, spec.Name) || held.Returned && spec.Name != d.Starting
		if had && (lacks(d.state.Policy(), &d.Request, &spec, &held) || !d.samePinning(&was, &spec)) {
			// Revise leaves alone a container whose request has not changed.
			was.Requests = nil
		}
		start.Request.Containers, start.Containers = append(start.Request.Containers, was), append(start.Containers, held)
	}
	return start
}

func (d *decision) samePinning(was, now *placement.Container) bool {
	policy := d.state.Policy()
	return policy.ExclusiveCPUs(&d.old.Request, was) == policy.ExclusiveCPUs(&d.Request, now) &&
		policy.PinsMemory(&d.old.Request, was) == policy.PinsMemory(&d.Request, now)
}

// before returns a container as the old grant has it.
func (d *decision) before(name string) (was placement.Container, held placement.ContainerGrant, had bool) {
	if d.old == nil || d.old.Index(name) < 0 {
		return was, held, false
	}
	i := d.old.Index(name)
	if held = d.old.Containers[i]; held.Returned {
		// What it had may be another's by now.
		held = placement.ContainerGrant{Returned: true}
	}
	return d.old.Request.Containers[i], held, true
}

// tooWide explains a grant that is wider than it would be on the idle machine.
func (d *decision) tooWide(g *placement.Grant) *placement.Refusal {
	policy, machine := d.state.Policy(), d.state.Machine()
	if cmp.Or(d.Request.Intent.Topology, policy.Topology) == placement.TopologyNone {
		return nil
	}
	var pod idset.Set
	wide := false
	for i := range g.Containers {
		nodes := Nodes(d.state, &g.Containers[i])
		pod, wide = pod.Union(nodes), wide || nodes.Len() > 1
	}
	if len(machine.Nodes) == 1 || !wide && (policy.Scope != placement.PodScope || pod.Len() <= 1) {
		return nil
	}
	narrow := d.Request
	narrow.Intent.Topology = placement.TopologyRestricted
	if _, err := d.try(narrow); err != nil && !Strict(policy, &d.Request) {
		refusal, _ := errors.AsType[*placement.Refusal](err)
		return refusal
	}
	// Revise does not judge again what it leaves alone.
	if earlier := Shortfall(d.old); earlier != nil && earlier.Reason == placement.TopologyAffinityError {
		return earlier
	}
	return nil
}

// finish makes a grant for a version of the request into one for the request.
func (d *decision) finish(g *placement.Grant, shortfall *placement.Refusal) *placement.Grant {
	next := &placement.Grant{Request: d.Request, Containers: slices.Clone(g.Containers), Unproven: g.Unproven}
	if shortfall != nil {
		next.Notes = []string{notePrefix + shortfall.Error()}
	}
	for i, spec := range d.Request.Containers {
		c := &next.Containers[i]
		switch _, held, had := d.before(spec.Name); {
		case len(c.Memory) == 0 && lacksMemory(d.state.Policy(), &d.Request, &spec, c):
			c.MemoryNodes = idset.Set{}
		case c.MemoryNodes.IsZero() || !had:
		case !slices.Contains(d.Running, spec.Name) || spec.Name == d.Starting:
			// An adopted container had all nodes while it ran, and needs them no more.
			if held.MemoryNodes.Equal(MemoryNodes(d.state)) && !d.state.Policy().SeparateWideMemory && len(c.Memory) > 0 {
				c.MemoryNodes = c.MemoryNodes.Intersect(Nodes(d.state, c))
			}
		case held.MemoryNodes.IsZero():
			c.MemoryNodes = MemoryNodes(d.state)
		default:
			c.MemoryNodes = c.MemoryNodes.Union(held.MemoryNodes)
		}
	}
	return next
}

const notePrefix = "shortfall: "

// Shortfall returns why a grant, which may be nil, is less than its pod is due.
// Only the reason and the message are set.
func Shortfall(g *placement.Grant) *placement.Refusal {
	if g == nil {
		return nil
	}
	for _, note := range g.Notes {
		if text, ok := strings.CutPrefix(note, notePrefix); ok {
			reason, message, _ := strings.Cut(text, ": ")
			return &placement.Refusal{Reason: placement.Reason(reason), Message: message}
		}
	}
	return nil
}

// Lacks reports whether a container of a grant is due CPUs or memory that it does
// not have. Decide finds them once there is room.
func Lacks(policy *placement.Policy, g *placement.Grant, index int) bool {
	return lacks(policy, &g.Request, &g.Request.Containers[index], &g.Containers[index])
}

func lacks(policy *placement.Policy, r *placement.Request, spec *placement.Container, held *placement.ContainerGrant) bool {
	return !held.Returned && (held.CPUs.Len() < policy.ExclusiveCPUs(r, spec) || lacksMemory(policy, r, spec, held))
}

func lacksMemory(policy *placement.Policy, r *placement.Request, spec *placement.Container, held *placement.ContainerGrant) bool {
	return policy.PinsMemory(r, spec) && spec.Requests[placement.Memory] > 0 && len(held.Memory) == 0
}

// Nodes returns those on which a container has CPUs, booked memory or devices.
func Nodes(s *placement.State, c *placement.ContainerGrant) idset.Set {
	if c.Returned {
		return idset.Set{}
	}
	nodes := s.Machine().NodesOf(c.CPUs)
	for _, block := range c.Memory {
		nodes = nodes.Union(idset.Of(block.Node))
	}
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if stock, _ := s.Device(resource, id); !nodes.IsZero() && stock.Nodes.Len() == 1 {
				nodes = nodes.Union(stock.Nodes)
			}
		}
	}
	return nodes
}

// MemoryNodes returns the nodes that a container with unpinned memory may use.
func MemoryNodes(s *placement.State) idset.Set {
	var ids []int
	for i := range s.Machine().Nodes {
		if node := &s.Machine().Nodes[i]; node.HasMemory() {
			ids = append(ids, node.ID)
		}
	}
	return idset.Of(ids...)
}
