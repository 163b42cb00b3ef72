package berth

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func kinds(conflicts []placement.Conflict) string {
	var names []placement.ConflictKind
	for _, c := range conflicts {
		names = append(names, c.Kind)
	}
	return fmt.Sprint(names)
}

// without returns the machine with some CPUs offline.
func without(m *topology.Machine, offline idset.Set) *topology.Machine {
	trim := func(groups []idset.Set) (left []idset.Set) {
		for _, group := range groups {
			if group = group.Minus(offline); !group.IsZero() {
				left = append(left, group)
			}
		}
		return left
	}
	next := *m
	next.CPUs, next.Offline, next.Nodes = m.CPUs.Minus(offline), offline, slices.Clone(m.Nodes)
	next.Sockets, next.Cores, next.L3 = trim(m.Sockets), trim(m.Cores), trim(m.L3)
	for i := range next.Nodes {
		next.Nodes[i].CPUs = next.Nodes[i].CPUs.Minus(offline)
	}
	return &next
}

func TestResize(t *testing.T) {
	m := started(t, testOptions(Joint))
	first := must(m.Allocate(t.Context(), pod("a", app("c", 2, 0)), "c")).CPUs
	ok(t, m.AddContainer("a", "c", "1"))
	grown := must(m.Resize(t.Context(), pod("a", app("c", 4, 0)))).CPUs()
	if grown.Len() != 4 || !first.SubsetOf(grown) || must(m.Containers()).Len() != 1 {
		t.Errorf("%s grew to %s", first, content(t, m))
	}
	before := version(m)
	must(m.Resize(t.Context(), pod("a", app("c", 4, 0))))
	if _, err := m.Resize(t.Context(), pod("a", app("c", 40, 0))); !refused(err) || version(m) != before {
		t.Errorf("got %v, and %s", err, content(t, m))
	}
	if shrunk := must(m.Resize(t.Context(), pod("a", app("c", 1, 0)))).CPUs(); shrunk.Len() != 1 || !shrunk.SubsetOf(grown) {
		t.Errorf("%s shrank to %s", grown, shrunk)
	}
	if _, err := m.Resize(t.Context(), pod("b", app("c", 1, 0))); !errors.Is(err, ErrNotAllocated) {
		t.Errorf("without a grant: %v", err)
	}
}

func TestReserveAndBind(t *testing.T) {
	m, totals := started(t, testOptions(Joint)), app("", 6, 0)
	totals.Requests[placement.Memory] = 3 * gi
	reserved := must(m.Reserve(t.Context(), pod("a"), totals)).CPUs()
	must(m.Admit(t.Context(), pod("rival", app("c", 9, 0))))
	all := held(m)
	must(m.Bind(t.Context(), "a", app("setup", 6, 0)))
	ok(t, m.Unbind(t.Context(), "a", "setup"))
	first := must(m.Bind(t.Context(), "a", app("c", 3, 0))).CPUs
	ok(t, m.AddContainer("a", "c", "1"))
	sidecar := app("d", 2, 0)
	sidecar.Role = placement.Sidecar
	both := must(m.Bind(t.Context(), "a", sidecar)).CPUs.Union(first)
	before := version(m)
	if again := must(m.Bind(t.Context(), "a", app("c", 3, 0))).CPUs; !again.Equal(first) || version(m) != before {
		t.Errorf("binding again gave %s, not %s, or wrote", again, first)
	}
	if both.Len() != 5 || !both.SubsetOf(reserved) || !held(m).Equal(all) {
		t.Errorf("bound %s of %s, and %s is held", both, reserved, held(m))
	}
	ok(t, m.Finish("a", Reservation))
	if got := must(m.Snapshot()).Grant("a").CPUs(); !got.Equal(both) {
		t.Errorf("the pod keeps %s, want %s", got, both)
	}
}

func TestNewPolicyMovesNothingUntilAsked(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options = onDisk(t, options)
		m := started(t, options)
		had := must(m.Allocate(t.Context(), pod("a", app("c", 2, 0)), "c")).CPUs
		before := content(t, m)
		if _, err := m.Reconfigure(func(c *Config) { c.Policy.Topology = "restrictd" }); err == nil {
			t.Error("a misspelt policy was accepted")
		}
		options.Policy.ReservedCPUs = idset.Of(had.Min())
		conflicts := must(m.Reconfigure(func(c *Config) { c.Policy.ReservedCPUs = options.Policy.ReservedCPUs }))
		if restarted := started(t, options); kinds(conflicts) != "[ReservedCPUs]" || content(t, restarted) != before ||
			kinds(must(restarted.Conflicts())) != "[ReservedCPUs]" {
			t.Fatalf("got %v, and %s", conflicts, content(t, m))
		}
		if options.Placement == Joint {
			if mended := must(m.Mend(t.Context(), "a")).CPUs(); mended.Len() != 2 || mended.CountIn(had) != 1 || len(must(m.Conflicts())) > 0 {
				t.Errorf("%s was mended to %s", had, mended)
			}
		}
	})
}

func TestOfflineCPUIsReplacedOnItsNode(t *testing.T) {
	options := onDisk(t, testOptions(Joint))
	m := started(t, options)
	had := must(m.Allocate(t.Context(), pod("a", app("c", 2, 0)), "c"))
	check := func(m *Manager, offline idset.Set) Assignment {
		t.Helper()
		a := must(m.Assignment("a", "c"))
		if a.Degraded || a.CPUs.Len() != 2 || !a.CPUs.Has(had.CPUs.Max()) || !options.Machine.NodesOf(a.CPUs).Equal(had.MemoryNodes) ||
			!must(m.SharedCPUs()).Union(a.CPUs).Equal(options.Machine.CPUs.Minus(offline)) {
			t.Errorf("%s without %s became %+v", had.CPUs, offline, a)
		}
		return a
	}
	offline := idset.Of(had.CPUs.Min())
	must(m.Reconfigure(func(c *Config) { c.Machine = without(options.Machine, offline) }))
	offline = check(m, offline).CPUs.Minus(had.CPUs)
	m.Stop()
	later := options
	later.Machine = without(options.Machine, offline)
	check(started(t, later), offline)
}

func TestHolderOnAFullNodeIsDegradedUntilTheCPUReturns(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m := started(t, options)
		must(m.Admit(t.Context(), pod("a", app("c", 8, 0))))
		conflicts := must(m.Reconfigure(func(c *Config) { c.Machine = without(options.Machine, cpus("9")) }))
		if a := must(m.Assignment("a", "c")); !a.Degraded || a.CPUs.String() != "8,10-15" || kinds(conflicts) != "[OfflineCPUs]" {
			t.Errorf("got %+v and %v", a, conflicts)
		}
		conflicts = must(m.Reconfigure(func(c *Config) { c.Machine = options.Machine }))
		if a := must(m.Assignment("a", "c")); a.Degraded || a.CPUs.String() != "8-15" || len(conflicts) > 0 {
			t.Errorf("got %+v and %v", a, conflicts)
		}
	})
}

func TestMemoryMayDriftAndDevicesGo(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options = onDisk(t, options)
		m, c := started(t, options), app("c", 8, 1)
		c.Requests[placement.Memory] = 16 * gi
		must(m.Admit(t.Context(), pod("a", c)))
		options.Machine, options.Devices = machine("sockets=2,nodes=2,cores=16,threads=1,memory=32688Mi"), nil
		later := started(t, options)
		if got := kinds(must(later.Conflicts())); got != "[MissingDevice OverbookedMemory]" || content(t, later) != content(t, m) {
			t.Errorf("got %s, and %s", got, content(t, later))
		}
		must(later.Admit(t.Context(), pod("b", app("c", 2, 0))))
	})
}

func TestPlacementsTakeOverFromEachOther(t *testing.T) {
	options := onDisk(t, testOptions(Joint))
	wide := app("c", 2, 0)
	wide.Requests[placement.Memory] = 20 * gi
	must(started(t, options).Admit(t.Context(), pod("narrow", app("c", 2, 0))))
	options.Placement = Kubelet
	m := started(t, options)
	if _, err := m.Admit(t.Context(), pod("wide", wide)); !refused(err) {
		t.Errorf("the kubelet's group rule does not see the joint grant: %v", err)
	}
	ok(t, m.Release("narrow"))
	wide.Requests[placement.Memory] = 10 * gi
	for _, uid := range []placement.PodUID{"a", "b"} {
		must(m.Admit(t.Context(), pod(uid, wide, app("d", 1, 0))))
	}
	options.Placement = Joint
	m = started(t, options)
	ok(t, errors.Join(m.Release("a"), m.Release("b")))
	if _, used := must(m.Snapshot()).MemoryByNode(placement.Memory); !slices.Equal(used, []int64{0, 0}) {
		t.Errorf("%v is booked with nothing held", used)
	}
}
