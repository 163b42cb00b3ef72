package roster

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/decide"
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
		if len(was.FixedDevices) > 0 {
			spec.FixedDevices = was.FixedDevices
			continue
		}
		spec.FixedDevices = nil
		for _, device := range p.devicesOf(spec.Name) {
			if stock, listed := s.Device(device.Resource, device.ID); !listed || stock.Holder != "" && stock.Holder != p.UID {
				fault = &placement.Refusal{Reason: decide.DevicesUnknown,
					Message: fmt.Sprintf("%s %s is still booked to another pod", device.Resource, device.ID)}
				continue
			}
			if spec.FixedDevices == nil {
				spec.FixedDevices = decide.Devices{}
			}
			spec.FixedDevices[device.Resource] = append(spec.FixedDevices[device.Resource], device.ID)
		}
	}
	if p.Devices == nil && p.namesDevices() && (old == nil || old.Shortfall != nil) {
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
	return MergeDevices(slices.Collect(maps.Values(p.Devices))...)
}

// MergeDevices returns each device once, sorted. The first list to have it describes it.
func MergeDevices(lists ...[]placement.Device) []placement.Device {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, podresources.CompareDevices)
	return slices.CompactFunc(all, func(a, b placement.Device) bool { return podresources.CompareDevices(a, b) == 0 })
}

func (p *Pod) namesDevices() bool {
	return p.manifest != nil && slices.ContainsFunc(p.manifest.AppendResources(nil), func(resource placement.Resource) bool {
		return resource.IsDevice() && p.manifest.Effective(resource) > 0
	})
}

// WantsDevices reports whether the kubelet is yet to be asked about the pod.
func (p *Pod) WantsDevices() bool {
	return p.Devices == nil && (p.namesDevices() || p.manifest == nil && p.MayBePinned())
}
