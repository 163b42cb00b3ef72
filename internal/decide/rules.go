package decide

import (
	"slices"

	"github.com/berth/berth/placement"
)

// Rules are how a machine decides, beyond what its state says. They are published,
// so their JSON is a stored format.
type Rules struct {
	Placement Placement `json:"placement"`
	Limits    Limits    `json:"allowedAnnotations,omitzero"`
	// KubeletDevices is only for the joint placement.
	KubeletDevices KubeletDevices `json:"kubeletDevices,omitzero"`
}

// KubeletDevices are those that a kubelet which pins nothing chooses, and its settings.
type KubeletDevices struct {
	// Resources is sorted. berth chooses the devices of all others.
	Resources []placement.Resource     `json:"resources"`
	Topology  placement.TopologyPolicy `json:"topology"`
	Scope     placement.Scope          `json:"scope"`
}

// MayHold reports whether any machine could give a pod CPUs, memory or devices of its own,
// or refuse it for its wish for a home.
func MayHold(r *placement.Request) bool {
	everything := placement.DefaultPolicy()
	return PinsAny(&everything, r) || r.Intent.Home != "" || slices.ContainsFunc(r.AppendResources(nil), func(resource placement.Resource) bool {
		return resource.IsDevice() && !resource.IsCount()
	})
}
