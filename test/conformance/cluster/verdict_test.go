//go:build release && linux

package cluster

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

type survey struct {
	waits, withRoom, onLuck int
	needless                map[string]string
}

// survey offers each waiting pod to each machine.
func (f *fleet) survey() survey {
	s := survey{needless: map[string]string{}}
	for _, item := range f.pods.List() {
		pod := item.(*v1.Pod)
		if pod.Spec.NodeName != "" {
			continue
		}
		s.waits++
		best, kind := noRoom, needs(pod)
		for _, m := range f.machines {
			if best = max(best, m.verdictOn(pod, kind)); best == takes {
				m.do(func() {
					s.needless[pod.Name] = fmt.Sprintf("%s\n%v\nbut %s takes it\n%s", kind, pod.Status.Conditions, m.name, m.describe())
				})
				break
			}
		}
		if best >= refuses {
			s.withRoom++
		}
		if best == mayTake {
			s.onLuck++
		}
	}
	return s
}

// verdict is what a machine would make of a pod now.
type verdict int

const (
	// noRoom is what kube-scheduler can see for itself.
	noRoom verdict = iota
	refuses
	// mayTake depends on which devices the kubelet picks.
	mayTake
	takes
)

// draws is how often the real device manager gets to pick at random. A pod that it refuses
// once in ten times passes them all once in a billion.
const draws = 200

// verdictOn leaves the machine as it is. kind is equal for pods with equal needs.
func (m *machine) verdictOn(pod *v1.Pod, kind string) verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.verdicts[kind]; !known {
		m.verdicts[kind] = m.try(pod)
	}
	return m.verdicts[kind]
}

func (m *machine) try(pod *v1.Pod) verdict {
	if !m.kubelet.Fit(pod).Admit || !m.hasKindsFor(pod) {
		return noRoom
	}
	if !m.admits(pod) {
		return refuses
	}
	for range draws {
		if wantsDevices(pod) && !m.admits(pod) {
			return mayTake
		}
	}
	return takes
}

func (m *machine) admits(pod *v1.Pod) bool {
	// The pod may have been bound here since it was seen to wait. And the managers let a pod
	// reuse what an earlier one of its UID gave to its init containers.
	pod = pod.DeepCopy()
	pod.UID = uuid.NewUUID()
	return m.kubelet.Try(pod, func() bool { return m.serve.takes(pod) })
}

// hasKindsFor is kube-scheduler's check. A kubelet passes over a kind of device that it lacks.
func (m *machine) hasKindsFor(pod *v1.Pod) bool {
	request := must(kube.Request(pod))
	return !slices.ContainsFunc(request.AppendResources(nil), func(r placement.Resource) bool {
		return r.IsDevice() && m.shape.devices[string(r)] == 0
	})
}

// describe is for a report of a fault.
func (m *machine) describe() (text string) {
	for _, pod := range m.daemon.sortedPods() {
		if m.active(pod) {
			text += fmt.Sprintf("  has %s (%s, deleted: %t) %s\n", pod.Name, m.phases[pod.UID], pod.DeletionTimestamp != nil, needs(pod))
		}
	}
	if !m.surprised.IsZero() {
		text += fmt.Sprintf("  a pod ended suddenly %v ago\n", time.Since(m.surprised).Round(time.Millisecond))
	}
	return text + "  holds: " + string(m.object().Status)
}
