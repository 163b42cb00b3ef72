package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/disruption"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// Defrag is the fewest pods to move off one machine so that a pod fits there.
type Defrag struct {
	Pod string `json:"pod"`
	// Placed is nil if no way was found. Moves are in the order in which they were planned, after it.
	Placed *Placed `json:"placed"`
	Moves  []Move  `json:"moves"`
	// Proven is false if the search gave up, so that fewer moves may do.
	Proven bool `json:"proven"`
	// Leaving has the terminating pods that the plan counts as gone.
	Leaving []string `json:"leaving,omitempty"`
	// Guessed has the machines of the plan that are not known for sure.
	Guessed []string `json:"guessed,omitempty"`
	// Recreate says that the pod is bound for good, so that only a new one could take the room.
	Recreate bool `json:"recreate,omitempty"`
	// Risks word a place that is split or unpinned, and the constraints that bind a pod and were not weighed.
	Risks []string `json:"risks,omitempty"`
	// Obstacles and Staying say why no way was found.
	Obstacles  []Tally               `json:"obstacles,omitempty"`
	Staying    []Staying             `json:"staying,omitempty"`
	NotWeighed []eligible.Constraint `json:"notWeighed"`
}

// Move is a pod to evict, and where its successor would go.
type Move struct {
	Placed
	UID        types.UID             `json:"uid"`
	From       string                `json:"from"`
	NotWeighed []eligible.Constraint `json:"notWeighed,omitempty"`

	pod *Pod
}

// Tie is why a pod may not be moved.
type Tie string

// The ties.
const (
	NoController   Tie = "no controller"
	PerMachine     Tie = "DaemonSet or static pod"
	RunsToEnd      Tie = "runs to completion"
	HigherPriority Tie = "higher priority"
	NoBudget       Tie = "disruption budget"
	AsksToStay     Tie = "annotated not to be evicted"
)

// Staying is the pods in the way that one tie holds.
type Staying struct {
	Tie  Tie      `json:"tie"`
	Pods []string `json:"pods"`
}

// The obstacles on a machine, beside selectors and taints.
const (
	TooSmall    placement.Reason = "TooSmall"
	PodsStay    placement.Reason = "PodsStay"
	NowhereToGo placement.Reason = "NowhereToGo"
)

// Defrag takes a pod that does not run.
func (c *Cluster) Defrag(a *Arrival) (*Defrag, error) {
	switch {
	case a.unreadable != nil:
		return nil, fmt.Errorf("berth cannot read %s: %w", a, a.unreadable)
	case a.DeletionTimestamp != nil:
		return nil, fmt.Errorf("%s is terminating, and needs no room", a)
	case a.refusedOtherwise():
		return nil, fmt.Errorf("%s was refused for something that berth does not model (%s), so moves may not help", a, a.Status.Reason)
	case c.snapshot.BudgetsUnknown:
		return nil, errors.New("the disruption budgets are not known, so no pod can safely be moved")
	}
	priority, err := c.priorityOf(a)
	if err != nil {
		return nil, err
	}
	next, leaving := c.withoutLeaving(a)
	d := &Defrag{Pod: a.String(), Moves: []Move{}, Proven: true, NotWeighed: a.unweighed()}
	machines := next.eligibleFor(a)
	// A worse place is looked for only if no moves give a better one.
	for worst, m := asDue, best(machines, a); ; worst++ {
		s := newSearch(next, a, worst)
		if d.Obstacles, d.Staying = nil, nil; m != nil && s.takes(m.judge(a)) {
			v, change := m.offer(m.State, a)
			d.Placed = new(m.placed(change.Grant, v.grade))
		} else {
			next.move(s, machines, priority, d)
		}
		if d.Placed != nil {
			break
		} else if !s.picky.Load() {
			return d, nil
		}
	}
	d.Recreate = a.Spec.NodeName != "" && (a.Status.Phase == corev1.PodFailed || a.Spec.NodeName != d.Placed.Machine)
	if d.Placed.Trouble != "" {
		d.Risks = append(d.Risks, fmt.Sprintf("%s would be %s", a, d.Placed.Trouble))
	}
	involved := []string{d.Placed.Machine}
	c.weigh(d, &a.Pod, d.Placed.Machine)
	for _, move := range d.Moves {
		involved = append(involved, move.Machine)
		c.weigh(d, move.pod, move.Machine)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(involved))) {
		d.Leaving = append(d.Leaving, leaving[name]...)
	}
	d.Guessed = slices.Compact(slices.Sorted(slices.Values(d.Guessed)))
	return d, nil
}

// weigh notes what may keep a pod from the machine that the plan has for it.
func (c *Cluster) weigh(d *Defrag, p *Pod, machine string) {
	if c.byName[machine].guessedFor(p) {
		d.Guessed = append(d.Guessed, machine)
	}
	binding := eligible.Binding(&p.Spec)
	if slices.ContainsFunc(c.Pods, func(other *Pod) bool {
		return other.Pod != p.Pod && other.Status.Phase != corev1.PodFailed && eligible.Repels(other.Pod, p.Pod)
	}) {
		binding = append(binding, eligible.Repelled)
	}
	if len(binding) > 0 {
		d.Risks = append(d.Risks, fmt.Sprintf("%s is bound by %s", p, phrase.Join(binding, ", ")))
	}
}

// Objection returns why the moves are not to be made, or nil. force overrules only the risks.
func (d *Defrag) Objection(force bool) error {
	switch {
	case len(d.Moves) == 0:
	case d.Recreate:
		return fmt.Errorf("%s will not itself come to take the room; name the successor that waits, or give its manifest with -f", d.Pod)
	case len(d.Guessed) > 0:
		return fmt.Errorf("the plan rests on a guess at %s", phrase.Join(d.Guessed, ", "))
	case len(d.Risks) > 0 && !force:
		return fmt.Errorf("%s; --force overrules that", strings.Join(d.Risks, "; "))
	}
	return nil
}

func (c *Cluster) priorityOf(a *Arrival) (int32, error) {
	if a.Spec.Priority != nil {
		return *a.Spec.Priority, nil
	}
	name := a.Spec.PriorityClassName
	if i := slices.IndexFunc(c.snapshot.Classes, func(class *schedulingv1.PriorityClass) bool {
		return class.Name == name || name == "" && class.GlobalDefault
	}); i >= 0 {
		return c.snapshot.Classes[i].Value, nil
	} else if name != "" {
		return 0, fmt.Errorf("no PriorityClass %.80q is known; give the pod spec.priority instead", name)
	}
	return 0, nil
}

// withoutLeaving also leaves out the pod itself, as one that is stuck counts on its machine.
func (c *Cluster) withoutLeaving(a *Arrival) (next *Cluster, leaving map[string][]string) {
	next, leaving = c.fork(), map[string][]string{}
	for _, m := range next.Machines {
		gone := func(p *Pod) bool { return p.DeletionTimestamp != nil || p.Pod == a.Pod.Pod }
		if !slices.ContainsFunc(m.pods, gone) {
			continue
		}
		s := m.State.Clone()
		for _, p := range m.pods {
			if gone(p) {
				m.release(s, p.uid())
			}
			if p.DeletionTimestamp != nil {
				leaving[m.Name] = append(leaving[m.Name], p.String())
			}
		}
		m.setState(s)
		m.pods = slices.DeleteFunc(slices.Clone(m.pods), gone)
	}
	return next, leaving
}

func (c *Cluster) move(s *search, machines []*Machine, priority int32, d *Defrag) {
	budgets := map[string][]*disruption.Budget{}
	for _, pdb := range c.snapshot.Budgets {
		budgets[pdb.Namespace] = append(budgets[pdb.Namespace], disruption.Read(pdb))
	}
	sites := make([]*site, len(machines))
	c.each(machines, func(i int, m *Machine) { sites[i] = s.newSite(m, priority, budgets) })
	found, proven := s.run(slices.DeleteFunc(slices.Clone(sites), func(at *site) bool { return at.obstacle != NowhereToGo }))
	if d.Proven = d.Proven && proven; found != nil {
		d.Placed, d.Moves = &found.placed, found.moves
		return
	}
	for _, at := range sites {
		d.Obstacles = tally(d.Obstacles, &placement.Refusal{Reason: at.obstacle}, at.Name)
		for _, stays := range at.staying {
			i := slices.IndexFunc(d.Staying, func(other Staying) bool { return other.Tie == stays.Tie })
			if i < 0 {
				i, d.Staying = len(d.Staying), append(d.Staying, Staying{Tie: stays.Tie})
			}
			d.Staying[i].Pods = append(d.Staying[i].Pods, stays.Pods...)
		}
	}
	for _, m := range c.Machines {
		if bar := s.arrival.rules.Bar(m.Node); bar != nil {
			d.Obstacles = tally(d.Obstacles, bar, m.Name)
		}
	}
}

// site is a machine on which room might be made.
type site struct {
	*Machine
	// obstacle is what to report if no way is found.
	obstacle placement.Reason
	staying  []Staying
	// movable has those that hold something first, and holders counts them.
	movable []*mover
	holders int
	// bare lacks the movable pods that hold nothing, and so tells whether a set of holders is enough but for the totals.
	bare     *placement.State
	suffices map[string]bool
	// promising is set once some set of holders suffices.
	promising bool
}

// mover is a pod that may be moved.
type mover struct {
	*Pod
	index int
	holds bool
	// bound is 1 for a pod with a binding constraint that is not weighed.
	bound    int
	priority int32
	budgets  []*disruption.Budget
	// again and grade, which it must keep, are set when it is first wanted elsewhere.
	again *Arrival
	grade grade
	homes []*Machine
}

func (s *search) newSite(m *Machine, priority int32, budgets map[string][]*disruption.Budget) *site {
	a, at := s.arrival, &site{Machine: m, obstacle: NowhereToGo, suffices: map[string]bool{}}
	if v, _ := m.offer(m.idle, a); !s.takes(v) {
		if at.obstacle = TooSmall; v.reason == PolicyUnknown {
			at.obstacle = PolicyUnknown
		}
		return at
	}
	emptied := m.State.Clone()
	at.bare = m.State.Clone()
	var holders, others []*mover
	for _, p := range m.pods {
		pod := &mover{Pod: p, holds: decide.HoldsAny(m.State.Grant(p.uid())) || p.request.Claims != nil, priority: scheduling.PodPriority(p.Pod)}
		pod.budgets = disruption.Covering(budgets[p.Namespace], p.Namespace, p.Name, labels.Set(p.Labels))
		if tie := pod.tie(priority); tie != "" {
			if pod.holds || p.request.Effective(placement.CPU) >= 1000 {
				at.staying = append(at.staying, Staying{tie, []string{p.String()}})
			}
			continue
		}
		if m.release(emptied, p.uid()); pod.holds {
			holders = append(holders, pod)
		} else {
			others = append(others, pod)
			m.release(at.bare, p.uid())
		}
	}
	at.holders = len(holders)
	at.movable = append(holders, others...)
	for i, pod := range at.movable {
		pod.index, pod.bound = i, min(len(eligible.Binding(&pod.Spec)), 1)
	}
	if v, _ := m.offer(emptied, a); !s.takes(v) {
		at.obstacle = PodsStay
	}
	v, _ := m.offer(at.bare, a)
	at.promising = s.takes(v)
	return at
}

func (p *mover) tie(priority int32) Tie {
	owner := metav1.GetControllerOf(p)
	switch {
	case p.Annotations[corev1.MirrorPodAnnotationKey] != "" || owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node"):
		return PerMachine
	case owner == nil:
		return NoController
	case owner.Kind == "Job" || p.Spec.RestartPolicy == corev1.RestartPolicyNever || p.Spec.RestartPolicy == corev1.RestartPolicyOnFailure:
		return RunsToEnd
	case p.priority > priority:
		return HigherPriority
	// The API server evicts no pod that has two budgets.
	case len(p.budgets) > 1 || !allowed([]*mover{p}):
		return NoBudget
	}
	for key, value := range snapshot.StayAnnotations {
		if p.Annotations[key] == value {
			return AsksToStay
		}
	}
	return ""
}

func allowed(set []*mover) bool {
	return disruption.Allow(set, func(p *mover) []*disruption.Budget { return p.budgets })
}

// cost ranks sets of one size: the fewer bound pods, then the lower priority, and then the fewer CPUs, the better.
type cost struct {
	bound    int
	priority int32
	cpu      int64
}

func costOf(set ...*mover) cost {
	c := cost{priority: set[0].priority}
	for _, p := range set {
		c = cost{c.bound + p.bound, max(c.priority, p.priority), c.cpu + p.request.Effective(placement.CPU)}
	}
	return c
}

func (c cost) compare(other cost) int {
	return cmp.Or(cmp.Compare(c.bound, other.bound), cmp.Compare(c.priority, other.priority), cmp.Compare(c.cpu, other.cpu))
}
