package daemon

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/placement"
)

// reservationLife is how long the rest of a pod's totals wait for another
// container. They never come if an init container set the totals.
const reservationLife = time.Minute

// piecemealRequest works out a request from what NRI alone shows: the pod's
// totals, and its containers as they come, with no sign of their roles.
func (p *pod) piecemealRequest(old *placement.Grant, starting *container) placement.Request {
	r := placement.Request{QoS: p.QoS}
	if old != nil {
		r.Overhead, r.PodLevel = old.Request.Overhead, old.Request.PodLevel
		r.Containers = slices.DeleteFunc(cloneContainers(old.Request.Containers), isReservation)
	}
	if isImported(old) {
		r.Containers = p.withoutGuesses(old)
	}
	newcomer := starting != nil && specOf(old, starting.Name).Name == "" && !p.isEphemeral(starting)
	for _, c := range p.containers {
		if i := slices.IndexFunc(r.Containers, func(spec placement.Container) bool { return spec.Name == c.Name }); i >= 0 {
			c.complete(&r, &r.Containers[i])
			c.overlay(&r, &r.Containers[i])
		} else if !p.isEphemeral(c) {
			r.Containers = append(r.Containers, c.inferred())
		}
	}
	// The kubelet goes on to another container when an init container has ended.
	// If the news of that end is late, the sum gives it away.
	overTotals := sumOf(r.Containers, placement.CPU) > p.Totals.MilliCPU() && len(p.containers) > 0
	r.Containers = slices.DeleteFunc(r.Containers, func(spec placement.Container) bool {
		return p.running(spec.Name) == nil && (newcomer || overTotals && slices.Contains(p.completed, spec.Name))
	})
	podLevel := p.hasPodLevelResources(r.Containers)
	for i := range r.Containers {
		if spec := &r.Containers[i]; podLevel && p.wishes.pinningOf(spec.Name) == "" {
			spec.Pinning = placement.PinNone
		} else {
			spec.Pinning = ""
		}
	}
	waiting := specOf(old, berth.Reservation).Name != "" && time.Since(p.lastCreated) < reservationLife
	if (newcomer || waiting) && p.QoS == placement.Guaranteed && p.expectsMoreThan(r.Containers) {
		r.Containers = slices.Insert(r.Containers, 0, p.reservation())
	}
	return r
}

// isEphemeral tells a debugging container, the only kind without resources that
// a Guaranteed pod can have.
func (p *pod) isEphemeral(c *container) bool {
	return p.QoS == placement.Guaranteed && len(c.Limits) == 0 && c.MilliCPU() == 0
}

// inferred returns the container's request. For memory only the limit is known,
// which outside a Guaranteed pod is booked only where the pod asks to be pinned.
func (c *container) inferred() placement.Container {
	requests := placement.Amounts{}
	maps.Copy(requests, c.Limits)
	if pinning := c.pod.wishes.pinningOf(c.Name); c.pod.QoS != placement.Guaranteed && (pinning == "" || pinning == placement.PinNone) {
		delete(requests, placement.Memory)
	}
	if milli := c.MilliCPU(); milli > 0 {
		requests[placement.CPU] = milli
	}
	return placement.Container{Name: c.Name, Requests: requests}
}

// complete adds what an imported request lacks: a kubelet records only what it pinned.
func (c *container) complete(r *placement.Request, spec *placement.Container) {
	for resource, amount := range c.inferred().Requests {
		if _, known := spec.Requests[resource]; !known && len(r.PodLevel) == 0 {
			spec.Requests[resource] = amount
		}
	}
}

// hasPodLevelResources recognises a pod with spec.resources by its second
// container: one without resources of its own is shown with all of the pod's.
func (p *pod) hasPodLevelResources(containers []placement.Container) bool {
	total := p.Totals.MilliCPU()
	return total > 0 && p.QoS == placement.Guaranteed && sumOf(containers, placement.CPU) > total &&
		slices.ContainsFunc(containers, func(spec placement.Container) bool {
			return spec.Requests[placement.CPU] == total && spec.Requests[placement.Memory] == p.Totals.Limits[placement.Memory]
		})
}

func (p *pod) expectsMoreThan(containers []placement.Container) bool {
	return sumOf(containers, placement.CPU) < p.Totals.MilliCPU() || sumOf(containers, placement.Memory) < p.Totals.Limits[placement.Memory]
}

// reservation stands for the pod's totals, so that its later containers find room
// beside the first.
func (p *pod) reservation() placement.Container {
	return placement.Container{Name: berth.Reservation, Role: placement.Init, Requests: placement.Amounts{
		placement.CPU: p.Totals.MilliCPU() / 1000 * 1000, placement.Memory: p.Totals.Limits[placement.Memory],
	}}
}

func isReservation(spec placement.Container) bool { return spec.Name == berth.Reservation }

// sumOf adds up the containers that run together.
func sumOf(containers []placement.Container, resource placement.Resource) (sum int64) {
	for _, spec := range containers {
		if spec.Role != placement.Init {
			sum += spec.Requests[resource]
		}
	}
	return sum
}
