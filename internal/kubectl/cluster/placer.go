package cluster

import (
	"fmt"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
)

// mostOutcomes bounds the kubelet's random choices of devices that are tried.
const mostOutcomes = 64

// placer is a machine behind a scheduler: a pod must also fit the Kubernetes node's totals.
type placer struct {
	*decide.Predictor
	// order has all but the request.
	order decide.Order
	// allocatable is nil for a pod that is already there.
	allocatable placement.Amounts
	// likeliest takes the kubelet's likeliest choice of devices, where otherwise each must do.
	likeliest bool
	// widest, if set, is the most that explain.Width may come to.
	widest int
	// machine, if set, allocates the pod's claims.
	machine *Machine
}

func (m *Machine) placer(predictor *decide.Predictor, a *Arrival) placer {
	return placer{Predictor: predictor, order: decide.Order{Fault: a.fault}, allocatable: m.allocatable, machine: m}
}

func (p placer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if r.Claims == nil || p.machine == nil {
		return p.PlaceClaimed(s, r, nil)
	}
	change, err := p.machine.claiming(p).Place(s, r)
	if err == nil && p.widest > 0 && p.machine.isAway(change.Grant) {
		return placement.Change{}, &placement.Refusal{Reason: decide.AwayFromClaim, Message: "it would again lie away from its claimed devices"}
	}
	return change, err
}

// PlaceClaimed always grants the whole request, so that the state's totals stay true.
func (p placer) PlaceClaimed(s *placement.State, r placement.Request, claimed decide.Claimed) (placement.Change, error) {
	if refusal := p.fit(s, &r); refusal != nil {
		return placement.Change{}, refusal
	}
	p.order.Request, p.order.Claimed = r, claimed
	var first placement.Change
	outcomes := 0
	for change, err := range p.Outcomes(s, p.order) {
		if refusal := decide.RefusalIn(err); refusal != nil && outcomes > 0 {
			return placement.Change{}, &placement.Refusal{Reason: refusal.Reason, Short: refusal.Short,
				Message: "the kubelet picks among devices at random, and with some picks: " + refusal.Message}
		} else if err != nil {
			return placement.Change{}, err
		}
		if outcomes++; outcomes == 1 {
			first = change
		}
		if p.likeliest || outcomes == mostOutcomes {
			break
		}
	}
	if first.Grant == nil {
		return placement.Change{Pod: r.UID, Grant: holdingNothing(r)}, nil
	}
	whole := *first.Grant
	whole.Request, first.Grant = r, &whole
	if p.widest > 0 && explain.Width(s, &whole) > p.widest {
		return placement.Change{}, &placement.Refusal{Reason: placement.TopologyAffinityError, Message: "it would again lie on more nodes than it needs"}
	}
	return first, nil
}

func (p placer) fit(s *placement.State, r *placement.Request) *placement.Refusal {
	if p.allocatable == nil {
		return nil
	}
	var buffer [8]placement.Resource
	for _, resource := range append(r.AppendResources(buffer[:0]), placement.Pods) {
		need, allocatable, requested := r.Effective(resource), p.allocatable[resource], s.Requested(resource)
		free := max(allocatable-requested, 0)
		if need <= free {
			continue
		}
		refusal := &placement.Refusal{Reason: placement.OutOf(resource), Short: []placement.Shortfall{{Resource: resource, Need: need, Free: free}}}
		refusal.Message = fmt.Sprintf("requests %s, but other pods request %s of the %s allocatable",
			resource.Phrase(need), resource.Format(requested), resource.Format(allocatable))
		if allocatable == 0 {
			refusal.Message = fmt.Sprintf("requests %s, and the machine has none", resource.Phrase(need))
		}
		return refusal
	}
	return nil
}
