package decide_test

import (
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// kube-scheduler adds up counts itself.
func TestAPredictionPassesOverCounts(t *testing.T) {
	machine, _, _ := topology.Load("cores=4,memory=8Gi")
	s, err := placement.NewState(machine, placement.DefaultPolicy(), nil)
	if err != nil {
		t.Fatal(err)
	}
	r := placement.Request{UID: "vm", QoS: placement.Burstable, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 2000, placement.Memory: 1 << 30, "devices.kubevirt.io/kvm": 1}},
	}}
	if decide.MayHold(&r) {
		t.Error("a pod that has only a count is taken for a holder")
	}
	r.QoS, r.Containers[0].Requests["example.com/dongle"] = placement.Guaranteed, 7
	for _, how := range []decide.Placement{decide.Joint, decide.Kubelet} {
		var cpus []int
		for change, err := range (decide.Rules{Placement: how}).Predictor().Outcomes(s, decide.Order{Request: r}) {
			if err != nil {
				t.Fatalf("%s: %v", how, err)
			}
			cpus = append(cpus, change.Grant.CPUs().Len())
		}
		if len(cpus) != 1 || cpus[0] != 2 {
			t.Errorf("%s: outcomes with %v CPUs", how, cpus)
		}
	}
}
