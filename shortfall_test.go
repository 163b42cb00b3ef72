package berth

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/placement"
)

func TestARevisionKeepsWhatAPodIsOwed(t *testing.T) {
	late := pod("late", app("c", 2, 0))
	for name, revise := range map[string]func(*Manager) (*placement.Grant, error){
		"mend":   func(m *Manager) (*placement.Grant, error) { return m.Mend(t.Context(), "late") },
		"resize": func(m *Manager) (*placement.Grant, error) { return m.Resize(t.Context(), late) },
	} {
		t.Run(name, func(t *testing.T) {
			m, runtime := started(t, testOptions(Joint)), &fakeRuntime{}
			must(m.Admit(t.Context(), pod("first", app("c", 14, 0))))
			runtime.found(late, "", "")
			must(m.Adopt(late, runtime.Containers))
			if g := must(revise(m)); g.Shortfall == nil || g.Shortfall.Reason != "OutOfcpu" {
				t.Errorf("the shortfall is %+v", g.Shortfall)
			}
			ok(t, m.Release("first"))
			settle(t, m, runtime)
			if g := must(m.Snapshot()).Grant("late"); runtime.container("late").CPUs.Len() != 2 || g.Shortfall != nil || g.Notes != nil {
				t.Errorf("once there is room: %s", content(t, m))
			}
		})
	}
}

// The sample has a pod that a Manager adopted short, and one that the daemon left short.
func TestShortfallsThatAreStoredAsNotes(t *testing.T) {
	options := onDisk(t, testOptions(Joint))
	ok(t, os.Mkdir(options.StateDir, 0o700))
	ok(t, os.WriteFile(filepath.Join(options.StateDir, "ledger"), must(os.ReadFile("testdata/shortfall-notes.ledger")), 0o600))
	m, runtime := started(t, options), &fakeRuntime{}
	for _, g := range must(m.Snapshot()).Grants() {
		if g.Shortfall == nil || g.Shortfall.Reason != "OutOfcpu" || g.Shortfall.Message == "" {
			t.Errorf("%s has shortfall %+v", g.Request.UID, g.Shortfall)
		}
		runtime.found(g.Request, "", "")
	}
	wantReport(t, settle(t, m, runtime), "{Released:[] Adopted:[adopted served] Updated:[adopted served]}")
	if held(m).Len() != 4 {
		t.Errorf("got %s", content(t, m))
	}
}

func TestOfflineCPUsOfAnAdoptedPodAreReplaced(t *testing.T) {
	m := started(t, testOptions(Joint))
	must(m.Adopt(pod("a", app("c", 2, 0)), []Container{{ID: "1", Pod: "a", Name: "c", CPUs: cpus("14-15")}}))
	must(m.Reconfigure(func(c *Config) { c.Machine = without(c.Machine, cpus("15")) }))
	if a := must(m.Assignment("a", "c")); a.Degraded || a.Exclusive.Len() != 2 || !a.CPUs.SubsetOf(cpus("8-14")) || a.MemoryNodes.Len() != 2 {
		t.Errorf("got %+v", a)
	}
}
