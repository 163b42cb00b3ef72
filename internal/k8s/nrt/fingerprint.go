package nrt

import (
	"slices"

	"github.com/k8stopologyawareschedwg/podfingerprint"

	"github.com/berth/berth/placement"
)

// fingerprint names the pods that the zones account for. The scheduler's cache
// takes the object only if it gets the same from its own list of pods, so the
// choice of pods must be the scheduler's, whatever berth pins.
func fingerprint(s *placement.State, listed []placement.Resource) string {
	grants := s.Grants()
	pods := podfingerprint.NewFingerprint(len(grants))
	for _, g := range grants {
		// A job of `berth run` has no namespace, and the scheduler has not heard of it.
		if r := &g.Request; r.Namespace != "" && countsAsExclusive(r, listed) {
			_ = pods.Add(r.Namespace, r.Name) // It never fails.
		}
	}
	return pods.Sign()
}

// countsAsExclusive is the rule of the method with-exclusive-resources.
func countsAsExclusive(r *placement.Request, listed []placement.Resource) bool {
	for i := range r.Containers {
		c := &r.Containers[i]
		if c.Role == placement.Init {
			continue
		}
		for _, resource := range listed {
			if resource.IsDevice() && (c.Requests[resource] > 0 || len(c.FixedDevices[resource]) > 0) {
				return true
			}
		}
		pinnable := func(resource placement.Resource) bool {
			amount := c.Requests[resource]
			return amount > 0 && (resource.IsMemory() || resource == placement.CPU && amount%1000 == 0)
		}
		if r.QoS == placement.Guaranteed && slices.ContainsFunc(listed, pinnable) {
			return true
		}
	}
	return false
}
