package main

import (
	"errors"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// setup is what runs on every machine of a cluster.
type setup int

const (
	// static is a kubelet with its static managers.
	static setup = iota
	// following is `berth serve` beside the devices that a kubelet has chosen.
	following
	// choosing is `berth serve` that chooses them.
	choosing
	setups
)

var (
	kubeletPlacer = kubelet.New()
	daemon        = decide.New(decide.Joint, nil)
)

// machine is a Kubernetes node.
type machine struct {
	setup setup
	// kubelet has every pod that is bound here, and berth those that it has let start.
	kubelet, berth *placement.State
	// waiting has the bound pods that berth owes something, the oldest first.
	waiting []placement.Request
	// started hears of each pod's first grant.
	started func(*placement.State, *placement.Grant)
	// verdicts has the scheduler's since the last change.
	verdicts map[forecast.Shape]forecast.Verdict
}

func newMachine(empty *placement.State, how setup) (m *machine, err error) {
	m = &machine{setup: how, berth: empty.Clone(), verdicts: map[forecast.Shape]forecast.Verdict{}}
	policy := *empty.Policy()
	if how != static {
		policy.CPU, policy.Memory = placement.CPUNone, placement.MemoryNone
	}
	if how == choosing {
		// This kubelet only counts the devices.
		policy.Topology = placement.TopologyNone
	}
	m.kubelet, err = empty.With(empty.Machine(), policy, empty.AllDevices())
	return m, err
}

// rules are those that a machine of a setup publishes.
func (how setup) rules(policy *placement.Policy) decide.Rules {
	switch how {
	case static:
		return decide.Rules{Placement: decide.Kubelet}
	case following:
		return decide.Rules{Placement: decide.Joint, KubeletDevices: decide.KubeletDevices{
			Resources: []placement.Resource{gpu, nic}, Topology: policy.Topology, Scope: policy.Scope,
		}}
	}
	return decide.Rules{Placement: decide.Joint}
}

func (m *machine) verdict(p *decide.Predictor, ask *forecast.Pod) forecast.Verdict {
	verdict, known := m.verdicts[ask.Shape]
	if !known {
		published := m.berth
		if m.setup == static {
			published = m.kubelet
		}
		verdict, _ = forecast.New(p, forecast.Facts{Held: published}).Judge(ask)
		m.verdicts[ask.Shape] = verdict
	}
	return verdict
}

// answer is what becomes of a pod that is bound to a machine.
type answer int

const (
	runs answer = iota
	// rejected is a pod that has failed, and holds nothing.
	rejected
	// stuck is a pod whose container cannot be created. It keeps its totals, and its devices.
	stuck
)

func (m *machine) bind(pod placement.Request) (answer, error) {
	clear(m.verdicts)
	admission, err := replay.Admit(m.kubelet, kubeletPlacer, pod)
	question, asks := firstQuestion(pod)
	switch {
	case err != nil || admission.Refusal != nil:
		return rejected, err
	case m.setup == static:
		m.started(m.kubelet, admission.Grant)
		return runs, nil
	case m.setup == choosing && asks:
		return m.choose(question)
	case m.setup == following:
		pod = decide.Beside(pod, admission.Grant)
	}
	waits, err := m.settle(pod)
	if waits {
		m.waiting = append(m.waiting, pod)
	}
	if m.berth.Grant(pod.UID) == nil {
		return stuck, err
	}
	return runs, err
}

// choose decides a pod when the kubelet asks about its devices, where an error fails the admission.
func (m *machine) choose(admission decide.Admission) (answer, error) {
	choice, err := daemon.Choose(m.berth, admission)
	if decide.RefusalIn(err) != nil {
		return rejected, m.kubelet.Apply(kubeletPlacer.Release(m.kubelet, admission.Request.UID))
	} else if err != nil {
		return rejected, err
	}
	waits, err := m.start(choice.Change(m.berth))
	if waits {
		m.waiting = append(m.waiting, admission.Request)
	}
	return runs, err
}

// firstQuestion returns what the kubelet first asks about a pod, if that has devices.
func firstQuestion(pod placement.Request) (_ decide.Admission, asks bool) {
	for _, c := range pod.Containers {
		for _, resource := range []placement.Resource{gpu, nic} {
			if c.Requests[resource] > 0 {
				return decide.Admission{Order: decide.Order{Request: pod}, Container: c.Name, Resource: resource}, true
			}
		}
	}
	return decide.Admission{}, false
}

// settle gives a pod what the daemon would now, and reports whether it is owed more.
func (m *machine) settle(pod placement.Request) (waits bool, err error) {
	if old := m.berth.Grant(pod.UID); old != nil {
		err = m.berth.Apply(daemon.Improve(m.berth, old, running(&pod), decide.AdoptOptions{}))
		return decide.Owed(m.berth.Policy(), m.berth.Grant(pod.UID)), err
	}
	change, err := daemon.Fill(m.berth, decide.Order{Request: pod, Starting: pod.Containers[0].Name, MayRefuse: true})
	if decide.RefusalIn(err) != nil {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return m.start(change)
}

func (m *machine) start(change placement.Change) (waits bool, err error) {
	m.started(m.berth, change.Grant)
	return decide.Owed(m.berth.Policy(), change.Grant), replay.Start(m.berth, daemon, change)
}

func running(pod *placement.Request) decide.Observed {
	observed := decide.Observed{Request: pod}
	for _, c := range pod.Containers {
		observed.Containers = append(observed.Containers, decide.Container{Name: c.Name, Running: c.Role != placement.Init})
	}
	return observed
}

// delete offers the room that comes free to the waiting pods by age, as all have one priority.
func (m *machine) delete(uid placement.PodUID) error {
	clear(m.verdicts)
	err := errors.Join(m.kubelet.Apply(kubeletPlacer.Release(m.kubelet, uid)), m.berth.Apply(daemon.Release(m.berth, uid)))
	queue := m.waiting
	m.waiting = nil
	for _, pod := range queue {
		if pod.UID == uid {
			continue
		}
		waits, failure := m.settle(pod)
		err = errors.Join(err, failure)
		if waits {
			m.waiting = append(m.waiting, pod)
		}
	}
	return err
}
