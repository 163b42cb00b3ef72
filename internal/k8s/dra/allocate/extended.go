package allocate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
)

// extended is a container's request for an extended resource that a class provides where no device plugin does.
type extended struct {
	Container string
	Resource  placement.Resource
	Class     string
	Count     int64
}

func (c *Catalog) extendedIn(pod *corev1.Pod) (found []extended) {
	if len(c.classes) == 0 {
		return nil
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		amounts := corev1.ResourceList{}
		maps.Copy(amounts, container.Resources.Limits)
		maps.Copy(amounts, container.Resources.Requests)
		for _, name := range slices.Sorted(maps.Keys(amounts)) {
			if class, amount := c.ClassFor(string(name)), amounts[name]; class != "" && amount.Sign() > 0 {
				found = append(found, extended{container.Name, placement.Resource(name), class, amount.Value()})
			}
		}
	}
	return found
}

// ClassFor returns "" for a resource that no class provides. Of several, Kubernetes takes the newest, and then the first by name.
func (c *Catalog) ClassFor(resource string) string {
	if class, implicit := strings.CutPrefix(resource, resourceapi.ResourceDeviceClassPrefix); implicit {
		return class
	}
	var best *resourceapi.DeviceClass
	for _, class := range c.classes {
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == resource &&
			(best == nil || cmp.Or(best.CreationTimestamp.Compare(class.CreationTimestamp.Time), cmp.Compare(class.Name, best.Name)) < 0) {
			best = class
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

// Provides reports whether a class would provide a resource of a request.
func Provides(r *placement.Request, resource placement.Resource) bool {
	c := claimsOf(r)
	return c != nil && slices.ContainsFunc(c.extended, func(e extended) bool { return e.Resource == resource })
}

// extendedClaim returns the claim that Kubernetes would make. An init container uses the devices
// of the containers after it, and gets more only as far as those are too few.
func extendedClaim(wanted []extended, r *placement.Request) claim {
	made := claim{spec: &resourceapi.ResourceClaimSpec{}}
	requests := &made.spec.Devices.Requests
	for _, e := range slices.Backward(wanted) {
		if i := slices.IndexFunc(r.Containers, func(c placement.Container) bool { return c.Name == e.Container }); r.Containers[i].Role == placement.Init {
			for _, later := range *requests {
				if later.Exactly.DeviceClassName == e.Class && e.Count > 0 {
					made.Uses, e.Count = append(made.Uses, dra.Use{Container: e.Container, Request: later.Name}), e.Count-later.Exactly.Count
				}
			}
		}
		if e.Count > 0 {
			name := fmt.Sprintf("%s-%d", e.Container, len(*requests))
			made.Uses = append(made.Uses, dra.Use{Container: e.Container, Request: name})
			*requests = append(*requests, resourceapi.DeviceRequest{Name: name, Exactly: &resourceapi.ExactDeviceRequest{
				DeviceClassName: e.Class, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: e.Count,
			}})
		}
	}
	return made
}
