package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/disruption"
)

// These bound a preemption: the sets of pods that are looked at on one machine, and the
// forecasts after which it settles for the best machine so far.
const (
	mostLooks     = 5000
	mostForecasts = 10_000
)

// preemption is the search for the pods that must go for one to run.
type preemption struct {
	*view
	pod *pod
	// needs selects the pods that it must run beside, and shuns those that can keep it away.
	needs, shuns []labels.Selector
	forecasts    int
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

// bestEvictionLocked returns nil if no judged machine can be made to admit a pod, or one is
// about to. suggested has kube-scheduler's victims for each machine that may be considered.
func (v *view) bestEvictionLocked(whole *corev1.Pod, p *pod, suggested map[string][]types.UID, now time.Time) (best *eviction) {
	search := preemption{view: v, pod: p}
	search.readRelations(whole)
	names := slices.Sorted(maps.Keys(suggested))
	// Room that is being made already must be seen before the search gives up.
	if m := v.nominated[p.uid]; m != nil && slices.Contains(names, m.name) {
		names = slices.Insert(names, 0, m.name)
	}
	for _, name := range names {
		m := v.currentLocked(v.machines[name], now)
		if m == nil || m.outlook == nil || m.node == nil {
			continue
		}
		if next := search.on(m, suggested[name], best); next != nil && (best == nil || next.compare(best) < 0) {
			best = next
		}
		if best != nil && (len(best.victims) == 0 || search.forecasts > mostForecasts) {
			break
		}
	}
	return best
}

func (s *preemption) readRelations(whole *corev1.Pod) {
	add := func(to *[]labels.Selector, selector *metav1.LabelSelector) {
		if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
			*to = append(*to, parsed)
		}
	}
	if affinity := whole.Spec.Affinity; affinity != nil && affinity.PodAffinity != nil {
		for _, term := range affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			add(&s.needs, term.LabelSelector)
		}
	}
	for _, term := range antiAffinityOf(whole) {
		add(&s.shuns, term.LabelSelector)
	}
	for _, constraint := range whole.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			add(&s.shuns, constraint.LabelSelector)
		}
	}
}

func selects(selectors []labels.Selector, p *pod) bool {
	return slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(p.labels) })
}

// clashes reports whether a pod may be in the way by more than its amounts.
func (s *preemption) clashes(other *pod) bool {
	p := s.pod
	return other.repels || selects(s.shuns, other) || p.hostPorts && other.hostPorts || p.deviceClaims && other.deviceClaims ||
		p.namespace == other.namespace && slices.ContainsFunc(p.volumes, func(claim string) bool { return slices.Contains(other.volumes, claim) })
}

// on searches one machine, as far as that can beat an eviction, which may be nil.
func (s *preemption) on(m *machine, suggested []types.UID, toBeat *eviction) *eviction {
	lacks := m.lacks(s.pod)
	gone, forced, others := s.sortOut(m, suggested, lacks)
	ahead := asksOf(m.ahead(s.pod))
	enough := func(set []*pod) bool {
		if !covers(lacks, gone, forced, set) {
			return false
		}
		s.forecasts++
		return m.outlook.FitsWithout(s.pod.ask, grantUIDs(slices.Concat(gone, forced, set)), ahead)
	}
	covering := map[*pod][]*disruption.Budget{}
	for _, p := range slices.Concat(forced, others) {
		covering[p] = disruption.Covering(s.budgets[p.namespace], p.namespace, p.name, p.labels)
	}
	allowed := func(set []*pod) bool {
		return disruption.Allow(slices.Concat(forced, set), func(p *pod) []*disruption.Budget { return covering[p] })
	}
	found := func(set []*pod) *eviction {
		return &eviction{m, slices.SortedFunc(slices.Values(slices.Concat(forced, set)), lesser)}
	}
	if !allowed(nil) {
		return nil
	} else if enough(nil) {
		return found(nil)
	}
	others = slices.DeleteFunc(others, func(p *pod) bool { return !allowed([]*pod{p}) })
	for end, last := range others {
		if toBeat != nil && last.priority > toBeat.highest() {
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

// settlesLocked reports whether a machine that refused a waiting pod may well take it in a moment.
func (v *view) settlesLocked(p *pod, now time.Time) bool {
	w := v.waiting.byPod[p.uid]
	if w == nil || w.refusedBy == nil {
		return false
	}
	for _, m := range v.machines {
		if w.refusedBy.Bit(m.index) == 0 {
			continue
		}
		reason := v.currentLocked(m, now).verdict(p).Reason
		if reason == "" || reason == forecast.Unsettled && len(m.outlook.facts.Since) > 0 {
			return true
		}
	}
	return false
}
