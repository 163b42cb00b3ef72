package decide

import (
	"fmt"
	"slices"

	"github.com/berth/berth/placement"
)

// The annotations with which a pod asks for more than amounts.
const (
	CoreKindKey   = "berth/core-kind"
	CoresKey      = "berth/cores"
	HomeKey       = "berth/home"
	IsolatedKey   = "berth/isolated"
	MemoryKindKey = "berth/memory-kind"
	PCIeKey       = "berth/pcie"
	PinningKey    = "berth/pinning"
	TopologyKey   = "berth/topology-policy"
)

// Anything stands in Limits for every other namespace, and for every annotation.
const Anything = "*"

// Limits lists, by namespace, the annotations that pods may use, each as KEY or
// KEY=VALUE. Nil allows everything.
type Limits map[string][]string

// Check returns the refusal for a request that uses an annotation beyond its
// namespace's limits, or nil. A pod keeps what it was allowed when it got its
// grant, which may be nil.
func (l Limits) Check(r *placement.Request, held *placement.Grant) *placement.Refusal {
	if l == nil || held != nil && Reason(held.Shortfall) != AnnotationNotAllowed {
		return nil
	}
	allowed, listed := l[r.Namespace]
	if !listed {
		allowed = l[Anything]
	}
	if slices.Contains(allowed, Anything) {
		return nil
	}
	for _, used := range annotationsOf(r) {
		entry := used.key + "=" + used.value
		if used.value != "" && !slices.Contains(allowed, used.key) && !slices.Contains(allowed, entry) {
			return &placement.Refusal{
				Reason:  AnnotationNotAllowed,
				Message: fmt.Sprintf("the config's allowedAnnotations do not allow %s in namespace %s", entry, r.Namespace),
			}
		}
	}
	return nil
}

// annotation has no value if it is not used.
type annotation struct{ key, value string }

func annotationsOf(r *placement.Request) []annotation {
	isolated := ""
	if r.Intent.Isolated {
		isolated = "true"
	}
	used := []annotation{
		{CoreKindKey, string(r.Intent.CoreKind)},
		{CoresKey, string(r.Intent.Cores)},
		{HomeKey, string(r.Intent.Home)},
		{IsolatedKey, isolated},
		{MemoryKindKey, string(r.Intent.MemoryKind)},
		{PCIeKey, string(r.Intent.PCIe)},
	}
	for i := range r.Containers {
		used = append(used, annotation{PinningKey, string(r.Containers[i].Pinning)})
	}
	return append(used, annotation{TopologyKey, string(r.Intent.Topology)})
}
