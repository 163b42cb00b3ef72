package scheduler

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

const nic = "example.com/nic"

func withNIC(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits[nic] = resource.MustParse("1") }

// addFollower has a kubelet that chooses between two NICs, and takes that of node 0 if it is free.
// The pod "old" has that one, and only node 1 has CPUs for the pod "p". It returns the object of now,
// and a later one in which old has lost its grant and the kubelet still lists its NIC.
func (r *rig) addFollower() (granted, lingering *machinestate.MachineState) {
	r.addMachine("a", decide.Joint, single, "boot")
	h := r.hosts["a"]
	h.rules.KubeletDevices = decide.KubeletDevices{Topology: single, Scope: placement.ContainerScope, Resources: []placement.Resource{nic}}
	h.state = must(placement.NewState(h.state.Machine(), *h.state.Policy(), []placement.Device{
		{Resource: nic, ID: "zero", Nodes: idset.Of(0)}, {Resource: nic, ID: "one", Nodes: idset.Of(1)},
	}))
	r.run("old", 1, "a", withNIC)
	r.run("filler", 6, "a")
	r.create("p", 4, withNIC)
	r.wantPassed("p", "a")
	object := func(s *placement.State) *machinestate.MachineState {
		status := machinestate.StatusOf(s, []*corev1.Pod{r.whole("old"), r.whole("filler")}, map[placement.PodUID]decide.Devices{"old": {nic: {"zero"}}})
		status.BootID = h.bootID
		return must(machinestate.New("a", machinestate.SpecOf(s, h.rules), status))
	}
	later := h.state.Clone()
	_ = later.Apply(placement.Change{Pod: "old"})
	return object(h.state), object(later)
}

func TestALateObjectKeepsNoDeviceForAPodThatGoes(t *testing.T) {
	for name, play := range map[string]func(r *rig, granted, lingering *machinestate.MachineState){
		"terminating": func(r *rig, _, lingering *machinestate.MachineState) {
			r.edit("old", terminating)
			r.setObject(lingering)
		},
		"deleted": func(r *rig, _, lingering *machinestate.MachineState) {
			r.delete("old")
			r.setObject(lingering)
		},
		"forgotten, and then listed": func(r *rig, _, lingering *machinestate.MachineState) {
			r.delete("old")
			r.publish("a")
			r.after(time.Second)
			r.setObject(lingering)
		},
		"deleted before a restart": func(r *rig, granted, _ *machinestate.MachineState) {
			r.delete("old")
			r.restart()
			r.setObject(granted)
		},
		"ended before a restart": func(r *rig, _, lingering *machinestate.MachineState) {
			r.delete("old")
			r.restart()
			r.setObject(lingering)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Options{}, func(r *rig) {
				granted, lingering := r.addFollower()
				play(r, granted, lingering)
				r.wantPassed("p")
				r.delete("filler")
				r.wantWoken(time.Second, "p")
			})
		})
	}
}
