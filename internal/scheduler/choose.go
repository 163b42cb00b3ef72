package scheduler

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
)

// This file picks the one machine, and the devices, for a pod with claims.

const (
	// mostOffers bounds the machines that are looked at for a better place, once the pod has one.
	mostOffers = 32
	// mostSearches bounds the long searches that one filter waits for, and those that it leaves unfinished.
	mostSearches = 3
)

// offer is what a machine would make of a pod and its claims.
type offer struct {
	// choice is nil if kube-scheduler's cannot be told.
	choice  *allocate.Choice
	refusal *placement.Refusal
	// excess is as in a verdict, with the claimed devices.
	excess int
	// search, if not nil, is unfinished, and may find a better offer.
	search *longSearch
}

// choosesJointlyLocked reports whether a pod's devices and CPUs are chosen together on a machine that is current.
func (v *view) choosesJointlyLocked(m *machine) bool {
	return v.claims.allocates && m.outlook != nil && m.object.model.rules.Placement == decide.Joint
}

// chooseLocked returns the devices that a pod would get on any other machine. Its state is nil unless it is judged.
func (v *view) chooseLocked(m *machine, s *placement.State, p *pod) (*allocate.Choice, *placement.Refusal) {
	site, r := v.siteLocked(m), v.claimingLocked(p)
	if s == nil || !v.claims.allocates {
		return site.FirstFit(nil, r, v.claims.books)
	}
	// A kubelet's CPUs do not follow the devices, so the devices follow them.
	nodes := decide.Claimed{}
	if _, g := m.outlook.Judge(p.ask); g != nil {
		for i, c := range g.Request.Containers {
			nodes[c.Name] = decide.Nodes(s, &g.Containers[i])
		}
	}
	return site.Near(nil, r, v.claims.books, nodes)
}

// offerLocked is for a machine that is current. Only claims that berth allocates can make it refuse.
func (v *view) offerLocked(m *machine, p *pod) (o offer) {
	var s *placement.State
	if m.outlook != nil {
		s = m.outlook.Expected()
	}
	ask := *p.ask
	if v.choosesJointlyLocked(m) {
		o = v.searchLocked(m, p)
	} else {
		o.choice, o.refusal = v.chooseLocked(m, s, p)
	}
	switch {
	case o.refusal == nil:
		ask.Claimed = o.choice.Claimed
	case v.claims.allocates:
		return o
	default:
		o.refusal = nil
	}
	if s == nil {
		return o
	}
	verdict, g := m.outlook.Judge(&ask)
	if verdict.Reason == "" && m.crowdsNominees(p) {
		verdict.Reason = promised
	}
	if verdict.Reason != "" {
		return offer{refusal: &placement.Refusal{Reason: verdict.Reason}, search: o.search}
	}
	for i, c := range ask.Request.Containers {
		var nodes idset.Set
		if g != nil {
			nodes = decide.Nodes(s, &g.Containers[i])
		}
		o.excess += max(nodes.Union(ask.Claimed[c.Name]).Len()-1, 0)
	}
	// Room can be lost between an allocation and the pod's return, as in a restart.
	rules := &m.object.model.rules
	if g != nil && rules.Placement == decide.Joint && rules.IsStrict(s, ask.Order) && v.choosesAllLocked(p) {
		if away := v.siteLocked(m).Away(s, g, ask.Claimed); len(away) > 0 {
			return offer{refusal: &placement.Refusal{Reason: placement.TopologyAffinityError, Message: away[0]}, search: o.search}
		}
	}
	return o
}

// choosesAllLocked reports whether none of a pod's claims has, or will have, devices that were not chosen for it.
func (v *view) choosesAllLocked(p *pod) bool {
	return v.claims.allocates && !slices.ContainsFunc(v.claimsOfLocked(p), func(claim *resourceapi.ResourceClaim) bool {
		return claim == nil || claim.Status.Allocation != nil && (allocatedFor(claim) != p.uid || len(claim.Status.ReservedFor) > 0)
	})
}

// mayOffer reports whether a verdict leaves that open. Under restricted, devices on several nodes let a pod be wider.
func (m *machine) mayOffer(p *pod, verdict forecast.Verdict) bool {
	return verdict.Reason == "" || verdict.Reason == placement.TopologyAffinityError &&
		decide.Topology(m.outlook.Expected().Policy(), &p.ask.Request) == placement.TopologyRestricted
}

// takesLocked reports whether a machine that is current would take a pod, claims and all.
func (v *view) takesLocked(m *machine, p *pod) bool {
	if !v.hasClaimsLocked(p) {
		return m.verdict(p).Reason == ""
	}
	if !m.mayOffer(p, m.verdict(p)) {
		return false
	}
	o := v.offerLocked(m, p)
	if o.refusal != nil && o.search != nil {
		o.search.wanted = true
	}
	return o.refusal == nil
}

// filterClaimsLocked passes one machine, and books it and the devices. Otherwise the verdicts say why not.
func (v *view) filterClaimsLocked(whole *corev1.Pod, p *pod, names []string, verdicts []forecast.Verdict, now time.Time, patient bool) (s selection) {
	at := map[string]int{}
	var open []string
	for i, name := range names {
		if v.machineLocked(name).mayOffer(p, verdicts[i]) {
			at[name], open = i, append(open, name)
		}
	}
	open = v.rankLocked(whole, p, open)
	slices.SortStableFunc(open, func(a, b string) int { return cmp.Compare(verdicts[at[a]].Excess, verdicts[at[b]].Excess) })
	var best offer
	looks, limits := 0, 0
	s.refused = map[string]string{}
	for _, name := range open {
		o := offer{refusal: &placement.Refusal{Reason: placement.SearchLimit}}
		if limits < mostSearches {
			o = v.offerLocked(v.machines[name], p)
		} else {
			v.opened[v.machines[name]] = true // It is looked at between calls.
		}
		switch {
		case o.search != nil && patient:
			return selection{search: o.search}
		case o.refusal != nil:
			if verdicts[at[name]].Reason = o.refusal.Reason; o.refusal.Message != "" && len(s.refused) < explained {
				s.refused[name] = "berth: " + o.refusal.Error() + " (on " + name + ")"
			}
			if o.search != nil {
				o.search.wanted = true
				limits++
			}
		case s.passed == nil || o.excess < best.excess:
			best, s.passed = o, []string{name}
		}
		if looks += len(s.passed); looks == mostOffers || s.passed != nil && best.excess == 0 {
			break
		}
	}
	if s.passed == nil {
		return s
	}
	expires := now.Add(holdTime)
	if v.claims.allocates {
		expires = now.Add(bindTime)
	}
	for i := 0; best.choice != nil && i < len(best.choice.Allocations); i++ {
		if a := &best.choice.Allocations[i]; a.New {
			v.claims.expected[a.NamespacedName] = expectation{pod: p.uid, expires: expires}
			v.claims.books.Set(a.NamespacedName, a.AllocationResult)
			s.writes = append(s.writes, write{v.claims.catalog.Claim(a.NamespacedName), a.AllocationResult})
		}
	}
	_, _ = v.bookLocked(p, s.passed[0], now, true) // It has just passed, and its bind checks again.
	if s.refused = nil; !v.claims.allocates {
		s.writes = nil
	}
	return s
}

// claimsFitWithoutLocked keeps pods from being evicted for CPUs beside which no device is free.
func (v *view) claimsFitWithoutLocked(m *machine, p *pod, gone []placement.PodUID) bool {
	if !v.hasClaimsLocked(p) || !v.claims.allocates {
		return true
	}
	s := m.outlook.Expected().Clone()
	for _, uid := range gone {
		forecast.Leave(m.object.model.predictor, s, uid)
	}
	var refusal *placement.Refusal
	if v.choosesJointlyLocked(m) {
		_, refusal, _ = v.siteLocked(m).ChooseBriefly(s, v.claimingLocked(p), v.claims.books) // Nobody is evicted on a doubt.
	} else {
		_, refusal = v.chooseLocked(m, s, p)
	}
	return refusal == nil
}
