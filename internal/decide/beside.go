package decide

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

type placeFunc func(*placement.State, placement.Request) (placement.Change, error)

// placeBesideCPUs draws a job's devices to the nodes whose CPUs it may use.
func (p JobPlacer) placeBesideCPUs(s *placement.State, r placement.Request, place placeFunc) (placement.Change, error) {
	machine := s.Machine()
	own := machine.NodesOf(r.Intent.AllowedCPUs)
	// The topology policy counts the node of exclusive CPUs, and should count this one too.
	if p.CPUsNamed && own.Len() == 1 && sharesWithDevices(&r) {
		r.Intent.Near = r.Intent.Near.Union(own)
	}
	change, err := place(s, r)
	if err != nil || own.IsZero() {
		return change, err
	}
	first := measureLie(s, change.Grant, own)
	if first.far == 0 {
		return change, nil
	}
	// The placer is shown the devices of those nodes, and then those of one more node at a time.
	nodes := own
	for _, next := range nodesAround(machine, own) {
		shown := slices.DeleteFunc(s.AllDevices(), func(d placement.Device) bool { return isFar(d, nodes) })
		narrowed, err := s.With(machine, *s.Policy(), shown)
		if err != nil {
			return placement.Change{}, err
		}
		if closer, err := place(narrowed, r); err == nil && measureLie(s, closer.Grant, own).beats(first) {
			return closer, nil
		}
		nodes = nodes.Union(idset.Of(next))
	}
	return change, nil
}

func isFar(d placement.Device, nodes idset.Set) bool {
	return !d.Nodes.IsZero() && !d.Nodes.Overlaps(nodes)
}

// lie is how a job's devices lie, summed over its ranks.
type lie struct {
	// far counts devices on other nodes than the job's own, and parted the ranks whose kinds of device are on different nodes.
	far, parted, width int
}

func (l lie) beats(other lie) bool {
	return l.far < other.far && l.parted <= other.parted && l.width <= other.width
}

func measureLie(s *placement.State, g *placement.Grant, own idset.Set) (l lie) {
	for _, c := range g.Containers {
		var kinds []idset.Set
		for resource, ids := range c.Devices {
			var nodes idset.Set
			for _, id := range ids {
				stock, _ := s.Device(resource, id)
				if nodes = nodes.Union(stock.Nodes); isFar(stock.Device, own) {
					l.far++
				}
			}
			if !nodes.IsZero() {
				kinds = append(kinds, nodes)
			}
		}
		if len(slices.CompactFunc(kinds, idset.Set.Equal)) > 1 {
			l.parted++
		}
		l.width += Nodes(s, &c).Len()
	}
	return l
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
