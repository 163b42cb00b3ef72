package placement

import (
	"fmt"
	"strings"
)

// IsCount reports whether an extended resource is well known to be only a number on a
// Kubernetes node, with no hardware of its own behind each unit.
func (r Resource) IsCount() bool {
	switch r {
	case "devices.kubevirt.io/kvm", "devices.kubevirt.io/mshv", "devices.kubevirt.io/tun", "devices.kubevirt.io/vhost-net",
		"devices.kubevirt.io/vhost-vsock", "devices.kubevirt.io/sev", "devices.kubevirt.io/tdx", "devices.kubevirt.io/pr-helper",
		"devices.kubevirt.io/iommufd", "vpc.amazonaws.com/pod-eni", "sgx.intel.com/epc":
		return true
	}
	domain, _, _ := strings.Cut(string(r), "/")
	return strings.HasSuffix(domain, ".workload.openshift.io") || strings.HasSuffix(domain, ".network.kubevirt.io")
}

// Counts reports whether a resource is only counted: it has no listed device, and
// Policy.Counts has it or it IsCount. Requests for it pass Fit, and are granted nothing.
func (s *State) Counts(resource Resource) bool {
	_, limited := s.policy.Counts[resource]
	return (limited || resource.IsCount()) && len(s.Devices(resource)) == 0
}

func checkCount(resource Resource, amount int64) error {
	if !resource.IsDevice() {
		return fmt.Errorf("%q cannot be a count, as it is no extended resource", resource)
	}
	return checkAmount(resource, amount)
}
