package roster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// fixDevices replaces a request's devices by those that the kubelet has chosen,
// and those that berth is asked to choose. It returns what it could not learn.
func (p *Pod) fixDevices(s *placement.State, r *placement.Request, starting *Container) (fault *placement.Refusal) {
	old := s.Grant(p.UID)
	isDevice := func(resource placement.Resource, _ int64) bool { return resource.IsDevice() }
	for i := range r.Containers {
		spec := &r.Containers[i]
		was := specOf(old, spec.Name)
		maps.DeleteFunc(spec.Requests, isDevice)
		asked := was.Requests
		if starting != nil && starting.Name == spec.Name {
			asked = starting.DeviceRequests
		} else if c := p.Running(spec.Name); c != nil && c.Devices != nil {
			asked = placement.Amounts{}
			for resource, ids := range c.Devices {
				asked[resource] = int64(len(ids))
			}
		}
		for resource, count := range asked {
			if resource.IsDevice() {
				spec.Requests[resource] = count
			}
		}
		// A kubelet that has just restarted lists no devices for a while.
		spec.FixedDevices = maps.Clone(was.FixedDevices)
		// An earlier release booked the units of counts.
		maps.DeleteFunc(spec.FixedDevices, func(resource placement.Resource, _ []placement.DeviceID) bool { return resource.IsCount() })
		if len(spec.FixedDevices) > 0 {
			continue
		}
		spec.FixedDevices = nil
		for _, device := range p.devicesOf(spec.Name) {
			if stock, listed := s.Device(device.Resource, device.ID); !listed || stock.Holder != "" && stock.Holder != p.UID {
				fault = &placement.Refusal{Reason: decide.DevicesUnknown,
					Message: fmt.Sprintf("%s %s is still booked to another pod", device.Resource, device.ID)}
				continue
			}
			fix(spec, device.Resource, device.ID)
		}
	}
	if p.Devices == nil && p.namesDevices() && (old == nil || old.Shortfall != nil && !holdsDevices(old)) {
		fault = &placement.Refusal{Reason: decide.DevicesUnknown, Message: "the kubelet's PodResources API did not say which devices the pod has"}
	}
	if !decide.PinsAny(s.Policy(), r) {
		return nil
	}
	return fault
}

// devicesOf returns a container's devices, and for the reservation all the pod's.
func (p *Pod) devicesOf(container string) []placement.Device {
	if container != decide.Reservation {
		return p.Devices[container]
	}
	return p.AllDevices()
}

// AllDevices returns those that the kubelet has chosen for the pod.
func (p *Pod) AllDevices() []placement.Device {
	return MergeDevices(p.Devices.All())
}

// MergeDevices returns each device once, sorted. The first list to have it describes it.
func MergeDevices(lists ...[]placement.Device) []placement.Device {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, podresources.CompareDevices)
	return slices.CompactFunc(all, func(a, b placement.Device) bool { return podresources.CompareDevices(a, b) == 0 })
}

func (p *Pod) namesDevices() bool {
	return p.manifest != nil && slices.ContainsFunc(p.manifest.AppendResources(nil), func(resource placement.Resource) bool {
		return resource.IsDevice() && !resource.IsCount() && p.manifest.Effective(resource) > 0
	})
}

// WantsDevices reports whether the kubelet is yet to be asked about the pod.
func (p *Pod) WantsDevices() bool {
	// Without a sandbox it may be in the middle of its admission.
	return p.Devices == nil && !p.Absent() && (p.namesDevices() || p.manifest == nil && p.MayBePinned())
}

// ByResource returns the ids of devices, in their order.
func ByResource(devices []placement.Device) decide.Devices {
	ids := decide.Devices{}
	for _, d := range devices {
		ids[d.Resource] = append(ids[d.Resource], d.ID)
	}
	return ids
}

// Admit expects a pod that the kubelet is admitting. It may know it from before a reboot.
func (r *Roster) Admit(seen *nri.Pod, now time.Time) *Pod {
	p := r.Expect(seen, now)
	if p.Sandbox == "" {
		p.Pod = seen
		p.annotations = nil
	}
	p.Devices = nil
	return p
}

// IsOnlyAdmitted reports whether the pod has come by Admit, and has had no sandbox since.
func (p *Pod) IsOnlyAdmitted() bool {
	return p.Sandbox == "" && p.FromAPI()
}

// AdmissionOrder is Order for a pod with a manifest, while the kubelet gives it devices. It
// asks for the rest of the resources that berth chooses. Of the others it has what it was given.
func (p *Pod) AdmissionOrder(s *placement.State, terms Terms, choose map[placement.Resource]string, given map[string]decide.Devices) decide.Order {
	order := p.Order(s, terms, nil)
	order.Fault = p.annotations.fault
	for i := range order.Request.Containers {
		spec := &order.Request.Containers[i]
		spec.FixedDevices = nil
		for resource, count := range p.manifest.Containers[i].Requests {
			if !resource.IsDevice() {
				continue
			}
			ids := given[spec.Name][resource]
			delete(spec.Requests, resource)
			if _, chosen := choose[resource]; chosen && count > int64(len(ids)) && len(s.Devices(resource)) > 0 {
				spec.Requests[resource] = count
			}
			for _, id := range ids {
				if _, listed := s.Device(resource, id); listed {
					fix(spec, resource, id)
				}
			}
		}
	}
	return order
}

func fix(spec *placement.Container, resource placement.Resource, id placement.DeviceID) {
	if spec.FixedDevices == nil {
		spec.FixedDevices = decide.Devices{}
	}
	spec.FixedDevices[resource] = append(spec.FixedDevices[resource], id)
}

// holdsDevices reports whether a grant, which may be nil, has any.
func holdsDevices(g *placement.Grant) bool {
	return g != nil && slices.ContainsFunc(g.Containers, func(c placement.ContainerGrant) bool { return len(c.Devices) > 0 })
}

// HasOtherDevices reports whether nothing of the pod runs, and the kubelet has given
// it other devices than its grant was made for.
func (p *Pod) HasOtherDevices() bool {
	if len(p.Containers) > 0 || !holdsDevices(p.Grant) {
		return false
	}
	for name, devices := range p.Devices {
		if at := p.Grant.Index(name); at >= 0 && len(devices) > 0 && !maps.EqualFunc(ByResource(devices), p.Grant.Containers[at].Devices, sameIDs) {
			return true
		}
	}
	return false
}

func sameIDs(sorted, other []placement.DeviceID) bool {
	return slices.Equal(sorted, slices.Sorted(slices.Values(other)))
}
