package scheduler

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/berth/berth/internal/decide"
)

func TestAPromiseCountsOnlyIfItIsThePodsDue(t *testing.T) {
	for _, text := range []string{`[{"cpus":"1-7,9-15"}]`, `[{"cpus":"1"}]`, `[{}]`, `[null, null]`, `[{"cpus":"900"}]`, `{`} {
		inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
			r.addMachine("a", how, single, "")
			r.create("forged", 7, on("a"), running, func(p *corev1.Pod) { p.Annotations = map[string]string{decide.PromiseKey: text} })
			r.create("p", 7)
			r.create("q", 1)
			if got := r.schedule("p") + "," + r.schedule("q"); got != "a," {
				r.Errorf("beside %s the pods go to %q", text, got)
			}
		})
	}
}

func TestAKubeletIsNotExpectedToMeetAHeldPodFirst(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Kubelet, single, "")
		r.run("first", 2, "a")
		r.create("held", 4, withVolume)
		r.wantPassed("held", "a")
		r.create("p", 4)
		r.schedule("p")
		r.admit("p")
		r.after(2 * admissionTime)
		r.delete("held")
		r.create("whole node", 7)
		r.wantPassed("whole node", "a")
	})
}

func TestJobsDoNotHoldUpAMachineWithRoom(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Kubelet, single, "boot")
		for i := range 7 {
			r.run(fmt.Sprint("job", i), 1, "a", func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever })
		}
		for cpus := range int64(3) {
			name := fmt.Sprint("p", cpus)
			if r.create(name, 1+cpus); r.schedule(name) == "" {
				r.Fatalf("%s waits: %v", name, r.ask(name).FailedNodes)
			}
		}
	})
}

func TestAHeldPodThatIsRefusedAtItsBindKeepsItsRoom(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.run("first", 7, "a")
		r.create("held", 5, withVolume)
		r.wantPassed("held", "a")
		r.run("intruder", 5, "a")
		if r.askBind("held", "a") == "" {
			r.Fatal("it is bound")
		}
		r.delete("intruder")
		r.create("rival", 5)
		r.wantPassed("rival")
	})
}

func TestAStuckPodComesFirstForTheRoomOnItsMachine(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.run("x", 4, "a")
		r.run("y", 4, "a")
		r.create("stuck", 4, on("a"))
		r.after(time.Second)
		r.delete("x")
		r.create("p", 4)
		r.wantPassed("p")
	})
}

func TestAPodThatCannotBeWokenKeepsNoOtherWaiting(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.run("x", 4, "a")
		r.run("y", 4, "a")
		r.create("low", 5)
		r.create("unpatchable", 5, priority(1))
		r.wantPassed("low")
		r.wantPassed("unpatchable")
		r.delete("x")
		r.wantWoken(time.Second, "low")
	})
}

func TestASecondBindChangesNothing(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "")
		r.run("x", 4, "a")
		r.create("p", 3)
		r.schedule("p")
		if r.askBind("p", "a") == "" {
			r.Error("it is bound twice")
		}
	})
}

func TestNothingIsKeptOfPodsThatHaveGone(t *testing.T) {
	for _, how := range []string{"judged", "stale"} {
		inRig(t, Options{}, func(r *rig) {
			r.addMachine("a", decide.Joint, single, "boot")
			r.create("long", 1, on("a"), func(p *corev1.Pod) {
				if how == "stale" {
					running(p)
				}
			})
			r.create("held", 7, withVolume)
			r.create("huge", 9)
			for _, name := range []string{"held", "huge"} {
				whole := r.whole(name)
				r.delete(name)
				call[extenderv1.ExtenderFilterResult](r, filterVerb, extenderv1.ExtenderArgs{Pod: whole, NodeNames: &[]string{"a"}})
			}
			for i := range 100 {
				r.create(fmt.Sprint(i), 1, on("a"))
				r.delete(fmt.Sprint(i))
			}
			r.after(bindTime + time.Second)
			r.inView(func(v *view) {
				if m := v.machines["a"]; len(m.residents) != 1 || len(m.departed)+len(v.waiting.byPod)+len(v.passed)+len(v.booked) > 0 || string(m.standing) != how {
					r.Errorf("%s: %d residents, %d waiting, %d booked", m.standing, len(m.residents), len(v.waiting.byPod), len(v.booked))
				}
			})
		})
	}
}

func TestAHoldOutlastsARestartWhileItsVolumeIsProvisioned(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.addMachine("a", how, single, "boot")
		r.run("first", 7, "a")
		r.create("held", 5, withVolume)
		r.restart()
		r.inView(func(v *view) { v.volumes[dataClaim] = volume{selected: "a"} })
		r.create("rival", 5)
		r.wantPassed("rival")
		if failure := r.askBind("held", "a"); failure != "" {
			r.Error(failure)
		}
	})
}
