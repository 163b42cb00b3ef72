package conformance

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement/kubelet"
)

// compareHints checks the narrowest hints for a pod that is yet to be admitted.
// It leaves out large machines, where the real lists take long to make.
func (p *pair) compareHints(pod *v1.Pod) error {
	if len(p.config.Machine.Topology) > 4 {
		return nil
	}
	mine, theirs := map[string][]string{}, map[string][]string{}
	for resource, hints := range must(kubelet.Hints(p.state, must(kube.Request(pod)), "")) {
		for _, hint := range hints {
			mine[string(resource)] = append(mine[string(resource)], fmt.Sprint(hint))
		}
	}
	for _, provider := range []topologymanager.HintProvider{p.real.Devices, p.real.CPU, p.real.Memory} {
		for resource, hints := range provider.GetPodTopologyHints(logr.Discard(), defaulted(pod), lifecycle.AddOperation) {
			slices.SortFunc(hints, func(a, b topologymanager.TopologyHint) int {
				if a.NUMANodeAffinity.IsNarrowerThan(b.NUMANodeAffinity) {
					return -1
				}
				return 1
			})
			for _, hint := range hints {
				if hint.NUMANodeAffinity.Count() == hints[0].NUMANodeAffinity.Count() {
					theirs[resource] = append(theirs[resource], fmt.Sprint(kubelet.Hint{Nodes: idset.Of(hint.NUMANodeAffinity.GetBits()...), Preferred: hint.Preferred}))
				}
			}
		}
	}
	if !maps.EqualFunc(mine, theirs, slices.Equal) {
		return fmt.Errorf("the kubelet gives %v, berth %v", theirs, mine)
	}
	return nil
}
