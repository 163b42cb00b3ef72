package placement

import (
	"fmt"
	"maps"
	"math"
)

// allocatableTotals works out what a Kubernetes node would report as allocatable.
func (s *State) allocatableTotals() Amounts {
	totals := Amounts{
		CPU:  max(1000*int64(s.machine.CPUs.Len())-s.policy.ReservedMilliCPU, 0),
		Pods: math.MaxInt32,
	}
	if s.policy.MaxPods > 0 {
		totals[Pods] = int64(s.policy.MaxPods)
	}
	var ordinary, huge int64
	for i := range s.machine.Nodes {
		node := &s.machine.Nodes[i]
		if node.MemoryBytes == nil {
			ordinary += UnknownBytes
		} else {
			ordinary += *node.MemoryBytes
		}
		for _, pages := range node.HugePages {
			totals[HugePages(pages.PageBytes)] += pages.PageBytes * pages.Count
			huge += pages.PageBytes * pages.Count
		}
	}
	if s.machine.MemoryBytes != nil {
		ordinary = *s.machine.MemoryBytes
	}
	totals[Memory] = max(ordinary-huge-s.policy.ReservedBytes, 0)
	maps.Copy(totals, s.policy.Counts)
	for resource, stocks := range s.devices.stocks {
		totals[resource] = 0
		for i := range stocks {
			if !stocks[i].Unhealthy {
				totals[resource]++
			}
		}
	}
	return totals
}

func (s *State) bookRequests(r *Request, sign int64) {
	var buffer [8]Resource
	for _, resource := range append(r.AppendResources(buffer[:0]), Pods) {
		if s.requested[resource] += sign * r.Effective(resource); s.requested[resource] == 0 {
			delete(s.requested, resource)
		}
	}
}

// Allocatable returns how much of a resource all pods together may ask for.
func (s *State) Allocatable(resource Resource) int64 {
	amount, limited := s.allocatable[resource]
	if !limited && resource.IsCount() {
		return MaxAmount
	}
	return amount
}

// Requested returns how much of a resource the admitted pods ask for, pinned or not.
func (s *State) Requested(resource Resource) int64 { return s.requested[resource] }

// Fit is the general check that every pod passes, pinned or not: its effective
// request for each of the resources must fit in what other pods leave of the
// allocatable amount. It returns nil, or the refusal for the first that does not.
func (s *State) Fit(r *Request, resources ...Resource) *Refusal {
	old := s.grants[r.UID]
	for _, resource := range resources {
		need, requested := r.Effective(resource), s.requested[resource]
		if old != nil {
			// A pod that does not grow stays, even on a machine that has shrunk.
			had := old.Request.Effective(resource)
			if requested -= had; need <= had {
				continue
			}
		}
		allocatable := s.Allocatable(resource)
		if free := max(allocatable-requested, 0); need > free {
			return &Refusal{
				Reason: OutOf(resource),
				Short:  []Shortfall{{Resource: resource, Need: need, Free: free}},
				Message: fmt.Sprintf("requests %s, but other pods request %s of the %s allocatable",
					resource.Phrase(need), resource.Format(requested), resource.Format(allocatable)),
			}
		}
	}
	return nil
}
