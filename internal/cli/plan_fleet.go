package cli

import (
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/fleet"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
)

// fleetPlan is one run of the command on a fleet.
type fleetPlan struct {
	flags   *planFlags
	console *console
	kinds   []*fleet.Kind
	setups  map[*fleet.Kind]*setup
	fleet   *fleet.Fleet
	adviser *adviser
	subject capacitySubject
	// advised is the pod, or the template of the replicas, that the adviser's advice is for.
	advised *corev1.Pod

	// pods has the arrivals in order; the pods of DaemonSets are not among them.
	pods    []plannedPod
	refused int
}

func (f *planFlags) planFleet(console *console, input workload.Options) error {
	p := &fleetPlan{flags: f, console: console, setups: map[*fleet.Kind]*setup{}, subject: capacitySubject{name: f.capacity}}
	if err := p.loadKinds(); err != nil {
		return err
	}
	events, daemons, err := p.read(input)
	if err != nil {
		return err
	}
	if p.fleet, err = fleet.New(p.kinds, daemons); err != nil {
		return err
	}
	p.adviser = f.newAdviser(console, nil)
	for i, event := range events {
		console.progress(i, p.refused)
		if err := p.step(event); err != nil {
			return fmt.Errorf("%s: %w", event.Position, err)
		}
	}
	return p.finish()
}

func (p *fleetPlan) loadKinds() error {
	entries, err := p.flags.fleet.entries(p.flags.policy)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		machine, err := entry.machine.load(p.console.cmd)
		var s *setup
		if err == nil {
			s, err = entry.policy.load(p.console.cmd, machine)
		}
		if err != nil {
			return fmt.Errorf("machine %s: %w", entry.name, err)
		}
		kind := &fleet.Kind{Name: entry.name, Count: entry.count, Idle: s.state, Placer: s.placer, Kubelet: entry.policy.placement == placementKubelet}
		p.kinds, p.setups[kind] = append(p.kinds, kind), s
	}
	return nil
}

// read takes the DaemonSets out of the input, as every machine starts with them.
func (p *fleetPlan) read(input workload.Options) (events []*workload.Event, daemons []placement.Request, err error) {
	seen := map[string]bool{}
	input.Fleet = true
	err = workload.Read(input, func(event *workload.Event) error {
		if event.Action != replay.Remove {
			p.console.warnAbout(event, p.kinds[0].Idle.Policy())
		}
		if event.DaemonSet == "" {
			events = append(events, event)
		} else if !seen[event.DaemonSet] {
			seen[event.DaemonSet], daemons = true, append(daemons, event.Request)
		}
		return nil
	})
	return events, daemons, err
}

func (p *fleetPlan) step(event *workload.Event) error {
	outcome, err := p.fleet.Step(event.Event, event.Pod.Spec.NodeName)
	if err != nil || outcome == nil {
		return err
	}
	p.subject.consider(&outcome.Request)
	pod := plannedPod{Pod: p.setups[outcome.Kind].describe(&outcome.Decision)}
	if outcome.Refusal == nil {
		pod.Machine = outcome.Machine
		p.pods = append(p.pods, pod)
		return nil
	}
	p.refused++
	pod.Message = outcome.Where + ": " + pod.Message
	// Where more machines would help, that is the remedy.
	if outcome.Hopeless && event.Pod == p.advised {
		pod.advice, pod.repeated = p.adviser.advice, true
	} else if outcome.Hopeless {
		p.adviser.planner.Placer = outcome.Kind.Placer
		p.adviser.advice = p.adviser.advise(outcome.Kind.Fresh(), outcome.Request, outcome.Refusal)
		pod.advice, p.advised = p.adviser.advice, event.Pod
	}
	p.pods = append(p.pods, pod)
	return nil
}

// fleetEnding is the keys that follow "pods".
type fleetEnding struct {
	Machines []fleetMachine `json:"machines"`
	fleet.Size
	Capacity *explain.Capacity `json:"capacity,omitempty"`
}

type fleetMachine struct {
	Name        string            `json:"name"`
	SharedCPUs  idset.Set         `json:"sharedCPUs"`
	Requested   placement.Amounts `json:"requested"`
	Allocatable placement.Amounts `json:"allocatable"`
}

func (p *fleetPlan) finish() (err error) {
	machines := p.fleet.Machines()
	ending := fleetEnding{Machines: []fleetMachine{}, Size: p.fleet.Size()}
	var daemons []plannedPod
	for _, m := range machines {
		entry := fleetMachine{m.Name, m.State.SharedCPUs(), placement.Amounts{}, placement.Amounts{}}
		for _, resource := range m.State.Resources() {
			if entry.Requested[resource] = m.State.Requested(resource); m.State.Allocatable(resource) < placement.UnknownBytes/2 {
				entry.Allocatable[resource] = m.State.Allocatable(resource)
			}
		}
		ending.Machines = append(ending.Machines, entry)
		for _, decision := range m.Kind.Daemons() {
			daemons = append(daemons, plannedPod{Pod: p.setups[m.Kind].describe(&decision), Machine: m.Name})
			if decision.Refusal != nil {
				p.refused++
			}
		}
	}
	p.pods = append(daemons, p.pods...)
	if subject, err := p.subject.find(); err != nil {
		return err
	} else if subject != nil {
		if ending.Capacity, err = p.fleet.Capacity(*subject); err != nil {
			return err
		}
	}
	if p.flags.output.format == formatJSON {
		err = p.writeJSON(&ending)
	} else {
		err = p.writeText(machines, &ending)
	}
	if err != nil {
		return err
	}
	return p.console.finish(p.refused)
}

func (p *fleetPlan) writeJSON(ending *fleetEnding) error {
	pods := beginJSON[plannedPod](p.console.out, p.flags.policy.placement)
	for i := range p.pods {
		if err := pods.add(&p.pods[i]); err != nil {
			return err
		}
	}
	return endJSON(p.console.out, ending)
}

func (p *fleetPlan) writeText(machines []*fleet.Machine, ending *fleetEnding) error {
	out := p.console.out
	byMachine := map[string][]render.Pod{}
	for i := range p.pods {
		pod := p.pods[i].Pod
		if pod.Refusal != nil {
			pod.Notes = p.pods[i].lines()
		}
		byMachine[p.pods[i].Machine] = append(byMachine[p.pods[i].Machine], pod)
	}
	for _, m := range machines {
		heading := fmt.Sprintf("%s: %s of %s requested", m.Name,
			placement.CPU.Format(m.State.Requested(placement.CPU)), placement.CPU.Phrase(m.State.Allocatable(placement.CPU)))
		if err := writePods(out, heading, m.State.Machine(), byMachine[m.Name]); err != nil {
			return err
		}
	}
	if err := writePods(out, "Fit nowhere:", nil, byMachine[""]); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d admitted, %d refused (%s placement)\n", len(p.pods)-p.refused, p.refused, p.flags.policy.placement)
	writeSize(out, len(machines), ending.Size)
	return writeCapacity(out, "Capacity", ending.Capacity)
}

func writeSize(out io.Writer, machines int, size fleet.Size) {
	fmt.Fprintf(out, "Machines: %d of %d used; the workload needs %d", size.Used, machines, size.Needed)
	if size.LowerBound > 0 && size.LowerBound < size.Needed {
		fmt.Fprintf(out, " (its totals alone call for %d)", size.LowerBound)
	}
	fmt.Fprintln(out)
	for _, more := range size.Add {
		fmt.Fprintf(out, "  add %d like %s\n", more.Count, printable.Line(more.Kind))
	}
	if size.Hopeless > 0 {
		fmt.Fprintf(out, "  not counted: %d that no added machine would take\n", size.Hopeless)
	}
}
