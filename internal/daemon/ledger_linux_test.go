package daemon_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/kube/checkpoint"
)

// holdLedger takes the ledger's lock, as a process does that is then stopped.
func (r *rig) holdLedger() (letGo func()) {
	file := must(os.Open(filepath.Join(r.options.StateDir, "lock")))
	r.check(syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	r.t.Cleanup(func() { file.Close() })
	return func() { file.Close() }
}

// impatient shortens the waits for a ledger that is held, and for the retries after.
func (r *rig) impatient() *rig {
	r.options.LedgerTimeout, r.options.PollInterval = 400*time.Millisecond, often
	return r
}

// undone reports whether a stored undo record gives a cgroup's file a value.
func (r *rig) undone(cgroup, file, value string) bool {
	e := must(engine.Open(engine.Options{Config: engine.ConfigOf(r.empty()), StateDir: r.options.StateDir, ReadOnly: true}))
	defer e.Close()
	return must(engine.Read(r.t.Context(), e, func(b *engine.Books) (bool, error) {
		return slices.ContainsFunc(b.Undos(), func(undo *engine.Undo) bool {
			return slices.Contains(undo.Writes, engine.Write{File: filepath.Join(r.Host.Dir, cgroup, file), Old: value})
		}), nil
	}))
}

func TestACreationOutlastsAHeldLedger(t *testing.T) {
	r := newRig(t).impatient().checking().start()
	r.app("db", "cpu=2,memory=1Gi")
	letGo := r.holdLedger()
	late := r.app("late", "cpu=2,memory=1Gi")
	r.want(late, "cpus=0-1,4-15")
	_, err := r.Sandbox(pod("strict", "app:cpu=2,memory=1Gi", "berth/topology-policy=restricted")).Create("app", runtimetest.Creation{})
	if err == nil || !strings.Contains(err.Error(), "gave up waiting for its lock") {
		t.Errorf("a strict pod got %v", err)
	}
	letGo()
	r.await(late, "cpus=4-5")
	if count := r.Counts().Synchronizations; count != 1 {
		t.Errorf("the daemon connected %d times", count)
	}
}

func TestAResizeBesideAHeldLedger(t *testing.T) {
	r := newRig(t).impatient().withAPI().start()
	app := r.app("db", "cpu=2,memory=1Gi", "berth/topology-policy=single-numa-node")
	letGo := r.holdLedger()
	if err := app.Resize("cpu=10,memory=1Gi"); err == nil {
		t.Error("a strict pod grew without a grant")
	}
	letGo()
	if err := app.Resize("cpu=10,memory=1Gi"); err == nil {
		t.Fatal("ten CPUs fitted on one node")
	}
	letGo = r.holdLedger()
	r.check(app.Resize("cpu=1,memory=1Gi"))
	letGo()
	r.await(app, "cpus=2")
}

func TestAScrapeOutlastsAHeldLedger(t *testing.T) {
	r := newRig(t).impatient().start()
	r.app("db", "cpu=2,memory=1Gi")
	r.holdLedger()
	// A writer that is stopped half way leaves the file longer.
	file := must(os.OpenFile(filepath.Join(r.options.StateDir, "ledger"), os.O_WRONLY|os.O_APPEND, 0))
	defer file.Close()
	must(file.WriteString("0"))
	if _, page := r.get("/metrics"); !strings.Contains(page, "\nberth_admissions_total 1") {
		t.Errorf("the page has no counters: %s", page)
	}
}

func TestAQuotaIsRecordedBeforeItIsLifted(t *testing.T) {
	r := newRig(t).impatient().checking().start()
	db := r.Sandbox(pod("db", "app:cpu=2,memory=1Gi"))
	app := must(db.Create("app", runtimetest.Creation{}))
	if quota := r.Host.Read(db.Cgroup).Quota; quota != -1 || !r.undone(db.Cgroup, "cpu.cfs_quota_us", "200000") {
		t.Fatalf("as the creation returns, the quota is %d, or is not recorded", quota)
	}
	app.Start()
	r.awaitChecks()

	letGo := r.holdLedger()
	r.check(r.Host.Write(db.Cgroup, runtimetest.Settings{Quota: 300000}))
	r.awaitLog("cannot lift the quota")
	if quota := r.Host.Read(db.Cgroup).Quota; quota != 300000 {
		t.Errorf("the quota is %d, though it could not be recorded", quota)
	}
	letGo()
	r.awaitTrue("it is recorded and lifted", func() bool {
		return r.Host.Read(db.Cgroup).Quota == -1 && r.undone(db.Cgroup, "cpu.cfs_quota_us", "300000")
	})
}

func TestAQuotaStaysRecordedUntilItIsBack(t *testing.T) {
	r := newRig(t).withAPI().checking().start()
	s := r.Sandbox(pod("db", "init/setup:cpu=2,memory=1Gi", "app:cpu=500m,memory=1Gi"))
	s.Start("setup").Exit(0)
	app := must(s.Create("app", runtimetest.Creation{}))
	r.awaitTrue("the app is recorded", func() bool { return r.undone(app.Cgroup(), "cpuset.cpus", "0-15") })
	if r.Host.Read(s.Cgroup).Quota == -1 && !r.undone(s.Cgroup, "cpu.cfs_quota_us", "200000") {
		t.Error("the pod's quota is lifted, and no record has it")
	}
}

func TestAnUndoRecordThatFailsIsStoredLater(t *testing.T) {
	r := newRig(t).impatient().start()
	web := r.Run(pod("web", "app:", "log:"))
	r.awaitTrue("the first is recorded", func() bool { return r.undone(web.Container("log").Cgroup(), "cpuset.cpus", "0-15") })
	web.Container("log").Exit(1)
	letGo := r.holdLedger()
	again := web.Start("log")
	r.awaitLog("cannot record how to unpin")
	letGo()
	r.awaitTrue("the next is recorded", func() bool { return r.undone(again.Cgroup(), "cpuset.cpus", "0-15") })
}

func TestTheKubeletReturnsDuringACreation(t *testing.T) {
	d := newDeviceRig(t)
	d.options.KubeletDir, d.options.Interval = t.TempDir(), often
	d.serve().offer(&plugintest.Plugin{PreStarts: true, Before: func(_ context.Context, method string) error {
		if method != "PreStartContainer" {
			return nil
		}
		err := os.WriteFile(filepath.Join(d.options.KubeletDir, checkpoint.CPUFile), []byte(staticState), 0o600)
		for err == nil && d.env.Standing().Enforcing {
			time.Sleep(time.Millisecond)
			err = t.Context().Err()
		}
		return err
	}}, ownGPU, ownGPUs[0])
	d.refuses(d.pod("a"), "app", askingFor(ownGPU+"=1"), "grant ended while its devices were being prepared")
	d.holds("")
}

// Without full checks, only a retry of its own makes up for a wait that has timed out.
func TestWorkThatTimesOutIsDoneAgain(t *testing.T) {
	t.Parallel()
	t.Run("grant", func(t *testing.T) {
		r := newRig(t).impatient().start()
		r.await(r.app("db", "cpu=2,memory=1Gi"), "cpus=2-3")
		letGo := r.holdLedger()
		late := r.app("late", "cpu=2,memory=1Gi")
		letGo()
		r.await(late, "cpus=4-5")
	})
	t.Run("release", func(t *testing.T) {
		r := newRig(t).impatient().start()
		web, db := r.app("web", "cpu=500m"), r.Run(pod("db", "app:cpu=2,memory=1Gi"))
		r.await(web, "cpus=0-1,4-15")
		letGo := r.holdLedger()
		db.Remove()
		r.awaitLog("cannot free what a pod held")
		letGo()
		r.await(web, "cpus=0-15")
	})
	t.Run("quota", func(t *testing.T) {
		r := newRig(t).impatient().start()
		db := r.Sandbox(pod("db", "app:cpu=2,memory=1Gi"))
		app := must(db.Create("app", runtimetest.Creation{}))
		letGo := r.holdLedger()
		r.check(r.Host.Write(db.Cgroup, runtimetest.Settings{Quota: 300000}))
		app.Start()
		r.awaitLog("cannot lift the quota")
		r.awaitLog("cannot record how to unpin")
		letGo()
		r.awaitTrue("it is lifted", func() bool { return r.Host.Read(db.Cgroup).Quota == -1 })
	})
	t.Run("standing by", func(t *testing.T) {
		r := newRig(t).impatient().withKubelet().checking().start()
		db := r.app("db", "cpu=2,memory=1Gi")
		r.awaitChecks()
		letGo := r.holdLedger()
		r.write(r.cpuState(), staticState)
		r.awaitLog("cannot give up the pods' grants")
		letGo()
		db.Repin(runtimetest.Settings{CPUs: "12-13", MemoryNodes: "1"})
		r.write(r.cpuState(), `{"policyName":"none"}`)
		r.awaitMetric("berth_enforcing", 1)
		r.awaitChecks()
		r.want(db, "cpus=12-13 mems=1")
	})
}
