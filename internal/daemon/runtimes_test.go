package daemon_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

const waitingToJoin = "so berth waits"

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
			r := c.prepare(newRig(t))
			slow := pod("slow", "app:")
			slow.Spec.TerminationGracePeriodSeconds = new(int64(3600))
			end := c.stop(r, r.Run(slow))
			r.launch()
			r.awaitLog(waitingToJoin)
			var db *runtimetest.Container
			r.promptly(func() { db = r.app("db", "cpu=2,memory=1Gi") })
			r.AwaitPlugin(end)
			r.await(db, "cpus=2-3 mems=0-1 quota=-1")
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
