package roster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// Terms are what an order depends on beside its pod.
type Terms struct {
	Limits decide.Limits
	// MoveMemory lets running containers have other memory nodes.
	MoveMemory bool
	Now        time.Time
}

// Order says what a pod needs now. starting is the container that is about to be
// created, if any.
func (p *Pod) Order(s *placement.State, terms Terms, starting *Container) decide.Order {
	old := s.Grant(p.UID)
	if p.annotations == nil || old == nil {
		p.annotations = p.readAnnotations(terms.Limits, old)
	}
	order := decide.Order{Fault: p.annotations.fault, Pages: map[string]idset.Set{}, Promise: p.Promise, Claimed: p.Claimed, ClaimsUnknown: p.ClaimsUnknown}
	if p.manifest != nil {
		order.Request = p.wholeRequest(old)
	} else {
		order.Request = p.piecemealRequest(old, starting, terms.Now)
	}
	r := &order.Request
	r.UID, r.Namespace, r.Name = p.UID, p.Namespace, p.Name
	r.Intent = p.annotations.intent
	r.MemoryLimit = p.memoryLimit(r)
	for i := range r.Containers {
		spec := &r.Containers[i]
		c := p.Running(spec.Name)
		if spec.Pinning == "" {
			spec.Pinning = p.annotations.pinningOf(spec.Name)
		}
		if c != nil && c.Foreign {
			spec.Pinning = placement.PinNone
		}
		if c != nil && !c.Unanswered && !terms.MoveMemory {
			order.Running = append(order.Running, spec.Name)
			order.Pages[spec.Name] = c.Pages
		}
		if c != nil {
			order.Ended = initsAmong(r.Containers[:i])
		}
	}
	if starting != nil {
		order.Starting = starting.Name
	}
	order.Fault = cmp.Or(order.Fault, p.fixDevices(s, r, starting))
	if p.Virtualized {
		unpin(&order, s.Policy())
	}
	if p.gaveWay {
		giveUp(&order)
	}
	return order
}

// giveUp makes an order ask for nothing of its own. The kubelet has passed its devices on.
func giveUp(order *decide.Order) {
	order.Fault = nil
	order.Request.Intent = placement.Intent{}
	for i := range order.Request.Containers {
		order.Request.Containers[i].Pinning = placement.PinNone
		order.Request.Containers[i].FixedDevices = nil
	}
}

// SetManifest takes up what the API server has on the pod.
func (p *Pod) SetManifest(r placement.Request) {
	switch {
	case p.manifest == nil:
		p.annotations = nil
	case decide.Same(p.manifest, &r):
		return
	case p.Grant != nil:
		// A resize that was refused has been changed or withdrawn.
		p.Refusal = nil
	}
	p.manifest = &r
	p.Stale = true
}

// HasManifest reports whether the pod is known whole.
func (p *Pod) HasManifest() bool { return p.manifest != nil }

// wholeRequest is the manifest with the amounts that are in force. The manifest's
// own are only desired: the kubelet may defer a resize, or never make it.
func (p *Pod) wholeRequest(old *placement.Grant) placement.Request {
	r := *p.manifest
	r.Containers = cloneContainers(r.Containers)
	for i := range r.Containers {
		spec := &r.Containers[i]
		if c := p.Running(spec.Name); c != nil {
			c.overlay(&r, spec)
			continue
		}
		for _, resource := range []placement.Resource{placement.CPU, placement.Memory} {
			if had := specOf(old, spec.Name).Requests[resource]; had > 0 && spec.Requests[resource] > 0 {
				spec.Requests[resource] = had
			}
		}
	}
	return r
}

// overlay puts into a container's request what the runtime was told. A resource
// that it does not ask for stays out: it would show the pod-level amount.
func (c *Container) overlay(r *placement.Request, spec *placement.Container) {
	if asked := spec.Requests[placement.CPU]; asked > 0 && c.Shares != 0 && !c.Reflects(asked) {
		spec.Requests[placement.CPU] = c.MilliCPU()
	}
	limitIsRequest := r.QoS == placement.Guaranteed && len(r.PodLevel) == 0
	if limit := c.Limits[placement.Memory]; limitIsRequest && limit > 0 && spec.Requests[placement.Memory] > 0 {
		spec.Requests[placement.Memory] = limit
	}
}

// specOf returns a container's request in a grant, either of which may be missing.
func specOf(g *placement.Grant, name string) placement.Container {
	if g == nil || g.Index(name) < 0 {
		return placement.Container{}
	}
	return g.Request.Containers[g.Index(name)]
}

func initsAmong(containers []placement.Container) (names []string) {
	for _, spec := range containers {
		if spec.Role == placement.Init && !isReservation(spec) {
			names = append(names, spec.Name)
		}
	}
	return names
}

// cloneContainers gives each container a map of its own, which is never nil.
func cloneContainers(containers []placement.Container) []placement.Container {
	clones := slices.Clone(containers)
	for i := range clones {
		clones[i].Requests = make(placement.Amounts, len(containers[i].Requests))
		maps.Copy(clones[i].Requests, containers[i].Requests)
	}
	return clones
}
