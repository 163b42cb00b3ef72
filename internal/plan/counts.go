package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// vouchFor takes out of a pod that a cluster has placed the extended resources that would
// refuse it in every one of the states, and are no device in any. Its Kubernetes node has counted them.
func (c *Console) vouchFor(event *workload.Event, states ...*placement.State) *workload.Event {
	if event.Pod == nil {
		return event
	}
	if phase := event.Pod.Status.Phase; phase != corev1.PodRunning && (phase != corev1.PodPending || event.Pod.Spec.NodeName == "") {
		return event
	}
	vouched := *event
	for _, resource := range event.Request.AppendResources(nil) {
		known := func(s *placement.State) bool {
			return len(s.Devices(resource)) > 0 || s.Fit(&event.Request, resource) == nil
		}
		if !resource.IsDevice() || allocate.Provides(&event.Request, resource) || slices.ContainsFunc(states, known) {
			continue
		}
		if states[0].Counts(resource) {
			c.Warn(fmt.Sprintf("pods that run have more %s than its count of %d", resource, states[0].Allocatable(resource)))
		} else {
			c.Warn(fmt.Sprintf("pods that run have %s, and are placed without regard to it; give its devices or its count with --devices", resource))
		}
		vouched.Request = decide.CloneRequest(vouched.Request)
		delete(vouched.Request.Overhead, resource)
		for _, container := range vouched.Request.Containers {
			delete(container.Requests, resource)
		}
	}
	return &vouched
}

// hintsAtDevices says how a machine could come by a resource of which it has none.
func hintsAtDevices(s *placement.State, resource placement.Resource) []string {
	if s.Counts(resource) || len(s.Devices(resource)) > 0 {
		return nil
	}
	found := 0
	for _, d := range devices.Found(s.Machine()) {
		if d.Resource == resource {
			found++
		}
	}
	listed := slices.DeleteFunc(slices.Clone(s.Resources()), func(r placement.Resource) bool { return !r.IsDevice() })
	switch {
	case len(listed) > 0:
		return []string{"--devices gives it only " + phrase.Join(listed, ", ")}
	case found > 0:
		return []string{fmt.Sprintf("--devices auto would give it the %d among its PCI devices", found)}
	}
	return []string{"list the machine's devices with --devices"}
}
