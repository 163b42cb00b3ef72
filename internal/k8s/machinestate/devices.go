package machinestate

import (
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// KubeletDevices leaves a state's devices, but for those that berth chooses, to a kubelet
// with some policy. For nil that is the default one, which aligns nothing.
func KubeletDevices(s *placement.State, chosen []placement.Resource, kubelet *placement.Policy) decide.KubeletDevices {
	left := slices.DeleteFunc(slices.Clone(s.Resources()), func(r placement.Resource) bool { return !r.IsDevice() || slices.Contains(chosen, r) })
	switch {
	case len(left) == 0:
		return decide.KubeletDevices{}
	case kubelet == nil:
		return decide.KubeletDevices{Resources: left, Topology: placement.TopologyNone, Scope: placement.ContainerScope}
	}
	return decide.KubeletDevices{Resources: left, Topology: kubelet.Topology, Scope: kubelet.Scope}
}
