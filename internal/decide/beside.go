package decide

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// placeBesideCPUs draws a job's devices to the nodes whose CPUs it may use.
func (p JobPlacer) placeBesideCPUs(s *placement.State, r placement.Request) (placement.Change, error) {
	machine := s.Machine()
	own := machine.NodesOf(r.Intent.AllowedCPUs)
	// The topology policy counts the node of exclusive CPUs, and should count this one too.
	if p.CPUsNamed && own.Len() == 1 && sharesWithDevices(&r) {
		r.Intent.Near = r.Intent.Near.Union(own)
	}
	change, err := p.placeOnce(s, r)
	if err != nil || own.IsZero() {
		return change, err
	}
	first := measureLie(s, change.Grant, own)
	if first.outside == 0 {
		return change, nil
	}
	// The placer is shown the devices of those nodes, and then those of one more node until the job fits.
	nodes := own
	for _, next := range nodesAround(machine, own) {
		shown := slices.DeleteFunc(s.AllDevices(), func(d placement.Device) bool { return isFar(d, nodes) })
		narrowed, err := s.With(machine, *s.Policy(), shown)
		if err != nil {
			return placement.Change{}, err
		}
		if closer, err := p.placeOnce(narrowed, r); err == nil {
			switch second := measureLie(s, closer.Grant, own); {
			case second.devices < first.devices: // A kind of which none is shown has passed as a mere count.
			case second.beats(first):
				return closer, nil
			default:
				return change, nil
			}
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
	// outside counts devices off the job's own nodes, and far those off the nodes of their rank's exclusive CPUs.
	outside, far int
	// parted counts, for each device, the rank's other kinds that have none on its node.
	parted         int
	width, devices int
}

func (l lie) beats(other lie) bool {
	return l.outside < other.outside && l.far <= other.far && l.parted <= other.parted && l.width <= other.width
}

func measureLie(s *placement.State, g *placement.Grant, own idset.Set) (l lie) {
	strict := Topology(s.Policy(), &g.Request).Strict()
	for _, c := range g.Containers {
		var devices []placement.Device
		kinds := map[placement.Resource]idset.Set{}
		for resource, ids := range c.Devices {
			for _, id := range ids {
				stock, _ := s.Device(resource, id)
				devices, kinds[resource] = append(devices, stock.Device), kinds[resource].Union(stock.Nodes)
			}
		}
		l.devices += len(devices)
		l.outside += countFar(devices, own)
		l.far += countFar(devices, s.Machine().NodesOf(c.CPUs))
		for _, nodes := range kinds {
			l.parted += countFar(devices, nodes)
		}
		// Devices alone give a rank no width but in the eyes of a strict policy.
		if strict {
			l.width += Touched(s, &c).Len()
		} else {
			l.width += Nodes(s, &c).Len()
		}
	}
	return l
}

func countFar(devices []placement.Device, nodes idset.Set) (count int) {
	for _, d := range devices {
		if !nodes.IsZero() && isFar(d, nodes) {
			count++
		}
	}
	return count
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
