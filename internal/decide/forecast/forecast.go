// Package forecast judges a pod for a machine that has yet to answer earlier ones. A
// kubelet admits a batch by age, frees a terminating pod at a time of its own, and picks
// among devices at random. So a pod is sent only if all are admitted however that goes.
// It is pure, as package decide is.
package forecast

import (
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// Event is a pod that was sent to the machine, or else one that has left it.
type Event struct {
	Sent *Pod
	Left placement.PodUID
}

// Outlook is a machine as it will be. It does not change, and is safe for concurrent use.
type Outlook struct {
	predictor *decide.Predictor
	// start is certain. The pods that are coming lead from it to expected, if all goes in order.
	start, expected *placement.State
	coming          []*Pod
	going           []step
	// sure is set unless a coming pod may take another's room.
	sure    bool
	refused []placement.PodUID
}

// Facts are what an Outlook is made from.
type Facts struct {
	// Held is what the machine is known to have. It is not changed.
	Held *placement.State
	// Since is what has happened after that, in order.
	Since []Event
	// Terminating pods leave at any time, and Finishing ones, such as a Job's, may.
	Terminating, Finishing []placement.PodUID
	// AsPromised expects each pod just where it was promised, as no report will say otherwise.
	AsPromised bool
}

// New works out what follows from the facts.
func New(p *decide.Predictor, facts Facts) *Outlook {
	o := &Outlook{predictor: p, start: facts.Held, expected: facts.Held, sure: true}
	if len(facts.Since) > 0 {
		o.expected = facts.Held.Clone()
	}
	leavers := slices.Clone(facts.Terminating)
	for _, event := range facts.Since {
		if event.Sent == nil {
			leavers = append(leavers, event.Left)
			step{event.Left, leave}.take(p, o.expected)
			continue
		}
		admitted := o.expect(event.Sent, facts.AsPromised)
		if !admitted {
			o.refused = append(o.refused, event.Sent.Request.UID)
		}
		// Under serve a refused pod stays, for hours perhaps. A kubelet soon says how it went.
		if admitted || p.Placement() == decide.Kubelet && event.Sent.Promise != nil {
			o.coming = append(o.coming, event.Sent)
			o.sure = o.sure && p.IsSure(&event.Sent.Order)
		}
	}
	if o.sure {
		o.start, o.coming = o.expected, nil
	}
	// More room harms a pod only by way of where an earlier one lands.
	if len(o.coming) > 0 {
		leavers = append(leavers, facts.Finishing...)
	}
	for _, uid := range leavers {
		o.going = append(o.going, step{uid, leave})
	}
	return o
}

func (o *Outlook) expect(pod *Pod, asPromised bool) bool {
	if asPromised && o.predictor.Recall(o.expected, pod.Order) {
		return Recount(o.predictor, o.expected)
	}
	return Admit(o.predictor, o.expected, pod)
}

// Admit applies a pod's likeliest outcome, and reports whether that admits it.
func Admit(p *decide.Predictor, s *placement.State, pod *Pod) bool {
	change, err := likeliest(p, s, pod)
	return err == nil && s.Apply(change) == nil
}

// Recount brings a kubelet's account of memory into line with grants that were recalled.
func Recount(p *decide.Predictor, s *placement.State) bool {
	return p.Placement() != decide.Kubelet || s.Apply(placement.Change{Memory: p.Accounts(s)}) == nil
}

func likeliest(p *decide.Predictor, s *placement.State, pod *Pod) (change placement.Change, err error) {
	for change, err = range p.Outcomes(s, pod.Order) {
		break
	}
	return change, err
}

// Expected returns the likeliest state once every pod has arrived. It must not be changed.
func (o *Outlook) Expected() *placement.State { return o.expected }

// Refused returns the pods that were sent, and do not fit.
func (o *Outlook) Refused() []placement.PodUID { return o.refused }

// Judge also returns the likeliest grant, which is nil for a pod that gets nothing.
func (o *Outlook) Judge(pod *Pod) (Verdict, *placement.Grant) {
	change, err := likeliest(o.predictor, o.expected, pod)
	if refusal := decide.RefusalIn(err); refusal != nil {
		return Verdict{Reason: refusal.Reason}, nil
	} else if err != nil {
		return Verdict{Reason: Unreadable}, nil
	} else if change.Grant == nil {
		return Verdict{}, nil
	}
	promised := *pod
	promised.Promise = change.Grant.Containers
	return Verdict{o.doubt(&promised, change.Grant), excess(o.expected, change.Grant), decide.Topology(o.expected.Policy(), &change.Grant.Request)}, change.Grant
}

func (o *Outlook) doubt(pod *Pod, g *placement.Grant) placement.Reason {
	all := append(slices.Clip(o.coming), pod)
	alone := len(o.coming)+len(o.going) == 0
	switch {
	case o.sure && o.predictor.IsSure(&pod.Order), alone && !hasDevices(g):
		return ""
	case !slices.ContainsFunc(all, func(p *Pod) bool { return !o.predictor.NeedsOnlyTotals(o.start, &p.Request) }):
		return ""
	}
	switch found := newTrial(o.predictor, len(all)).run(o.start, all, o.going, 0); {
	// With nothing to wait for, the ways that were tried must do.
	case found == admitted, found == cutShort && len(o.coming) == 0:
		return ""
	case alone:
		return DeviceLottery
	}
	return Unsettled
}

func hasDevices(g *placement.Grant) bool {
	return slices.ContainsFunc(g.Containers, func(c placement.ContainerGrant) bool { return len(c.Devices) > 0 })
}

// FitsWithout reports whether a pod is admitted once some have left, and those of
// first that then fit have arrived.
func (o *Outlook) FitsWithout(pod *Pod, gone []placement.PodUID, first []*Pod) bool {
	s := o.expected.Clone()
	for _, uid := range gone {
		step{uid, leave}.take(o.predictor, s)
	}
	for _, earlier := range first {
		Admit(o.predictor, s, earlier)
	}
	return newTrial(o.predictor, 1).run(s, []*Pod{pod}, nil, 0) != refused
}

// Crowds reports whether a grant would take the room that opens for some pods once others have left.
func (o *Outlook) Crowds(pod *Pod, waiting []*Pod, gone []placement.PodUID) bool {
	with := *o
	with.expected = o.expected.Clone()
	Admit(o.predictor, with.expected, pod)
	for i, other := range waiting {
		if !with.FitsWithout(other, gone, waiting[:i]) && o.FitsWithout(other, gone, waiting[:i]) {
			return true
		}
	}
	return false
}

// Explain words the refusal of a pod that is refused however things go, or returns nil.
func (o *Outlook) Explain(explainer *decide.Predictor, pod *Pod) error {
	_, err := likeliest(explainer, o.expected, pod)
	return err
}
