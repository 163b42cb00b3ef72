package kubelet

import (
	"slices"

	"github.com/berth/berth/placement"
)

// demand is what the managers are asked for on behalf of a container or a pod.
// A resource that is named with an amount of zero still has its say in the hints.
type demand struct {
	cpus            int64
	memory, devices []need
	fixed           map[placement.Resource][]placement.DeviceID
}

func (n need) String() string { return n.resource.Phrase(n.amount) }

func names(c *placement.Container, resource placement.Resource) bool {
	_, requested := c.Requests[resource]
	return requested || len(c.FixedDevices[resource]) > 0
}

func (a *admission) pinsMemory() bool {
	return a.guaranteed && a.policy.Memory == placement.MemoryStatic
}

func (a *admission) containerDemand(c *placement.Container) demand {
	d := demand{cpus: a.exclusiveCPUs(c), fixed: c.FixedDevices}
	for _, resource := range a.resources {
		switch {
		case !names(c, resource):
		case resource.IsMemory() && a.pinsMemory():
			d.memory = append(d.memory, need{resource, c.Amount(resource)})
		case a.isListed(resource):
			d.devices = append(d.devices, need{resource, c.Amount(resource)})
		}
	}
	return d
}

func (a *admission) podDemand() demand {
	containers := a.request.Containers
	d := demand{
		cpus:  peak(a.request, func(i int) int64 { return a.exclusiveCPUs(&containers[i]) }),
		fixed: map[placement.Resource][]placement.DeviceID{},
	}
	for _, resource := range a.resources {
		n := need{resource, peak(a.request, func(i int) int64 { return containers[i].Amount(resource) })}
		inAny := slices.ContainsFunc(containers, func(c placement.Container) bool { return names(&c, resource) })
		inApp := slices.ContainsFunc(containers, func(c placement.Container) bool { return c.Role == placement.App && names(&c, resource) })
		switch {
		case resource.IsMemory() && a.pinsMemory() && inApp:
			// The kubelet overlooks a kind of memory that no app container names.
			d.memory = append(d.memory, n)
		case a.isListed(resource) && inAny:
			d.devices = append(d.devices, n)
			for i := range containers {
				d.fixed[resource] = append(d.fixed[resource], containers[i].FixedDevices[resource]...)
			}
		}
	}
	return d
}

// peak returns the most that the pod's containers use at one time, given the
// amount of each by index.
func peak(r *placement.Request, amount func(index int) int64) int64 {
	var running, most int64
	for i := range r.Containers {
		now := running + amount(i)
		if most = max(most, now); r.Containers[i].Role != placement.Init {
			running = now
		}
	}
	return most
}
