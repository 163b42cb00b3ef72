package scheduler

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

// useUp publishes that 512Mi is left on machine a, on node 1.
func (r *rig) useUp() {
	h := r.hosts["a"]
	r.setObject(must(machinestate.New("a", machinestate.SpecOf(h.state, h.rules), machinestate.Status{
		BootID: h.bootID, Pods: h.state.Grants(),
		InUse: []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 32 << 30}, {Resource: placement.Memory, Node: 1, Bytes: 63 << 29}},
	})))
}

func askingNothing(p *corev1.Pod) { p.Spec.Containers[0].Resources = corev1.ResourceRequirements{} }

func with4Gi(p *corev1.Pod) {
	amounts := p.Spec.Containers[0].Resources
	amounts.Requests["memory"], amounts.Limits["memory"] = resource.MustParse("4Gi"), resource.MustParse("4Gi")
}

func TestVictimsTakeTheirMemoryAlong(t *testing.T) {
	for limit, want := range map[string]string{"0": "map[a:[hog]]", "512Mi": "map[a:[hog]]", "511Mi": "map[]"} {
		inRig(t, Options{}, func(r *rig) {
			r.addMachine("a", decide.Joint, single, "boot")
			r.create("hog", 13, on("a"), priority(1), func(p *corev1.Pod) {
				amounts := &p.Spec.Containers[0].Resources
				amounts.Requests["memory"], amounts.Limits = resource.MustParse("0"), corev1.ResourceList{"memory": resource.MustParse(limit)}
			})
			// Nothing says that this one has the memory.
			r.create("bystander", 0, on("a"), burstable, priority(1))
			r.useUp()
			r.create("p", 4, priority(9))
			r.wantVictims("p", map[string][]string{"a": {"hog"}}, want)
		})
	}
}

func TestNobodyGoesForMemoryThatAVictimHasFreed(t *testing.T) {
	inRig(t, Options{Preempt: true}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.run("pinned", 1, "a", priority(2))
		r.create("hog", 13, on("a"), burstable, priority(1))
		h := r.hosts["a"]
		r.setObject(must(machinestate.New("a", machinestate.SpecOf(h.state, h.rules), machinestate.Status{
			BootID: h.bootID, Pods: h.state.Grants(),
			InUse: []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 31 << 30}, {Resource: placement.Memory, Node: 1, Bytes: 32 << 30}},
		})))
		r.create("p", 4, priority(9))
		r.wantVictims("p", map[string][]string{"a": {"hog"}}, "map[a:[hog]]")
		r.edit("hog", terminating)
		r.delete("hog")
		r.wantPassed("p")
		r.wantEvicted(settleTime - deferral)
		r.publish("a")
		r.wantPassed("p", "a")
	})
}

func TestAPodWaitsForMemoryThatIsInUse(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.useUp()
		r.create("p", 2)
		if text := r.ask("p").FailedNodes["a"]; !strings.Contains(text, "in use outside any grant") {
			r.Errorf("the refusal is %q", text)
		}
		r.publish("a")
		r.wantWoken(roundTime, "p")
	})
}

func TestNobodyGoesOnAGuessAtWhatATerminatingPodFrees(t *testing.T) {
	for frees, want := range map[bool][]string{false: nil, true: {"right"}} {
		inRig(t, Options{Preempt: true}, func(r *rig) {
			r.addMachine("a", decide.Joint, single, "boot")
			r.run("left", 5, "a", priority(3))
			r.run("right", 5, "a", priority(2))
			r.create("hog", 0, on("a"), priority(1), askingNothing)
			r.useUp()
			r.edit("hog", terminating)
			r.create("p", 4, priority(9), with4Gi)
			r.wantPassed("p")
			r.wantEvicted(2 * settleTime)
			r.delete("hog")
			r.wantPassed("p")
			r.wantEvicted(time.Second)
			if frees {
				r.publish("a")
			}
			r.wantEvicted(2*settleTime, want...)
		})
	}
}

func TestAPodThatIsStuckTerminatingHoldsUpNoPreemption(t *testing.T) {
	inRig(t, Options{Preempt: true}, func(r *rig) {
		for _, machine := range []string{"a", "b"} {
			r.addMachine(machine, decide.Joint, single, "boot")
			r.run(machine+"-left", 5, machine, priority(3))
			r.run(machine+"-right", 5, machine, priority(2))
		}
		r.create("stuck", 0, on("a"), priority(1), terminating, askingNothing)
		r.useUp()
		r.after(2 * settleTime)
		r.create("p", 4, priority(9), with4Gi)
		r.wantPassed("p")
		r.wantEvicted(time.Second, "b-right")
	})
}
