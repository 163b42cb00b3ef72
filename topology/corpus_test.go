package topology

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/berth/berth/internal/testutil/sharedtest"
)

// hwloc read the same snapshots, so it is a second opinion on kinds of core,
// hugepages and distances.
func TestSysfsAgreesWithHwloc(t *testing.T) { sharedtest.Each(t, "machines", compareWithHwloc) }

func compareWithHwloc(t *testing.T, folder string) {
	archives, err := filepath.Glob(filepath.Join(folder, "*.tar.gz"))
	if err != nil || len(archives) == 0 {
		t.Fatalf("no snapshots: %v", err)
	}
	for _, archive := range archives {
		name := strings.TrimSuffix(archive, ".tar.gz")
		t.Run(filepath.Base(name), func(t *testing.T) {
			fromSysfs, fromXML := got(Load(archive)).has(t), got(Load(name+".xml")).has(t)
			if diff := cmp.Diff(fromSysfs.machine.CoreKinds, fromXML.machine.CoreKinds); diff != "" {
				t.Errorf("kinds of core:\n%s", diff)
			}
			if len(fromSysfs.warnings) > 0 || len(fromSysfs.machine.Nodes) == 1 {
				return
			}
			if diff := cmp.Diff(fromSysfs.machine.Nodes, fromXML.machine.Nodes, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("nodes:\n%s", diff)
			}
		})
	}
}

// lscpu numbers each kind of core of the hybrid machine from 0.
func TestSamplesHaveTheSameCoresInEveryForm(t *testing.T) {
	for name, cores := range map[string]int{"two-sockets": 32, "hybrid": 7} {
		want := got(Load(sharedtest.Sample("machines", name+".tar.gz"))).has(t).machine
		if len(want.Cores) != cores {
			t.Errorf("%s has %d cores, want %d", name, len(want.Cores), cores)
		}
		for _, form := range []string{".xml", ".lscpu", ".lscpu.json"} {
			if diff := cmp.Diff(want.Cores, got(Load(sharedtest.Sample("machines", name+form))).has(t).machine.Cores); diff != "" {
				t.Errorf("%s%s:\n%s", name, form, diff)
			}
		}
	}
}

func TestFaultyLscpuGivesTheRightCores(t *testing.T) {
	for _, name := range []string{"arm-dgx-gb10.lscpu", "kvm-skylake-offline.lscpu.json"} {
		faulty, err := os.ReadFile(sharedtest.Path(t, "machines", "quirks", name))
		if err != nil {
			t.Fatal(err)
		}
		machine, _, _ := strings.Cut(name, ".")
		want := got(Load(sharedtest.Path(t, "machines", machine+".tar.gz"))).has(t).machine
		if diff := cmp.Diff(want.Cores, read(string(faulty)).has(t).machine.Cores); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}
