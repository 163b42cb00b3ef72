package allocate

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// option is one way to meet a request: its only one, or an entry of firstAvailable.
type option struct {
	resourceapi.ExactDeviceRequest
	// name is "REQUEST" or "REQUEST/SUBREQUEST".
	name string
}

func optionsOf(r *resourceapi.DeviceRequest) (options []option) {
	if r.Exactly != nil {
		return []option{{*r.Exactly, r.Name}}
	}
	for _, sub := range r.FirstAvailable {
		options = append(options, option{resourceapi.ExactDeviceRequest{
			DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
			Tolerations: sub.Tolerations, Capacity: sub.Capacity, DerivedAttributes: sub.DerivedAttributes,
		}, r.Name + "/" + sub.Name})
	}
	return options
}

func (o *option) all() bool   { return o.AllocationMode == resourceapi.DeviceAllocationModeAll }
func (o *option) admin() bool { return ptr.Deref(o.AdminAccess, false) }

// request returns the request that has only this option.
func (o *option) request() resourceapi.DeviceRequest {
	parent, sub, isSub := strings.Cut(o.name, "/")
	if !isSub {
		return resourceapi.DeviceRequest{Name: parent, Exactly: &o.ExactDeviceRequest}
	}
	return resourceapi.DeviceRequest{Name: parent, FirstAvailable: []resourceapi.DeviceSubRequest{{
		Name: sub, DeviceClassName: o.DeviceClassName, Selectors: o.Selectors, AllocationMode: o.AllocationMode, Count: o.Count,
		Tolerations: o.Tolerations, Capacity: o.Capacity, DerivedAttributes: o.DerivedAttributes,
	}}}
}

func (o *option) tolerates(d *device) bool {
	return !slices.ContainsFunc(d.Taints, func(taint resourceapi.DeviceTaint) bool {
		bars := taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
		return bars && !slices.ContainsFunc(o.Tolerations, func(t resourceapi.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) })
	})
}

// slot is an option on one site. Devices go by their positions there.
type slot struct {
	option
	// claim is a position among those to be allocated.
	claim int
	// users are the positions of the containers that lie beside its devices.
	users []int
	// Of the devices that match, the tolerated ones are candidates.
	matching
	candidates []int
	// least is how many it takes at least.
	least int
}

func (j *job) slotOf(claim int, o option) (slot, *placement.Refusal) {
	class := j.classes[o.DeviceClassName]
	if class == nil {
		return slot{}, refusef("%s: there is no DeviceClass %.80q", &j.pending[claim], o.DeviceClassName)
	}
	o.Selectors = slices.Concat(class.Spec.Selectors, o.Selectors)
	s := slot{option: o, claim: claim, matching: j.match(o.Selectors), least: int(o.Count)}
	s.candidates = keep(s.devices, func(d int) bool { return o.tolerates(&j.devices[d]) })
	// All passes over the devices that are too small, which only the allocator can tell.
	if o.all() && o.Capacity == nil {
		s.least = len(s.devices)
	}
	if s.least = max(s.least, 1); !o.admin() {
		s.users = j.usersOf(&j.pending[claim], o.name)
	}
	return s, nil
}

func (j *job) usersOf(c *claim, request string) (users []int) {
	names := c.Users(request)
	for i := range j.request.Containers {
		if slices.Contains(names, j.request.Containers[i].Name) {
			users = append(users, i)
		}
	}
	return users
}

func keep(devices []int, wanted func(int) bool) []int {
	return slices.DeleteFunc(slices.Clone(devices), func(d int) bool { return !wanted(d) })
}

// free returns the candidates that no other claim has for itself.
func (j *job) free(s *slot) []int {
	return keep(s.candidates, func(d int) bool {
		_, taken := j.holders[d]
		return !taken || s.admin()
	})
}

// resourceOf names what a slot is short of.
func (j *job) resourceOf(s *slot) placement.Resource {
	if len(s.devices) == 0 {
		return placement.Resource(s.DeviceClassName)
	}
	return j.devices[s.devices[0]].Ref().Resource()
}

// shortage explains a slot with too few free devices.
func (j *job) shortage(s *slot) *placement.Refusal {
	free, resource := len(j.free(s)), j.resourceOf(s)
	message := fmt.Sprintf("%s needs %s of class %s", &j.pending[s.claim], phrase.Count(s.least, "device"), s.DeviceClassName)
	if len(s.devices) == 0 {
		message += ", and none matches"
	} else {
		message += fmt.Sprintf(", and has %d free of the %d that match", free, len(s.devices))
	}
	if tainted := len(s.devices) - len(s.candidates); tainted > 0 {
		message += fmt.Sprintf("; tainted: %d", tainted)
	}
	if s.fault != nil {
		message += "; " + s.fault.Error()
	}
	return &placement.Refusal{
		Reason: placement.OutOf(resource), Message: strings.Join(append([]string{message}, j.gaps...), "; "),
		Short: []placement.Shortfall{{Resource: resource, Need: int64(s.least), Free: int64(free)}},
	}
}
