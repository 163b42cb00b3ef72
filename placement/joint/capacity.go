package joint

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Room is the largest request that fits on one node.
type Room struct {
	Node int `json:"node"`
	// CPUs is how many exclusive CPUs a pod could have there.
	CPUs int `json:"cpus"`
	// MemoryBytes is above placement.UnknownBytes/2 if the machine's description does not give it.
	MemoryBytes int64 `json:"memoryBytes"`
	// Others has the hugepages and devices.
	Others placement.Amounts `json:"others,omitempty"`
}

// Largest returns the largest request without an intent that each node can
// still hold alone. Nodes that are paired count as the one with the memory, and
// those with nothing to give are left out.
func (j *Placer) Largest(s *placement.State) []Room {
	p := j.newProblem(s, &placement.Request{})
	defer j.recycle(p)
	p.state = p.bookUse(0)
	p.cpus = p.findUsableCPUs(idset.Set{})
	p.countSupplies()
	var rooms []Room
	for c := range p.cells {
		room, useful := Room{Node: p.nodeID(c)}, !p.cells[c].cpus.IsZero()
		for dim, resource := range s.Resources() {
			amount := p.largest(dim, c)
			switch {
			case dim == cpuDim:
				room.CPUs = int(amount)
			case dim == memoryDim:
				room.MemoryBytes = amount
			case p.inReach(p.idle, dim, c) > 0:
				if room.Others == nil {
					room.Others = placement.Amounts{}
				}
				room.Others[resource], useful = amount, true
			}
		}
		if useful {
			rooms = append(rooms, room)
		}
	}
	return rooms
}

// largest returns the CPUs, bytes or devices that one cell can give, within the general fit.
func (p *problem) largest(dim, cell int) int64 {
	s := &p.supplies[dim]
	count := p.inReach(p.free, dim, cell)
	unclaimed := unclaimed(p.state, s.resource, count*s.unit)
	if dim != cpuDim {
		return min(count, unclaimed/s.unit) * s.unit
	}
	if p.policy.CPU != placement.CPUStatic {
		return 0
	}
	inCell := p.cpus.free.Intersect(p.cells[cell].cpus)
	count = min(p.grantableIn(cell), unclaimed/1000/s.unit) * s.unit
	if size := int64(p.threads); p.cpus.mixed && count%size > int64(inCell.CountIn(p.singles)) {
		count -= count%size - int64(inCell.CountIn(p.singles))
	}
	return count
}

// Narrowest returns, for each resource that a container has pinned, the best of
// the smallest sets of nodes that hold that resource alone. With no container
// named, it answers for the pod at its peak. A resource that fits nowhere has
// the empty set. What the pod already holds counts as free.
func (j *Placer) Narrowest(s *placement.State, r placement.Request, container string) (map[placement.Resource]idset.Set, error) {
	if err := r.Validate(); err != nil {
		return nil, err
	}
	if container != "" {
		i := slices.IndexFunc(r.Containers, func(c placement.Container) bool { return c.Name == container })
		if i < 0 {
			return nil, fmt.Errorf("pod %q has no container %q", r.String(), container)
		}
		r.Containers = r.Containers[i : i+1]
	}
	s, err := without(s, r.UID)
	if err != nil {
		return nil, err
	}
	p := j.newProblem(s, &r)
	defer j.recycle(p)
	if refusal := p.prepare(nil, idset.Set{}); refusal != nil {
		return nil, refusal
	}
	pod, sets := p.wholePod(true), map[placement.Resource]idset.Set{}
	for dim, resource := range s.Resources() {
		if pod.need[dim] == 0 {
			continue
		}
		q := query{item: &pod, need: p.amounts.take(len(pod.need)), stock: p.free, limit: len(p.cells)}
		if q.need[dim] = pod.need[dim]; resource.IsDevice() {
			q.forced = pod.anchors
		}
		var nodes []int
		for _, c := range p.narrowest(q, true) {
			nodes = append(nodes, p.nodeID(c))
		}
		sets[resource] = idset.Of(nodes...)
	}
	return sets, nil
}

// without returns the state as it would be if a pod held nothing.
func without(s *placement.State, pod placement.PodUID) (*placement.State, error) {
	if s.Grant(pod) == nil {
		return s, nil
	}
	s = s.Clone()
	return s, s.Apply(placement.Change{Pod: pod})
}
