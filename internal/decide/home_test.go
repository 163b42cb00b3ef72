package decide_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const mebi = 1 << 20

// town is a state whose homes are kept up to date.
type town struct {
	*placement.State
	t      *testing.T
	placer decide.Housing
}

func townOf(t *testing.T, idle *placement.State, homes bool) *town {
	t.Helper()
	policy, decider := *idle.Policy(), decide.New(decide.Joint, nil)
	policy.Homes = homes
	s, err := idle.With(idle.Machine(), policy, idle.AllDevices())
	if err != nil {
		t.Fatal(err)
	}
	return &town{s, t, decide.Housing{Placer: decider, Decider: decider}}
}

// newTown has CPUs 0-3, of which 0 is reserved, on node 0, and 4-7 and a GPU on node 1. Each has 8Gi.
func newTown(t *testing.T, machine string) *town {
	t.Helper()
	m, _, err := topology.Load("sockets=2,cores=8,threads=1,memory=16Gi" + machine)
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs = idset.Of(0)
	s, err := placement.NewState(m, policy, []placement.Device{{Resource: scenario.GPU, ID: "gpu", Nodes: idset.Of(1)}})
	if err != nil {
		t.Fatal(err)
	}
	return townOf(t, s, true)
}

func (w *town) apply(change placement.Change) {
	w.t.Helper()
	if err := w.Apply(change); err != nil {
		w.t.Fatal(err)
	}
}

func (w *town) admit(r placement.Request) {
	w.t.Helper()
	change, err := w.placer.Place(w.State, r)
	if err != nil {
		w.t.Fatal(err)
	}
	w.apply(change)
}

func (w *town) release(uid placement.PodUID) { w.apply(w.placer.Release(w.State, uid)) }

func (w *town) rehome(terms decide.Rehoming) map[placement.PodUID]*placement.Home {
	w.t.Helper()
	homes, err := w.placer.Decider.Rehome(w.State, terms)
	if err != nil {
		w.t.Fatal(err)
	}
	w.apply(placement.Change{Homes: homes})
	return homes
}

// want takes CPUs and memory nodes, as "0-3/0".
func (w *town) want(uid placement.PodUID, want string) {
	w.t.Helper()
	has := decide.Joint.Desired(w.State, w.Grant(uid), 0)
	if got := has.CPUs.String() + "/" + has.MemoryNodes.String(); got != want {
		w.t.Errorf("%s has %s, want %s; its home is %+v", uid, got, want, w.Home(uid))
	}
}

func burstable(uid placement.PodUID, milliCPU, requestMi, limitMi int64) placement.Request {
	return placement.Request{UID: uid, Name: string(uid), QoS: placement.Burstable, MemoryLimit: limitMi * mebi, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: milliCPU, placement.Memory: requestMi * mebi}},
	}}
}

func pinnedOn(node int, uid placement.PodUID, milliCPU, mebibytes int64) placement.Request {
	r := burstable(uid, milliCPU, mebibytes, 0)
	r.QoS, r.Intent.Near = placement.Guaranteed, idset.Of(node)
	return r
}

func TestWhoGetsAHome(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*placement.Request)
		want string
	}{
		"a small pod":              {func(*placement.Request) {}, "4-7/1"},
		"without a limit":          {func(r *placement.Request) { r.MemoryLimit = 0 }, "4-7/0-1"},
		"a limit near the node's":  {func(r *placement.Request) { r.MemoryLimit = 7500 * mebi }, "4-7/0-1"},
		"more CPU than a node has": {func(r *placement.Request) { r.Containers[0].Requests[placement.CPU] = 4001 }, "0-7/"},
		"more memory":              {func(r *placement.Request) { r.Containers[0].Requests[placement.Memory] = 9000 * mebi }, "0-7/"},
		"hugepages":                {func(r *placement.Request) { r.Containers[0].Requests["hugepages-2Mi"] = 2 * mebi }, "4-7/0-1"},
		"hugepages of two nodes":   {func(r *placement.Request) { r.Containers[0].Requests["hugepages-2Mi"] = 66 * mebi }, "0-7/"},
		"best effort":              {func(r *placement.Request) { r.QoS = placement.BestEffort }, "0-7/"},
		"best effort that asks":    {func(r *placement.Request) { r.QoS, r.Intent.Home = placement.BestEffort, placement.HomeNode }, "4-7/1"},
		"opted out":                {func(r *placement.Request) { r.Intent.Home = placement.HomeNone }, "0-7/"},
		"opted out of pinning":     {func(r *placement.Request) { r.Containers[0].Pinning = placement.PinNone }, "0-7/"},
		"near a node":              {func(r *placement.Request) { r.Intent.Near = idset.Of(0) }, "0-3/0"},
		"near two":                 {func(r *placement.Request) { r.Intent.Near = idset.Of(0, 1) }, "0-7/"},
		"allowed some CPUs":        {func(r *placement.Request) { r.Intent.AllowedCPUs = idset.Of(2, 3) }, "2-3/0"},
		"allowed some memory":      {func(r *placement.Request) { r.Intent.AllowedMemoryNodes = idset.Of(0) }, "0-3/0"},
		"pinned memory":            {func(r *placement.Request) { *r = pinnedOn(0, r.UID, 500, 512) }, "0-3/0"},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := newTown(t, ",hugepages-2Mi=128Mi"), burstable("web", 500, 256, 512)
			c.edit(&r)
			w.admit(r)
			w.want("web", c.want)
		})
	}
}

func TestHomesAreBalancedByRequests(t *testing.T) {
	w := newTown(t, "")
	for i := range 14 {
		w.admit(burstable(placement.PodUID(fmt.Sprint("p", i)), 250, 64, 0))
	}
	var pods [2]int
	for _, home := range w.Homes() {
		pods[home.Node]++
	}
	if pods != [2]int{6, 8} {
		t.Errorf("the nodes with 3 and 4 CPUs have %v pods", pods)
	}
}

func TestACrowdedNodeShedsPods(t *testing.T) {
	for limit, away := range map[int64]string{0: "0-3,7/0-1", 128: "0-3/0"} {
		w := newTown(t, "")
		w.admit(pinnedOn(0, "filler", 3000, 64))
		for i := range 10 {
			w.admit(burstable(placement.PodUID(fmt.Sprint("p", i)), 100, 64, limit))
		}
		w.release("filler")
		w.admit(pinnedOn(1, "db", 3000, 64))
		for i := range 10 {
			uid := placement.PodUID(fmt.Sprint("p", i))
			if i >= 6 {
				w.want(uid, away)
			} else if home := w.Home(uid); home.Node != 1 || home.Widened {
				t.Errorf("%s has the home %+v", uid, home)
			}
		}
	}
}

func TestWhatHasNoEffectOnHomesIsNotStored(t *testing.T) {
	for _, homes := range []bool{false, true} {
		w := townOf(t, newTown(t, "").State, homes)
		out, pinned := burstable("out", 500, 256, 512), pinnedOn(0, "pinned", 1000, 64)
		out.Intent.Home, pinned.Intent.Home = placement.HomeNone, placement.HomeNode
		w.admit(out)
		w.admit(pinned)
		if r := w.Grant("out").Request; (r.Intent.Home != "") != homes || r.MemoryLimit != 0 || w.Grant("pinned").Request.Intent.Home != "" {
			t.Errorf("with homes %t, these are stored: %+v, %+v", homes, r, w.Grant("pinned").Request)
		}
	}
}

func TestOnlyALostHomeIsLetGo(t *testing.T) {
	machine := newTown(t, "").Machine()
	for cpus, want := range map[int]string{4: "0-1", 0: ""} {
		has := decide.Cpuset{CPUs: machine.CPUs, Shared: true}
		if has.LetGo(machine, idset.Range(cpus, 7), idset.Of(1)); has.MemoryNodes.String() != want {
			t.Errorf("from CPUs %d-7 and node 1 it gets the nodes %q, want %q", cpus, has.MemoryNodes, want)
		}
	}
}

// Shared pods use up to their limits at home. A pinned pod that would fit without the pages of
// one that can move must be admitted, and none may be given memory that is still in use.
func TestHomesPagesGiveWay(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(400) {
		w, random, pages := newTown(t, ""), rand.New(rand.NewPCG(seed, 18)), map[placement.PodUID]int64{}
		for i := range 1 + random.IntN(5) {
			r := burstable(placement.PodUID(fmt.Sprint("p", i)), 100, 64, 64+random.Int64N(900))
			w.admit(r)
			pages[r.UID] = 1 + random.Int64N(r.MemoryLimit)
		}
		inUse := func(s *placement.State, but placement.PodUID) *placement.State {
			var use []placement.Block
			for g, home := range s.Homes() {
				if uid := g.Request.UID; uid != but {
					use = append(use, placement.Block{Resource: placement.Memory, Node: home.Node, Bytes: pages[uid]})
				}
			}
			return s.WithUse(use)
		}
		r := pinnedOn(random.IntN(2), "db", 1000, 7200+random.Int64N(900))
		r.Intent.Topology, r.Intent.AllowedMemoryNodes = placement.TopologySingleNode, r.Intent.Near
		ask := func(s *placement.State) (placement.Change, error) { return w.placer.Decider.Place(s, r) }
		if decide.Satisfies(ask(inUse(w.State, ""))) {
			continue
		}
		change := w.placer.Decider.Vacate(inUse(w.State, ""), decide.Rehoming{}, pages, ask)
		if change.IsZero() {
			seen["refused"]++
			for uid := range pages {
				if decide.Satisfies(ask(inUse(w.State, uid))) {
					t.Errorf("seed %d: refused for the sake of %s", seed, uid)
				}
			}
			continue
		}
		seen["vacated"]++
		before := w.Clone()
		if w.apply(placement.Change{Homes: change.Homes}); inUse(w.State, "").BooksInUse(change.Grant) {
			t.Errorf("seed %d: the grant has memory that is in use", seed)
		}
		w.apply(change)
		w.rehome(decide.Rehoming{})
		w.check(before, seen)
	}
	if seen["vacated"] < 50 || seen["moved"] < seen["vacated"] {
		t.Errorf("the cases are too tame: %v", seen)
	}
}

func TestHomeGivesWay(t *testing.T) {
	w := newTown(t, "")
	gpu := burstable("gpu", 1000, 256, 512)
	gpu.Containers[0].Requests[scenario.GPU] = 1
	w.admit(pinnedOn(0, "filler", 3000, 64))
	w.admit(burstable("small", 500, 256, 512))
	w.admit(burstable("large", 500, 256, 3000))
	w.admit(burstable("unlimited", 500, 256, 0))
	w.admit(gpu)
	w.release("filler")

	w.admit(pinnedOn(1, "one", 1000, 64))
	for uid, want := range map[placement.PodUID]string{"small": "5-7/1", "large": "5-7/1", "unlimited": "5-7/0-1", "gpu": "5-7/1"} {
		w.want(uid, want)
	}
	w.admit(pinnedOn(1, "two", 2000, 64))
	for uid, want := range map[placement.PodUID]string{"small": "0-3/0", "large": "0-3,7/0-1", "unlimited": "0-3,7/0-1", "gpu": "7/1"} {
		w.want(uid, want)
	}
	w.release("two")
	w.release("one")
	for uid, want := range map[placement.PodUID]string{"small": "0-3/0", "large": "4-7/0-1", "unlimited": "4-7/0-1", "gpu": "4-7/1"} {
		w.want(uid, want)
	}
	// It has no pages at its next start.
	w.rehome(decide.Rehoming{Starting: map[placement.PodUID]idset.Set{"large": {}}})
	w.want("large", "4-7/1")
}

func TestMemoryIsUnboundInTime(t *testing.T) {
	for name, crowd := range map[string]func(*town){
		"a pinned pod's booking": func(w *town) { w.admit(pinnedOn(1, "db", 1000, 5200)) },
		"a neighbour's request": func(w *town) {
			r := burstable("cache", 100, 5200, 0)
			r.Intent.Near = idset.Of(1)
			w.admit(r)
		},
		"memory in use": func(w *town) {
			w.State = w.WithUse([]placement.Block{{Resource: placement.Memory, Node: 1, Bytes: 5200 * mebi}})
			w.rehome(decide.Rehoming{})
			w.want("web", "4-7/0-1")
			w.State = w.WithUse(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newTown(t, "")
			w.admit(burstable("web", 500, 256, 2048))
			w.want("web", "4-7/1")
			crowd(w)
			w.release("db")
			w.release("cache")
			w.want("web", "4-7/0-1")
		})
	}
}

func TestNewHomeAvoidsMemoryInUse(t *testing.T) {
	w := newTown(t, "")
	w.State = w.WithUse([]placement.Block{{Resource: placement.Memory, Node: 1, Bytes: 4096 * mebi}})
	w.admit(burstable("web", 500, 256, 512))
	w.want("web", "0-3/0")
}

func TestNoMemoryIsBoundUnwatched(t *testing.T) {
	idle := newTown(t, "")
	policy := *idle.Policy()
	policy.IgnoreMemoryInUse = true
	s, err := idle.With(idle.Machine(), policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	w := townOf(t, s, true)
	w.admit(burstable("web", 500, 256, 512))
	w.want("web", "4-7/0-1")
}

func TestHomeLiesBesideAClaim(t *testing.T) {
	w := newTown(t, "")
	w.placer.Claimed = func(*placement.Grant) decide.Claimed { return decide.Claimed{"app": idset.Of(0)} }
	w.admit(burstable("web", 500, 256, 512))
	w.want("web", "0-3/0")
	w.admit(pinnedOn(0, "db", 3000, 64))
	w.want("web", "0,4-7/0-1")
}

func TestOneNodeHasNoHomes(t *testing.T) {
	m, _, err := topology.Load("sockets=1,cores=8,threads=1,memory=16Gi")
	if err != nil {
		t.Fatal(err)
	}
	s, err := placement.NewState(m, placement.DefaultPolicy(), nil)
	if err != nil {
		t.Fatal(err)
	}
	w, r := townOf(t, s, true), burstable("web", 500, 256, 512)
	r.Intent.Home = placement.HomeNode
	w.admit(r)
	w.want("web", "0-7/")
	if stored := w.Grant("web").Request; stored.Intent.Home != "" || stored.MemoryLimit != 0 {
		t.Errorf("%+v is stored", stored)
	}
}

func sharedPod(random *rand.Rand, uid placement.PodUID) placement.Request {
	request := 64 * (1 + random.Int64N(1+random.Int64N(100)))
	r := burstable(uid, 100*random.Int64N(1+random.Int64N(40)), request, request*random.Int64N(4))
	if random.IntN(10) == 0 {
		r.Containers[0].Requests[scenario.GPU] = 1
	}
	if random.IntN(10) == 0 {
		r.Intent.Home = placement.HomeWishes()[random.IntN(2)]
	}
	return r
}

// One history runs with homes and without, and with the same memory in use. Every answer and every grant must be the same.
func TestHomesCostNoPodAnything(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(60) {
		story := scenario.New(t, 2*seed)
		on, off := townOf(t, story.Idle, true), townOf(t, story.Idle, false)
		for step := range 120 {
			before := on.Clone()
			if step%20 == 10 {
				allocatable, _ := on.MemoryByNode(placement.Memory)
				i := story.IntN(len(allocatable))
				use := []placement.Block{{Resource: placement.Memory, Node: on.Machine().Nodes[i].ID, Bytes: story.Int64N(1 + allocatable[i])}}
				on.State, off.State = on.WithUse(use), off.WithUse(use)
				on.rehome(decide.Rehoming{})
				on.check(before, seen)
				continue
			}
			if grants := on.Grants(); len(grants) > 0 && story.IntN(3) == 0 {
				uid := grants[story.IntN(len(grants))].Request.UID
				on.release(uid)
				off.apply(off.placer.Placer.Release(off.State, uid))
				on.check(before, seen)
				continue
			}
			r := story.Pod()
			if story.IntN(3) > 0 {
				r = sharedPod(story.Rand, r.UID)
			}
			with, withErr := on.placer.Place(on.State, r)
			without, err := off.placer.Placer.Place(off.State, r)
			if fmt.Sprint(withErr) != fmt.Sprint(err) || err == nil && !decide.Same(&with.Grant.Containers, &without.Grant.Containers) {
				t.Fatalf("seed %d, step %d: with homes %+v and %v, without %+v and %v", seed, step, with.Grant, withErr, without.Grant, err)
			}
			if err != nil {
				seen["refused"]++
				continue
			}
			on.apply(with)
			off.apply(without)
			on.check(before, seen)
			for _, c := range r.Containers {
				before = on.Clone()
				on.apply(on.placer.Finish(on.State, r.UID, c.Name))
				off.apply(off.placer.Placer.Finish(off.State, r.UID, c.Name))
				on.check(before, seen)
			}
			if t.Failed() {
				t.Fatalf("seed %d, step %d", seed, step)
			}
		}
	}
	for _, what := range []string{"refused", "moved", "widened", "returned", "unbound"} {
		if seen[what] < 10 {
			t.Errorf("the histories are too tame: %v", seen)
		}
	}
}

// check holds the homes to their promises after one change.
func (w *town) check(before *placement.State, seen map[string]int) {
	w.t.Helper()
	machine := w.Machine()
	cpu, memory, limits := make([]int64, len(machine.Nodes)), make([]int64, len(machine.Nodes)), make([]int64, len(machine.Nodes))
	var migrated int64
	for _, g := range w.Grants() {
		r, home := &g.Request, w.Home(g.Request.UID)
		w.checkContainers(g)
		if home == nil {
			continue
		}
		if !home.Widened {
			cpu[home.Node] += r.Effective(placement.CPU)
		}
		if !home.Widened && r.QoS != placement.Guaranteed {
			memory[home.Node] += r.Effective(placement.Memory)
		}
		if home.MemoryBound {
			limits[home.Node] += r.MemoryLimit
			if r.MemoryLimit == 0 || home.Widened {
				w.t.Errorf("%s is bound with a limit of %d and the home %+v", r, r.MemoryLimit, home)
			}
		}
		what := w.transition(before.Home(r.UID), home)
		if seen[what]++; what == "moved" {
			migrated += r.MemoryLimit
		}
	}
	allocatable, booked := w.MemoryByNode(placement.Memory)
	for i, node := range machine.Nodes {
		if free := node.CPUs.CountIn(w.FreeCPUs()); cpu[i] > 1000*int64(free) || max(memory[i], limits[i]) > allocatable[i]-booked[i] {
			w.t.Errorf("node %d has %d CPUs and %d bytes for requests of %dm and %d, and limits of %d",
				i, free, allocatable[i]-booked[i], cpu[i], memory[i], limits[i])
		}
	}
	if migrated > 2048*mebi {
		w.t.Errorf("one decision moves %d bytes", migrated)
	}
	if again := w.rehome(decide.Rehoming{}); len(again) > 0 {
		w.t.Errorf("asking again changes %d homes", len(again))
	}
}

func (w *town) checkContainers(g *placement.Grant) {
	w.t.Helper()
	machine, r, home := w.Machine(), &g.Request, w.Home(g.Request.UID)
	for i := range g.Containers {
		has := decide.Joint.Desired(w.State, g, i)
		if has.CPUs.IsZero() || has.CPUs.Minus(has.Exclusive).Overlaps(w.HeldCPUs()) {
			w.t.Errorf("%s has CPUs %q, and %s are held", r, has.CPUs, w.HeldCPUs())
		}
		if home != nil && !home.Widened && has.Exclusive.IsZero() && !has.CPUs.SubsetOf(machine.Nodes[home.Node].CPUs) {
			w.t.Errorf("%s has CPUs %s away from its home %+v", r, has.CPUs, home)
		}
		for _, id := range g.Containers[i].Devices[scenario.GPU] {
			if stock, _ := w.Device(scenario.GPU, id); home != nil && r.Containers[i].Role != placement.Init && !stock.Nodes.Has(home.Node) {
				w.t.Errorf("%s has %s away from its home %+v", r, id, home)
			}
		}
	}
}

// transition names a change of a home.
func (w *town) transition(was, home *placement.Home) string {
	w.t.Helper()
	switch {
	case was == nil || *was == *home:
	case was.Node != home.Node:
		return "moved"
	case home.Widened:
		return "widened"
	case was.Widened:
		return "returned"
	case was.MemoryBound:
		return "unbound"
	default:
		w.t.Errorf("a home went from %+v to %+v", was, home)
	}
	return ""
}
