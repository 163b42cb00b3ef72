package daemon_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

const singleNode = "topologyManagerPolicy: single-numa-node\n"

func (r *rig) refused(manifest *corev1.Pod) (s *runtimetest.Sandbox, message string) {
	r.t.Helper()
	s = r.Sandbox(manifest)
	_, err := s.Create("app", runtimetest.Creation{})
	if err == nil {
		r.t.Fatalf("%s was not refused", manifest.Name)
	}
	return s, err.Error()
}

// runner opens the daemon's books as `berth status` and `berth mend` do.
func (r *rig) runner() *job.Runner {
	runner := must(job.Open(job.Options{
		Dir: r.options.StateDir, Load: func() (*placement.State, error) { return r.empty(), nil },
		Inform: func(string) {}, Warn: func(message string) { r.t.Error(message) },
	}))
	r.t.Cleanup(func() { runner.Close() })
	return runner
}

func TestGrantsOutlastAReboot(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.configure(singleNode)
		r.withKubelet().checking().start()
		pods := []*runtimetest.Sandbox{
			r.Run(pod("large", "app:cpu=6,memory=1Gi")), r.Run(pod("a", "app:cpu=4,memory=1Gi")), r.Run(pod("b", "app:cpu=4,memory=1Gi")),
		}
		r.stop()
		for _, s := range pods {
			s.End()
		}
		r.start().awaitChecks()
		r.want(r.Run(pods[2].Pod).Container("app"), "cpus=12-15 mems=1")
		r.want(r.Run(pods[1].Pod).Container("app"), "cpus=8-11 mems=1")
		r.awaitChecks()
		r.want(r.Run(pods[0].Pod).Container("app"), "cpus=2-7 mems=0")
	})
}

func TestGrantOutlastsItsSandbox(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.configure(singleNode)
		r.withKubelet().checking().start()
		db := r.Run(pod("db", "init/setup:cpu=6,memory=1Gi", "app:cpu=4,memory=1Gi"))
		r.app("other", "cpu=6,memory=1Gi")
		waiting, _ := r.refused(pod("waiting", "app:cpu=4,memory=1Gi"))
		db.Stop()
		r.awaitChecks()
		if _, err := waiting.Create("app", runtimetest.Creation{}); err == nil {
			r.t.Fatal("a pod got the CPUs of one that is between sandboxes")
		}
		r.want(r.Run(db.Pod).Container("app"), "cpus=2-5 mems=0")
	})
}

func TestInitContainerRunsAgainWithoutWhatItHadBorrowed(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure(singleNode)
	r.start()
	db := r.Run(pod("db", "init/setup:cpu=6,memory=1Gi", "app:cpu=2,memory=1Gi"))
	r.app("a", "cpu=8,memory=1Gi")
	r.want(r.app("b", "cpu=4,memory=1Gi"), "cpus=4-7")
	db.Stop()
	r.want(r.Run(db.Pod).Container("app"), "cpus=2-3 mems=0")
}

func TestReplacementGetsWhatADeletedPodHeld(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.withKubelet().start()
		r.app("first", "cpu=6,memory=1Gi")
		slow := r.Run(pod("slow", "app:cpu=6,memory=1Gi"))
		r.Kubelet.Free(slow.Pod)
		r.API.Delete(slow.Pod)
		r.want(r.app("small", "cpu=2,memory=1Gi"), "cpus=14-15")
		r.want(slow.Container("app"), "cpus=8-13 mems=1")
		r.want(r.app("replacement", "cpu=6,memory=1Gi"), "cpus=8-13 mems=1")
		r.await(slow.Container("app"), "cpus=0-1 mems=0-1 quota=600000")
	})
}

func TestNamesakeReplacesAPodWithNobodyToAsk(t *testing.T) {
	r := newRig(t).start()
	r.app("first", "cpu=6,memory=1Gi")
	r.app("db-0", "cpu=8,memory=1Gi")
	r.want(r.app("db-0", "cpu=8,memory=1Gi"), "cpus=8-15 mems=1")
}

func TestContainerRestartsOnItsGrantAfterARefusedResize(t *testing.T) {
	r := newRig(t).withAPI().checking()
	r.configure(singleNode)
	r.start()
	s, neighbour := r.Run(pod("db", "app:cpu=2,memory=1Gi")), r.Run(pod("neighbour", "app:cpu=4,memory=1Gi"))
	if s.Container("app").Resize("cpu=4,memory=1Gi") == nil {
		t.Fatal("the resize was not refused")
	}
	// The kubelet has accepted the resize, and so creates the container with its new size.
	s.Pod.Spec.Containers = pod("db", "app:cpu=4,memory=1Gi").Spec.Containers
	for range 2 {
		s.Container("app").Exit(1)
		r.want(s.Start("app"), "cpus=2-3 mems=0")
		r.awaitChecks()
		r.want(s.Container("app"), "cpus=2-3 mems=0")
	}
	runtimetest.Eventually(t, func() error {
		conditions, _ := r.API.Told("db")
		if len(conditions) != 1 || !strings.HasPrefix(conditions[0].Message, "placed as well as it could be: needs another 2 CPUs") {
			return fmt.Errorf("the conditions are %v", conditions)
		}
		return nil
	})
	neighbour.Remove()
	r.await(s.Container("app"), "cpus=2-5 mems=0")
	r.awaitTold("db", corev1.ConditionTrue, "Placed", "")
}

func TestFallbackLeavesNoMemoryAway(t *testing.T) {
	for _, cure := range []string{"restart", "mend"} {
		t.Run(cure, func(t *testing.T) {
			r := newRig(t).withAPI().start()
			r.app("first", "cpu=6,memory=1Gi")
			second, late := r.Run(pod("second", "app:cpu=8,memory=8Gi")), r.Run(pod("late", "app:cpu=8,memory=1Gi"))
			r.want(late.Container("app"), "cpus=0-1 mems=0-1")
			second.Remove()
			r.await(late.Container("app"), "cpus=8-15 mems=0-1")
			r.awaitTold("late", corev1.ConditionFalse, "MemoryNotBound", "belongs on node 1")
			if cure == "mend" {
				must(r.runner().Mend(t.Context(), nil))
			} else {
				late.Container("app").Exit(1)
				late.Start("app")
			}
			r.await(late.Container("app"), "cpus=8-15 mems=1")
			r.awaitTold("late", corev1.ConditionTrue, "Placed", "")
		})
	}
}

func TestMemoryFollowsCPUsThatCameOnAnotherNode(t *testing.T) {
	r := newRig(t).withAPI().start()
	s := r.Run(pod("db", "app:cpu=500m,memory=1Gi"))
	near := s.Container("app").Has().MemoryNodes
	filler, cpus, far := "cpu=6", "8-9", "1"
	if near == "1" {
		filler, cpus, far = "cpu=8", "2-3", "0"
	}
	r.app("filler", filler+",memory=1Gi")
	r.check(s.Container("app").Resize("cpu=2,memory=1Gi"))
	r.await(s.Container("app"), "cpus="+cpus+" mems=0-1")
	r.awaitTold("db", corev1.ConditionFalse, "TopologyAffinityError", "had pages on node "+near)
	s.Container("app").Exit(1)
	r.want(s.Start("app"), "cpus="+cpus+" mems="+far)
	r.awaitTold("db", corev1.ConditionTrue, "Placed", "")
}

func TestMendNarrowsAWideGrantOnceThereIsRoom(t *testing.T) {
	r := newRig(t).withAPI().start()
	r.app("a", "cpu=4,memory=1Gi")
	b, wide, runner := r.Run(pod("b", "app:cpu=6,memory=1Gi")), r.app("wide", "cpu=4,memory=1Gi"), r.runner()
	if moved := must(runner.Mend(t.Context(), nil)); len(moved) > 0 {
		t.Errorf("without room, mend moved %+v", moved)
	}
	b.Remove()
	r.awaitMetric("berth_pods", 2)
	r.want(wide, "cpus=6-7,14-15")
	preview, moved := must(must(runner.Look()).PreviewMend()), must(runner.Mend(t.Context(), nil))
	if len(preview) != 1 || len(moved) != 1 || !decide.Same(preview[0].New, moved[0]) {
		t.Errorf("the preview has %+v, and mend moved %+v", preview, moved)
	}
	r.await(wide, "cpus=8-11 mems=1")
	r.awaitTold("wide", corev1.ConditionTrue, "Placed", "")
}

func TestAShortfallFollowsTheConfig(t *testing.T) {
	r := newRig(t).withAPI().start()
	s := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	r.stop()
	s.Container("app").Exit(1)
	s.Start("app")
	r.start().awaitTold("db", corev1.ConditionFalse, "MemoryNotBound", "")
	r.configure("separateWideMemory: true\n")
	r.awaitTold("db", corev1.ConditionTrue, "Placed", "")
}

func TestContainerThatRestartedWithoutBerthIsSaidToBeUnbound(t *testing.T) {
	r := newRig(t).withAPI().start()
	s := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	r.stop()
	s.Container("app").Exit(1)
	app := s.Start("app")
	r.start().await(app, "cpus=2-3 mems=0-1")
	r.awaitTold("db", corev1.ConditionFalse, "MemoryNotBound", "may have memory on nodes 0-1")
	uid, runner := placement.PodUID(s.Pod.UID), r.runner()
	if view := must(runner.Look()); view.State.Grant(uid).Containers[0].MemoryNodes.String() != "0-1" || view.Shortfall(uid) == nil {
		t.Errorf("status has %+v", view.State.Grant(uid))
	}
	must(runner.Mend(t.Context(), []string{"default/db"}))
	r.await(app, "cpus=2-3 mems=0")
}

func TestConditionAndStatusSayWhatTheKernelHas(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	s := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	uid, runner := placement.PodUID(s.Pod.UID), r.runner()
	r.awaitChecks()
	r.SetFaults(runtimetest.Faults{FailUpdates: true})
	s.Container("app").Tamper(runtimetest.Settings{CPUs: "9"})
	r.awaitTold("db", corev1.ConditionFalse, "NotEnforced", "the kernel has CPUs 9")
	if drifts := must(runner.Look()).Drifts(uid); len(drifts) != 1 || drifts[0].CPUs.String() != "9" {
		t.Errorf("status has the drifts %v", drifts)
	}
	r.SetFaults(runtimetest.Faults{})
	r.awaitTold("db", corev1.ConditionTrue, "Placed", "")
	if drifts := must(runner.Look()).Drifts(uid); len(drifts) > 0 {
		t.Errorf("after the repair, status has the drifts %v", drifts)
	}
}

func TestRoomGoesByPriorityAndThenAge(t *testing.T) {
	for _, policy := range []string{"", singleNode} {
		t.Run(policy, func(t *testing.T) {
			r := newRig(t).withAPI()
			r.configure(policy)
			r.start()
			holders := []*runtimetest.Sandbox{r.Run(pod("x", "app:cpu=6,memory=1Gi")), r.Run(pod("y", "app:cpu=8,memory=1Gi"))}
			young, old, urgent := pod("a", "app:cpu=6,memory=1Gi"), pod("b", "app:cpu=6,memory=1Gi"), pod("c", "app:cpu=6,memory=1Gi")
			urgent.Spec.Priority = new(int32(1))
			old.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
			for _, manifest := range []*corev1.Pod{young, old, urgent} {
				if policy == "" {
					r.Run(manifest)
				} else {
					r.refused(manifest)
				}
			}
			books := r.manager()
			for i, next := range []*corev1.Pod{urgent, old} {
				holders[i].Remove()
				r.awaitTrue(next.Name+" is next", func() bool {
					g := must(books.Snapshot()).Grant(placement.PodUID(next.UID))
					return g != nil && g.CPUs().Len() == 6
				})
			}
		})
	}
}

func TestConditionStopsNamingADeletedPod(t *testing.T) {
	r := newRig(t).withAPI().start()
	r.app("x", "cpu=6,memory=1Gi")
	small := r.Run(pod("small", "app:cpu=2,memory=1Gi"))
	r.app("y", "cpu=6,memory=1Gi")
	r.app("late", "cpu=4,memory=1Gi")
	r.awaitTold("late", corev1.ConditionFalse, "OutOfcpu", "default/small")
	small.Remove()
	r.awaitTrue("the condition is reworded", func() bool {
		conditions, events := r.API.Told("late")
		return len(events) == 1 && strings.Contains(conditions[0].Message, "default/y") && !strings.Contains(conditions[0].Message, "small")
	})
}

func TestPodsOfOtherNamespacesAreOnlyCounted(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure(singleNode)
	r.start()
	for _, name := range []string{"secret-a", "secret-b"} {
		other := pod(name, "app:cpu=4,memory=1Gi")
		other.Namespace = "tenant"
		r.Run(other)
	}
	r.app("mine", "cpu=3,memory=1Gi")
	_, message := r.refused(pod("late", "app:cpu=4,memory=1Gi"))
	r.awaitTold("late", corev1.ConditionFalse, "TopologyAffinityError", "a pod of another namespace holds 4")
	conditions, events := r.API.Told("late")
	for _, text := range []string{message, conditions[0].Message, events[0].Message} {
		if strings.Contains(text, "secret") || strings.Contains(text, "tenant") || !strings.Contains(text, "default/mine") {
			t.Errorf("the pod's owner reads %q", text)
		}
	}
}
