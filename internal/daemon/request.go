package daemon

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// order says what a pod needs now. starting is the container that is about to be
// created, if any.
func (k *keeper) order(s *placement.State, p *pod, starting *container) decide.Order {
	old := s.Grant(p.UID)
	k.readManifest(p)
	if p.wishes == nil || old == nil {
		p.wishes = k.readWishes(p, old)
	}
	order := decide.Order{Fault: p.wishes.fault}
	if p.manifest != nil {
		order.Request = p.wholeRequest(old)
	} else {
		order.Request = p.piecemealRequest(old, starting)
	}
	r := &order.Request
	r.UID, r.Namespace, r.Name, r.Intent = p.UID, p.Namespace, p.Name, p.wishes.intent
	for i := range r.Containers {
		spec := &r.Containers[i]
		c := p.running(spec.Name)
		if spec.Pinning == "" {
			spec.Pinning = p.wishes.pinningOf(spec.Name)
		}
		if c != nil && c.foreign {
			spec.Pinning = placement.PinNone
		}
		if c != nil && !k.MoveMemory {
			order.Running = append(order.Running, spec.Name)
		}
		if c != nil {
			order.Ended = initsAmong(r.Containers[:i])
		}
	}
	if starting != nil {
		order.Starting = starting.Name
	}
	if fault := p.fixDevices(s, r, starting); order.Fault == nil {
		order.Fault = fault
	}
	return order
}

// readManifest takes up what the API server has on the pod, if that is new.
func (k *keeper) readManifest(p *pod) {
	source := k.manifests.Get(p.UID)
	if source == nil || source == p.source {
		return
	}
	p.source = source
	k.news.raise()
	r, err := kube.Request(source.Manifest())
	if err != nil {
		k.Log.Warn("cannot read a pod's manifest, so it is placed a container at a time", "pod", p.String(), "error", err)
		return
	}
	switch {
	case p.manifest == nil:
		p.wishes = nil
	case sameStored(p.manifest, &r):
		return
	case p.grant != nil:
		// A resize that was refused has been changed or withdrawn.
		p.refusal = nil
	}
	p.manifest, p.unsettled = &r, true
}

// wholeRequest is the manifest with the amounts that are in force. The manifest's
// own are only desired: the kubelet may defer a resize, or never make it.
func (p *pod) wholeRequest(old *placement.Grant) placement.Request {
	r := *p.manifest
	r.Containers = cloneContainers(r.Containers)
	for i := range r.Containers {
		spec := &r.Containers[i]
		if c := p.running(spec.Name); c != nil {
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
func (c *container) overlay(r *placement.Request, spec *placement.Container) {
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

// pinsAny reports whether the policy gives any container of a request CPUs or memory of its own.
func pinsAny(policy *placement.Policy, r *placement.Request) bool {
	return slices.ContainsFunc(r.Containers, func(spec placement.Container) bool {
		return policy.ExclusiveCPUs(r, &spec) > 0 || policy.PinsMemory(r, &spec)
	})
}
