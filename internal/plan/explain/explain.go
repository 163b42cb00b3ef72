// Package explain answers what a decision leaves open, by planning again: what
// would make a refused pod fit, how many more copies fit, and why the kubelet
// refuses what berth admits. It changes no state that it is given, and bounds its
// work by counting trials.
package explain

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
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
	// History, if set, is how the state came about, up to and with the refused pod.
	// A setting is then preferred if it would also have helped from the start.
	History *History
	// Timeout, if set, ends the search for one remedy on a machine where single
	// decisions are slow.
	Timeout time.Duration
	// Work adds up the cost of all trials, in decisions on a small machine.
	Work int
}

// History is a state and the events that followed it.
type History struct {
	Start  *placement.State
	Events []replay.Event
}

// Kind is a way to make a pod fit.
type Kind string

// The kinds, in the order in which they are listed.
const (
	ChooseDevices Kind = "devices"
	AskForLess    Kind = "less"
	RemovePods    Kind = "remove"
	Relax         Kind = "relax"
)

// Remedy is one change with which the pod was seen to be admitted.
type Remedy struct {
	Kind    Kind   `json:"kind"`
	Message string `json:"message"`

	Less     []Reduction `json:"less,omitempty"`
	Remove   []Pod       `json:"remove,omitempty"`
	Settings []Setting   `json:"settings,omitempty"`
}

// Remedies returns the smallest change of each kind that it finds to make a
// refused pod fit. A search that has given up gets none, as every trial might
// take as long, and nor does a pod that already has a grant.
func (p *Planner) Remedies(s *placement.State, r placement.Request, refusal *placement.Refusal) []Remedy {
	if refusal.Reason == placement.SearchLimit || s.Grant(r.UID) != nil {
		return nil
	}
	if p.Audience == Kubelet {
		r = withoutIntent(r)
	}
	var remedies []Remedy
	for _, find := range []func(*search) *Remedy{(*search).choosing, (*search).less, (*search).removal, (*search).relaxation} {
		if remedy := find(&search{p, s, r, refusal, workPerKind, time.Now()}); remedy != nil {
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
	left    int
	began   time.Time
}

func (h *search) exhausted() bool { return h.left <= 0 }

func (h *search) spend(work int) { h.left, h.Work = h.left-work, h.Work+work }

// admits is one trial. Once the work is spent, every trial fails.
func (h *search) admits(s *placement.State, r placement.Request) bool {
	if h.exhausted() {
		return false
	}
	h.spend(trialCost(s, &r))
	change, err := h.Placer.Place(s, r)
	gaveUp := decide.Reason(decide.RefusalIn(err)) == placement.SearchLimit || err == nil && change.Grant.Unproven
	if gaveUp || h.Timeout > 0 && time.Since(h.began) > h.Timeout {
		h.spend(workPerKind)
	}
	return err == nil
}

// trialCost grows with the search, and with the holders that a refusal lists.
func trialCost(s *placement.State, r *placement.Request) int {
	return len(r.Containers)*(1+len(s.Machine().Nodes)/4) + copyCost(s)
}

func copyCost(s *placement.State) int { return int(s.Requested(placement.Pods)) / 16 }

// exceedsTotals reports whether the general fit refuses the pod, whatever is pinned.
func exceedsTotals(s *placement.State, r *placement.Request) bool {
	return s.Fit(r, placement.CPU, placement.Memory) != nil
}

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
