//go:build release && linux

package cluster

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
)

// pace has the mean of each of a machine's delays.
type pace struct {
	// watch is how far the kubelet and the daemon each lag behind the API server.
	watch time.Duration
	// step comes before each stage of a pod's start, and each write of its status.
	step time.Duration
	// linger is how long containers take to stop, and publish how late the daemon writes.
	linger, publish time.Duration
}

// machine is a kubelet's loop round its real managers, and berth's daemon beside it.
type machine struct {
	fleet *fleet
	shape *shape
	name  string
	// pending counts what is yet to happen.
	pending                   atomic.Int32
	kubeletWatch, daemonWatch watch

	mu      sync.Mutex
	dice    dice
	kubelet *managers.Node
	// serve is nil beside a static kubelet.
	serve *serve
	// phases has each pod that the kubelet knows.
	phases map[types.UID]v1.PodPhase
	daemon daemon
	// verdicts has, by what a pod needs, those since the last change.
	verdicts map[string]verdict
	// surprised is when a pod that held something last left without terminating first, and admitted when the kubelet last took one.
	surprised, admitted time.Time
}

// newsTime is how long the scheduler may not know of such an end, on a loaded host.
const newsTime = 5 * time.Second

// mayBeMisled reports whether room that nobody foresaw can have drawn a kubelet's earlier choice to a node where
// it is in the way: that for another pod, for another container, or of the devices that serve then follows.
func (m *machine) mayBeMisled(pod *v1.Pod, reason placement.Reason) bool {
	if time.Since(m.surprised) > newsTime || reason != placement.TopologyAffinityError && reason != placement.UnexpectedAdmissionError {
		return false
	}
	if m.serve != nil {
		return m.serve.chooser != nil && wantsDevices(pod)
	}
	return m.admitted.After(m.surprised) || len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > 1
}

func (m *machine) surprise(gone *v1.Pod) {
	if request := must(kube.Request(gone)); wantsDevices(gone) || m.serve == nil && decide.MayHold(&request) {
		m.surprised = time.Now()
	}
}

type event struct {
	pod  *v1.Pod
	gone bool
}

// watch has the events that are on their way.
type watch struct {
	mu     sync.Mutex
	events []event
}

func (m *machine) hear(e event) {
	m.send(&m.kubeletWatch, e, m.sync)
	m.send(&m.daemonWatch, e, m.observe)
}

// send does not wait for the machine, which may be in a call.
func (m *machine) send(w *watch, e event, receive func([]event)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.events = append(w.events, e); len(w.events) > 1 {
		return
	}
	m.in(0, func() {
		m.after(m.fleet.pace.watch, func() {
			w.mu.Lock()
			events := w.events
			w.events = nil
			w.mu.Unlock()
			receive(events)
		})
	})
}

// in runs a step under the machine's lock.
func (m *machine) in(delay time.Duration, step func()) {
	m.pending.Add(1)
	time.AfterFunc(delay, func() {
		defer m.pending.Add(-1)
		m.do(step)
	})
}

func (m *machine) do(step func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fleet.ctx.Err() == nil {
		step()
	}
}

func (m *machine) after(mean time.Duration, step func()) { m.in(m.dice.delay(mean), step) }

// sync takes events one by one, or as a kubelet takes a new list: first the pods that
// are gone, then the others by age. Ages are in whole seconds, and ties fall by chance.
func (m *machine) sync(events []event) {
	if m.dice.chance(50) {
		latest := map[types.UID]event{}
		for _, e := range events {
			latest[e.pod.UID] = e
		}
		events = slices.DeleteFunc(events, func(e event) bool { return latest[e.pod.UID] != e })
		m.dice.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		age := func(e event) int64 {
			if e.gone {
				return 0
			}
			return e.pod.CreationTimestamp.Unix()
		}
		slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(age(a), age(b)) })
	}
	for _, e := range events {
		if e.gone {
			m.remove(e.pod)
			continue
		}
		if m.phases[e.pod.UID] == "" {
			m.admit(e.pod)
		}
		if e.pod.DeletionTimestamp != nil {
			m.stop(e.pod, v1.PodFailed)
		}
	}
}

func (m *machine) admit(pod *v1.Pod) {
	m.phases[pod.UID] = v1.PodPending
	defer m.changed()
	result := m.kubelet.Admit(pod)
	if result.Admit {
		result = m.kubelet.Fit(pod)
	}
	if !result.Admit {
		m.refuse(pod, &placement.Refusal{Reason: placement.Reason(result.Reason), Message: result.Message})
		return
	}
	m.admitted = time.Now()
	if refusal := m.serve.admit(pod); refusal != nil {
		m.refuse(pod, refusal)
		return
	}
	// A benchmark's pods start at once, and their status is written once.
	if m.fleet.pace.step > 0 {
		m.next(pod, func() { m.report(pod) })
	}
	m.next(pod, func() { m.create(pod) })
}

func (m *machine) active(pod *v1.Pod) bool {
	return m.phases[pod.UID] == v1.PodPending || m.phases[pod.UID] == v1.PodRunning
}

// next is a stage of a pod's start, which its end forestalls.
func (m *machine) next(pod *v1.Pod, stage func()) {
	m.after(m.fleet.pace.step, func() {
		if m.active(pod) {
			stage()
		}
	})
}

// create is the creation of a pod's first container.
func (m *machine) create(pod *v1.Pod) {
	defer m.changed()
	if refusal := m.serve.create(pod); refusal != nil {
		m.refuse(pod, refusal)
		return
	}
	m.next(pod, func() {
		m.kubelet.Run(pod)
		m.serve.endInits(pod)
		m.phases[pod.UID] = v1.PodRunning
		m.changed()
		if pod.Status.Phase != v1.PodRunning {
			m.next(pod, func() { m.report(pod) })
		}
	})
}

// refuse ends the pod, also under serve, where it would stay and be tried again.
func (m *machine) refuse(pod *v1.Pod, cause *placement.Refusal) {
	m.fleet.refused(refusal{cause, m, pod, m.describe(), m.mayBeMisled(pod, cause.Reason)})
	m.end(pod, v1.PodFailed)
}

// stop lets the containers linger. A pod is active until they have ended.
func (m *machine) stop(pod *v1.Pod, phase v1.PodPhase) {
	m.after(m.fleet.pace.linger, func() {
		if m.active(pod) {
			m.end(pod, phase)
		} else if pod.DeletionTimestamp != nil && m.phases[pod.UID] != "" {
			m.after(m.fleet.pace.step, func() { m.fleet.delete(pod.Name, byForce) })
		}
	})
}

func (m *machine) end(pod *v1.Pod, phase v1.PodPhase) {
	if phase == v1.PodSucceeded {
		m.surprise(pod)
	}
	m.forget(pod)
	m.serve.release(pod)
	m.changed()
	m.phases[pod.UID] = phase
	// The event of this write brings a pod that is being deleted to stop again.
	m.after(m.fleet.pace.step, func() { m.report(pod) })
}

// remove is for a pod that the API server no longer has. The kubelet's managers may give
// away its room at once, though its containers still run.
func (m *machine) remove(pod *v1.Pod) {
	defer m.changed()
	defer delete(m.phases, pod.UID)
	if !m.active(pod) {
		return
	}
	m.surprise(pod)
	m.forget(pod)
	m.serve.orphan(pod)
	m.after(m.fleet.pace.linger, func() {
		m.serve.release(pod)
		m.changed()
	})
}

// forget leaves what the pod held in the state files, as a kubelet does: its CPUs for
// up to ten seconds, and the rest until the next admission.
func (m *machine) forget(pod *v1.Pod) {
	m.kubelet.Forget(pod.UID)
	time.AfterFunc(time.Duration(m.dice.Int64N(int64(10*time.Second))), func() {
		m.do(func() {
			m.kubelet.SweepCPUs()
			m.changed()
		})
	})
}

// report writes the status as it is by now.
func (m *machine) report(pod *v1.Pod) {
	if m.phases[pod.UID] != "" {
		m.fleet.setStatus(pod, m.phases[pod.UID])
	}
}
