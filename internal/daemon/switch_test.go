package daemon_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/kube/checkpoint"
)

// The kubelet has put db on node 1, where berth would not, and left two CPUs with its
// init container, whose name sorts first. The pod "waiting" is between two runs.
const staticState = `{"policyName":"static","defaultCpuSet":"0-1,4-11","entries":{` +
	`"db":{"a-setup":"12-15","app":"12-13"},"waiting":{"app":"2-3"}},"checksum":1885910355}`

func (r *rig) cpuState() string { return filepath.Join(r.Kubelet.Dir, checkpoint.CPUFile) }

// underKubelet starts a container as a static kubelet does.
func underKubelet(s *runtimetest.Sandbox, cpus string, quota int64) *runtimetest.Container {
	c := must(s.Create("app", runtimetest.Creation{Pinned: runtimetest.Settings{CPUs: cpus, Quota: quota}}))
	c.Start()
	return c
}

func (r *rig) sandbox(name string, words ...string) *runtimetest.Sandbox {
	manifest := pod(name, words...)
	manifest.UID = types.UID(name)
	return r.Sandbox(manifest)
}

func TestSwitchFromTheKubelet(t *testing.T) {
	eitherWay(t, func(t *testing.T, r *rig) {
		r.withKubelet().checking().write(r.cpuState(), staticState)
		r.Kubelet.Offer("example.com/nic", "far-from-db", 0)
		db := underKubelet(r.sandbox("db", "init/a-setup:cpu=4,memory=1Gi", "app:cpu=2,memory=1Gi,example.com/nic=1"), "12-13", -1)
		waiting := r.sandbox("waiting", "app:cpu=2,memory=1Gi")
		underKubelet(waiting, "2-3", -1).Exit(1)
		r.start().awaitLog("berth stands by")
		web := underKubelet(r.sandbox("web", "app:"), "0-1,4-11", 0)

		for range 2 {
			if imported := must(handover.Import(t.Context(), engine.Options{StateDir: r.options.StateDir}, r.empty(), r.Kubelet.Dir)); len(imported.Grants) != 2 {
				t.Fatalf("imported %+v", imported)
			}
		}
		r.awaitChecks()
		r.awaitMetric("berth_enforcing", 0)
		if sent := r.Counts().Updates; sent > 0 {
			t.Errorf("berth sent %d updates while it stood by", sent)
		}

		r.check(os.Remove(r.cpuState()))
		r.await(web, "cpus=0-1,4-11,14-15")
		r.awaitChecks()
		r.want(db, "cpus=12-13 mems=0-1 quota=-1")
		r.want(r.app("new", "cpu=2,memory=1Gi"), "cpus=4-5")
		r.want(waiting.Start("app"), "cpus=2-3 mems=0")
		r.check(db.Resize("cpu=3,memory=1Gi,example.com/nic=1"))
		if cpus := cpusOf(db); cpus.Len() != 3 || !cpus.Has(12) || !cpus.Has(13) {
			t.Errorf("after a resize db has CPUs %s", cpus)
		}
	})
}

func TestReturningKubeletIsNotFought(t *testing.T) {
	r := newRig(t).withKubelet().checking().start()
	db := r.app("db", "cpu=2,memory=1Gi")
	r.write(r.cpuState(), staticState)
	r.awaitMetric("berth_enforcing", 0)
	db.Repin(runtimetest.Settings{CPUs: "12-13", MemoryNodes: "1"})
	r.awaitChecks()
	r.want(db, "cpus=12-13")

	// Even without an import, the pod stays where the kubelet put it.
	r.write(r.cpuState(), `{"policyName":"none"}`)
	r.awaitMetric("berth_enforcing", 1)
	r.awaitChecks()
	r.want(db, "cpus=12-13 mems=1")
}

func TestImport(t *testing.T) {
	r := newRig(t).withKubelet()
	attempt := func(readOnly bool) (*handover.Imported, error) {
		return handover.Import(t.Context(), engine.Options{StateDir: r.options.StateDir, ReadOnly: readOnly}, r.empty(), r.Kubelet.Dir)
	}
	for text, want := range map[string]string{
		strings.Replace(staticState, "2-3", "2", 1):                      "checksum",
		`{"policyName":"none","defaultCpuSet":"","checksum":1353318690}`: "nothing to import",
	} {
		r.write(r.cpuState(), text)
		if _, err := attempt(false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}

	r.write(r.cpuState(), staticState)
	if pool := must(attempt(true)).State.SharedCPUs(); pool.String() != "0-1,4-11" {
		t.Errorf("a dry run leaves the pool %s", pool)
	}
	if _, err := os.Stat(r.options.StateDir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a failure or a dry run made the state folder (%v)", err)
	}

	books := r.manager()
	for _, name := range []string{"in-the-way", "aside"} {
		must(books.Admit(t.Context(), must(kube.Request(pod(name, "app:cpu=2,memory=1Gi")))))
	}
	if warnings := must(attempt(false)).Warnings; !strings.Contains(strings.Join(warnings, "\n"), "default/in-the-way is dropped") {
		t.Errorf("the warnings are %q", warnings)
	}
	if pool := must(books.SharedCPUs()); pool.String() != "0-1,6-11" {
		t.Errorf("the pool is %s", pool)
	}
}

func TestWayBack(t *testing.T) {
	r := newRig(t).checking().start()
	web, db := r.app("web", "cpu=500m"), r.app("db", "cpu=2,memory=1Gi")
	r.awaitChecks()
	// The next daemon finds the quota lifted, and only the ledger knows what it was.
	r.start().awaitChecks()
	r.stop()
	if count, err := handover.Unpin(t.Context(), r.options.StateDir, r.empty(), r.CRISocket); count != 2 || err != nil {
		t.Errorf("%d containers were unpinned (%v)", count, err)
	}
	r.want(web, "cpus=0-15 mems=0-1 quota=50000")
	r.want(db, "cpus=0-15 mems=0-1 quota=200000")
	if db.Spec() != db.Has() {
		t.Errorf("the runtime remembers %v", db.Spec())
	}
	r.SetFaults(runtimetest.Faults{FailUpdates: true})
	if _, err := handover.Unpin(t.Context(), r.options.StateDir, r.empty(), r.CRISocket); err == nil {
		t.Error("failed updates are not reported")
	}
}
