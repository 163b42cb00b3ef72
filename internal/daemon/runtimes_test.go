package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

const (
	waitingToJoin = "so berth waits"
	withoutPods   = "has not listed its pods"
)

func (r *rig) onCRIO() *rig {
	r.Become(runtimetest.CRIO)
	r.Systemd, r.Crun = true, true
	return r
}

// promptly fails the test if the runtime holds up an operation.
func (r *rig) promptly(operation func()) {
	r.t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		operation()
	}()
	r.awaitTrue("the runtime has done what it was asked", func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

func (r *rig) wantNoRepairs() {
	r.t.Helper()
	if strings.Contains(r.log.String(), "msg=repair") {
		r.t.Error("the daemon took its own work for somebody else's drift")
	}
}

func TestPinningDuringAStopHoldsUpNobody(t *testing.T) {
	for name, stop := range map[string]func(*runtimetest.Sandbox) func(){
		"deleted":  func(s *runtimetest.Sandbox) func() { return s.Terminate("app") },
		"liveness": func(s *runtimetest.Sandbox) func() { return s.Container("app").Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, func(_ *testing.T, r *rig) {
				r.onCRIO().start()
				web, slow := r.app("web", ""), r.Run(pod("slow", "app:"))
				end := stop(slow)
				s := r.Sandbox(pod("db", "app:cpu=2,memory=1Gi"))
				var db *runtimetest.Container
				r.promptly(func() { db = s.Start("app") })
				r.awaitTrue("the runtime is told", func() bool { return web.Spec().CPUs == "0-1,4-15" })
				r.want(slow.Container("app"), "cpus=0-1,4-15")

				r.promptly(func() { _ = db.Resize("cpu=4,memory=1Gi") }) // The cpuset shows a failure.
				r.want(db, "cpus=2-5")
				r.await(slow.Container("app"), "cpus=0-1,6-15")
				s.Remove()
				r.awaitTrue("the pool grows again", func() bool { return web.Spec().CPUs == "0-15" })
				end()
				r.wantNoRepairs()
			})
		})
	}
}

// A reload of systemd puts back the CPUs that CRI-O was last told.
func TestAContainerThatIsBeingStoppedIsKeptOffPinnedCPUs(t *testing.T) {
	r := newRig(t).onCRIO().withAPI().checking().start()
	slow := r.Run(pod("slow", "app:"))
	slow.Terminate("app")
	r.promptly(func() { r.app("db", "cpu=2,memory=1Gi") })
	slow.Container("app").Tamper(runtimetest.Settings{CPUs: "0-15"})
	r.await(slow.Container("app"), "cpus=0-1,4-15")
}

func TestOthersHaveLeftBeforeAPinnedContainerStartsOnCRIO(t *testing.T) {
	r := newRig(t).onCRIO().start()
	web := r.app("web", "")
	r.SetFaults(runtimetest.Faults{FailUpdates: true})
	must(r.Sandbox(pod("db", "app:cpu=2,memory=1Gi")).Create("app", runtimetest.Creation{}))
	r.want(web, "cpus=0-1,4-15")
}

func TestConnectingWaitsForAStop(t *testing.T) {
	liveness := func(_ *rig, s *runtimetest.Sandbox) func() { return s.Container("app").Stop() }
	for name, c := range map[string]struct {
		prepare func(*rig) *rig
		stop    func(*rig, *runtimetest.Sandbox) (end func())
	}{
		"containerd, a deleted pod": {(*rig).withAPI, func(_ *rig, s *runtimetest.Sandbox) func() { return s.Terminate("app") }},
		"containerd, a pod deleted by force": {(*rig).withAPI, func(r *rig, s *runtimetest.Sandbox) func() {
			r.API.Delete(s.Pod)
			return s.Container("app").Stop()
		}},
		"containerd, by its metrics": {func(r *rig) *rig { r.options.ContainerdMetrics = r.ServeMetrics(); return r }, liveness},
		"CRI-O":                      {(*rig).onCRIO, liveness},
	} {
		t.Run(name, func(t *testing.T) {
			r := c.prepare(newRig(t)).checking()
			slow := pod("slow", "app:")
			slow.Spec.TerminationGracePeriodSeconds = new(int64(3600))
			s := r.Run(slow)
			old := r.start().app("old", "cpu=2,memory=1Gi")
			r.await(s.Container("app"), "cpus=0-1,4-15")
			r.stop()
			end := c.stop(r, s)
			r.launch()
			r.awaitLog(waitingToJoin)
			var db, web *runtimetest.Container
			r.promptly(func() { db, web = r.app("db", "cpu=2,memory=1Gi"), r.app("web", "") })
			r.await(db, "cpus=4-5 mems=0-1 quota=-1")
			r.await(web, "cpus=0-1,6-15")
			r.await(s.Container("app"), "cpus=0-1,6-15")
			if status, _ := r.get("/readyz"); status == http.StatusOK {
				t.Error("the daemon is ready before it has connected")
			}
			r.AwaitPlugin(end)
			r.want(r.app("next", "cpu=2,memory=1Gi"), "cpus=6-7 mems=0")
			r.want(old, "cpus=2-3 mems=0 quota=-1")
		})
	}
}

func TestAConnectionIsNotGivenUpDuringAStop(t *testing.T) {
	r := newRig(t).checking()
	r.options.ContainerdMetrics = r.ServeMetrics()
	end := r.start().app("slow", "").Stop()
	unseen := must(r.Sandbox(pod("unseen", "app:")).Create("app", runtimetest.Creation{Unseen: true}))
	unseen.Start()
	r.awaitLog(waitingToJoin)
	r.want(r.app("db", "cpu=2,memory=1Gi"), "cpus=2-3 mems=0")
	end()
	r.await(unseen, "cpus=0-1,4-15")
}

func TestAConnectionIsRenewedOnceForAllThatItMissed(t *testing.T) {
	r := newRig(t).checking()
	r.options.ContainerdMetrics = r.ServeMetrics()
	end := r.start().app("slow", "").Stop()
	for _, name := range []string{"first", "second"} {
		must(r.Sandbox(pod(name, "app:")).Create("app", runtimetest.Creation{Unseen: true})).Start()
		r.awaitLog(waitingToJoin)
		r.awaitChecks()
	}
	r.AwaitPlugin(end)
	for range 4 {
		r.awaitChecks()
	}
	if count := r.Counts().Synchronizations; count != 2 {
		t.Errorf("the daemon connected %d times, and containers start unpinned in between", count)
	}
}

func TestCRIOsAnnotationsGainAPodNothing(t *testing.T) {
	for _, product := range []runtimetest.Product{runtimetest.CRIO, runtimetest.Containerd} {
		t.Run(product.Name, func(t *testing.T) {
			r := newRig(t).withAPI().checking()
			r.Become(product)
			r.start().app("db", "cpu=2,memory=1Gi")
			other := r.Run(pod("other", "app:cpu=500m,memory=1Gi"))
			r.stop()
			r.Run(pod("slow", "app:")).Terminate("app")
			forger := r.app("forger", "cpu=2,memory=1Gi", "io.kubernetes.cri-o.CgroupParent="+other.Cgroup, "io.kubernetes.cri-o.RuntimeHandler=kata")
			r.launch()
			r.await(forger, "cpus=4-5")
			r.awaitChecks()
			if quota := r.Host.Read(other.Cgroup).Quota; quota != 50000 {
				t.Errorf("the pod that it names has quota %d", quota)
			}
		})
	}
}

func TestACgroupThatCannotBeWrittenIsReported(t *testing.T) {
	r := newRig(t).onCRIO().withAPI().start()
	slow := r.Run(pod("slow", "app:"))
	slow.Terminate("app")
	r.check(os.Remove(filepath.Join(r.Host.Dir, slow.Container("app").Cgroup(), "container", "cpuset.cpus")))
	r.app("db", "cpu=2,memory=1Gi")
	r.awaitLog("cannot write a container's cgroup")
}

func TestBerthsOwnCgroupIsLeftToTheRuntime(t *testing.T) {
	r := newRig(t).onCRIO().start()
	own := r.app("berth", "")
	dir := filepath.Join(r.Host.Dir, own.Cgroup(), "container")
	r.check(os.WriteFile(filepath.Join(dir, "cgroup.procs"), fmt.Appendln(nil, os.Getpid()), 0o600))
	r.check(os.Remove(filepath.Join(dir, "cpuset.cpus")))
	r.app("db", "cpu=2,memory=1Gi")
	r.await(own, "cpus=0-1,4-15")
	if strings.Contains(r.log.String(), "cannot write a container's cgroup") {
		t.Error("the daemon warns of what the kernel never allows")
	}
}

func TestAContainerThatIsStartingLeavesPinnedCPUs(t *testing.T) {
	for name, step := range map[string]func(*runtimetest.Container){
		"it has its cgroup": (*runtimetest.Container).Launch, "it is announced": (*runtimetest.Container).Announce,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).checking().start()
			web := must(r.Sandbox(pod("web", "app:")).Create("app", runtimetest.Creation{}))
			step(web)
			r.want(r.app("db", "cpu=2,memory=1Gi"), "cpus=2-3")
			r.want(web, "cpus=0-1,4-15")
			web.Start()
			r.awaitChecks()
			r.want(web, "cpus=0-1,4-15")
			r.wantNoRepairs()
		})
	}
}

func TestCrunLiftsTheQuotaOfAnAdoptedContainer(t *testing.T) {
	for _, product := range []runtimetest.Product{runtimetest.CRIO, runtimetest.Containerd} {
		t.Run(product.Name, func(t *testing.T) {
			r := newRig(t).onCRIO()
			r.Become(product)
			db := r.app("db", "cpu=2,memory=1Gi")
			r.start().await(db, "cpus=2-3 mems=0-1 quota=-1")
			r.awaitTrue("systemd is told", func() bool { return r.Host.SliceQuota(db.Cgroup()) == "max" })
			r.wantNoRepairs()
		})
	}
}

func TestCrunDoesNotThrottleAContainerThatIsCreatedPinned(t *testing.T) {
	for _, product := range []runtimetest.Product{runtimetest.CRIO, runtimetest.Containerd} {
		t.Run(product.Name, func(t *testing.T) {
			r := newRig(t).onCRIO()
			r.Become(product)
			r.start()
			db, err := r.Sandbox(pod("db", "app:cpu=2,memory=1Gi")).Create("app", runtimetest.Creation{})
			r.check(err)
			db.Launch()
			r.want(db, "cpus=2-3 mems=0 quota=-1")
			db.Start()
			r.Restart()
			r.check(db.Resize("cpu=4,memory=1Gi"))
			r.await(db, "cpus=2-5 mems=0 quota=-1")
			r.wantNoRepairs()
		})
	}
}

func TestAStuckQuotaDoesNotEndTheRepairOfTheCpuset(t *testing.T) {
	r := newRig(t).checking()
	db := r.app("db", "cpu=2,memory=1Gi")
	r.SetFaults(runtimetest.Faults{KeepQuota: true})
	r.start().awaitMetric("berth_contested_containers", 1)
	db.Tamper(runtimetest.Settings{CPUs: "8-9"})
	r.await(db, "cpus=2-3 mems=0-1 quota=200000")
}

func TestARuntimeThatCanDeadlockIsNotJoined(t *testing.T) {
	r := newRig(t)
	r.Become(runtimetest.Product{Name: "cri-o", Version: "1.30.14"})
	if err := daemon.Run(t.Context(), r.options); !errors.Is(err, cri.ErrTooOld) || r.Counts().Synchronizations > 0 {
		t.Errorf("the daemon ended with %v, after %d connections", err, r.Counts().Synchronizations)
	}
}

func TestARestartOfCRIOUndoesNoResize(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.onCRIO().checking().start()
		db, web := r.Run(pod("db", "app:cpu=2,memory=1Gi")), r.app("web", "cpu=500m")
		r.check(db.Container("app").Resize("cpu=6,memory=4Gi"))
		r.check(web.Resize("cpu=700m"))
		r.Restart()
		r.awaitChecks()
		r.want(db.Container("app"), "cpus=2-7 mems=0 quota=-1")
		r.await(web, "cpus=0-1,8-15 mems=0-1 quota=70000")
		if booked := r.grantOf(db).Request.Containers[0].Requests[placement.Memory]; booked != 4<<30 {
			t.Errorf("%d bytes are booked", booked)
		}
	})
}

func (r *rig) grantOf(s *runtimetest.Sandbox) *placement.Grant {
	e := must(engine.Open(engine.Options{Config: engine.ConfigOf(r.empty()), StateDir: r.options.StateDir, ReadOnly: true}))
	defer e.Close()
	return must(e.Snapshot(r.t.Context())).Grant(placement.PodUID(s.Pod.UID))
}

func TestAPodWithAKernelOfItsOwnIsNotPinned(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.configure("topologyManagerPolicy: single-numa-node\n")
		r.Become(runtimetest.Product{Name: "containerd", Version: "v2.4.2", Config: `{"containerd": {"runtimes": {"safe": {"runtimeType": "io.containerd.runsc.v1"}}}}`})
		r.checking().start()
		untrusted := pod("untrusted", "app:cpu=2,memory=1Gi")
		untrusted.Spec.RuntimeClassName = new("safe")
		s := r.Run(untrusted)
		r.want(r.app("db", "cpu=2,memory=1Gi"), "cpus=2-3")
		r.start().awaitChecks()
		r.want(s.Container("app"), "cpus=0-15 mems=0-1 quota=200000")
		r.awaitTrue("the pod has the shared pool and its quota", func() bool {
			return r.Host.Read(s.Cgroup) == runtimetest.Settings{CPUs: "0-1,4-15", MemoryNodes: "0-1", Quota: 200000}
		})
		if reason := decide.Reason(r.grantOf(s).Shortfall); reason != "RuntimeNotPinnable" {
			t.Errorf("its shortfall is %q", reason)
		}
		if r.API != nil {
			r.awaitTold("untrusted", corev1.ConditionFalse, "RuntimeNotPinnable", "not pinned")
		}
	})
}

func mirrorOf(static, mirror *corev1.Pod) *corev1.Pod {
	mirror.Annotations[corev1.MirrorPodAnnotationKey] = string(static.UID)
	return mirror
}

func TestNoPodStandsForAnother(t *testing.T) {
	r := newRig(t).withAPI().checking()
	fromAPI, static := r.Run(pod("db", "app:cpu=2,memory=1Gi")), r.Run(pod("etcd", "app:cpu=2,memory=1Gi", "kubernetes.io/config.source=file"))
	r.start().await(fromAPI.Container("app"), "cpus=2-3")
	const other = "other:cpu=100m,memory=1Gi"
	r.API.Put(mirrorOf(fromAPI.Pod, pod("first", other)))
	r.API.Put(mirrorOf(static.Pod, pod("second", other)))
	elsewhere := mirrorOf(static.Pod, pod("etcd", other))
	elsewhere.Namespace = "other"
	r.API.Put(elsewhere)
	r.start().awaitChecks()
	r.want(fromAPI.Container("app"), "cpus=2-3 mems=0-1 quota=-1")
	r.want(static.Container("app"), "cpus=4-5 mems=0-1 quota=-1")
}

func TestAMirrorCountsIfItAgreesWithTheSandbox(t *testing.T) {
	r := newRig(t).withAPI()
	const static = "kubernetes.io/config.source=file"
	etcd, proxy := r.Sandbox(pod("etcd", "app:cpu=20,memory=1Gi", static)), r.Sandbox(pod("proxy", "app:cpu=2", static))
	r.API.Put(mirrorOf(etcd.Pod, pod("etcd", "app:cpu=20,memory=1Gi")))
	// A LimitRange has filled in the memory.
	changed := mirrorOf(proxy.Pod, pod("proxy", "app:cpu=2,memory=1Gi"))
	changed.Status.QOSClass = corev1.PodQOSGuaranteed
	r.API.Put(changed)
	r.start()
	etcd.Start("app")
	r.awaitTold("etcd", corev1.ConditionFalse, "OutOfcpu", "")
	r.want(proxy.Start("app"), "cpus=0-15 mems=0-1 quota=200000")
}

func TestMixedPinningCanKeepItsLimit(t *testing.T) {
	r := newRig(t).checking()
	r.options.LimitMixed = true
	r.start()
	mixed, whole := r.app("mixed", "cpu=1100m,memory=1Gi", "berth/pinning=mixed"), r.app("whole", "cpu=2,memory=1Gi", "berth/pinning=mixed")
	r.awaitChecks()
	r.want(mixed, "cpus=0-3,6-15 mems=0 quota=110000")
	r.want(whole, "cpus=4-5 mems=0 quota=-1")
	r.check(whole.Resize("cpu=2500m,memory=1Gi"))
	r.want(whole, "cpus=0-1,3-15 mems=0 quota=250000")
}

// After a boot, the pods that start before berth has connected keep their memory unbound.
func TestAnEmptyRuntimeIsJoinedWithoutTheAPIServer(t *testing.T) {
	r := newRig(t)
	asked, answer := context.WithCancel(t.Context())
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-asked.Done() }))
	defer silent.Close()
	defer answer()
	r.options.API = must(apiserver.New(&rest.Config{Host: silent.URL}, runtimetest.NodeName))
	if r.start(); strings.Contains(r.log.String(), withoutPods) {
		t.Error("the daemon waited for the API server")
	}
}

func TestKubepodsGetsTheCPUsThatCameOnlineUnseen(t *testing.T) {
	r := newRig(t).checking().start()
	db := r.app("db", "cpu=2,memory=1Gi")
	r.check(r.Host.Write("/kubepods", runtimetest.Settings{CPUs: "0-2"}))
	db.Tamper(runtimetest.Settings{CPUs: "2"})
	r.awaitTrue("kubepods has them", func() bool { return r.Host.Read("/kubepods").CPUs == "0-3" })
}
