package checkpoint

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// Admitted is what a running kubelet will count as held at its next admission.
type Admitted struct {
	// State has a grant for each admitted pod, and the kubelet's account of memory.
	State *placement.State
	// Unsettled is set if the files caught the kubelet in the middle of a step. A pod that
	// it has half admitted is left out, but the account of memory may be inexact.
	Unsettled bool
}

// Admitted is Restore for a kubelet that is at work. pods are all that the API server had for
// it before the files were read. Of any other pod in the files, with the names of its containers,
// exists says whether the kubelet still has it.
func (f *Files) Admitted(idle *placement.State, pods []*corev1.Pod, exists func(placement.PodUID, []string) bool) (Admitted, error) {
	r, err := f.newRestoration(idle)
	if err != nil {
		return Admitted{}, err
	}
	unsettled, listed := f.memory.isTorn(), byKubeletUID(pods)
	for uid := range listed {
		r.unlisted.pod(uid)
	}
	for _, uid := range slices.Sorted(maps.Keys(r.unlisted)) {
		held, pod := r.unlisted[uid], listed[uid]
		isEmpty := len(held.containers) == 0 && held.budget == nil
		request, known := held.requestOf(uid, pod)
		var counts bool
		switch {
		case pod == nil:
			counts = exists(uid, slices.Sorted(maps.Keys(held.containers)))
		case !hasEnded(pod):
			counts = pod.Status.StartTime != nil || pod.Status.Phase == corev1.PodRunning || known && held.covers(idle, &request)
			unsettled = unsettled || !counts && !isEmpty
		}
		if isEmpty && !counts {
			continue
		}
		g, err := r.add(held, request)
		if err != nil {
			return Admitted{}, err
		}
		if !counts {
			r.Stale = append(r.Stale, Stale{g, true})
		}
	}
	if err := r.sweep(f.memory); err != nil {
		return Admitted{}, err
	}
	return Admitted{r.state, unsettled}, nil
}

// byKubeletUID lets no pod that merely calls itself a mirror end or replace another.
func byKubeletUID(pods []*corev1.Pod) map[placement.PodUID]*corev1.Pod {
	all := make(map[placement.PodUID]*corev1.Pod, len(pods))
	for _, pod := range pods {
		uid := kube.KubeletUID(pod)
		if rival := all[uid]; uid != "" && (rival == nil || string(pod.UID) == string(uid) || string(rival.UID) != string(uid) && hasEnded(rival)) {
			all[uid] = pod
		}
	}
	return all
}

// requestOf returns a pod's request as a kubelet reads it, without annotations. If the pod is
// nil, cannot be read or is not the one in the files, it returns a guess.
func (h *holding) requestOf(uid placement.PodUID, pod *corev1.Pod) (_ placement.Request, known bool) {
	if pod == nil {
		return h.guessRequest(placement.Request{UID: uid}), false
	}
	plain := *pod
	plain.Annotations = nil
	r, err := kube.Request(&plain)
	r.UID, r.Namespace, r.Name = uid, kube.Identity(pod).Namespace, pod.Name
	isForeign := func(container string) bool { return decide.IndexOf(r.Containers, container) < 0 }
	if err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(h.containers)), isForeign) {
		return h.guessRequest(placement.Request{UID: uid, Namespace: r.Namespace, Name: r.Name}), false
	}
	return r, true
}

// covers reports whether each manager has served every container that it is to serve.
func (h *holding) covers(idle *placement.State, r *placement.Request) bool {
	for i := range r.Containers {
		spec, has := &r.Containers[i], h.containers[r.Containers[i].Name]
		if has == nil {
			has = &placement.ContainerGrant{}
		}
		// An init container's memory goes once the next container is created.
		lacksMemory := spec.Role != placement.Init && idle.Policy().PinsMemory(r, spec) && has.MemoryNodes.IsZero()
		if lacksMemory || idle.Policy().ExclusiveCPUs(r, spec) > 0 && has.CPUs.IsZero() {
			return false
		}
		for resource, count := range spec.Requests {
			if count > int64(len(has.Devices[resource])) && len(idle.Devices(resource)) > 0 {
				return false
			}
		}
	}
	return true
}

// isTorn reports whether the nodes' books and the blocks disagree, as they do between the
// writes of one step. The nodes can have more for good, as the kubelet loses count. s may be nil.
func (s *memoryState) isTorn() bool {
	if s == nil || len(s.PodEntries) > 0 {
		return false
	}
	blocks, excess := map[int]int{}, placement.Amounts{}
	for _, c := range s.claims(holdings{}) {
		excess[c.Type] += int64(c.Size)
		for _, node := range c.NUMAAffinity {
			blocks[node]++
		}
	}
	for _, node := range s.account() {
		if node.Assignments != blocks[node.Node] {
			return true
		}
		for kind, bytes := range node.Used {
			excess[kind] -= bytes
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(excess)), func(bytes int64) bool { return bytes > 0 })
}
