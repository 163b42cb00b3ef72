package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/placement"
)

// promised is the reason for room that belongs to a pod for which others were preempted.
const promised placement.Reason = "RoomPromised"

// explained is for how many machines a refusal has its numbers. An event holds 1,024 bytes.
const explained = 2

// passage is a pod between its filter and its bind.
type passage struct {
	pod *pod
	at  time.Time
	// sentBack is set if its claims were allocated, and it has to try again.
	sentBack bool
}

// selection is the answer to a filter.
type selection struct {
	passed []string
	// refused says why, for every machine, if none has passed.
	refused map[string]string
	// contested is set if the pod is about to take room that the next one must know of.
	contested bool
	// asked counts the verdicts that were not known.
	asked int
	// writes are the allocations to make or withdraw.
	writes []write
	// awaited is a shared claim that a refusal would make kube-scheduler free.
	awaited *resourceapi.ResourceClaim
	// search, if not nil, is to be finished first. Nothing has been decided then.
	search *longSearch
}

// filterLocked passes those of some machines that will admit a pod. If patient, it may ask for a search instead.
func (v *view) filterLocked(whole *corev1.Pod, p *pod, names []string, now time.Time, patient bool) (s selection) {
	v.unbookLocked(p.uid)
	v.waiting.remove(p.uid)
	v.passed[p.uid] = &passage{pod: p, at: now}
	if p.ask == nil {
		return selection{passed: names}
	}
	v.rehearsal.met(p, now)
	machines := make([]*machine, len(names))
	for i, name := range names {
		machines[i] = v.currentLocked(v.machines[name], now)
	}
	s.asked = learn(machines, p.ask)
	verdicts := make([]forecast.Verdict, len(names))
	for i, m := range machines {
		verdicts[i] = m.verdict(p)
	}
	s.passed = make([]string, 0, len(names))
	for i := range forecast.Sift(verdicts) {
		s.passed = append(s.passed, names[i])
		s.contested = s.contested || verdicts[i].Topology != ""
	}
	// Where a pod would hold nothing, and berth has no devices to choose, kube-scheduler's scores decide.
	if v.hasClaimsLocked(p) && (s.contested || len(s.passed) == 0 || v.claims.allocates && (!v.isAllocatedLocked(p) || len(v.unreservedLocked(p)) > 0)) {
		asked := s.asked
		s = v.filterClaimsLocked(whole, p, names, verdicts, now, patient)
		if s.asked = asked; s.search != nil {
			return s
		}
		v.passed[p.uid].sentBack = len(s.writes) > 0
		for i, name := range names {
			machines[i] = v.machines[name]
		}
	}
	if len(s.passed) == 0 {
		delete(v.passed, p.uid)
		if s.writes, s.awaited = v.withdrawalsLocked(p); s.awaited != nil {
			s.refused = nil
			return s
		}
		v.waiting.add(p, machines, now)
		refused := explain(p, machines, verdicts)
		maps.Copy(refused, s.refused)
		s.passed, s.refused = []string{}, refused
	} else if s.contested && v.bindsLateLocked(p) {
		s.passed, s.contested = []string{v.holdLocked(whole, p, s.passed, now)}, false
	}
	return s
}

// verdict is for a machine that is current, or nil.
func (m *machine) verdict(p *pod) forecast.Verdict {
	if m == nil || m.outlook == nil {
		return forecast.Verdict{}
	}
	verdict := m.outlook.verdict(p.ask)
	if verdict.Reason == "" && m.crowdsNominees(p) {
		return forecast.Verdict{Reason: promised}
	}
	return verdict
}

// gives reports whether a pod would get anything of its own on a machine, which may be nil.
func (m *machine) gives(p *pod) bool {
	return m != nil && m.outlook != nil && m.object.model.rules.Holds(m.object.held, &p.ask.Request)
}

var meanings = map[placement.Reason]string{
	forecast.Unsettled:     "it fits only if earlier pods are admitted or freed in the right order, so it waits for them",
	forecast.DeviceLottery: "it fits with only some of the devices among which the kubelet picks at random",
	forecast.Unreadable:    "its request is beyond what berth can judge",
	promised:               "the room is kept for another pod",
}

// explain gives numbers for the machines with most free CPUs. kube-scheduler counts the
// machines that have equal texts, so the others have only their reason.
func explain(p *pod, machines []*machine, verdicts []forecast.Verdict) map[string]string {
	refused := make(map[string]string, len(machines))
	texts := map[placement.Reason]string{}
	type roomy struct {
		*machine
		cpus int
	}
	var numbered []roomy
	for i, m := range machines {
		reason := verdicts[i].Reason
		if texts[reason] == "" {
			if texts[reason] = "berth: " + string(reason); meanings[reason] != "" {
				texts[reason] += ": " + meanings[reason]
			}
		}
		if refused[m.name] = texts[reason]; meanings[reason] == "" && m.outlook != nil {
			s := m.outlook.Expected()
			numbered = append(numbered, roomy{m, s.GrantableCPUs().Len() - s.HeldCPUs().Len()})
		}
	}
	for range min(explained, len(numbered)) {
		m := slices.MinFunc(numbered, func(a, b roomy) int { return cmp.Or(cmp.Compare(b.cpus, a.cpus), cmp.Compare(a.name, b.name)) })
		numbered = slices.DeleteFunc(numbered, func(other roomy) bool { return other == m })
		if err := m.outlook.Explain(m.object.model.rules.Explainer(), p.ask); err != nil {
			refused[m.name] = "berth: " + err.Error() + " (on " + m.name + ")"
		}
	}
	return refused
}
