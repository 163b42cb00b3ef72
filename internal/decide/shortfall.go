package decide

import (
	"slices"

	"github.com/berth/berth/placement"
)

// Faults are the reasons for a shortfall that more room would not cure.
const (
	AnnotationNotAllowed placement.Reason = "AnnotationNotAllowed"
	InvalidAnnotation    placement.Reason = "InvalidAnnotation"
	// DevicesUnknown is for a pod that cannot be put beside the devices that a kubelet chose.
	DevicesUnknown placement.Reason = "DevicesUnknown"
	// RuntimeNotPinnable is for a pod whose work is not done in its containers' cgroups.
	RuntimeNotPinnable placement.Reason = "RuntimeNotPinnable"
)

// faultOf returns a grant's shortfall if that is a fault, and otherwise nil.
func faultOf(g *placement.Grant) *placement.Refusal {
	if slices.Contains([]placement.Reason{AnnotationNotAllowed, InvalidAnnotation, DevicesUnknown, RuntimeNotPinnable}, Reason(g.Shortfall)) {
		return g.Shortfall
	}
	return nil
}

// Reason returns that of a refusal, or "" for nil.
func Reason(r *placement.Refusal) placement.Reason {
	if r == nil {
		return ""
	}
	return r.Reason
}

// ShortfallOf returns that of a grant, which may be nil.
func ShortfallOf(g *placement.Grant) *placement.Refusal {
	if g == nil {
		return nil
	}
	return g.Shortfall
}

// setShortfall marks a grant that is not yet committed. The note is for people,
// and for a berth that reads no other form.
func setShortfall(g *placement.Grant, cause *placement.Refusal) {
	if cause == nil {
		return
	}
	g.Shortfall = &placement.Refusal{Reason: cause.Reason, Message: cause.Message}
	g.Notes = []string{"shortfall: " + cause.Error()}
}

// Owed reports whether a grant waits for room. One that is short only by a newer
// policy does not: that leaves running work alone.
func Owed(policy *placement.Policy, g *placement.Grant) bool {
	return g.Shortfall != nil && lacksAny(policy, g)
}

func lacksAny(policy *placement.Policy, g *placement.Grant) bool {
	for i := range g.Containers {
		if Lacks(policy, g, i) {
			return true
		}
	}
	return false
}

// Lacks reports whether a container of a grant is due CPUs or memory that it does not have.
func Lacks(policy *placement.Policy, g *placement.Grant, index int) bool {
	return lacks(policy, &g.Request, &g.Request.Containers[index], &g.Containers[index])
}

func lacks(policy *placement.Policy, r *placement.Request, spec *placement.Container, held *placement.ContainerGrant) bool {
	return !held.Returned && (held.CPUs.Len() < policy.ExclusiveCPUs(r, spec) || lacksMemory(policy, r, spec, held))
}

func lacksMemory(policy *placement.Policy, r *placement.Request, spec *placement.Container, held *placement.ContainerGrant) bool {
	return policy.PinsMemory(r, spec) && spec.Requests[placement.Memory] > 0 && len(held.Memory) == 0
}
