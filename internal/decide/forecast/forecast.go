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
	// next, if set, is expected without the later pods, which a kubelet will not meet before the next one.
	next   *placement.State
	coming []*Pod
	going  []step
	// sure is set unless a coming pod may take another's room.
	sure    bool
	refused []*Pod
}

// Facts are what an Outlook is made from.
type Facts struct {
	// Held is what the machine is known to have. It is not changed.
	Held *placement.State
	// Since is what has happened after that, in order.
	Since []Event
	// Later has the pods that have room held, and are yet to be sent.
	Later []*Pod
	// Terminating pods leave at any time, and Finishing ones, such as a Job's, may.
	Terminating, Finishing []placement.PodUID
	// AsPromised expects each pod just where it was promised, as no report will say otherwise.
	AsPromised bool
}

// New works out what follows from the facts.
func New(p *decide.Predictor, facts Facts) *Outlook {
	o := &Outlook{predictor: p, start: facts.Held, expected: facts.Held, sure: true}
	if len(facts.Since)+len(facts.Later) > 0 {
		o.expected = facts.Held.Clone()
	}
	leavers := slices.Clone(facts.Terminating)
	for _, event := range facts.Since {
		if event.Sent != nil {
			o.send(event.Sent, facts.AsPromised)
			continue
		}
		leavers = append(leavers, event.Left)
		Leave(p, o.expected, event.Left)
		// serve gives the room to the pods that it has refused.
		if stuck := o.refused; p.Placement() == decide.Joint {
			o.refused = nil
			for _, pod := range stuck {
				o.send(pod, false)
			}
		}
	}
	if len(facts.Later) > 0 && p.Placement() == decide.Kubelet {
		o.next = o.expected.Clone()
	}
	for _, pod := range facts.Later {
		o.send(pod, false)
	}
	if o.sure {
		o.start, o.coming = o.expected, nil
	}
	// More room harms a pod by way of where an earlier one lands. With none to wait for, a Job could hold it up for hours.
	if len(o.coming) > 0 {
		leavers = append(leavers, facts.Finishing...)
	}
	for _, uid := range leavers {
		o.going = append(o.going, step{uid, leave})
	}
	return o
}

func (o *Outlook) send(pod *Pod, asPromised bool) {
	admitted := o.expect(pod, asPromised)
	if !admitted {
		o.refused = append(o.refused, pod)
	}
	// Under serve a refused pod stays, for hours perhaps. A kubelet soon says how it went.
	if admitted || o.predictor.Placement() == decide.Kubelet && pod.Promise != nil {
		o.coming = append(o.coming, pod)
		o.sure = o.sure && o.predictor.IsSure(&pod.Order)
	}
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

// Refuses reports whether a pod that was sent does not fit.
func (o *Outlook) Refuses(pod *Pod) bool { return slices.Contains(o.refused, pod) }

// Judge also returns the likeliest grant, which is nil for a pod that gets nothing.
func (o *Outlook) Judge(pod *Pod) (Verdict, *placement.Grant) {
	change, err := likeliest(o.predictor, o.expected, pod)
	if err == nil && o.next != nil {
		change, err = likeliest(o.predictor, o.next, pod)
	}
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
	case len(all) > 1 && o.oneNodeHolds(all):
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

// oneNodeHolds reports whether a kubelet has a node with room for some pods together. It then
// has one for each container, wherever the others land. An init container would tie its pod.
func (o *Outlook) oneNodeHolds(pods []*Pod) bool {
	policy, sum := o.start.Policy(), placement.Amounts{}
	if o.predictor.Placement() != decide.Kubelet || policy.Topology == placement.TopologyNone {
		return false
	}
	for _, pod := range pods {
		for _, c := range pod.Request.Containers {
			if c.Role == placement.Init {
				return false
			}
			for resource, amount := range c.Requests {
				// A fraction would make the sum one that is not pinned.
				if resource == placement.CPU {
					amount = (amount + 999) / 1000 * 1000
				}
				sum[resource] += amount
			}
		}
	}
	together := &Pod{Order: decide.Order{Request: placement.Request{
		UID: "berth/together", QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "all", Requests: sum}},
	}}}
	change, err := likeliest(o.predictor, o.start, together)
	return err == nil && change.Grant != nil && excess(o.start, change.Grant) == 0
}

func hasDevices(g *placement.Grant) bool {
	return slices.ContainsFunc(g.Containers, func(c placement.ContainerGrant) bool { return len(c.Devices) > 0 })
}

// Relieved returns the outlook with so much less in use on each node.
func (o *Outlook) Relieved(by placement.Amounts) *Outlook {
	use := slices.Clone(o.expected.Use())
	for i := range use {
		use[i].Bytes = max(use[i].Bytes-by[use[i].Resource], 0)
	}
	relieved := *o
	relieved.expected = o.expected.WithUse(use)
	return &relieved
}

// FitsWithout reports whether a pod is admitted once some have left, and those of
// first that then fit have arrived.
func (o *Outlook) FitsWithout(pod *Pod, gone []placement.PodUID, first []*Pod) bool {
	s := o.expected.Clone()
	for _, uid := range gone {
		Leave(o.predictor, s, uid)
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
