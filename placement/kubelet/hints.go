package kubelet

import (
	"fmt"
	"math"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Hint is a set of nodes that could supply one resource of a request.
type Hint struct {
	Nodes idset.Set `json:"nodes"`
	// Preferred means that the set is as narrow as any could be on the idle machine.
	Preferred bool `json:"preferred"`
}

// Hints returns the narrowest of the hints that the kubelet's managers would give
// for a container, or for the whole pod if container is empty, lowest first. A
// resource that is not aligned has no entry, and one that fits nowhere an empty
// one. For a pod with a grant, the only hint is where the resource is held.
//
// The error is a *placement.Refusal if there are too many sets to look at.
func Hints(s *placement.State, r placement.Request, container string) (map[placement.Resource][]Hint, error) {
	granted := s.Grant(r.UID)
	if granted != nil {
		r = granted.Request
	}
	if err := r.Validate(); err != nil {
		return nil, err
	}
	m := s.Machine()
	if len(m.Nodes) > maskBits {
		return nil, searchLimit(len(m.Nodes))
	}
	a := newAdmission(s, newLayout(m), r)
	d, first, end := a.podDemand(), 0, len(r.Containers)
	if container != "" {
		if first = a.grant.Index(container); first < 0 {
			return nil, fmt.Errorf("pod %q has no container %q", r.String(), container)
		}
		d, end = a.containerDemand(&r.Containers[first]), first+1
	}
	hints := map[placement.Resource][]Hint{}
	for _, o := range a.offers(d) {
		var sets []mask
		if granted == nil {
			sets = o.narrowestHints(&a.budget, math.MaxInt)
		} else if held := a.heldNodes(granted.Containers[first:end], o.needs[0].resource); held != 0 {
			sets = []mask{held}
		} else {
			continue
		}
		for _, n := range o.needs {
			list := make([]Hint, len(sets))
			for i, nodes := range sets {
				list[i] = Hint{nodes.ids(m), o.prefers(&a.budget, nodes)}
			}
			hints[n.resource] = list
		}
	}
	if a.budget.exhausted() {
		return nil, searchLimit(len(m.Nodes))
	}
	return hints, nil
}

func (a *admission) heldNodes(containers []placement.ContainerGrant, resource placement.Resource) mask {
	var nodes mask
	for i := range containers {
		c := &containers[i]
		switch {
		case resource == placement.CPU:
			nodes |= a.picker.nodesOf(c.CPUs)
		case resource.IsMemory():
			nodes |= maskOf(a.machine, c.MemoryNodes)
		}
		for _, id := range c.Devices[resource] {
			stock, _ := a.state.Device(resource, id)
			nodes |= maskOf(a.machine, stock.Nodes)
		}
	}
	return nodes
}
