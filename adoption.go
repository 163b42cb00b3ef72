package berth

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/ledger"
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
	_ = trial.Apply(placement.Change{Pod: a.request.UID}) // A release cannot fail.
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
		h.Devices[resource] = slices.DeleteFunc(ids, func(id placement.DeviceID) bool {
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
func (a *adoption) tryKeeping(name string, h ledger.Holding) bool {
	previous, uid := a.trial.Grant(a.request.UID), a.request.UID
	part := a.part(func(spec placement.Container) bool {
		_, kept := a.kept[spec.Name]
		return kept || spec.Name == name
	})
	holdings := make([]ledger.Holding, len(part.Containers))
	for i, spec := range part.Containers {
		if holdings[i] = a.kept[spec.Name]; spec.Name == name {
			holdings[i] = h
		}
	}
	_ = a.trial.Apply(placement.Change{Pod: uid}) // A release cannot fail.
	change, err := ledger.Adopt(a.trial, part, holdings)
	if err == nil {
		a.kept[name] = h
	} else {
		change = placement.Change{Pod: uid, Grant: previous}
	}
	return a.trial.Apply(change) == nil && err == nil
}

// part returns the request with only some of its containers.
func (a *adoption) part(include func(placement.Container) bool) placement.Request {
	part := a.request
	part.Containers = slices.DeleteFunc(slices.Clone(part.Containers), func(c placement.Container) bool { return !include(c) })
	return part
}

// placeRest finds room for the containers that could not be kept. The pod runs
// whatever its topology policy says, so that is relaxed.
func (a *adoption) placeRest(placer *joint.Placer) {
	wanted := a.part(func(c placement.Container) bool { return !a.hasEnded(c.Name) })
	if len(wanted.Containers) == len(a.kept) {
		return
	}
	wanted.Intent.Topology = placement.TopologyBestEffort
	beside := wanted
	beside.Intent.AllowedMemoryNodes = a.pinDown(wanted.Containers)
	place := placer.Place
	if len(a.kept) > 0 {
		place = placer.Revise
	}
	change, err := place(a.trial, beside)
	if err != nil {
		change, err = place(a.trial, wanted)
	}
	if err == nil {
		err = a.trial.Apply(a.leaveInPlace(change))
	}
	if err == nil {
		return
	}
	a.notes = []string{shortfallNote}
	for i := range wanted.Containers {
		spec := &wanted.Containers[i]
		_, kept := a.kept[spec.Name]
		if c := a.seen.running(spec.Name); c != nil && !kept {
			a.tryKeeping(spec.Name, a.unmovable(spec, c))
		}
	}
}

// pinDown fixes the devices of the running containers that are to be placed, and
// returns the nodes that their memory must stay on.
func (a *adoption) pinDown(containers []placement.Container) (nodes idset.Set) {
	for i := range containers {
		spec := &containers[i]
		_, kept := a.kept[spec.Name]
		if c := a.seen.running(spec.Name); c != nil && !kept {
			h := a.unmovable(spec, c)
			if spec.FixedDevices = h.Devices; !a.moveMemory {
				nodes = nodes.Union(h.MemoryNodes)
			}
		}
	}
	if nodes.IsZero() {
		return a.request.Intent.AllowedMemoryNodes
	}
	return nodes
}

// leaveInPlace gives running containers back the memory nodes that they have.
func (a *adoption) leaveInPlace(change placement.Change) placement.Change {
	g := *change.Grant
	g.Containers = slices.Clone(g.Containers)
	_ = a.trial.Apply(placement.Change{Pod: change.Pod}) // Its memory is booked afresh.
	for i := range g.Containers {
		_, kept := a.kept[g.Request.Containers[i].Name]
		c := a.seen.running(g.Request.Containers[i].Name)
		if c == nil || kept || a.moveMemory || g.Containers[i].MemoryNodes.IsZero() {
			continue
		}
		if nodes := memoryNodesOf(a.trial, c); g.Containers[i].MemoryNodes.SubsetOf(nodes) {
			g.Containers[i].MemoryNodes = nodes
		} else {
			ledger.BookMemory(a.trial, &g, i, nodes)
		}
	}
	return placement.Change{Pod: change.Pod, Grant: &g}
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
