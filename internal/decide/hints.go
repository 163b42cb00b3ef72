package decide

import (
	"fmt"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// Hints are, by resource, sets of nodes that could supply it now.
type Hints = map[placement.Resource][]kubelet.Hint

// Hints answers for a container, or for the whole pod if container is empty.
func (d *Decider) Hints(s *placement.State, r placement.Request, container string) (Hints, error) {
	if g := s.Grant(r.UID); g != nil {
		r = g.Request
	}
	if container != "" && IndexOf(r.Containers, container) < 0 {
		return nil, fmt.Errorf("pod %q has no container %q", r.String(), container)
	}
	switch d.placement {
	case Kubelet:
		return kubelet.Hints(s, r, container)
	case Noop:
		return Hints{}, nil
	}
	return d.jointHints(s, r, container)
}

func (d *Decider) jointHints(s *placement.State, r placement.Request, container string) (Hints, error) {
	idle, err := placement.NewState(s.Machine(), *s.Policy(), s.AllDevices())
	if err != nil {
		return nil, err
	}
	best, err := d.joint.Narrowest(idle, r, container)
	if err != nil {
		return nil, err
	}
	found, err := d.joint.Narrowest(s, r, container)
	if err != nil {
		return nil, err
	}
	hints := Hints{}
	for resource, nodes := range found {
		if g := s.Grant(r.UID); g != nil {
			nodes = heldNodes(s, g, container, resource)
		}
		hints[resource] = nil
		if !nodes.IsZero() {
			hints[resource] = []kubelet.Hint{{Nodes: nodes, Preferred: nodes.Len() <= best[resource].Len()}}
		}
	}
	return hints, nil
}

// heldNodes returns where a container, or with none named the pod, has a resource.
func heldNodes(s *placement.State, g *placement.Grant, container string, resource placement.Resource) (nodes idset.Set) {
	for i, c := range g.Containers {
		if container == "" && c.Returned || container != "" && i != g.Index(container) {
			continue
		}
		if resource == placement.CPU {
			nodes = nodes.Union(s.Machine().NodesOf(c.CPUs))
		} else if resource.IsMemory() {
			nodes = nodes.Union(c.MemoryNodes)
		}
		for _, id := range c.Devices[resource] {
			stock, _ := s.Device(resource, id)
			nodes = nodes.Union(stock.Nodes)
		}
	}
	return nodes
}
