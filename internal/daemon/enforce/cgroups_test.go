package enforce_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// unified is a folder laid out as cgroup v2.
type unified string

func (u unified) Cgroup(path string) cgroup.Group {
	dir := filepath.Join(string(u), path)
	return cgroup.Group{Version: cgroup.V2, Dirs: map[cgroup.Controller]string{cgroup.Cpuset: dir, cgroup.CPU: dir, cgroup.Memory: dir}}
}

func (unified) SetSliceQuota(context.Context, string, cgroup.Limit) error { return nil }

func overFiles(t *testing.T, files map[string]string) (*enforce.Enforcer, string) {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return enforce.New(enforce.Options{Cgroups: unified(root), Log: slog.New(slog.DiscardHandler)}), root
}

func TestACPUThatComesOnlineReachesKubepods(t *testing.T) {
	// CPUs 4 and 5 are in a job's partition.
	e, root := overFiles(t, map[string]string{
		"kubepods/cpuset.cpus": "0-6", "kubepods/cpuset.cpus.effective": "0-3,6", "kubepods/cpuset.mems.effective": "0", "kubepods/pod1/cpuset.cpus": "",
	})
	e.Readmit("/kubepods/pod1", idset.Of(7))
	for name, want := range map[string]string{"kubepods/cpuset.cpus": "0-7", "kubepods/pod1/cpuset.cpus": "\n"} {
		if got, err := os.ReadFile(filepath.Join(root, name)); string(got) != want {
			t.Errorf("%s has %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestRecallFindsTheRequestBehindAWeight(t *testing.T) {
	for name, c := range map[string]struct {
		milliCPU, booked int64
		cpuMax, cpus     string
	}{
		"never resized":                {2000, 6000, "max 100000", "2-3"},
		"as booked":                    {4500, 4500, "max 100000", "0-15"},
		"resized while berth was away": {3000, 6000, "300000 100000", "2-7"},
		"with the ledger lost":         {6000, 0, "max 100000", "2-7"},
	} {
		for _, formula := range []cgroup.WeightFormula{cgroup.CurveWeight, cgroup.LinearWeight} {
			e, _ := overFiles(t, map[string]string{
				"pod/cpuset.cpus.effective": "0-15", "pod/cpuset.mems.effective": "0-1",
				"pod/app/cpuset.cpus.effective": c.cpus, "pod/app/cpuset.mems.effective": "0-1",
				"pod/app/cpu.weight": strconv.FormatUint(formula(nri.SharesOf(c.milliCPU)), 10), "pod/app/cpu.max": c.cpuMax, "pod/app/memory.max": "4294967296",
			})
			app := &nri.Container{Cgroup: "/pod/app", Started: true}
			app.Shares, app.PeriodMicros, app.Limits = 2048, 100000, placement.Amounts{placement.Memory: 1 << 30}
			if e.Recall(app, c.booked); app.MilliCPU() != c.milliCPU || app.Limits[placement.Memory] != 4<<30 || !app.MemoryNodes.IsZero() {
				t.Errorf("%s: it has %dm and %+v, want %dm", name, app.MilliCPU(), app.Resources, c.milliCPU)
			}
		}
	}
}
