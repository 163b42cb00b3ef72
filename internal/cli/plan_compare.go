package cli

import (
	"cmp"
	"fmt"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// rival is the joint placement's own replay beside the kubelet's.
type rival struct {
	state    *placement.State
	placer   placement.Placer
	replay   *replay.Replay
	capacity *explain.Capacity

	admitted, refused int
}

// newRival starts from the kubelet's policy and grants, without its account of memory.
func newRival(kubelet *setup) (*rival, error) {
	s, err := placement.NewState(kubelet.state.Machine(), *kubelet.state.Policy(), kubelet.state.AllDevices())
	if err != nil {
		return nil, err
	}
	for _, g := range kubelet.state.Grants() {
		if err := s.Apply(placement.Change{Pod: g.Request.UID, Grant: g}); err != nil {
			return nil, err
		}
	}
	placer := permitted{joint.New(), kubelet.config}
	// The kubelet's replay warns of the same events.
	return &rival{state: s, placer: placer, replay: replay.New(s, placer, func(string) {})}, nil
}

func (r *rival) step(event replay.Event) (*replay.Decision, error) {
	decision, err := r.replay.Step(event)
	if decision != nil && decision.Refusal == nil {
		r.admitted++
	} else if decision != nil {
		r.refused++
	}
	return decision, err
}

// comparedPod is one arrival under both placements.
type comparedPod struct {
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	Kubelet   *plannedPod `json:"kubelet"`
	Joint     *render.Pod `json:"joint"`
	*explain.Diagnosis
}

// comparison is the report of --compare. It has either a table or a stream.
type comparison struct {
	*plan
	table *render.PairTable
	pods  *jsonStream[comparedPod]
}

func newComparison(p *plan) comparison {
	if p.flags.output.format == formatJSON {
		return comparison{plan: p, pods: beginJSON[comparedPod](p.console.out, "both")}
	}
	return comparison{plan: p, table: render.NewPairTable(p.console.out, p.state.Machine())}
}

func (c comparison) add(pod *plannedPod) error {
	diagnosis := pod.diagnosis
	if diagnosis == nil && pod.sought && pod.Refusal != nil && pod.Reason != placement.SearchLimit && pod.joint.Admitted {
		diagnosis = explain.Fragmented()
	}
	if c.pods != nil {
		return c.pods.add(&comparedPod{pod.Namespace, pod.Name, pod, pod.joint, diagnosis})
	}
	var below []string
	if diagnosis != nil && !pod.repeated {
		label := "cause"
		if pod.Admitted {
			label = "the kubelet spreads it wider than need be"
		}
		below = append(below, fmt.Sprintf("%s (%s): %s", label, diagnosis.Cause, diagnosis.Message))
	}
	for _, line := range pod.lines() {
		below = append(below, "for the kubelet "+line)
	}
	return c.table.Add(&pod.Pod, pod.joint, below...)
}

// side is how one placement has fared.
type side struct {
	Admitted   int               `json:"admitted"`
	Refused    int               `json:"refused"`
	SharedCPUs idset.Set         `json:"sharedCPUs"`
	Capacity   *explain.Capacity `json:"capacity,omitempty"`
}

func (c comparison) end() error {
	out := c.console.out
	ending := struct {
		Kubelet      side          `json:"kubelet"`
		Joint        side          `json:"joint"`
		KubeletState *kubeletState `json:"kubeletState,omitempty"`
	}{
		side{c.admitted, c.refused, c.state.SharedCPUs(), c.capacity},
		side{c.rival.admitted, c.rival.refused, c.rival.state.SharedCPUs(), c.rival.capacity},
		c.kubelet,
	}
	if c.pods != nil {
		return endJSON(out, ending)
	}
	if err := c.table.Flush(); err != nil {
		return err
	}
	if c.admitted+c.refused > 0 {
		fmt.Fprintln(out)
	}
	if c.kubelet != nil {
		if err := c.kubelet.writeText(out, c.state); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "Policy %s, %s scope\n", c.policy.Topology, c.policy.Scope)
	return cmp.Or(c.writeSide("kubelet:", ending.Kubelet), c.writeSide("joint:", ending.Joint))
}

func (c comparison) writeSide(name string, s side) error {
	fmt.Fprintf(c.console.out, "%-8s %d admitted, %d refused; shared pool %s\n", name, s.Admitted, s.Refused, cmp.Or(s.SharedCPUs.String(), "empty"))
	return writeCapacity(c.console.out, "  capacity", s.Capacity)
}
