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
func TestSysfsAgreesWithHwloc(t *testing.T) {
	archives, err := filepath.Glob(sharedtest.Path(t, "machines", "*.tar.gz"))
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
