package berth

import (
	"fmt"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
)

// Hint is a set of nodes that could supply one resource now.
type Hint struct {
	Nodes idset.Set
	// Preferred means that no narrower set would do even on the idle machine.
	Preferred bool
}

// Hints returns, for each resource on its own, the narrowest sets of nodes that
// could supply a container, or the whole pod if container is empty. Kubelet gives
// all of that width, and Joint the best. A resource that is not aligned has no
// entry, and one that fits nowhere an empty one. For a pod with a grant, the hint
// is where the resource is held.
func (m *Manager) Hints(request placement.Request, container string) (map[placement.Resource][]Hint, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	return view(m, func(b *ledger.Books) (map[placement.Resource][]Hint, error) {
		if g := b.State().Grant(request.UID); g != nil {
			request = g.Request
		}
		if container != "" && indexOf(request.Containers, container) < 0 {
			return nil, fmt.Errorf("pod %q has no container %q", request.String(), container)
		}
		switch placer := m.placer.(type) {
		case *joint.Placer:
			return jointHints(placer, b.State(), request, container)
		case *kubelet.Placer:
			return kubeletHints(b.State(), request, container)
		}
		return map[placement.Resource][]Hint{}, nil
	})
}

func kubeletHints(s *placement.State, r placement.Request, container string) (map[placement.Resource][]Hint, error) {
	found, err := kubelet.Hints(s, r, container)
	if err != nil {
		return nil, err
	}
	hints := make(map[placement.Resource][]Hint, len(found))
	for resource, list := range found {
		hints[resource] = make([]Hint, len(list))
		for i, hint := range list {
			hints[resource][i] = Hint(hint)
		}
	}
	return hints, nil
}

func jointHints(placer *joint.Placer, s *placement.State, r placement.Request, container string) (map[placement.Resource][]Hint, error) {
	idle, err := placement.NewState(s.Machine(), *s.Policy(), s.AllDevices())
	if err != nil {
		return nil, err
	}
	best, err := placer.Narrowest(idle, r, container)
	if err != nil {
		return nil, err
	}
	found, err := placer.Narrowest(s, r, container)
	if err != nil {
		return nil, err
	}
	hints := map[placement.Resource][]Hint{}
	for resource, nodes := range found {
		if g := s.Grant(r.UID); g != nil {
			nodes = heldNodes(s, g, container, resource)
		}
		if hints[resource] = []Hint{}; !nodes.IsZero() {
			hints[resource] = []Hint{{nodes, nodes.Len() <= best[resource].Len()}}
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
