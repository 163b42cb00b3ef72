package roster

import (
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// unpin takes all pinning out of the order of a pod that runs under a kernel of its own.
// No room would help it, so even a strict policy lets it start.
func unpin(order *decide.Order, policy *placement.Policy) {
	r := &order.Request
	if decide.PinsAny(policy, r) {
		order.Fault = &placement.Refusal{
			Reason:  decide.RuntimeNotPinnable,
			Message: "its runtime class runs it under a kernel of its own, as gVisor and Kata do, so it is not pinned: it has the shared pool and its CPU limit",
		}
	}
	r.Intent = placement.Intent{Topology: placement.TopologyNone}
	for i := range r.Containers {
		r.Containers[i].Pinning = placement.PinNone
	}
}
