package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// adoption builds the grant of one running pod on a trial state. Until whole is
// called, that grant lists only the containers that have been booked.
type adoption struct {
	AdoptOptions
	trial   *placement.State
	pod     Observed
	request placement.Request
	// old is the grant that the pod had, if any.
	old   *placement.Grant
	ended []placement.Container
	// booked is by container name. unplaced names those that have only their devices.
	booked    map[string]Holding
	unplaced  []string
	shortfall *placement.Refusal
}

func newAdoption(trial *placement.State, pod Observed, options AdoptOptions) *adoption {
	a := &adoption{
		AdoptOptions: options, trial: trial, pod: pod, request: asStored(trial, CloneRequest(*pod.Request)),
		old: trial.Grant(pod.Request.UID), ended: pod.Ended(pod.Request.Containers), booked: map[string]Holding{},
	}
	a.apply(nil)
	return a
}

func (a *adoption) hasEnded(name string) bool { return IndexOf(a.ended, name) >= 0 }

func (a *adoption) isBooked(name string) bool {
	_, booked := a.booked[name]
	return booked
}

// keep books what containers have and may go on having, those that run first.
func (a *adoption) keep() {
	for _, running := range []bool{true, false} {
		for i := range a.request.Containers {
			spec := &a.request.Containers[i]
			if a.pod.Runs(spec.Name) != running || a.hasEnded(spec.Name) {
				continue
			}
			if h, ok := a.holding(spec); ok {
				a.book(spec.Name, h)
			}
		}
	}
}

// keepDevices books the devices of the running containers that keep nothing else.
func (a *adoption) keepDevices() {
	for i := range a.request.Containers {
		spec := &a.request.Containers[i]
		c := a.pod.running(spec.Name)
		if c == nil || a.isBooked(spec.Name) {
			continue
		}
		// Two containers may claim one device.
		if a.book(spec.Name, Holding{Devices: a.unmovable(spec, c).Devices}) || a.book(spec.Name, Holding{}) {
			a.unplaced = append(a.unplaced, spec.Name)
		}
	}
}

// holding returns what a container has, unless that is not all that it is due.
func (a *adoption) holding(spec *placement.Container) (h Holding, ok bool) {
	policy, c := a.trial.Policy(), a.pod.running(spec.Name)
	if a.old != nil && a.old.Index(spec.Name) >= 0 {
		i := a.old.Index(spec.Name)
		had := &a.old.Containers[i]
		owed := a.old.Shortfall != nil && had.CPUs.IsZero() && Lacks(policy, a.old, i)
		doubtful := had.Returned || owed || c != nil && a.Lost && outdated(a.trial, a.old, &a.request, spec, c)
		if !doubtful && maps.Equal(spec.Requests, a.old.Request.Containers[i].Requests) {
			return Holding{CPUs: had.CPUs, IdleCPUs: had.IdleCPUs, MemoryNodes: had.MemoryNodes, Devices: had.Devices}, true
		}
	}
	if c == nil {
		return h, false
	}
	h = a.unmovable(spec, c)
	if policy.ExclusiveCPUs(&a.request, spec) == 0 {
		return h, true
	}
	// A shared pool that happens to be of the right size is not the container's own.
	pool := Joint.SharedPool(a.trial, &a.request)
	if !hasExclusiveSize(a.trial, &a.request, spec, c.CPUs) || pool.SubsetOf(c.CPUs) {
		return h, false
	}
	h.CPUs = c.CPUs
	if a.request.Intent.Cores == placement.IdleSiblings {
		h.IdleCPUs = wholeCores(a.trial, c.CPUs).Minus(c.CPUs).Intersect(a.trial.FreeCPUs())
	}
	return h, true
}

// unmovable returns the memory nodes and devices that a running container has.
// A device that another pod holds cannot be booked twice.
func (a *adoption) unmovable(spec *placement.Container, c *Container) Holding {
	h := Holding{Devices: CloneDevices(c.Devices)}
	if h.Devices == nil {
		h.Devices = CloneDevices(spec.FixedDevices)
	}
	for resource, ids := range h.Devices {
		slices.Sort(ids)
		h.Devices[resource] = slices.DeleteFunc(slices.Compact(ids), func(id placement.DeviceID) bool {
			stock, _ := a.trial.Device(resource, id)
			return stock.Holder != "" && stock.Holder != a.request.UID
		})
	}
	if a.trial.Policy().PinsMemory(&a.request, spec) {
		h.MemoryNodes = orElse(c.MemoryNodes, MemoryNodes(a.trial.Machine()))
	}
	return h
}

// book adds a holding to the pod's grant, unless somebody has part of it.
func (a *adoption) book(name string, h Holding) bool {
	a.booked[name] = h
	part := a.part(a.isBooked)
	holdings := make([]Holding, len(part.Containers))
	for i, spec := range part.Containers {
		holdings[i] = a.booked[spec.Name]
	}
	previous := a.trial.Grant(a.request.UID)
	a.apply(nil)
	if change, err := Book(a.trial, part, holdings); err == nil && a.apply(change.Grant) {
		return true
	}
	a.apply(previous)
	delete(a.booked, name)
	return false
}

func (a *adoption) apply(g *placement.Grant) bool {
	return a.trial.Apply(placement.Change{Pod: a.request.UID, Grant: g}) == nil
}

// part returns the request with only some of its containers.
func (a *adoption) part(include func(name string) bool) placement.Request {
	part := a.request
	part.Containers = slices.DeleteFunc(slices.Clone(part.Containers), func(c placement.Container) bool { return !include(c.Name) })
	return part
}

// fillRest finds the best that there is for the containers that kept no CPUs.
func (a *adoption) fillRest(d *Decider) {
	wanted := a.part(func(name string) bool { return !a.hasEnded(name) })
	had := placement.Grant{Request: a.part(a.isBooked)}
	if booked := a.trial.Grant(a.request.UID); booked != nil {
		had.Containers = slices.Clone(booked.Containers)
	}
	if a.old != nil {
		had.Shortfall = a.old.Shortfall
	}
	if len(wanted.Containers) == len(a.booked) && len(a.unplaced) == 0 {
		if faultOf(&had) != nil || lacksAny(a.trial.Policy(), &had) || isWide(a.trial, &had) {
			a.shortfall = had.Shortfall
		}
		return
	}
	for _, name := range a.unplaced {
		i := had.Index(name)
		had.Containers[i].MemoryNodes = a.unmovable(&had.Request.Containers[i], a.pod.running(name)).MemoryNodes
	}
	next, err := d.fillRunning(a.trial, &had, wanted, a.pod, a.AdoptOptions)
	if err == nil && a.apply(next) {
		a.shortfall = next.Shortfall
		return
	}
	// A container that is yet to start finds no devices, and the others wait with it.
	a.shortfall = &placement.Refusal{Reason: placement.UnexpectedAdmissionError, Message: "adopted without all that it is due"}
	if refusal := RefusalIn(err); refusal != nil {
		a.shortfall = refusal
	}
	for _, name := range a.unplaced {
		h := a.booked[name]
		h.MemoryNodes = had.Containers[had.Index(name)].MemoryNodes
		a.book(name, h)
	}
}

// whole returns the grant for the whole request.
func (a *adoption) whole() *placement.Grant {
	g := &placement.Grant{Request: a.request, Containers: make([]placement.ContainerGrant, len(a.request.Containers))}
	setShortfall(g, a.shortfall)
	part := a.trial.Grant(a.request.UID)
	for i, spec := range a.request.Containers {
		if part != nil && part.Index(spec.Name) >= 0 {
			g.Containers[i] = part.Containers[part.Index(spec.Name)]
		}
		g.Containers[i].Returned = a.hasEnded(spec.Name)
	}
	return g
}
