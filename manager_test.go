package berth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
)

func TestLifeOfAPod(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m, db := started(t, onDisk(t, options)), pod("db", app("c", 4, 1))
		first := must(m.Allocate(t.Context(), db, "c"))
		if first.Exclusive.Len() != 4 || !first.CPUs.Equal(first.Exclusive) || len(first.Devices[gpu]) != 1 ||
			!options.Machine.NodesOf(first.CPUs).Equal(first.MemoryNodes) {
			t.Fatalf("got %+v", first)
		}
		if shared := must(m.Allocate(t.Context(), burstable("web"), "c")); !shared.CPUs.Equal(options.Machine.CPUs.Minus(first.CPUs)) ||
			!shared.CPUs.Equal(must(m.SharedCPUs())) || !shared.Exclusive.IsZero() || !shared.MemoryNodes.IsZero() {
			t.Errorf("the shared container got %+v", shared)
		}
		ok(t, m.AddContainer("db", "c", "old"))
		ok(t, m.AddContainer("db", "c", "new"))

		before := version(m)
		again := must(m.Allocate(t.Context(), db, "c"))
		ok(t, errors.Join(m.AddContainer("db", "c", "old"), m.RemoveContainer("unknown"), m.Release("unknown"), m.Finish("db", "c")))
		if !reflect.DeepEqual(again, first) || version(m) != before {
			t.Errorf("repeated calls changed the state, or gave %+v", again)
		}

		for _, step := range []struct{ removed, answers containermap.ID }{{"old", "new"}, {"old", "new"}, {"new", ""}} {
			ok(t, m.RemoveContainer(step.removed))
			if id, _ := must(m.Containers()).ID(containermap.Ref{PodUID: "db", Container: "c"}); id != step.answers || !held(m).Equal(first.CPUs) {
				t.Errorf("without %s, %q answers and CPUs %s are held", step.removed, id, held(m))
			}
		}
		ok(t, m.AddContainer("db", "c", "third"))
		ok(t, m.Release("db"))
		if !held(m).IsZero() || must(m.Containers()).Len() != 0 {
			t.Errorf("after the release: %s", content(t, m))
		}
	})
}

func TestAddContainerNeedsAllocate(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		for _, options.Policy.Topology = range placement.TopologyPolicies() {
			m := started(t, options)
			if err := m.AddContainer("a", "c", "1"); !errors.Is(err, ErrNotAllocated) {
				t.Errorf("%s, no grant: %v", options.Policy.Topology, err)
			}
			must(m.Admit(t.Context(), pod("a", app("c", 1, 0), app("d", 1, 0))))
			if err := m.AddContainer("a", "other", "1"); !errors.Is(err, ErrNotAllocated) {
				t.Errorf("%s, no such container: %v", options.Policy.Topology, err)
			}
			ok(t, m.AddContainer("a", "c", "1"))
			if m.AddContainer("a", "d", "1") == nil || m.AddContainer("a", "d", "") == nil {
				t.Error("a taken or empty ID was accepted")
			}
		}
	})
}

func TestRefusalLeavesNoTrace(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m := started(t, options)
		if _, err := m.Admit(t.Context(), pod("a", app("fits", 2, 1), app("does-not", 14, 0))); !refused(err) || content(t, m) != "[]" {
			t.Errorf("got %v, and %s", err, content(t, m))
		}
		if _, err := m.Allocate(t.Context(), pod("a", app("c", 1, 0)), "other"); err == nil || content(t, m) != "[]" {
			t.Errorf("got %v, and %s", err, content(t, m))
		}
	})
}

func TestInitContainerGivesBackItsExcess(t *testing.T) {
	m := started(t, testOptions(Joint))
	must(m.Admit(t.Context(), pod("a", initial("setup", 6), app("c", 2, 0))))
	ok(t, errors.Join(m.AddContainer("a", "setup", "failed"), m.RemoveContainer("failed")))
	if held(m).Len() != 6 {
		t.Errorf("an init container that may be retried has %s", held(m))
	}
	ok(t, m.AddContainer("a", "c", "1"))
	if !held(m).Equal(must(m.Assignment("a", "c")).CPUs) || !must(m.Assignment("a", "setup")).CPUs.Equal(must(m.SharedCPUs())) {
		t.Errorf("once the app runs: %s", content(t, m))
	}
}

func TestCallerKeepsItsValues(t *testing.T) {
	m, request := started(t, testOptions(Joint)), pod("a", app("c", 2, 1))
	a := must(m.Allocate(t.Context(), request, "c"))
	before := content(t, m)
	request.Containers[0].Requests[placement.CPU], request.Containers[0].Name = 1, "changed"
	a.Devices[gpu][0], a.Memory[0].Bytes = "changed", 1
	ok(t, must(m.Snapshot()).Apply(placement.Change{Pod: "a"}))
	if got := content(t, m); got != before {
		t.Errorf("got %s\nwant %s", got, before)
	}
}

func TestHints(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m := started(t, options)
		want := func(r placement.Request, container string, resource placement.Resource, hints string) {
			t.Helper()
			if got := fmt.Sprint(must(m.Hints(r, container))[resource]); got != hints {
				t.Errorf("%s for %s/%s: got %s, want %s", resource, r.UID, container, got, hints)
			}
		}
		two := pod("two", app("c", 8, 0), app("d", 2, 3))
		want(two, "c", placement.CPU, "[{1 true}]")
		want(two, "d", gpu, "[{0-1 true}]")
		want(two, "", placement.CPU, "[{0-1 true}]")
		first := pod("first", app("c", 3, 0))
		for _, r := range []placement.Request{first, pod("second", app("c", 6, 0))} {
			must(m.Admit(t.Context(), r))
		}
		want(first, "c", placement.CPU, fmt.Sprintf("[{%s true}]", must(m.Assignment("first", "c")).MemoryNodes))
		want(pod("split", app("c", 6, 0)), "c", placement.CPU, "[{0-1 false}]")
		want(two, "c", placement.CPU, "[]")
		if _, err := m.Hints(two, "other"); err == nil {
			t.Error("hints for a container that the pod lacks")
		}
	})
}

func TestAllocatable(t *testing.T) {
	options := testOptions(Joint)
	options.Devices[0].Unhealthy = true
	m := started(t, options)
	must(m.Admit(t.Context(), pod("a", app("c", 2, 1))))
	want := Allocatable{cpus("1-15"), []placement.Block{{Resource: "memory", Bytes: 15 * gi}, {Resource: "memory", Node: 1, Bytes: 16 * gi}}, options.Devices[1:]}
	if got := must(m.Allocatable()); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestIsolatedCPUsAreNotShared(t *testing.T) {
	options := testOptions(Joint)
	options.Machine.Isolated = cpus("14-15")
	if got := must(started(t, options).Allocate(t.Context(), burstable("a"), "c")).CPUs; got.String() != "0-13" {
		t.Errorf("got %s", got)
	}
}

func TestOtherSystemsAdmitAllAndPinNothing(t *testing.T) {
	options := testOptions(Kubelet)
	options.Machine = nil
	m := must(start(options, Inventory{}, "windows", engine.Options{}))
	defer m.Stop()
	runtime := &fakeRuntime{Inventory: Inventory{Complete: true}}
	ok(t, runtime.run(t.Context(), m, pod("huge", initial("i", 1), app("c", 9000, 70)), "c"))
	runtime.found(pod("found", app("c", 1, 0)), "0", "")
	if a, report := must(m.Assignment("huge", "c")), settle(t, m, runtime); !reflect.DeepEqual(a, Assignment{}) || len(report.Updated) > 0 {
		t.Errorf("got %+v and %+v", a, report)
	}
	ok(t, errors.Join(m.Release("huge"), m.Release("found")))
	if content(t, m) != "[]" {
		t.Error(content(t, m))
	}
}

func TestZeroOptionsManageThisMachine(t *testing.T) {
	m := must(Start(Options{}, Inventory{}))
	defer m.Stop()
	a := must(m.Allocate(t.Context(), placement.Request{UID: "a", QoS: placement.BestEffort, Containers: []placement.Container{{Name: "c"}}}, "c"))
	if a.CPUs.IsZero() == (runtime.GOOS == "linux") {
		t.Errorf("got CPUs %q", a.CPUs)
	}
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		`did you mean "kubelet"`: func(o *Options) { o.Placement = "kublet" },
		`did you mean "static"`:  func(o *Options) { o.Policy.CPU = "statiic" },
		"do not exist":           func(o *Options) { o.Policy.ReservedCPUs = cpus("99") },
		"not a folder":           func(o *Options) { o.StateDir = "doc.go" },
	} {
		options := testOptions(Joint)
		spoil(&options)
		if _, err := Start(options, Inventory{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadOnlyFollowsAWriterUntilStopped(t *testing.T) {
	options := onDisk(t, testOptions(Joint))
	writer := started(t, options)
	options.ReadOnly = true
	reader := started(t, options)
	theirs, own := reader.Watch(t.Context()), writer.Watch(t.Context())
	must(writer.Admit(t.Context(), pod("a", app("c", 2, 0))))
	<-own
	<-theirs
	if err := reader.Release("a"); !errors.Is(err, ErrReadOnly) || held(reader).Len() != 2 {
		t.Errorf("Release = %v, and %s is held", err, held(reader))
	}
	if !must(writer.Fresh()) || must(started(t, options).Fresh()) {
		t.Error("only the first Manager started with no stored state")
	}
	reader.Stop()
	if _, open := <-theirs; open {
		t.Error("Watch outlived Stop, or reported a change that was none")
	}
	if _, err := reader.SharedCPUs(); !errors.Is(err, ErrStopped) {
		t.Errorf("after Stop: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, open := <-writer.Watch(ctx); open {
		t.Error("Watch outlived its context")
	}
}
