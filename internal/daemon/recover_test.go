package daemon_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

func TestRestartsMoveNothing(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.start()
		gap := r.Run(pod("gap", "app:cpu=2,memory=1Gi"))
		db := r.Run(pod("db", "init/setup:cpu=2,memory=1Gi", "sidecar/proxy:cpu=100m,memory=1Gi", "app:cpu=2,memory=1Gi")).Container("app")
		web := r.app("web", "")
		gap.Remove()
		r.await(web, "cpus=0-3,6-15")
		r.checking().start().awaitChecks()
		before := r.Counts().Updates

		r.Disconnect()
		r.Reconnect()
		r.awaitChecks()
		r.start().awaitChecks()
		r.stop()
		r.check(os.RemoveAll(r.options.StateDir))
		r.start().awaitChecks()
		r.want(db, "cpus=4-5 mems=0 quota=-1")
		if sent := r.Counts().Updates - before; sent != 0 {
			t.Errorf("the restarts led to %d updates", sent)
		}
	})
}

func TestLostLedgerIsRebuiltBeforeTheNextGrant(t *testing.T) {
	r := newRig(t).start()
	db := r.app("db", "cpu=2,memory=1Gi")
	r.check(os.Remove(filepath.Join(r.options.StateDir, "ledger")))
	r.want(r.app("next", "cpu=2,memory=1Gi"), "cpus=4-5")
	r.want(db, "cpus=2-3 mems=0")
}

func TestWhatHappenedWhileAwayIsMadeGood(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.withKubelet().start()
		gone, web := r.Run(pod("gone", "app:cpu=6,memory=1Gi")), r.app("web", "")
		r.Disconnect()
		r.awaitTrue("the daemon is not ready", func() bool { status, _ := r.get("/readyz"); return status == http.StatusServiceUnavailable })
		if status, _ := r.get("/healthz"); status != http.StatusOK {
			t.Errorf("without a runtime, /healthz has status %d", status)
		}
		gone.Stop()
		r.Kubelet.Free(gone.Pod)
		r.API.Delete(gone.Pod)
		stray := r.Run(pod("stray", "app:cpu=2,memory=1Gi"))
		setup := r.Sandbox(pod("starting", "init/setup:cpu=2,memory=1Gi", "app:cpu=1,memory=1Gi")).Start("setup")
		r.want(setup, "cpus=0-15")
		r.Reconnect()

		app := stray.Container("app")
		r.awaitTrue("both are pinned, and the pool has the rest", func() bool {
			pinned := cpusOf(app).Union(cpusOf(setup))
			return pinned.Len() == 4 && cpusOf(web).Len() == 12 && !cpusOf(web).Overlaps(pinned) && r.Host.Read(stray.Cgroup).Quota == -1
		})
		if has := app.Has(); has.MemoryNodes != "0-1" || has.Quota != -1 {
			t.Errorf("the adopted container has %v, want its memory left alone and no quota", has)
		}
		r.awaitMetric("berth_adoptions_total", 2)
		if status, _ := r.get("/readyz"); status != http.StatusOK {
			t.Errorf("/readyz has status %d", status)
		}

		// Its next run has no pages yet.
		app.Exit(1)
		if nodes := stray.Start("app").Has().MemoryNodes; len(nodes) != 1 {
			t.Errorf("its next run has memory nodes %s", nodes)
		}
	})
}

func TestMemoryMovesOnRequest(t *testing.T) {
	r := newRig(t)
	stray := r.app("stray", "cpu=2,memory=1Gi")
	r.options.MoveMemory = true
	r.start().await(stray, "cpus=2-3 mems=0 quota=-1")
}

func TestTimedOutCreationIsAdopted(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.start()
		web := r.app("web", "")
		s := r.Sandbox(pod("db", "app:cpu=2,memory=1Gi"))
		var app *runtimetest.Container
		r.AwaitPlugin(func() {
			app = must(s.Create("app", runtimetest.Creation{TimesOut: true}))
			app.Start()
		})
		r.await(app, "cpus=2-3 mems=0-1 quota=-1")
		r.await(web, "cpus=0-1,4-15")
	})
}

func TestFailedUpdatesAreRepeated(t *testing.T) {
	r := newRig(t).checking().start()
	web := r.app("web", "")
	r.SetFaults(runtimetest.Faults{FailUpdates: true})
	r.want(r.app("db", "cpu=2,memory=1Gi"), "cpus=2-3")
	r.awaitLog("cannot update a container")
	r.awaitChecks()
	r.want(web, "cpus=0-15")
	r.SetFaults(runtimetest.Faults{})
	r.await(web, "cpus=0-1,4-15")
	if count := strings.Count(r.log.String(), "cannot update a container"); count != 1 {
		t.Errorf("the failure is logged %d times", count)
	}
}

func TestLateAndRepeatedEvents(t *testing.T) {
	eitherWay(t, func(_ *testing.T, r *rig) {
		r.start()
		web, old := r.app("web", ""), r.Run(pod("db", "app:cpu=2,memory=1Gi"))
		first := old.Container("app")
		first.End(1)
		second := old.Start("app")
		first.Tell(runtimetest.Removed, runtimetest.Stopped, runtimetest.Started, runtimetest.Stopped, runtimetest.Created)
		second.Tell(runtimetest.Started, runtimetest.Created)
		r.want(second, "cpus=2-3 mems=0")

		// The pod gets a new sandbox before the end of the old one is told.
		old.End()
		third := r.Run(old.Pod).Container("app")
		old.TellStopped()
		old.TellStopped()
		r.want(third, "cpus=2-3 mems=0")
		r.want(r.app("next", "cpu=2,memory=1Gi"), "cpus=4-5")
		r.await(web, "cpus=0-1,6-15")
	})
}

func TestLateEndOfAnInitContainer(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.start()
		web, s := r.app("web", ""), r.Sandbox(pod("db", "init/setup:cpu=4,memory=1Gi", "app:cpu=2,memory=1Gi"))
		setup := s.Start("setup")
		setup.End(0)
		app := s.Start("app")
		setup.Tell(runtimetest.Stopped)
		if cpus := cpusOf(app); cpus.Len() != 2 {
			t.Errorf("the app has CPUs %s", cpus)
		}
		r.awaitTrue("the pool has the rest", func() bool {
			// Without the manifest, the pod's totals stay reserved for a minute.
			return (cpusOf(web).Len() == 14 || r.API == nil) && !cpusOf(web).Overlaps(cpusOf(app))
		})
	})
}

func TestEndIsToldLongBeforeItIsListed(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	web := r.app("web", "")
	setup := r.Sandbox(pod("db", "init/setup:cpu=4,memory=1Gi", "app:cpu=2,memory=1Gi")).Start("setup")
	setup.Tell(runtimetest.Stopped)
	r.awaitChecks()
	r.awaitChecks()
	if count := r.Counts().Synchronizations; count != 1 {
		t.Errorf("the daemon connected %d times, and containers start unpinned in between", count)
	}
	r.want(web, "cpus=0-1,6-15")
}

func TestContainerThatWasNeverShownIsFound(t *testing.T) {
	r := newRig(t).checking().start()
	unseen := must(r.Sandbox(pod("db", "app:cpu=2,memory=1Gi")).Create("app", runtimetest.Creation{Unseen: true}))
	unseen.Start()
	r.await(unseen, "cpus=2-3")
}

func TestUntoldEndIsFound(t *testing.T) {
	r := newRig(t).withKubelet().checking().start()
	web, db := r.app("web", ""), r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	db.End()
	r.Kubelet.Free(db.Pod)
	r.await(web, "cpus=0-15")
	r.awaitMetric("berth_pods", 1)
}

func TestDriftIsRepairedButNotFoughtOver(t *testing.T) {
	r := newRig(t).checking().start()
	db := r.app("db", "cpu=2,memory=1Gi")
	// Each changes one file, or the daemon could find the halves of a change one by one.
	cpus, nodes := runtimetest.Settings{CPUs: "8-9"}, runtimetest.Settings{MemoryNodes: "1"}
	for i, meddle := range []func(){func() { db.Tamper(cpus) }, func() { db.Repin(nodes) }, func() { db.Tamper(nodes) }} {
		meddle()
		r.await(db, "cpus=2-3 mems=0")
		r.awaitMetric("berth_drift_repaired_total", float64(i+1))
	}
	r.awaitLog("something else keeps changing")
	db.Repin(runtimetest.Settings{CPUs: "8-9"})
	r.awaitChecks()
	r.want(db, "cpus=8-9")
	r.awaitMetric("berth_contested_containers", 1)
}

func TestAnotherPluginsContainerIsLeftAlone(t *testing.T) {
	r := newRig(t).checking().start()
	theirs := must(r.Sandbox(pod("theirs", "app:cpu=2,memory=1Gi")).Create("app", runtimetest.Creation{Pinned: runtimetest.Settings{CPUs: "12-13"}}))
	theirs.Start()
	r.awaitLog("another NRI plugin has pinned")
	r.start().awaitChecks()
	r.want(theirs, "cpus=12-13 mems=0-1 quota=200000")
	r.awaitMetric("berth_contested_containers", 1)
}

func TestOtherCRIVersionIsRefused(t *testing.T) {
	r := newRig(t)
	r.SetFaults(runtimetest.Faults{CRIVersion: "v1alpha2"})
	if err := daemon.Run(t.Context(), r.options); !errors.Is(err, cri.ErrVersion) || !strings.Contains(err.Error(), "v1alpha2") {
		t.Errorf("the daemon ended with %v", err)
	}
}

func TestSecondDaemonIsKeptOut(t *testing.T) {
	r := newRig(t).start()
	if err := daemon.Run(t.Context(), r.options); !errors.Is(err, engine.ErrServed) {
		t.Errorf("the second daemon ended with %v", err)
	}
	if err := engine.CheckUnserved(r.options.StateDir); !errors.Is(err, ledger.ErrServed) {
		t.Errorf("beside the daemon: %v", err)
	}
	r.stop()
	r.check(engine.CheckUnserved(r.options.StateDir))
}

// It is not parallel, so that the goroutines are its own.
func TestReconnectingLeaksNoGoroutines(t *testing.T) {
	r := newSerialRig(t).start()
	r.app("db", "cpu=2,memory=1Gi")
	const rounds = 10
	before := runtime.NumGoroutine()
	for range rounds {
		r.Disconnect()
		r.Reconnect()
	}
	r.app("web", "")
	r.awaitTrue("the goroutines have ended", func() bool { return runtime.NumGoroutine() < before+rounds })
	if count := strings.Count(r.log.String(), "no connection to the runtime"); count == 0 || count >= rounds {
		t.Errorf("%d losses of the connection are logged %d times", rounds, count)
	}
}
