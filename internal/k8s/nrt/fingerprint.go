package nrt

import (
	"slices"

	"github.com/k8stopologyawareschedwg/podfingerprint"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// schedulersPods returns the pods that the scheduler lists for this machine, which are those
// in phase Running. To a role that may not list them, the grants are the nearest thing.
func schedulersPods(s *placement.State, pods *apiserver.Pods) (requests []placement.Request) {
	if !pods.Listed() {
		for _, g := range s.Grants() {
			// A job of `berth run` has no namespace, and the scheduler has not heard of it.
			if g.Request.Namespace != "" {
				requests = append(requests, g.Request)
			}
		}
		return requests
	}
	for _, pod := range pods.All() {
		if pod.Status.Phase != corev1.PodRunning {
			continue
		}
		r, err := kube.Request(pod.Manifest())
		if err != nil {
			// Without containers, it is left to the method that need not judge it.
			r = placement.Request{Namespace: pod.Metadata.Namespace, Name: pod.Metadata.Name}
		}
		requests = append(requests, r)
	}
	return requests
}

// fingerprint names the pods that the zones account for. The scheduler's cache takes the
// object only if it gets the same from its own list of pods, whatever berth pins.
//
// Covering only the exclusive pods saves writes, but the scheduler's versions differ on
// which those are. While there is a pod on which they do, it covers all.
func fingerprint(requests []placement.Request, listed []placement.Resource) (value, method string) {
	all, exclusive := podfingerprint.NewFingerprint(len(requests)), podfingerprint.NewFingerprint(len(requests))
	disputed := false
	for i := range requests {
		r := &requests[i]
		before, since := countsAsExclusive(r, listed)
		disputed = disputed || before != since || len(r.Containers) == 0
		_ = all.Add(r.Namespace, r.Name) // It never fails.
		if since {
			_ = exclusive.Add(r.Namespace, r.Name)
		}
	}
	if disputed {
		return all.Sign(), podfingerprint.MethodAll
	}
	return exclusive.Sign(), podfingerprint.MethodWithExclusiveResources
}

// countsAsExclusive is the rule of the method with-exclusive-resources, before scheduler-plugins
// v0.36 and since. That passes over init containers, and the devices that no zone lists.
func countsAsExclusive(r *placement.Request, listed []placement.Resource) (before, since bool) {
	for i := range r.Containers {
		c := &r.Containers[i]
		count := func(resource placement.Resource) {
			before = true
			since = since || c.Role != placement.Init && (!resource.IsDevice() || slices.Contains(listed, resource))
		}
		for resource := range c.FixedDevices {
			count(resource)
		}
		for resource, amount := range c.Requests {
			pinnable := amount > 0 && (resource.IsMemory() || resource == placement.CPU && amount%1000 == 0)
			if resource.IsDevice() || r.QoS == placement.Guaranteed && pinnable {
				count(resource)
			}
		}
	}
	return before, since
}
