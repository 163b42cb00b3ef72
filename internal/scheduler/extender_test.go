package scheduler

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

const single = placement.TopologySingleNode

// churn offers a pod again only once it has been woken.
type churn struct {
	*rig
	waiting, bound []string
}

func (c *churn) offer(name string) {
	c.waiting = slices.DeleteFunc(c.waiting, func(other string) bool { return other == name })
	if c.schedule(name) == "" {
		c.waiting = append(c.waiting, name)
		c.edit(name, unschedulable)
		return
	}
	c.admit(name)
	c.bound = append(c.bound, name)
}

func (c *churn) wait(total time.Duration) {
	for range total / roundTime {
		woken, _ := c.after(roundTime)
		for _, name := range slices.Compact(slices.Sorted(slices.Values(woken))) {
			c.offer(name)
		}
	}
}

func unschedulable(p *corev1.Pod) {
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
}

func TestChurnIsNeverRefusedAndNobodyWaitsInVain(t *testing.T) {
	for seed := range uint64(8) {
		inRig(t, Options{}, func(r *rig) {
			c, random, bootID := &churn{rig: r}, rand.New(rand.NewPCG(seed, 0)), []string{"", "boot"}[seed%2]
			r.addMachine("a", decide.Kubelet, single, bootID)
			r.addMachine("b", decide.Joint, single, bootID)
			for i := range 80 {
				switch name, action := fmt.Sprint("p", i), random.IntN(8); {
				case action == 0:
					r.restart()
				case action == 1:
					r.publish("a")
					r.publish("b")
				case action < 5 && len(c.bound) > 0:
					at := random.IntN(len(c.bound))
					r.delete(c.bound[at])
					c.bound = slices.Delete(c.bound, at, at+1)
				default:
					r.create(name, 1+random.Int64N(6))
					c.offer(name)
				}
				c.wait(time.Duration(random.IntN(1500)) * time.Millisecond)
			}
			for range 5 {
				r.publish("a")
				r.publish("b")
				c.wait(admissionTime + time.Second)
			}
			for _, name := range c.waiting {
				r.wantNoRoomFor(name)
			}
		})
	}
}

func (r *rig) wantNoRoomFor(name string) {
	for machine, h := range r.hosts {
		if _, err := decide.New(h.rules.Placement, nil).Place(h.state, must(kube.Request(r.whole(name)))); err == nil {
			r.Errorf("%s waits, though %s would take it", name, machine)
		}
	}
}

func TestABindChecksWhatTheFilterCouldNotKnow(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.addMachine("a", how, single, "")
		for _, name := range []string{"p", "q", "r"} {
			r.create(name, 4)
			r.wantPassed(name, "a")
		}
		r.lag(true)
		if got := r.askBind("p", "a") + r.askBind("q", "a"); got != "" {
			r.Fatal(got)
		}
		if got := r.askBind("r", "a"); !strings.HasPrefix(got, "berth: TopologyAffinityError") || r.whole("r").Spec.NodeName != "" {
			r.Fatalf("the third bind: %q", got)
		}
	})
}

func TestAFilterWaitsForTheBindBeforeIt(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "")
		r.run("first", 5, "a")
		r.create("p", 5)
		r.create("q", 5)
		r.wantPassed("p", "a")
		time.AfterFunc(bindPatience/2, func() { r.askBind("p", "a") })
		r.wantPassed("q")
	})
}

func TestAFailedBindKeepsItsRoomUnlessItSurelyFailed(t *testing.T) {
	for fault, kept := range map[error]bool{errors.New("timeout"): true, apierrors.NewBadRequest("no"): false} {
		inRig(t, Options{}, func(r *rig) {
			r.addMachine("a", decide.Joint, single, "")
			r.run("first", 5, "a")
			r.create("p", 5)
			r.create("q", 5)
			r.bindFault = fault
			if r.askBind("p", "a") == "" || (len(*r.ask("q").NodeNames) == 0) != kept {
				r.Fatalf("after %v, the room is not as it should be", fault)
			}
			if kept {
				r.wantWoken(bindTime+time.Second, "q")
			}
		})
	}
}

func TestANewLeaderCatchesUpFirst(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Joint, single, "")
		r.create("q", 5)
		r.lag(true)
		r.create("p1", 5, on("a"))
		r.create("p2", 5, on("a"))
		if got := r.ask("q"); !strings.Contains(got.Error, "lags") {
			r.Fatalf("with a watch that hangs: %+v", got)
		}
		r.create("loose", 5, burstable)
		r.wantPassed("loose", "a")
		time.AfterFunc(time.Second, func() { r.lag(false) })
		r.wantPassed("q")
	})
}

func TestARefusalHasNumbersAndRoomWakesThePod(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		for _, name := range []string{"a", "b", "c"} {
			r.addMachine(name, how, single, "boot")
			r.run(name+"1", 4, name)
			r.run(name+"2", 4, name)
		}
		r.create("low", 5)
		r.create("high", 5, priority(1))
		r.create("picky", 5, priority(2))
		r.ask("high")
		r.ask("picky", "a")
		refused := r.ask("low").FailedNodes
		if text := refused["a"]; !strings.Contains(text, "5 CPUs") || !strings.Contains(text, "has 3 free") || refused["c"] != "berth: TopologyAffinityError" {
			r.Errorf("the refusals are %q", refused)
		}
		r.edit("b1", terminating)
		r.wantWoken(time.Second)
		// The object still lists it.
		r.delete("b1")
		r.wantWoken(roundTime, "high")
		if r.schedule("high") != "b" {
			r.Fatal("the woken pod is not bound")
		}
		r.wantWoken(time.Second)
	})
}

func TestAfterARestartWaitingPodsAreStillWoken(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("a", decide.Kubelet, single, "boot")
		r.run("p", 4, "a")
		r.run("q", 4, "a")
		r.create("ours", 5, unschedulable)
		r.create("theirs", 5, unschedulable, func(p *corev1.Pod) { p.Spec.SchedulerName = "other" })
		r.restart()
		r.wantWoken(time.Second)
		r.delete("p")
		r.wantWoken(time.Second, "ours")
	})
}

func TestEqualPodsAndUnchangedMachinesAreNotAskedTwice(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		for i := range 100 {
			r.addMachine(fmt.Sprint(i), decide.Joint, single, "boot")
			if i >= 10 {
				r.run(fmt.Sprint("on", i), 2, fmt.Sprint(i))
			}
		}
		asked := func(name string) (count int) {
			r.create(name, 3)
			whole := r.whole(name)
			r.inView(func(v *view) {
				count = v.filterLocked(whole, trimPod(whole), slices.Collect(maps.Keys(r.hosts)), time.Now(), false).asked
			})
			return count
		}
		first, second := asked("p"), asked("q")
		r.askBind("p", "50")
		r.edit("on60", func(p *corev1.Pod) { p.Status.StartTime = nil })
		if got := []int{first, second, asked("r")}; !slices.Equal(got, []int{91, 0, 1}) {
			r.Errorf("the verdicts worked out: %v", got)
		}
		r.create("queued", 5)
		r.after(2 * roundTime)
		whole := r.whole("queued")
		r.inView(func(v *view) {
			first = v.filterLocked(whole, trimPod(whole), []string{"0", "60", "70"}, time.Now(), false).asked
		})
		r.run("more", 2, "70")
		r.after(2 * lull)
		if second = asked("s"); first+second > 0 {
			r.Errorf("%d verdicts were left to the filter of a queued pod, and %d to that of a known one", first, second)
		}
	})
}

func TestAnUrgentPodLeavesTheQueueItOvertakes(t *testing.T) {
	queue := []*pod{{uid: "gated", priority: 5}, {uid: "low"}, {uid: "urgent", priority: 5, ask: &forecast.Pod{}}, {uid: "last"}}
	r := rehearsal{queue: slices.Clone(queue)}
	if r.met(queue[2], time.Time{}); !slices.Equal(r.queue, []*pod{queue[1], queue[3]}) {
		t.Errorf("the queue has %d pods, and begins with %s", len(r.queue), r.queue[0].uid)
	}
}

func TestBestEffortGoesWhereItIsNarrowest(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		for _, name := range []string{"a", "b", "c"} {
			r.addMachine(name, how, placement.TopologyBestEffort, "boot")
		}
		r.run("p", 4, "a")
		r.run("q", 4, "a")
		r.create("five", 5)
		r.wantPassed("five", "b", "c")
		r.create("three", 3)
		r.wantPassed("three", "a", "b", "c")
		if got := r.ask("five", "a"); how == decide.Joint && len(*got.NodeNames) != 1 {
			r.Errorf("with no narrower machine: %+v", got)
		}
	})
}

func TestAMachineThatCannotBeJudgedHoldsNobodyUp(t *testing.T) {
	for name, spoil := range map[standing]func(*rig){
		absent:    func(r *rig) { r.inView(func(v *view) { v.setObjectLocked("a", nil) }) },
		withdrawn: func(r *rig) { r.setObject(&machinestate.MachineState{ObjectMeta: metav1.ObjectMeta{Name: "a"}}) },
		unreadable: func(r *rig) {
			r.setObject(must(machinestate.New("a", machinestate.Spec{Format: 2}, machinestate.Status{})))
		},
		"another boot": func(r *rig) {
			r.hosts["a"].bootID = "earlier"
			r.publish("a")
		},
		"an unlisted pod": func(r *rig) {
			r.create("unlisted", 1, on("a"), running)
			r.wantWoken(machinestate.Patience - time.Second)
		},
		"a pod that is gone": func(r *rig) {
			r.delete("small")
			r.wantWoken(machinestate.Patience - time.Second)
		},
	} {
		t.Run(string(name), func(t *testing.T) {
			inRig(t, Options{}, func(r *rig) {
				r.addMachine("a", decide.Kubelet, single, "boot")
				r.run("small", 1, "a")
				r.create("huge", 8)
				r.wantPassed("huge")
				r.wantWoken(time.Hour)
				spoil(r)
				r.wantWoken(2*time.Second, "huge")
				r.wantPassed("huge", "a")
			})
		})
	}
}

func TestAnObjectWithoutADaemonNeverGoesStale(t *testing.T) {
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.addMachine("a", how, single, "")
		r.run("p", 4, "a")
		r.run("q", 4, "a")
		r.create("r", 4)
		r.wantPassed("r")
		r.wantWoken(time.Hour)
		r.wantPassed("r")
	})
}

var dataClaim = types.NamespacedName{Namespace: "default", Name: "data"}

func withVolume(p *corev1.Pod) {
	p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
}

func TestAPodWithAnUnboundVolumeHoldsOneMachine(t *testing.T) {
	prefersB := func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 1, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "name", Operator: "In", Values: []string{"b"}}}},
		}}}}
	}
	inEachRig(t, Options{}, func(r *rig, how decide.Placement) {
		r.addMachine("a", how, single, "boot")
		r.addMachine("b", how, single, "boot")
		r.run("first", 5, "b")
		r.create("db", 5, withVolume, prefersB)
		r.wantPassed("db", "b")
		r.wantPassed("db", "b")
		r.create("rival", 5)
		r.wantPassed("rival", "a")
		r.ask("rival", "b")
		r.wantWoken(holdTime - time.Second)
		r.wantWoken(2*time.Second, "rival")
		r.inView(func(v *view) { v.volumes[dataClaim] = volume{bound: true} })
		r.wantPassed("db", "a", "b")
	})
}

func TestAPodWithABadAnnotationIsSentOnlyWhereItRuns(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		r.addMachine("kubelet", decide.Kubelet, single, "")
		r.addMachine("loose", decide.Joint, placement.TopologyBestEffort, "")
		r.addMachine("strict", decide.Joint, single, "")
		r.create("p", 2, func(p *corev1.Pod) { p.Annotations = map[string]string{"berth/core": "whole"} })
		r.wantPassed("p", "kubelet", "loose")
		if text := r.ask("p", "strict").FailedNodes["strict"]; !strings.Contains(text, "berth/cores") {
			r.Errorf("the refusal is %q", text)
		}
	})
}

func TestABadCallGetsAnError(t *testing.T) {
	inRig(t, Options{}, func(r *rig) {
		for _, verb := range []string{filterVerb, bindVerb, preemptVerb} {
			for _, body := range []string{"", "{", "null", "[]", `{"Pod": 3}`, `{"NodeNames": []}`, `"` + strings.Repeat("x", maxCallBytes)} {
				reply := httptest.NewRecorder()
				r.mux.ServeHTTP(reply, httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/"+verb, strings.NewReader(body)))
				if reply.Code != http.StatusBadRequest {
					r.Errorf("%s %.20q: %d %.80s", verb, body, reply.Code, reply.Body)
				}
			}
		}
	})
}
