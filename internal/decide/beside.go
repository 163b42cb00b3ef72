package decide

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

type placeFunc func(*placement.State, placement.Request) (placement.Change, error)

// placeBesideCPUs draws the devices of a job in the shared pool to the CPUs that it may use.
// Only exclusive CPUs do that by themselves.
func placeBesideCPUs(s *placement.State, r placement.Request, place placeFunc) (placement.Change, error) {
	machine := s.Machine()
	nodes := machine.NodesOf(r.Intent.AllowedCPUs)
	if nodes.IsZero() || nodes.Equal(machine.NodesOf(machine.CPUs)) || !sharesWithDevices(&r) {
		return place(s, r)
	}
	if nodes.Len() == 1 {
		r.Intent.Near = r.Intent.Near.Union(nodes)
		return place(s, r)
	}
	change, err := place(s, r)
	if err != nil {
		return change, err
	}
	// Near would make it touch all those nodes. So it is shown their devices, and then those of one more node at a time.
	for _, next := range nodesAround(machine, nodes) {
		shown := slices.DeleteFunc(s.AllDevices(), func(d placement.Device) bool { return !d.Nodes.IsZero() && !d.Nodes.Overlaps(nodes) })
		narrowed, err := s.With(machine, *s.Policy(), shown)
		if err != nil {
			return placement.Change{}, err
		}
		if closer, err := place(narrowed, r); err == nil {
			return closer, nil
		}
		nodes = nodes.Union(idset.Of(next))
	}
	return change, nil
}

func sharesWithDevices(r *placement.Request) bool {
	c := &r.Containers[0]
	return (c.Pinning == placement.PinNone || c.Requests[placement.CPU] < 1000) &&
		slices.ContainsFunc(r.AppendResources(nil), placement.Resource.IsDevice)
}

// nodesAround returns the other nodes, nearest first.
func nodesAround(machine *topology.Machine, nodes idset.Set) (others []int) {
	distance := map[int]int{}
	for to, node := range machine.Nodes {
		if nodes.Has(node.ID) {
			continue
		}
		others = append(others, node.ID)
		for id := range nodes.All() {
			from, _ := machine.NodeIndex(id)
			distance[node.ID] += machine.Distance(from, to)
		}
	}
	slices.SortStableFunc(others, func(a, b int) int { return cmp.Compare(distance[a], distance[b]) })
	return others
}
