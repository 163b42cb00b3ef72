package decide

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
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

// MemoryNotBound is the reason for a container that may take memory from nodes beside
// its own, as it had pages before it was placed.
const MemoryNotBound placement.Reason = "MemoryNotBound"

// Shortfall says why a pod has less than it is due, as things stand, or is nil.
func Shortfall(s *placement.State, g *placement.Grant) *placement.Refusal {
	switch {
	case g == nil:
		return nil
	case g.Shortfall == nil:
		return unboundMemory(s, g)
	case faultOf(g) != nil || Owed(s.Policy(), g) || !isWide(s, g) || g.Shortfall.Reason == AwayFromClaim:
		return g.Shortfall
	}
	// It is not decided again, so the numbers are those of that time.
	return &placement.Refusal{
		Reason:  g.Shortfall.Reason,
		Message: "it lies on more nodes than it needs, which `berth mend` cures once there is room; when it was placed: " + g.Shortfall.Message,
	}
}

func unboundMemory(s *placement.State, g *placement.Grant) *placement.Refusal {
	for i := range g.Containers {
		if c := &g.Containers[i]; Strays(s, c, c.MemoryNodes) {
			return &placement.Refusal{Reason: MemoryNotBound, Message: fmt.Sprintf(
				"container %s belongs on %s, but may have memory on %s until its next start or `berth mend`",
				g.Request.Containers[i].Name, phrase.Nodes(Nodes(s, c)), phrase.Nodes(c.MemoryNodes))}
		}
	}
	return nil
}

// Strays reports whether memory on some nodes would lie away from all else that a container has.
func Strays(s *placement.State, c *placement.ContainerGrant, memoryNodes idset.Set) bool {
	return !c.Returned && len(c.Memory) > 0 && !s.Policy().SeparateWideMemory && !memoryNodes.SubsetOf(Nodes(s, c))
}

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

// ShortfallOf returns the one that is stored with a grant, which may be nil.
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
	g.Notes = []string{Note(cause)}
}

// Note words a shortfall for a grant's notes.
func Note(shortfall *placement.Refusal) string { return "shortfall: " + shortfall.Error() }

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
