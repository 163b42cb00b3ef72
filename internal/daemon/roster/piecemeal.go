package roster

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// reservationLife is how long the rest of a pod's totals wait for another
// container. They never come if an init container set the totals.
const reservationLife = time.Minute

// piecemealRequest works out a request from what NRI alone shows: the pod's
// totals, and its containers as they come, with no sign of their roles.
func (p *Pod) piecemealRequest(old *placement.Grant, starting *Container, now time.Time) placement.Request {
	r := placement.Request{QoS: p.QoS}
	if old != nil {
		r.Overhead = old.Request.Overhead
		r.PodLevel = old.Request.PodLevel
		r.Containers = slices.DeleteFunc(cloneContainers(old.Request.Containers), isReservation)
	}
	if IsImported(old) {
		r.Containers = p.withoutGuesses(old)
	}
	newcomer := starting != nil && specOf(old, starting.Name).Name == "" && !p.isEphemeral(starting)
	for _, c := range p.Containers {
		if i := decide.IndexOf(r.Containers, c.Name); i >= 0 {
			c.complete(&r, &r.Containers[i])
			c.overlay(&r, &r.Containers[i])
		} else if !p.isEphemeral(c) {
			r.Containers = append(r.Containers, c.inferred())
		}
	}
	// The kubelet goes on to another container when an init container has ended.
	// If the news of that end is late, the sum gives it away.
	overTotals := sumOf(r.Containers, placement.CPU) > p.Totals.MilliCPU() && len(p.Containers) > 0
	r.Containers = slices.DeleteFunc(r.Containers, func(spec placement.Container) bool {
		return p.Running(spec.Name) == nil && (newcomer || overTotals && slices.Contains(p.completed, spec.Name))
	})
	podLevel := p.hasPodLevelResources(r.Containers)
	for i := range r.Containers {
		spec := &r.Containers[i]
		spec.Pinning = ""
		if podLevel && p.annotations.pinningOf(spec.Name) == "" {
			spec.Pinning = placement.PinNone
		}
	}
	waiting := specOf(old, decide.Reservation).Name != "" && now.Sub(p.lastCreated) < reservationLife
	if (newcomer || waiting) && p.QoS == placement.Guaranteed && p.expectsMoreThan(r.Containers) {
		r.Containers = slices.Insert(r.Containers, 0, p.reservation())
	}
	return r
}

// isEphemeral tells a debugging container, the only kind without resources that
// a Guaranteed pod can have.
func (p *Pod) isEphemeral(c *Container) bool {
	return p.QoS == placement.Guaranteed && len(c.Limits) == 0 && c.MilliCPU() == 0
}

// inferred returns the container's request. For memory only the limit is known,
// which outside a Guaranteed pod is booked only where the pod asks to be pinned.
func (c *Container) inferred() placement.Container {
	requests := placement.Amounts{}
	maps.Copy(requests, c.Limits)
	if pinning := c.Pod.annotations.pinningOf(c.Name); c.Pod.QoS != placement.Guaranteed && (pinning == "" || pinning == placement.PinNone) {
		delete(requests, placement.Memory)
	}
	if milli := c.MilliCPU(); milli > 0 {
		requests[placement.CPU] = milli
	}
	return placement.Container{Name: c.Name, Requests: requests}
}

// complete adds what an imported request lacks: a kubelet records only what it pinned.
func (c *Container) complete(r *placement.Request, spec *placement.Container) {
	for resource, amount := range c.inferred().Requests {
		if _, known := spec.Requests[resource]; !known && len(r.PodLevel) == 0 {
			spec.Requests[resource] = amount
		}
	}
}

// hasPodLevelResources recognises a pod with spec.resources by its second
// container: one without resources of its own is shown with all of the pod's.
func (p *Pod) hasPodLevelResources(containers []placement.Container) bool {
	total := p.Totals.MilliCPU()
	return total > 0 && p.QoS == placement.Guaranteed && sumOf(containers, placement.CPU) > total &&
		slices.ContainsFunc(containers, func(spec placement.Container) bool {
			return spec.Requests[placement.CPU] == total && spec.Requests[placement.Memory] == p.Totals.Limits[placement.Memory]
		})
}

func (p *Pod) expectsMoreThan(containers []placement.Container) bool {
	return sumOf(containers, placement.CPU) < p.Totals.MilliCPU() || sumOf(containers, placement.Memory) < p.Totals.Limits[placement.Memory]
}

// reservation stands for the pod's totals, so that its later containers find room
// beside the first.
func (p *Pod) reservation() placement.Container {
	return placement.Container{Name: decide.Reservation, Role: placement.Init, Requests: placement.Amounts{
		placement.CPU: p.Totals.MilliCPU() / 1000 * 1000, placement.Memory: p.Totals.Limits[placement.Memory],
	}}
}

func isReservation(spec placement.Container) bool { return spec.Name == decide.Reservation }

// sumOf adds up the containers that run together.
func sumOf(containers []placement.Container, resource placement.Resource) (sum int64) {
	for _, spec := range containers {
		if spec.Role != placement.Init {
			sum += spec.Requests[resource]
		}
	}
	return sum
}

// withoutGuesses corrects an imported request. The files do not say which of two
// containers with the same CPUs is the init container, but only one of them runs.
func (p *Pod) withoutGuesses(g *placement.Grant) (containers []placement.Container) {
	var inUse idset.Set
	for i, spec := range g.Request.Containers {
		if p.Running(spec.Name) != nil {
			inUse = inUse.Union(g.Containers[i].CPUs)
		}
	}
	for i, spec := range cloneContainers(g.Request.Containers) {
		if p.Running(spec.Name) != nil || spec.Role != placement.Init && !g.Containers[i].CPUs.Overlaps(inUse) {
			spec.Role = placement.App
			containers = append(containers, spec)
		}
	}
	return containers
}

// IsImported reports whether a grant, which may be nil, is still as `berth import` stored
// it. A kubelet's files name a pod by its UID alone.
func IsImported(g *placement.Grant) bool { return g != nil && g.Request.Name == "" }
