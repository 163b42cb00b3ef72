//go:build release && linux

package cluster

import (
	"flag"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/kube"
)

var offerCount = flag.Int("offers", 400, "pods offered to each shape of machine at rest")

// TestVerdictsAtRest needs no control plane, and so meets far more states than the churn
// does. With no pod on its way, berth must pass just the pods that the machine is sure to take.
func TestVerdictsAtRest(t *testing.T) {
	for _, m := range newFleet(t, len(shapes)).machines {
		offers := *offerCount
		// Only the real managers are slow.
		if m.serve != nil {
			offers *= 10
		}
		outcomes := map[bool]int{}
		for i := range offers {
			pod := replica(m.dice.workload(), fmt.Sprint("pod-", i))
			pod.UID = types.UID(pod.Name)
			if !m.hasKindsFor(pod) {
				continue
			}
			if !m.kubelet.Fit(pod).Admit || m.dice.chance(15) {
				m.makeRoom()
				continue
			}
			reason := m.forecast(pod).Reason
			outcomes[reason == ""]++
			if reason != "" && m.try(pod) == takes || reason == "" && !m.start(pod) {
				t.Fatalf("%s disagrees with the verdict %q on %s\n%s", m.name, reason, needs(pod), m.describe())
			}
		}
		if outcomes[true] < offers/10 || outcomes[false] == 0 && m.shape.policy.Strict() {
			t.Errorf("%s took %d pods and refused %d, which proves too little", m.name, outcomes[true], outcomes[false])
		}
	}
}

func (m *machine) forecast(pod *v1.Pod) forecast.Verdict {
	object := m.object()
	rules, idle, err := object.ReadSpec()
	check(err)
	_, held, err := object.ReadStatus(idle)
	check(err)
	verdict, _ := forecast.New(rules.Predictor(), forecast.Facts{Held: held}).Judge(forecast.NewPod(must(kube.Request(pod)), nil))
	return verdict
}

// start takes a pod through all its stages at once.
func (m *machine) start(pod *v1.Pod) (admitted bool) {
	if !m.kubelet.Admit(pod).Admit || m.serve.admit(pod) != nil || m.serve.create(pod) != nil {
		return false
	}
	m.kubelet.Run(pod)
	m.serve.endInits(pod)
	pod.Status.Phase = v1.PodRunning
	m.phases[pod.UID], m.daemon.pods[pod.UID] = v1.PodRunning, pod
	return true
}

// makeRoom ends a pod. A job, of which the kubelet knows nothing, comes and goes too.
func (m *machine) makeRoom() {
	if pods := m.daemon.sortedPods(); len(pods) > 0 {
		gone := pods[m.dice.IntN(len(pods))]
		m.kubelet.Forget(gone.UID)
		m.serve.release(gone)
		delete(m.phases, gone.UID)
		delete(m.daemon.pods, gone.UID)
	} else if m.serve != nil {
		m.serve.startJob()
	}
	if m.serve != nil && m.dice.chance(2) {
		m.serve.endJob()
	}
}
