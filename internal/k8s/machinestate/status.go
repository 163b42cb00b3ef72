package machinestate

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// StatusOf describes what a state holds. pods are those that the API server has for the machine.
// For a static kubelet the state is that of checkpoint.Files.Admitted.
//
// given, which may be nil, has the devices that a kubelet which pins nothing has given to each pod.
// Those that a live pod has and the state counts as free go to Others.
func StatusOf(s *placement.State, pods []*corev1.Pod, given map[placement.PodUID]decide.Devices) (status Status) {
	type key struct {
		uid             placement.PodUID
		namespace, name string
	}
	live := make(map[key]*corev1.Pod, len(pods))
	kept := map[placement.PodUID]decide.Devices{}
	for _, pod := range pods {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			id := kube.Identity(pod)
			uid := cmp.Or(kube.KubeletUID(pod), id.UID)
			live[key{uid, id.Namespace, id.Name}], kept[uid] = pod, given[uid]
		}
	}
	for _, change := range s.Snapshot() {
		g := change.Grant
		if g == nil {
			status.Memory = change.Memory
			continue
		}
		switch pod := live[key{g.Request.UID, g.Request.Namespace, g.Request.Name}]; {
		case pod == nil && decide.HoldsAny(g):
			status.Others = append(status.Others, g)
		case pod != nil && (decide.HoldsAny(g) || g.Shortfall != nil || decide.MayHold(&g.Request) || mayHold(pod)):
			status.Pods = append(status.Pods, g)
		}
	}
	if s.Policy().Memory == placement.MemoryStatic {
		status.InUse = s.Use()
	}
	status.Others = append(status.Others, unbooked(s, kept)...)
	return status
}

// mayHold asks the manifest, as the scheduler does. A grant's request can have less.
func mayHold(pod *corev1.Pod) bool {
	r, err := kube.Request(pod)
	return err == nil && decide.MayHold(&r)
}

func unbooked(s *placement.State, given map[placement.PodUID]decide.Devices) (grants []*placement.Grant) {
	taken := decide.Devices{}
	for _, uid := range slices.Sorted(maps.Keys(given)) {
		own := decide.Devices{}
		for resource, ids := range given[uid] {
			for _, id := range slices.Sorted(slices.Values(ids)) {
				if stock, listed := s.Device(resource, id); listed && stock.Holder == "" && !slices.Contains(taken[resource], id) {
					own[resource], taken[resource] = append(own[resource], id), append(taken[resource], id)
				}
			}
		}
		if len(own) > 0 {
			grants = append(grants, &placement.Grant{
				Request:    placement.Request{UID: uid + decide.DevicesSuffix, QoS: placement.BestEffort, Containers: []placement.Container{{Name: "devices"}}},
				Containers: []placement.ContainerGrant{{Devices: own}},
			})
		}
	}
	return grants
}
