package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/disruption"
)

// wantVictims offers kube-scheduler's victims by machine, and wants the answer as fmt prints it.
func (r *rig) wantVictims(name string, suggested map[string][]string, want string) {
	r.Helper()
	args := extenderv1.ExtenderPreemptionArgs{Pod: r.whole(name), NodeNameToMetaVictims: map[string]*extenderv1.MetaVictims{}}
	for machine, uids := range suggested {
		args.NodeNameToMetaVictims[machine] = &extenderv1.MetaVictims{}
		for _, uid := range uids {
			args.NodeNameToMetaVictims[machine].Pods = append(args.NodeNameToMetaVictims[machine].Pods, &extenderv1.MetaPod{UID: uid})
		}
	}
	got := map[string][]string{}
	for machine, victims := range call[extenderv1.ExtenderPreemptionResult](r, preemptVerb, args).NodeNameToMetaVictims {
		for _, uid := range uidsOf(victims) {
			got[machine] = append(got[machine], string(uid))
		}
		slices.Sort(got[machine])
	}
	if fmt.Sprint(got) != want {
		r.Fatalf("the victims are %v, want %s", got, want)
	}
}

func (r *rig) protect(allowed int32, names ...string) {
	r.inView(func(v *view) {
		v.setBudgetLocked(disruption.Read(&policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "budget"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "name", Operator: "In", Values: names}}}},
			Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
		}), true)
	})
}

// fill leaves machine a with one CPU free on each node.
func (r *rig) fill(how decide.Placement, edits ...func(*corev1.Pod)) {
	r.addMachine("a", how, single, "boot")
	r.run("big", 6, "a", priority(5))
	for _, name := range []string{"x", "y", "z"} {
		r.run(name, 2, "a", append(edits, priority(1))...)
	}
}

func TestPreemptionTakesTheLowestThenTheFewest(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.fill(how)
		r.create("p", 4, priority(9))
		// One of those makes the totals suffice, and no node.
		suggested := map[string][]string{"a": {"x"}}
		r.wantVictims("p", suggested, "map[a:[y z]]")
		r.protect(0, "z")
		r.wantVictims("p", suggested, "map[a:[x y]]")
		r.protect(1, "x", "y", "z")
		r.wantVictims("p", suggested, "map[a:[big]]")
		r.protect(0, "big", "x", "y")
		r.wantVictims("p", suggested, "map[]")
		r.create("loose", 4, priority(9), burstable)
		r.wantVictims("loose", suggested, "map[a:[x]]")
		r.create("equal", 7, priority(1))
		r.wantVictims("equal", map[string][]string{"a": nil, "unknown": {"u"}}, "map[unknown:[u]]")
	})
}

func TestPreemptionMindsTotalsAndOtherCauses(t *testing.T) {
	withPort := func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}} }
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.run("pinned", 4, "a", priority(1))
		r.run("safe", 4, "a", priority(9))
		r.create("shared", 6, on("a"), burstable, priority(1))
		r.create("port", 0, on("a"), burstable, priority(2), withPort)
		r.create("p", 5, priority(9))
		r.wantVictims("p", map[string][]string{"a": {"shared"}}, "map[a:[pinned shared]]")
		r.delete("p")
		r.create("q", 4, priority(9), withPort)
		r.wantVictims("q", map[string][]string{"a": {"shared", "port"}}, "map[a:[pinned port]]")
	})
}

func TestTheRoomThatVictimsLeaveIsKeptForThePod(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.fill(how)
		r.create("p", 5, priority(9))
		r.wantVictims("p", map[string][]string{"a": {"x", "y"}}, "map[a:[y z]]")
		r.edit("y", terminating)
		r.edit("z", terminating)
		r.after(10 * nominationTime)
		r.wantVictims("p", map[string][]string{"a": {"y", "z"}}, "map[]")
		r.delete("y")
		r.publish("a")
		r.create("low", 2, priority(1))
		r.wantPassed("low")
		r.create("higher", 2, priority(10))
		r.wantPassed("higher", "a")
		r.wantWoken(10*nominationTime + nominationTime/2)
		r.delete("z")
		r.publish("a")
		r.wantWoken(nominationTime - time.Second)
		r.wantPassed("p", "a")
		r.wantWoken(2*time.Second, "low")
	})
}

func TestBerthPreemptsWhereTheTotalsSuffice(t *testing.T) {
	for _, option := range []bool{false, true} {
		inEachRig(t, Options{Preempt: option}, func(r *rig, how decide.Placement) {
			r.fill(how)
			r.create("never", 2, priority(9), func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) })
			r.wantPassed("never")
			r.wantEvicted(time.Second)
			r.delete("never")
			r.evictFault = map[string]error{"z": errors.New("not now")}
			r.create("p", 2, priority(9))
			r.wantPassed("p")
			if !option {
				r.wantEvicted(time.Minute)
				return
			}
			r.wantWoken(time.Second, "p")
			r.wantPassed("p")
			r.wantEvicted(time.Second, "y")
			for range 3 {
				r.wantPassed("p")
				r.wantVictims("p", map[string][]string{"a": {"x"}}, "map[]")
				r.wantEvicted(markTime)
			}
			r.delete("y")
			r.wantWoken(time.Second, "p")
			r.wantPassed("p", "a")
		})
	}
}

func TestStuckPodsAreEvictedAtTheirRate(t *testing.T) {
	ownedBy := func(kind string) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, UID: "owner", Controller: new(true)}}
		}
	}
	inRig(t, Options{EvictStuck: 10 * time.Second}, func(r *rig) {
		r.fill(decide.Joint, ownedBy("ReplicaSet"))
		r.after(time.Second)
		r.create("bare", 2, on("a"))
		r.create("daemon", 2, on("a"), ownedBy("DaemonSet"))
		r.create("fits", 1, on("a"), ownedBy("ReplicaSet"))
		r.create("first", 2, on("a"), ownedBy("ReplicaSet"))
		r.create("second", 2, on("a"), ownedBy("StatefulSet"))
		r.wantEvicted(15 * time.Second)
		r.wantEvicted(10*time.Second, "first")
		r.wantEvicted(10*time.Second, "second")
		r.wantEvicted(time.Hour)
	})
}

func TestAntiAffinityMakesAVictimOnlyIfItIsAgainstThePod(t *testing.T) {
	for repelled, want := range map[string]string{"db": "map[a:[other]]", "p": "map[a:[db other]]"} {
		inRig(t, Options{}, func(r *rig) {
			r.addMachine("a", decide.Kubelet, single, "boot")
			r.run("safe", 4, "a", priority(9))
			r.run("db", 2, "a", priority(1), func(p *corev1.Pod) {
				p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"name": repelled}}},
				}}}
			})
			r.run("other", 5, "a", priority(2))
			r.create("p", 5, priority(9))
			r.wantVictims("p", map[string][]string{"a": {"db"}}, want)
		})
	}
}

func TestTheLowerVictimGoesWhoeverFoundIt(t *testing.T) {
	for _, berths := range []int32{1, 8} {
		inRig(t, Options{Preempt: true}, func(r *rig) {
			r.addMachine("a", decide.Joint, single, "boot")
			r.addMachine("b", decide.Joint, single, "boot")
			for _, name := range []string{"1", "2"} {
				r.run("a"+name, 4, "a", priority(berths))
				r.run("b"+name, 7, "b", priority(5))
			}
			r.create("p", 5, priority(9))
			r.ask("p", "a")
			if suggested := map[string][]string{"b": {"b1"}}; berths > 5 {
				r.wantVictims("p", suggested, "map[b:[b2]]")
				r.wantEvicted(time.Minute)
			} else {
				r.wantVictims("p", suggested, "map[]")
				r.wantEvicted(time.Minute, "a2")
			}
		})
	}
}

func TestNobodyIsPreemptedWhileRoomIsOpeningElsewhere(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "boot")
		r.addMachine("b", decide.Joint, single, "boot")
		for _, name := range []string{"1", "2"} {
			r.run("a"+name, 4, "a")
			r.run("b"+name, 7, "b")
		}
		r.create("p", 5, priority(9), func(p *corev1.Pod) { p.Status.NominatedNodeName = "a" })
		r.edit("a1", terminating)
		r.wantVictims("p", map[string][]string{"b": {"b1"}}, "map[]")
	})
}

func TestAPreemptionThatWasPutOffIsTakenUpAgain(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Kubelet, single, "boot")
		r.addMachine("b", decide.Kubelet, single, "boot")
		r.run("b1", 7, "b")
		r.run("b2", 7, "b")
		for i, cpus := range []int64{4, 3, 3} {
			r.create(fmt.Sprint(i), cpus, priority(9))
			r.schedule(fmt.Sprint(i))
		}
		r.create("p", 4, priority(9))
		if text := r.ask("p", "a").FailedNodes["a"]; !strings.Contains(text, "Unsettled") {
			r.Fatalf("the refusal is %q", text)
		}
		r.wantVictims("p", map[string][]string{"b": {"b1"}}, "map[]")
		r.wantWoken(settleTime - time.Second)
		r.wantWoken(2*time.Second, "p")
	})
}

func TestASearchThatRunsOutOfStepsGoesOnNextTime(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.fill(decide.Joint)
		r.addMachine("b", decide.Joint, single, "boot")
		r.run("b1", 7, "b")
		r.run("b2", 7, "b")
		r.create("p", 4, priority(9))
		whole := r.whole("p")
		for _, want := range []string{"a", "b", "a"} {
			r.inView(func(v *view) {
				search := newPreemption(v, whole, trimPod(whole))
				search.steps = mostSteps
				if best := search.bestLocked(map[string][]types.UID{"a": nil, "b": nil}, time.Now()); best.machine.name != want {
					r.Errorf("it has looked at %s, not %s", best.machine.name, want)
				}
			})
		}
	})
}
