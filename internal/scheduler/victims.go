package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/k8s/disruption"
)

// These bound a search. A step is a look at one set of pods, which a forecast far outweighs.
const (
	mostLooks     = 5000
	mostSteps     = 200_000
	forecastSteps = 20
)

// preemption is the search for the pods that must go for one to run.
type preemption struct {
	*view
	pod *pod
	// needs selects the pods that it must run beside, and shuns those that can keep it away.
	needs, shuns []relation
	steps        int
}

// eviction is the pods to end on a machine. With none, those that are leaving make room.
type eviction struct {
	machine *machine
	// victims has the highest priority last.
	victims []*pod
}

// compare puts first the eviction whose highest victim is lowest, then the one with fewest, as kube-scheduler does.
func (e *eviction) compare(other *eviction) int {
	if len(e.victims) == 0 || len(other.victims) == 0 {
		return cmp.Compare(len(e.victims), len(other.victims))
	}
	sum := func(pods []*pod) (priorities int64) {
		for _, p := range pods {
			priorities += int64(p.priority)
		}
		return priorities
	}
	return cmp.Or(cmp.Compare(e.highest(), other.highest()), cmp.Compare(len(e.victims), len(other.victims)), cmp.Compare(sum(e.victims), sum(other.victims)))
}

func (e *eviction) highest() int32 { return e.victims[len(e.victims)-1].priority }

func newPreemption(v *view, whole *corev1.Pod, p *pod) *preemption {
	s := &preemption{view: v, pod: p, shuns: slices.Clip(p.repels)}
	if affinity := whole.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		s.needs = relationsOf(p.namespace, affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	for _, constraint := range whole.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			s.shuns = append(s.shuns, relationsOf(p.namespace, []corev1.PodAffinityTerm{{LabelSelector: constraint.LabelSelector}})...)
		}
	}
	return s
}

// bestLocked returns nil if it finds no judged machine that can be made to admit the pod.
// suggested has kube-scheduler's victims, if any, for each machine that may be considered.
// A search that runs out of steps has the next go on from there.
func (s *preemption) bestLocked(suggested map[string][]types.UID, now time.Time) (best *eviction) {
	s.unbookLocked(s.pod.uid)
	// Room may be opening on a machine that kube-scheduler does not offer.
	if m := s.currentLocked(s.nominated[s.pod.uid], now); m.canLose(s.pod) && len(m.leavingFor(s.pod)) > 0 {
		if opening := s.on(m, suggested[m.name], nil, now); opening != nil && len(opening.victims) == 0 {
			return opening
		}
	}
	names := slices.Sorted(maps.Keys(suggested))
	from, _ := slices.BinarySearch(names, s.searched)
	for _, name := range slices.Concat(names[from:], names[:from]) {
		if s.steps > mostSteps {
			s.searched = name
			break
		}
		m := s.currentLocked(s.machines[name], now)
		if !m.canLose(s.pod) {
			continue
		}
		if next := s.on(m, suggested[name], best, now); next != nil && (best == nil || next.compare(best) < 0) {
			best = next
		}
		if best != nil && len(best.victims) == 0 {
			break
		}
	}
	return best
}

// canLose reports whether a machine, which may be nil, is judged and has a pod of lower priority than one.
func (m *machine) canLose(to *pod) bool {
	if m == nil || m.outlook == nil || m.node == nil {
		return false
	}
	for _, p := range m.pods {
		if p.priority < to.priority {
			return true
		}
	}
	return false
}

// clashes reports whether a pod may be in the way by more than its amounts.
func (s *preemption) clashes(other *pod) bool {
	p := s.pod
	return selects(other.repels, p) || selects(s.shuns, other) || share(p.hostPorts, other.hostPorts) ||
		p.namespace == other.namespace && share(p.volumes, other.volumes)
}

func share[T comparable](some, others []T) bool {
	return slices.ContainsFunc(some, func(item T) bool { return slices.Contains(others, item) })
}

// on searches one machine, as far as that can beat an eviction, which may be nil.
func (s *preemption) on(m *machine, suggested []types.UID, toBeat *eviction, now time.Time) *eviction {
	lacks := m.lacks(s.pod)
	gone, forced, others := s.sortOut(m, suggested, lacks)
	ahead := asksOf(m.ahead(s.pod))
	suffices := func(set, hopedOf []*pod) bool {
		if !covers(lacks, gone, forced, set) {
			return false
		}
		s.steps += forecastSteps
		leavers := grantUIDs(slices.Concat(gone, forced, set))
		theirs := slices.DeleteFunc(slices.Clone(set), func(p *pod) bool { return !slices.Contains(suggested, p.uid) })
		m := m.relievedOf(slices.Concat(hopedOf, forced, theirs))
		return m.outlook.FitsWithout(s.pod.ask, leavers, ahead) && s.claimsFitWithoutLocked(m, s.pod, leavers)
	}
	// One that is stuck must not keep the pod from other machines.
	soonGone := slices.DeleteFunc(slices.Clone(gone), func(p *pod) bool { return p.terminating && now.Sub(p.graceEnds) > settleTime })
	enough := func(set []*pod) bool { return suffices(set, soonGone) }
	covering := map[*pod][]*disruption.Budget{}
	for _, p := range slices.Concat(forced, others) {
		covering[p] = disruption.Covering(s.budgets[p.namespace], p.namespace, p.name, p.labels)
	}
	allowed := func(set []*pod) bool {
		s.steps++
		return disruption.Allow(slices.Concat(forced, set), func(p *pod) []*disruption.Budget { return covering[p] })
	}
	found := func(set []*pod) *eviction {
		// What the leaving pods free will soon be known, so nobody else goes on a guess at it.
		if len(soonGone) > 0 && !suffices(set, nil) {
			return &eviction{machine: m}
		}
		return &eviction{m, slices.SortedFunc(slices.Values(slices.Concat(forced, set)), lesser)}
	}
	if !allowed(nil) {
		return nil
	} else if enough(nil) {
		return found(nil)
	}
	others = slices.DeleteFunc(others, func(p *pod) bool { return !allowed([]*pod{p}) })
	for end, last := range others {
		if toBeat != nil && last.priority > toBeat.highest() || s.steps > 2*mostSteps {
			break
		}
		if end+1 < len(others) && others[end+1].priority == last.priority {
			continue
		}
		if set := fewestOf(fewest.Search[*pod]{Items: others[:end+1], Enough: enough, Allowed: allowed, Looks: mostLooks}); set != nil {
			return found(set)
		}
	}
	return nil
}

// fewestOf takes small pods if it can show that no fewer would do, and else tries the largest too.
func fewestOf(search fewest.Search[*pod]) []*pod {
	set, proven := search.Find()
	if proven {
		return set
	}
	search.Items, search.Looks = slices.Clone(search.Items), 1
	slices.Reverse(search.Items)
	if large, _ := search.Find(); large != nil && (set == nil || len(large) < len(set)) {
		return large
	}
	return set
}

// sortOut divides the pods of lower priority into those that are leaving anyway, those of
// kube-scheduler's victims that must go whatever else does, and the others that could help.
func (s *preemption) sortOut(m *machine, suggested []types.UID, lacks []total) (gone, forced, others []*pod) {
	var theirs []*pod
	for _, uid := range suggested {
		if p := m.pods[uid]; p != nil {
			theirs = append(theirs, p)
		}
	}
	for uid, p := range m.pods {
		_, evicted := s.evicted[uid]
		_, spared := s.spared[uid]
		at := slices.Index(theirs, p)
		switch {
		case p.priority >= s.pod.priority || p.mirror:
		case p.terminating || evicted:
			gone = append(gone, p)
		// It reprieves all that it can, so a victim that the totals can do without has another cause.
		case at >= 0 && (s.clashes(p) || len(lacks) > 0 && covers(lacks, theirs[:at], theirs[at+1:])):
			forced = append(forced, p)
		case !spared && !selects(s.needs, p) && (len(lacks) > 0 || m.residents[uid] != nil):
			others = append(others, p)
		}
	}
	// With nothing lacking, every one of its victims has another cause.
	if len(lacks) == 0 {
		isTheirs := func(p *pod) bool { return slices.Contains(theirs, p) }
		forced = slices.DeleteFunc(slices.Clone(theirs), func(p *pod) bool { return slices.Contains(gone, p) })
		others = slices.DeleteFunc(others, isTheirs)
	}
	slices.SortFunc(others, lesser)
	return gone, forced, others
}

// lesser puts first the better victim: of lower priority, then smaller, then younger.
func lesser(p, q *pod) int {
	size := func(resource corev1.ResourceName) int {
		return cmp.Compare(amountOf(p.totals, resource), amountOf(q.totals, resource))
	}
	return cmp.Or(cmp.Compare(p.priority, q.priority), size(corev1.ResourceCPU), size(corev1.ResourceMemory), outranks(q, p))
}

// lacks returns by how much the machine's totals fall short for a pod.
func (m *machine) lacks(p *pod) (lacks []total) {
	ahead := m.ahead(p)
	for _, allocatable := range m.node.allocatable {
		need := amountOf(p.totals, allocatable.resource)
		if need == 0 {
			continue
		}
		for other := range m.occupants {
			need += amountOf(other.totals, allocatable.resource)
		}
		for _, other := range ahead {
			need += amountOf(other.totals, allocatable.resource)
		}
		if need > allocatable.amount {
			lacks = append(lacks, total{allocatable.resource, need - allocatable.amount})
		}
	}
	return lacks
}

// covers reports whether some sets of pods together have what is lacking.
func covers(lacks []total, sets ...[]*pod) bool {
	for _, lack := range lacks {
		for _, set := range sets {
			for _, p := range set {
				lack.amount -= amountOf(p.totals, lack.resource)
			}
		}
		if lack.amount > 0 {
			return false
		}
	}
	return true
}
