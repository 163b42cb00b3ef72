package forecast

import (
	"iter"
	"math"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// The reasons for which a pod that may well fit is not sent.
const (
	// Unsettled lasts until the machine has admitted or freed earlier pods.
	Unsettled placement.Reason = "Unsettled"
	// DeviceLottery is for a pod that some of the kubelet's random choices would refuse.
	DeviceLottery placement.Reason = "DeviceLottery"
	// Unreadable is for a request that is not valid.
	Unreadable placement.Reason = "Unreadable"
)

// Verdict is the answer for one pod. The zero value passes it, and promises nothing.
type Verdict struct {
	// Reason is empty if the pod can be sent.
	Reason placement.Reason
	// Excess counts the nodes beyond one that the units of its grant touch.
	Excess int
	// Topology is the policy that judges that. It is empty if the pod gets no grant.
	Topology placement.TopologyPolicy
}

// Sift yields the positions of the verdicts that pass. Under best-effort that takes a grant
// as narrow as any that is aligned elsewhere.
func Sift(verdicts []Verdict) iter.Seq[int] {
	least := math.MaxInt
	for _, v := range verdicts {
		if v.Reason == "" && v.Topology != "" && v.Topology != placement.TopologyNone {
			least = min(least, v.Excess)
		}
	}
	return func(yield func(int) bool) {
		for i, v := range verdicts {
			if v.Reason == "" && (v.Excess <= least || v.Topology != placement.TopologyBestEffort) && !yield(i) {
				return
			}
		}
	}
}

func excess(s *placement.State, g *placement.Grant) (sum int) {
	var pod idset.Set
	for i := range g.Containers {
		if c := &g.Containers[i]; g.Request.Containers[i].Role != placement.Init {
			nodes := decide.Nodes(s, c).Union(c.MemoryNodes)
			sum += max(width(s, nodes)-1, 0)
			pod = pod.Union(nodes)
		}
	}
	if s.Policy().Scope == placement.PodScope {
		return max(width(s, pod)-1, 0)
	}
	return sum
}

// width counts a node without memory as one with the node that gives it some.
func width(s *placement.State, nodes idset.Set) int {
	if nodes.Len() < 2 {
		return nodes.Len()
	}
	withMemory := nodes.CountIn(decide.MemoryNodes(s.Machine()))
	return max(withMemory, nodes.Len()-withMemory)
}
