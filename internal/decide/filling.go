package decide

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// filling is the work on one order: it tries versions of the request on top of
// what the pod has.
type filling struct {
	Order
	placer *joint.Placer
	state  *placement.State
	// old is nil for a pod without a grant.
	old *placement.Grant
	// basis is the state in which requests are revised. It is made on first use.
	basis *placement.State
}

// try places a version of the request, beside its pages if it can.
func (f *filling) try(r placement.Request) (*placement.Grant, error) {
	if f.old == nil && f.basis == nil && len(f.Ended) == 0 {
		// The usual case needs no copy of the state.
		if change, err := f.placer.Place(f.state, r); err == nil {
			return change.Grant, nil
		}
	}
	if f.basis == nil {
		f.basis = f.state.Clone()
		if err := f.basis.Apply(placement.Change{Pod: r.UID, Grant: f.startingPoint()}); err != nil {
			return nil, err
		}
	}
	if nodes := f.nodesWithPages(); !nodes.IsZero() {
		beside := r
		beside.Intent.AllowedMemoryNodes = nodes
		if change, err := f.placer.Revise(f.basis, beside); err == nil {
			return change.Grant, nil
		}
	}
	change, err := f.placer.Revise(f.basis, r)
	return change.Grant, err
}

// startingPoint is the old grant in the form from which Revise does what is wanted.
func (f *filling) startingPoint() *placement.Grant {
	start := &placement.Grant{Request: placement.Request{UID: f.Request.UID, QoS: f.Request.QoS, Overhead: placement.Amounts{}}}
	// Whether requests fit what is allocatable is the kubelet's business, and a
	// pod that does not grow is not asked.
	for _, resource := range f.Request.AppendResources(nil) {
		start.Request.Overhead[resource] = f.Request.Effective(resource)
	}
	for _, spec := range f.Request.Containers {
		was, held, had := f.before(spec.Name)
		ended := slices.Contains(f.Ended, spec.Name)
		if !had && !ended {
			continue
		}
		// A container's role may be learnt late, and is no reason to move it.
		was.Name = spec.Name
		was.Role = spec.Role
		held.Returned = ended || held.Returned && spec.Name != f.Starting
		if had && (lacks(f.state.Policy(), &f.Request, &spec, &held) || !f.samePinning(&was, &spec)) {
			// Revise leaves alone a container whose request has not changed.
			was.Requests = nil
		}
		if f.unplaced(&spec) {
			held.MemoryNodes = idset.Set{}
			held.Memory = nil
		}
		start.Request.Containers = append(start.Request.Containers, was)
		start.Containers = append(start.Containers, held)
	}
	return start
}

func (f *filling) samePinning(was, now *placement.Container) bool {
	policy := f.state.Policy()
	return policy.ExclusiveCPUs(&f.old.Request, was) == policy.ExclusiveCPUs(&f.Request, now) &&
		policy.PinsMemory(&f.old.Request, was) == policy.PinsMemory(&f.Request, now)
}

// before returns a container as the old grant has it.
func (f *filling) before(name string) (was placement.Container, held placement.ContainerGrant, had bool) {
	if f.old == nil || f.old.Index(name) < 0 {
		return was, held, false
	}
	i := f.old.Index(name)
	held = f.old.Containers[i]
	if held.Returned {
		// What it had may be another's by now.
		held = placement.ContainerGrant{Returned: true}
	}
	return f.old.Request.Containers[i], held, true
}

// unplaced reports whether a container has memory nodes, and none of the CPUs that
// it is due. Its memory is booked afresh with them, or it would pull them its way.
func (f *filling) unplaced(spec *placement.Container) bool {
	_, held, _ := f.before(spec.Name)
	return !held.MemoryNodes.IsZero() && held.CPUs.IsZero() && f.state.Policy().ExclusiveCPUs(&f.Request, spec) > 0 &&
		!slices.Contains(f.Ended, spec.Name)
}

func (f *filling) hasPages(container string) bool {
	return container != f.Starting && slices.Contains(f.Running, container)
}

// nodesWithPages returns where the unplaced containers have their pages, unless
// that may be anywhere.
func (f *filling) nodesWithPages() (nodes idset.Set) {
	for i := range f.Request.Containers {
		if spec := &f.Request.Containers[i]; f.hasPages(spec.Name) && f.unplaced(spec) {
			_, held, _ := f.before(spec.Name)
			nodes = nodes.Union(held.MemoryNodes)
		}
	}
	if nodes.Equal(MemoryNodes(f.state.Machine())) {
		return idset.Set{}
	}
	return nodes
}

// bindMemory sets the memory nodes of a container of the next grant. Taking a node
// from one that runs would make the kernel move its pages.
func (f *filling) bindMemory(next *placement.Grant, index int) {
	spec, c := &next.Request.Containers[index], &next.Containers[index]
	_, held, had := f.before(spec.Name)
	policy, all := f.state.Policy(), MemoryNodes(f.state.Machine())
	waits := c.CPUs.IsZero() && spec.Name != f.Starting
	switch {
	case f.unplaced(spec) && (waits || f.hasPages(spec.Name)):
		f.leavePages(next, index, &held)
	case lacksMemory(policy, &f.Request, spec, c):
		c.MemoryNodes = idset.Set{}
	case c.MemoryNodes.IsZero() || !had:
	case !f.hasPages(spec.Name):
		// An adopted container had all nodes while it ran, and needs them no more.
		if held.MemoryNodes.Equal(all) && !policy.SeparateWideMemory && len(c.Memory) > 0 {
			c.MemoryNodes = c.MemoryNodes.Intersect(Nodes(f.state, c))
		}
	default:
		c.MemoryNodes = c.MemoryNodes.Union(orElse(held.MemoryNodes, all))
	}
}

// leavePages gives a container that was unplaced back its memory nodes, and books
// its memory within them.
func (f *filling) leavePages(next *placement.Grant, index int, held *placement.ContainerGrant) {
	c := &next.Containers[index]
	switch {
	case c.CPUs.IsZero() && len(held.Memory) > 0:
		c.Memory = held.Memory
	case len(c.Memory) == 0 || !c.MemoryNodes.SubsetOf(held.MemoryNodes):
		bookMemory(f.basis, next, index, held.MemoryNodes)
	}
	c.MemoryNodes = held.MemoryNodes
}
