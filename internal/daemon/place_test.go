package daemon_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testutil/runtimetest"
)

// eitherWay runs a test with pods known whole from an API server, and a container at a time.
func eitherWay(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("whole", func(t *testing.T) { test(t, newRig(t).withAPI()) })
	t.Run("piecemeal", func(t *testing.T) { test(t, newRig(t)) })
}

func TestPoolShrinksAndGrows(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.start()
		idle, web := r.app("idle", ""), r.app("web", "cpu=500m")
		r.want(web, "cpus=0-15 mems=0-1 quota=50000")

		db := r.Sandbox(pod("db", "app:cpu=4,memory=1Gi"))
		app := must(db.Create("app", runtimetest.Creation{}))
		// The others have left before it starts.
		r.want(web, "cpus=0-1,6-15 mems=0-1 quota=50000")
		r.want(idle, "cpus=0-1,6-15 mems=0-1 quota=-1")
		app.Start()
		r.want(app, "cpus=2-5 mems=0 quota=-1")
		if env := app.Adjustment.Env; len(env) != 3 || env[0].Key != "BERTH_CPUS" || env[0].Value != "2-5" {
			t.Errorf("its environment gained %v", env)
		}
		r.want(r.app("fraction", "cpu=1500m,memory=1Gi"), "cpus=0-1,6-15 mems=0 quota=150000")

		db.Remove()
		r.await(web, "cpus=0-15 mems=0-1 quota=50000")
		r.await(idle, "cpus=0-15")
		r.awaitTrue("each shared container is updated once for each change", func() bool { return r.Counts().Updates == 5 })
		if idle := r.Counts().IdleUpdates; idle > 0 {
			t.Errorf("%d updates changed nothing", idle)
		}
	})
}

func TestQuotaIsLiftedWithEitherDriver(t *testing.T) {
	r := newRig(t).checking().start()
	for _, r.Systemd = range []bool{false, true} {
		db, web := r.Run(pod("db", "app:cpu=2,memory=1Gi")), r.Run(pod("web", "app:cpu=500m,memory=1Gi"))
		app := db.Container("app")
		if app.Has().Quota != -1 || r.Host.Read(db.Cgroup).Quota != -1 || r.Host.Read(web.Cgroup).Quota != 50000 {
			t.Errorf("%s: db has %v below %v, and web's pod %v", db.Cgroup, app.Has(), r.Host.Read(db.Cgroup), r.Host.Read(web.Cgroup))
		}
		r.awaitChecks()
		app.Tamper(runtimetest.Settings{Quota: 1000})
		r.check(r.Host.Write(db.Cgroup, runtimetest.Settings{Quota: 1000}))
		r.awaitTrue("both quotas are lifted again", func() bool { return app.Has().Quota == -1 && r.Host.Read(db.Cgroup).Quota == -1 })
		r.awaitChecks()
		if told := r.Host.SliceQuota(db.Cgroup); (told == "max") != r.Systemd {
			t.Errorf("%s: systemd was told %q", db.Cgroup, told)
		}
	}
}

func TestInitContainersLendTheirCPUs(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.start()
		web := r.app("web", "")
		s := r.Sandbox(pod("db", "init/setup:cpu=6,memory=1Gi", "sidecar/proxy:cpu=1,memory=1Gi", "app:cpu=2,memory=1Gi"))
		setup := s.Start("setup")
		lent := cpusOf(setup)
		if lent.Len() != 6 || cpusOf(web).Overlaps(lent) {
			t.Fatalf("the init container has %s, and the pool %s", view(setup), view(web))
		}
		setup.Exit(0)
		proxy, app := cpusOf(s.Start("proxy")), cpusOf(s.Start("app"))
		if both := proxy.Union(app); proxy.Len() != 1 || both.Len() != 3 || !both.SubsetOf(lent) {
			t.Fatalf("the sidecar has CPUs %s and the app %s, after %s", proxy, app, lent)
		}
		// Without the manifest, berth cannot know that no other container will come.
		if r.API != nil {
			r.awaitTrue("the pool has the rest", func() bool { return cpusOf(web).Len() == 13 })
		}
	})
}

func TestPodIsKeptTogether(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.configure("topologyManagerScope: pod\ntopologyManagerPolicy: single-numa-node\n")
		r.start()
		// The first container alone would go to node 0, which has six CPUs.
		s := r.Sandbox(pod("pair", "first:cpu=2,memory=1Gi", "second:cpu=6,memory=1Gi"))
		r.want(s.Start("first"), "cpus=8-9 mems=1")
		r.want(r.app("intruder", "cpu=6,memory=1Gi"), "cpus=2-7 mems=0")
		r.want(s.Start("second"), "cpus=10-15 mems=1")
	})
}

func TestLaggingWatchMovesNothing(t *testing.T) {
	r := newRig(t).withAPI().checking()
	r.options.ManifestTimeout = often
	r.start().API.SetLagging(true)
	s := r.Sandbox(pod("db", "sidecar/proxy:cpu=2,memory=1Gi", "app:cpu=2,memory=1Gi"))
	proxy := s.Start("proxy")
	r.want(proxy, "cpus=2-3 mems=0")
	r.API.SetLagging(false)
	r.awaitChecks()
	r.want(s.Start("app"), "cpus=4-5 mems=0")
	r.want(proxy, "cpus=2-3 mems=0")
}

func TestPodLevelResourcesPinNothing(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.Systemd = true
		r.start()
		s := r.Run(pod("budget", "pod/:cpu=2,memory=1Gi", "one:", "two:"))
		r.await(s.Container("one"), "cpus=0-15")
		r.await(s.Container("two"), "cpus=0-15 mems=0-1 quota=200000")
		r.awaitTrue("the pod has its quota", func() bool {
			return r.Host.Read(s.Cgroup).Quota == 200000 && r.Host.SliceQuota(s.Cgroup) != "max"
		})
	})
}

func TestRestartedContainerKeepsItsCPUs(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.checking().start()
		first := r.Run(pod("first", "app:cpu=2,memory=1Gi"))
		s := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
		first.Remove()
		old := s.Container("app")
		old.Exit(1)
		r.start().awaitChecks()
		r.want(r.app("other", "cpu=1,memory=1Gi"), "cpus=2")
		app := s.Start("app")
		old.Remove()
		r.awaitChecks()
		r.want(app, "cpus=4-5 mems=0 quota=-1")
		r.want(r.app("web", ""), "cpus=0-1,3,6-15")
	})
}

func TestEphemeralContainerShares(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.checking().start()
		s := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
		debugger := s.Start("debugger")
		r.start().awaitChecks()
		r.want(debugger, "cpus=0-1,4-15")
		r.want(s.Container("app"), "cpus=2-3 mems=0")
	})
}

func TestAnnotations(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.start()
		r.want(r.app("out", "cpu=2,memory=1Gi", "berth/pinning=none"), "cpus=0-15 mems=0-1 quota=200000")
		r.want(r.app("rounded", "cpu=1,memory=1Gi", "berth/cores=round-up"), "cpus=2-3 mems=0")
		r.want(r.app("burstable", "cpu=2,memory=1Gi", "berth/pinning=app=exclusive", "helper:"), "cpus=4-5 mems=0 quota=-1")
		r.want(r.app("mixed", "cpu=2500m,memory=1Gi", "berth/pinning=mixed"), "cpus=0-1,6-15 mems=0 quota=-1")
		r.want(r.app("web", ""), "cpus=0-1,8-15")
		r.want(r.app("slip", "cpu=2,memory=1Gi", "berth/cores=hole"), "cpus=8-9")
		r.awaitMetric(`berth_shortfalls_total{reason="InvalidAnnotation"}`, 1)
	})
}

func TestHugePagesCount(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.start()
		r.want(r.app("one", "cpu=2,memory=1Gi,hugepages-2Mi=400Mi"), "cpus=2-3 mems=0")
		r.want(r.app("two", "cpu=2,memory=1Gi,hugepages-2Mi=400Mi"), "cpus=8-9 mems=1")
	})
}

func TestCPUsLieBesideTheKubeletsDevices(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.withKubelet().Kubelet.Offer("example.com/nic", "far", 1)
		r.start()
		old := r.Run(pod("old", "app:cpu=2,memory=1Gi,example.com/nic=1"))
		r.want(old.Container("app"), "cpus=8-9 mems=1")

		// The kubelet passes the device on before the old sandbox has stopped.
		old.Container("app").Exit(0)
		r.Kubelet.Free(old.Pod)
		next := r.app("next", "cpu=2,memory=1Gi,example.com/nic=1")
		r.want(next, "cpus=8-9 mems=1")
		old.Remove()

		r.Kubelet.SetDown(true)
		r.checking().start().awaitChecks()
		r.want(next, "cpus=8-9 mems=1")
	})
}

func TestUnknownDevicesAreReported(t *testing.T) {
	r := newRig(t).withAPI().withKubelet().checking()
	r.Kubelet.Offer("example.com/nic", "near", 0)
	r.Kubelet.SetDown(true)
	r.start()
	app := r.app("upf", "cpu=2,memory=1Gi,example.com/nic=1")
	r.awaitTold("upf", corev1.ConditionFalse, "DevicesUnknown", "PodResources")
	r.Kubelet.SetDown(false)
	r.awaitTold("upf", corev1.ConditionTrue, "Placed", "all that it is due")
	r.want(app, "cpus=2-3 mems=0")
}

func (r *rig) awaitTold(pod string, status corev1.ConditionStatus, reason, text string) {
	r.t.Helper()
	r.awaitTrue("the API server is told "+reason, func() bool {
		conditions, events := r.API.Told(pod)
		return len(conditions) == 1 && conditions[0].Status == status && conditions[0].Reason == reason &&
			len(events) > 0 && events[len(events)-1].Reason == reason && strings.Contains(events[len(events)-1].Message, text)
	})
}

func TestShortfallIsReportedAndMadeUp(t *testing.T) {
	r := newRig(t).withAPI().start()
	big := r.Run(pod("big", "app:cpu=6,memory=1Gi"))
	r.app("other", "cpu=6,memory=1Gi")
	late := r.app("late", "cpu=4,memory=1Gi")
	if has := late.Has(); has.CPUs != "0-1,14-15" || has.Quota != 400000 {
		t.Errorf("a pod for which there is no room has %v, want the shared pool", has)
	}
	r.awaitTold("late", corev1.ConditionFalse, "OutOfcpu", "4 CPUs")
	r.awaitMetric("berth_misaligned_containers", 1)
	big.Remove()
	r.awaitTrue("it is pinned once there is room", func() bool { return cpusOf(late).Len() == 4 && late.Has().Quota == -1 })
	r.awaitTold("late", corev1.ConditionFalse, "MemoryNotBound", "")
}

func TestWidePlacementIsReported(t *testing.T) {
	r := newRig(t).withAPI().start()
	r.app("a", "cpu=4,memory=1Gi")
	r.app("b", "cpu=6,memory=1Gi")
	r.want(r.app("wide", "cpu=4,memory=1Gi"), "cpus=6-7,14-15")
	r.awaitTold("wide", corev1.ConditionFalse, "TopologyAffinityError", "default/b")
	r.checking().start().awaitChecks()
	if _, events := r.API.Told("wide"); len(events) != 1 {
		t.Errorf("after a restart there are %d events, want one", len(events))
	}
}

func TestStrictPolicyRefuses(t *testing.T) {
	for name, policy := range map[string][2]string{
		"config": {"topologyManagerPolicy: restricted\n", "note=none"}, "pod": {"", "berth/topology-policy=single-numa-node"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).withAPI()
			r.configure(policy[0])
			r.start()
			first := r.Run(pod("a", "app:cpu=4,memory=1Gi"))
			r.app("b", "cpu=6,memory=1Gi")
			s := r.Sandbox(pod("strict", "app:cpu=4,memory=1Gi", policy[1]))
			for range 3 {
				if _, err := s.Create("app", runtimetest.Creation{}); err == nil || !strings.Contains(err.Error(), "4 CPUs") {
					t.Fatalf("creation ended with %v, want a refusal with its numbers", err)
				}
			}
			r.awaitTold("strict", corev1.ConditionFalse, "TopologyAffinityError", "; remedy: ")
			r.awaitMetric(`berth_refusals_total{reason="TopologyAffinityError"}`, 3)
			if count := strings.Count(r.log.String(), "msg=refuse"); count != 1 {
				t.Errorf("the refusal is logged %d times", count)
			}
			first.Remove()
			r.awaitTold("strict", corev1.ConditionTrue, "Placed", "")
			r.want(s.Start("app"), "cpus=2-5 mems=0")
		})
	}
}

func TestResize(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.start()
		web, s := r.app("web", "cpu=500m"), r.Run(pod("db", "app:cpu=2,memory=1Gi"))
		app := s.Container("app")
		r.check(app.Resize("cpu=4,memory=2Gi"))
		r.want(app, "cpus=2-5 mems=0 quota=-1")
		r.want(web, "cpus=0-1,6-15")
		r.awaitTrue("the pod's quota is lifted again", func() bool { return r.Host.Read(s.Cgroup).Quota == -1 })

		r.check(app.Resize("cpu=2,memory=2Gi"))
		r.want(app, "cpus=2-3 mems=0 quota=-1")
		r.await(web, "cpus=0-1,4-15")
		r.awaitTrue("and once more", func() bool { return r.Host.Read(s.Cgroup).Quota == -1 })

		r.check(app.Resize("cpu=1500m,memory=2Gi"))
		r.want(app, "cpus=0-15 mems=0 quota=150000")
		r.awaitTrue("the pod has its quota", func() bool { return r.Host.Read(s.Cgroup).Quota == 150000 })
		// A resize that overtook this update would leave it nothing to change.
		r.await(web, "cpus=0-15")
		r.check(web.Resize("cpu=700m"))
		r.await(web, "cpus=0-15 mems=0-1 quota=70000")
		if idle := r.Counts().IdleUpdates; idle > 0 {
			t.Errorf("%d updates changed nothing", idle)
		}
	})
}

func TestRefusedResizeChangesNothing(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	s := r.Run(pod("db", "app:cpu=2,memory=1Gi", "berth/topology-policy=single-numa-node"))
	app := s.Container("app")
	// The kubelet tries again. By then the watch has brought the new size, as it has a later pod.
	for _, later := range []string{"one", "two"} {
		if err := app.Resize("cpu=10,memory=1Gi"); err == nil {
			t.Fatal("ten CPUs fitted on one node")
		}
		r.app(later, "cpu=100m,memory=1Gi")
	}
	r.awaitTold("db", corev1.ConditionFalse, "TopologyAffinityError", "another 8 CPUs")
	r.API.Put(s.Pod)
	r.awaitTold("db", corev1.ConditionTrue, "Placed", "")
	r.awaitChecks()
	r.want(app, "cpus=2-3 mems=0 quota=-1")
	if quota := r.Host.Read(s.Cgroup).Quota; quota != -1 {
		t.Errorf("the pod has quota %d", quota)
	}
}

func TestAPodHasItsQuotaBackAfterAPinnedInitContainer(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	s := r.Sandbox(pod("db", "init/setup:cpu=2,memory=1Gi", "app:cpu=500m,memory=1Gi"))
	setup := s.Start("setup")
	if quota := r.Host.Read(s.Cgroup).Quota; quota != -1 {
		t.Fatalf("beside its init container the pod has quota %d", quota)
	}
	setup.Exit(0)
	r.awaitChecks()
	s.Start("app")
	r.awaitTrue("the pod has its quota", func() bool { return r.Host.Read(s.Cgroup).Quota == 200000 })
}
