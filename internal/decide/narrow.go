package decide

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Narrow returns the change that binds a running pod's memory beside its CPUs, and puts a
// wide grant on fewer nodes, or the zero Change if there is no room. The kernel then moves
// pages, so it is done only on request. CPUs stay unless moving them gains more.
func (d *Decider) Narrow(s *placement.State, old *placement.Grant) placement.Change {
	if d.placement != Joint || Shortfall(s, old) == nil {
		return placement.Change{}
	}
	best := old
	for _, moveCPUs := range []bool{false, true} {
		next, err := d.refill(s, old, moveCPUs)
		if err != nil || !keepsAll(s.Policy(), old, next) || movesPinnedPages(old, next) || moveCPUs && conceded(s.Policy(), next) {
			continue
		}
		if spread(s, next) < spread(s, best) {
			best = next
		}
	}
	if best == old {
		return placement.Change{}
	}
	return placement.Change{Pod: old.Request.UID, Grant: best}
}

// refill decides afresh the memory, and perhaps the CPUs, of the containers that are not
// on one node. They keep their devices.
func (d *Decider) refill(s *placement.State, old *placement.Grant, moveCPUs bool) (*placement.Grant, error) {
	had := *old
	had.Request = fixDevices(old.Request, old, func(string) bool { return true })
	had.Containers = slices.Clone(old.Containers)
	order := Order{Request: had.Request, Fault: faultOf(old)}
	asOne := s.Policy().Scope == placement.PodScope && isWide(s, old)
	for i := range had.Containers {
		c, name := &had.Containers[i], had.Request.Containers[i].Name
		switch {
		case c.Returned:
			order.Ended = append(order.Ended, name)
		case Lacks(s.Policy(), old, i) || !asOne && reach(s, c).Len() <= 1:
			order.Running = append(order.Running, name)
		case moveCPUs:
			*c = placement.ContainerGrant{Devices: c.Devices}
		default:
			c.Memory = nil
			c.MemoryNodes = idset.Set{}
		}
	}
	if moveCPUs {
		// The width is judged anew.
		had.Shortfall = nil
	}
	next, err := d.fill(s, &had, order)
	if err != nil {
		return nil, err
	}
	next.Request = old.Request
	return next, nil
}

// conceded reports whether a new grant may have given up an annotation to get its CPUs.
func conceded(policy *placement.Policy, g *placement.Grant) bool {
	onlyWide := Reason(g.Shortfall) == placement.TopologyAffinityError && !Strict(policy, &g.Request)
	return g.Shortfall != nil && faultOf(g) == nil && !onlyWide
}

// keepsAll reports whether no container lacks what it had.
func keepsAll(policy *placement.Policy, old, next *placement.Grant) bool {
	for i := range old.Containers {
		if Lacks(policy, next, i) && !Lacks(policy, old, i) {
			return false
		}
	}
	return true
}

// movesPinnedPages reports whether a container with devices has its hugepages booked elsewhere.
// The kernel cannot move those that are pinned for DMA, and the next pod would find them taken.
func movesPinnedPages(old, next *placement.Grant) bool {
	for i, c := range old.Containers {
		for _, block := range c.Memory {
			if len(c.Devices) > 0 && block.Resource.PageBytes() > 0 && !slices.Contains(next.Containers[i].Memory, block) {
				return true
			}
		}
	}
	return false
}

// spread adds up the nodes that each container, and in pod scope the pod, may touch.
func spread(s *placement.State, g *placement.Grant) (sum int) {
	var pod idset.Set
	for i := range g.Containers {
		nodes := reach(s, &g.Containers[i])
		sum += nodes.Len()
		pod = pod.Union(nodes)
	}
	if s.Policy().Scope == placement.PodScope {
		sum += pod.Len()
	}
	return sum
}

// reach is Nodes, and those from which the kernel lets the container take memory.
func reach(s *placement.State, c *placement.ContainerGrant) idset.Set {
	if c.Returned {
		return idset.Set{}
	}
	return Nodes(s, c).Union(c.MemoryNodes)
}
