// Package explain answers what a decision leaves open, by planning again: what
// would make a refused pod fit, how many more copies fit, and why the kubelet
// refuses what berth admits. It changes no state that it is given, and bounds its
// work by counting trials.
package explain

import (
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
)

// Audience says who decides, and so which settings there are and how they are spelt.
type Audience uint8

// The audiences.
const (
	// Pods are placed by the joint placement.
	Pods Audience = iota
	// Jobs are those of `berth run`, which have flags in place of annotations.
	Jobs
	// Kubelet is for pods under the kubelet placement.
	Kubelet
)

// Planner finds remedies. It is not safe for concurrent use.
type Planner struct {
	Placer   placement.Placer
	Audience Audience
	// Discreet advises the removal only of pods in the refused one's namespace.
	Discreet bool
	// Replicas is nil for a pod that stands alone, on one machine.
	Replicas *Replicas
	// Declared is the count of replicas in a manifest, if one field of it sets that.
	Declared int
	// KeepsCount rules out fewer replicas or ranks, and StaysPinned rules out no pinning.
	KeepsCount, StaysPinned bool
	// IsSibling, if set, knows the pods of the refused one's controller, which would bring back any that is removed.
	IsSibling func(placement.PodUID) bool
	// Isolated has the CPUs that a request's AllowedCPUs would gain if it asked for isolated ones.
	Isolated idset.Set
	// History, if set, is how the state came about, up to and with the refused pod.
	// A setting is then preferred if it would also have helped from the start.
	History *History
	// Timeout, if set, ends the search for one remedy on a machine where single
	// decisions are slow.
	Timeout time.Duration
	// Work adds up the cost of all trials, in decisions on a small machine.
	Work int
}

// History is a state and the events that followed it. The zero value is one that is too long or wide to replay.
type History struct {
	Start  *placement.State
	Events []replay.Event
}

// Kind is a way to make a pod fit.
type Kind string

// The kinds, in the order in which they are listed.
const (
	ChooseDevices Kind = "devices"
	Recreate      Kind = "recreate"
	RunFewer      Kind = "fewer"
	AskForLess    Kind = "less"
	Isolate       Kind = "isolate"
	AskForMore    Kind = "more"
	RemovePods    Kind = "remove"
	Relax         Kind = "relax"
)

// Remedy is one change with which the pod was seen to be admitted.
type Remedy struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`
	// Replicas counts the pods that were seen to fit together, if there are several.
	Replicas int `json:"replicas,omitempty"`
	// Fewer counts the pods to do without.
	Fewer int `json:"fewer,omitempty"`

	Less     []Reduction `json:"less,omitempty"`
	More     []Increase  `json:"more,omitempty"`
	Remove   []Pod       `json:"remove,omitempty"`
	Settings []Setting   `json:"settings,omitempty"`
}

// Remedies returns the smallest change of each kind that it finds to make a
// refused pod fit. A search that has given up gets none, as every trial might
// take as long, and nor does a pod that has a grant or fits by now.
func (p *Planner) Remedies(s *placement.State, r placement.Request, refusal *placement.Refusal) []Remedy {
	if refusal.Reason == placement.SearchLimit || s.Grant(r.UID) != nil {
		return nil
	}
	if p.Audience == Kubelet {
		r = withoutIntent(r)
	}
	var remedies []Remedy
	fresh := p.newSearch(s, r, refusal)
	finders := []func(*search) *Remedy{
		(*search).choosing, (*search).scalingDown, (*search).less, (*search).isolation, (*search).more, (*search).removal, (*search).relaxation,
	}
	// Any edit would seem to help if none is needed.
	if h := fresh; h.admitsAll(h.anew, r) {
		if h.replicas == 1 {
			return nil
		}
		finders = []func(*search) *Remedy{(*search).choosing, (*search).recreation, (*search).removal}
	}
	for _, find := range finders {
		h := fresh
		h.began = time.Now()
		if remedy := find(&h); remedy != nil {
			h.left, h.began = workPerKind, time.Now()
			if local := remedy.Kind == ChooseDevices || remedy.Kind == RemovePods; local && !h.admitsAll(h.elsewhere, r) {
				remedy.Message += " (for this machine's replicas only)"
			} else if left := h.replicas - remedy.Fewer; left > 1 {
				remedy.Replicas = left
			}
			fresh.canScaleDown = fresh.canScaleDown || remedy.Kind == RunFewer
			remedies = append(remedies, *remedy)
		}
	}
	return remedies
}

// workPerKind bounds the search for one remedy.
const workPerKind = 6000

// search is the hunt for one remedy.
type search struct {
	*Planner
	state   *placement.State
	request placement.Request
	refusal *placement.Refusal
	// waiting are the replicas that have no place. An edit of their template is tried on anew, which has all of them.
	waiting, anew Replicas
	// replicas counts all, and here those of waiting that are left to this machine. elsewhere has the rest of them.
	replicas, here int
	elsewhere      Replicas
	canScaleDown   bool
	// owed is work that is too little to have been taken from left.
	left, owed int
	began      time.Time
}

func (p *Planner) newSearch(s *placement.State, r placement.Request, refusal *placement.Refusal) search {
	all := Replicas{Hosts: []Host{{State: s, Placer: p.Placer, Bound: 1}}}
	if p.Replicas != nil {
		p.Work += len(p.Replicas.Hosts) / 16
		all = p.Replicas.likeliest(s, &r)
	}
	h := search{Planner: p, state: s, request: r, refusal: refusal, replicas: all.count(), left: workPerKind, began: time.Now()}
	h.waiting, h.anew = all.split()
	for _, host := range h.waiting.Hosts {
		// It was copied, and its replicas released.
		p.Work += (len(host.Pods) + 1) / 2
		if host.State == s {
			h.here = host.Bound
		} else {
			h.elsewhere.Hosts = append(h.elsewhere.Hosts, host)
		}
	}
	// If the pod could have gone anywhere, no other machine has room for its like.
	if h.here == 0 {
		h.here = h.waiting.Unbound
	} else {
		h.elsewhere.Unbound = h.waiting.Unbound
	}
	return h
}

func (h *search) exhausted() bool { return h.left <= 0 }

func (h *search) spend(work int) { h.left, h.Work = h.left-work, h.Work+work }

// admits is a trial of a change to this machine alone.
func (h *search) admits(s *placement.State, r placement.Request) bool {
	return h.admitsAll(Replicas{Hosts: []Host{{State: s, Placer: h.Placer, Bound: h.here}}}, r)
}

// trialCost grows with the search, and with the holders that a refusal lists.
func trialCost(s *placement.State, r *placement.Request) int { return searchCost(s, r) + copyCost(s) }

func searchCost(s *placement.State, r *placement.Request) int {
	return len(r.Containers) * (1 + len(s.Machine().Nodes)/4)
}

func copyCost(s *placement.State) int { return int(s.Requested(placement.Pods)) / 16 }

func withoutIntent(r placement.Request) placement.Request {
	r.Intent = placement.Intent{}
	return withPinning(r, "")
}

func withPinning(r placement.Request, pinning placement.Pinning) placement.Request {
	r.Containers = slices.Clone(r.Containers)
	for i := range r.Containers {
		r.Containers[i].Pinning = pinning
	}
	return r
}
