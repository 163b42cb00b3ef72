package berth

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// adoption builds the grant of one running pod on a trial state. Until whole is
// called, that grant lists only the containers that have been settled.
type adoption struct {
	trial   *placement.State
	seen    sighting
	request placement.Request
	// old is the grant that the pod had, if any.
	old        *placement.Grant
	distrust   bool
	moveMemory bool
	ended      []placement.Container
	// kept is by container name.
	kept  map[string]ledger.Holding
	notes []string
}

func newAdoption(trial *placement.State, seen sighting, distrust, moveMemory bool) *adoption {
	a := &adoption{
		trial: trial, seen: seen, request: cloneRequest(*seen.request), old: trial.Grant(seen.request.UID),
		distrust: distrust, moveMemory: moveMemory,
		ended: seen.ended(seen.request.Containers), kept: map[string]ledger.Holding{},
	}
	a.book(nil)
	return a
}

func (a *adoption) hasEnded(name string) bool { return indexOf(a.ended, name) >= 0 }

// keep books what containers have and may go on having, those that run first.
func (a *adoption) keep() {
	for _, running := range []bool{true, false} {
		for i := range a.request.Containers {
			spec := &a.request.Containers[i]
			if (a.seen.running(spec.Name) != nil) != running || a.hasEnded(spec.Name) {
				continue
			}
			if h, ok := a.holding(spec); ok {
				a.tryKeeping(spec.Name, h)
			}
		}
	}
}

// holding returns what a container has, unless that is not all that it is due.
func (a *adoption) holding(spec *placement.Container) (h ledger.Holding, ok bool) {
	c := a.seen.running(spec.Name)
	if a.old != nil && a.old.Index(spec.Name) >= 0 {
		i := a.old.Index(spec.Name)
		had := &a.old.Containers[i]
		doubtful := had.Returned || stillOwed(a.trial, a.old, i) || c != nil && a.distrust && outdated(a.trial, a.old, i, &a.request, c)
		if !doubtful && maps.Equal(spec.Requests, a.old.Request.Containers[i].Requests) {
			return ledger.Holding{CPUs: had.CPUs, IdleCPUs: had.IdleCPUs, MemoryNodes: had.MemoryNodes, Devices: had.Devices}, true
		}
	}
	if c == nil {
		return h, false
	}
	h = a.unmovable(spec, c)
	if a.trial.Policy().ExclusiveCPUs(&a.request, spec) == 0 {
		return h, true
	}
	// A shared pool that happens to be of the right size is not the container's own.
	if !isDue(a.trial, &a.request, spec, c.CPUs) || a.trial.SharedCPUs().SubsetOf(c.CPUs) {
		return h, false
	}
	if h.CPUs = c.CPUs; a.request.Intent.Cores == placement.IdleSiblings {
		h.IdleCPUs = wholeCores(a.trial, c.CPUs).Minus(c.CPUs).Intersect(a.trial.FreeCPUs())
	}
	return h, true
}

// unmovable returns the memory nodes and devices that a running container has.
// A device that the books give to another pod cannot be booked twice.
func (a *adoption) unmovable(spec *placement.Container, c *Container) ledger.Holding {
	h := ledger.Holding{Devices: cloneDevices(c.Devices)}
	if h.Devices == nil {
		h.Devices = cloneDevices(spec.FixedDevices)
	}
	for resource, ids := range h.Devices {
		slices.Sort(ids)
		h.Devices[resource] = slices.DeleteFunc(slices.Compact(ids), func(id placement.DeviceID) bool {
			stock, _ := a.trial.Device(resource, id)
			return stock.Holder != "" && stock.Holder != a.request.UID
		})
	}
	if a.trial.Policy().PinsMemory(&a.request, spec) {
		h.MemoryNodes = memoryNodesOf(a.trial, c)
	}
	return h
}

// tryKeeping adds a holding to the pod's grant, unless somebody has part of it.
func (a *adoption) tryKeeping(name string, h ledger.Holding) {
	a.kept[name] = h
	part := a.part(func(spec placement.Container) bool {
		_, kept := a.kept[spec.Name]
		return kept
	})
	holdings := make([]ledger.Holding, len(part.Containers))
	for i, spec := range part.Containers {
		holdings[i] = a.kept[spec.Name]
	}
	if !a.attempt(func() (*placement.Grant, error) {
		change, err := ledger.Adopt(a.trial, part, holdings)
		return change.Grant, err
	}) {
		delete(a.kept, name)
	}
}

// attempt replaces the pod's grant by one that is built while it holds nothing,
// or reports that it cannot and leaves the grant as it was.
func (a *adoption) attempt(build func() (*placement.Grant, error)) bool {
	previous := a.trial.Grant(a.request.UID)
	a.book(nil)
	if g, err := build(); err == nil && a.book(g) {
		return true
	}
	a.book(previous)
	return false
}

func (a *adoption) book(g *placement.Grant) bool {
	return a.trial.Apply(placement.Change{Pod: a.request.UID, Grant: g}) == nil
}

// part returns the request with only some of its containers.
func (a *adoption) part(include func(placement.Container) bool) placement.Request {
	part := a.request
	part.Containers = slices.DeleteFunc(slices.Clone(part.Containers), func(c placement.Container) bool { return !include(c) })
	return part
}

// unsettled returns a running container that could not be kept, or nil.
func (a *adoption) unsettled(name string) *Container {
	if _, kept := a.kept[name]; kept {
		return nil
	}
	return a.seen.running(name)
}

// placeRest finds room for the containers that were not kept. The pod runs
// whatever its topology policy says, so that is relaxed.
func (a *adoption) placeRest(placer *joint.Placer) {
	wanted := a.part(func(c placement.Container) bool { return !a.hasEnded(c.Name) })
	if len(wanted.Containers) == len(a.kept) {
		return
	}
	wanted.Intent.Topology = placement.TopologyBestEffort
	beside := wanted
	if nodes := a.pinDown(wanted.Containers); !nodes.IsZero() && !a.moveMemory {
		beside.Intent.AllowedMemoryNodes = nodes
	}
	for _, request := range []placement.Request{beside, wanted} {
		change, err := placer.Revise(a.trial, request)
		if err == nil && a.attempt(func() (*placement.Grant, error) { return a.leaveInPlace(*change.Grant), nil }) {
			return
		}
	}
	a.notes = []string{shortfallNote}
	for i := range a.request.Containers {
		spec := &a.request.Containers[i]
		if c := a.unsettled(spec.Name); c != nil {
			a.tryKeeping(spec.Name, a.unmovable(spec, c))
		}
	}
}

// pinDown makes unsettled containers ask for the listed devices that they have
// and for no others, and returns the nodes that their memory is on.
func (a *adoption) pinDown(containers []placement.Container) (nodes idset.Set) {
	for i := range containers {
		spec := &containers[i]
		c := a.unsettled(spec.Name)
		if c == nil {
			continue
		}
		h := a.unmovable(spec, c)
		for resource, ids := range h.Devices {
			h.Devices[resource] = slices.DeleteFunc(ids, func(id placement.DeviceID) bool {
				_, listed := a.trial.Device(resource, id)
				return !listed
			})
		}
		spec.FixedDevices, spec.Requests = h.Devices, maps.Clone(spec.Requests)
		maps.DeleteFunc(spec.Requests, func(resource placement.Resource, _ int64) bool { return resource.IsDevice() })
		nodes = nodes.Union(h.MemoryNodes)
	}
	return nodes
}

// leaveInPlace gives unsettled containers back the devices and memory nodes that
// they have.
func (a *adoption) leaveInPlace(g placement.Grant) *placement.Grant {
	g.Containers = slices.Clone(g.Containers)
	for i, spec := range g.Request.Containers {
		c, granted := a.unsettled(spec.Name), &g.Containers[i]
		if c == nil {
			continue
		}
		h := a.unmovable(&a.request.Containers[indexOf(a.request.Containers, spec.Name)], c)
		switch granted.Devices = h.Devices; {
		case a.moveMemory:
		case granted.MemoryNodes.SubsetOf(h.MemoryNodes) && len(granted.Memory) > 0:
			granted.MemoryNodes = h.MemoryNodes
		default:
			ledger.BookMemory(a.trial, &g, i, h.MemoryNodes)
		}
	}
	return &g
}

// whole returns the grant for the whole request.
func (a *adoption) whole() *placement.Grant {
	g := &placement.Grant{Request: a.request, Containers: make([]placement.ContainerGrant, len(a.request.Containers)), Notes: a.notes}
	part := a.trial.Grant(a.request.UID)
	for i, spec := range a.request.Containers {
		if part != nil && part.Index(spec.Name) >= 0 {
			g.Containers[i] = part.Containers[part.Index(spec.Name)]
		}
		g.Containers[i].Returned = a.hasEnded(spec.Name)
	}
	return g
}
