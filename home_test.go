package berth

import (
	"fmt"
	"testing"
)

func TestReconcileFollowsHomes(t *testing.T) {
	options := onDisk(t, testOptions(Joint))
	options.Policy.Homes = true
	m, runtime := started(t, options), &fakeRuntime{Inventory: Inventory{Complete: true}}
	want := func(cpuset string) {
		t.Helper()
		settle(t, m, runtime)
		if c := runtime.container(runID("web", "c")); fmt.Sprint(c.CPUs, "/", c.MemoryNodes) != cpuset {
			t.Errorf("it has CPUs %s and memory nodes %s, want %s", c.CPUs, c.MemoryNodes, cpuset)
		}
	}
	web := burstable("web")
	web.MemoryLimit = 2 * gi
	ok(t, runtime.run(t.Context(), m, web, "c"))
	// Nothing measures this machine, so no memory is bound.
	want("8-15/0-1")
	ok(t, runtime.run(t.Context(), m, pod("db", app("c", 8, 0)), "c"))
	want("0-7/0-1")
	runtime.remove("db")
	m.Stop()
	m = started(t, options)
	want("8-15/0-1")

	must(m.Reconfigure(func(c *Config) { c.Policy.Homes = false }))
	want("0-15/0-1")
}
