package berth

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

func wantReport(t *testing.T, report Report, want string) {
	t.Helper()
	if got := fmt.Sprintf("%+v", report); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestReconcileFollowsTheSharedPoolAndFreesWhatIsGone(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m, runtime := started(t, options), &fakeRuntime{}
		web := burstable("web")
		web.Containers = []placement.Container{initial("setup", 0), app("c", 0, 0)}
		ok(t, runtime.run(t.Context(), m, web, "setup"))
		ok(t, runtime.run(t.Context(), m, pod("db", app("c", 4, 0)), "c"))
		wantReport(t, settle(t, m, runtime), "{Released:[] Adopted:[] Updated:[web/setup]}")
		if runtime.container("web/setup").CPUs.Overlaps(held(m)) {
			t.Error("the init container still runs on exclusive CPUs")
		}
		runtime.container("db/c").MemoryNodes = cpus("0-1")
		wantReport(t, settle(t, m, runtime), "{Released:[] Adopted:[] Updated:[db/c]}")

		runtime.Pods, runtime.Complete = runtime.Pods[:1], true
		wantReport(t, settle(t, m, runtime), "{Released:[] Adopted:[] Updated:[]}")
		runtime.remove("db")
		runtime.Complete = false
		wantReport(t, settle(t, m, runtime), "{Released:[] Adopted:[] Updated:[]}")
		runtime.Complete = true
		wantReport(t, settle(t, m, runtime), "{Released:[db] Adopted:[] Updated:[web/setup]}")
	})
}

func TestReconcileLearnsIDsAndEndedInitContainers(t *testing.T) {
	m, request := started(t, testOptions(Joint)), pod("a", initial("first", 6), initial("second", 4), app("c", 2, 0))
	must(m.Admit(t.Context(), request))
	ok(t, m.AddContainer("a", "first", "removed"))
	runtime := &fakeRuntime{Inventory: Inventory{Pods: []placement.Request{request}, Complete: true}}
	for _, step := range []struct {
		c    Container
		held int
	}{
		{Container{ID: "1", Name: "first", State: Exited}, 6},
		{Container{ID: "2", Name: "first", State: Completed}, 4},
		{Container{ID: "3", Name: "c"}, 2},
		{Container{ID: "4", Name: "c", State: Exited}, 2},
	} {
		step.c.Pod = "a"
		runtime.Containers = append(runtime.Containers, step.c)
		if settle(t, m, runtime); held(m).Len() != step.held || must(m.Containers()).Len() != len(runtime.Containers) {
			t.Errorf("after %s: %s", step.c.ID, content(t, m))
		}
	}
	if id, _ := must(m.Containers()).ID(containermap.Ref{PodUID: "a", Container: "c"}); id != "3" {
		t.Errorf("%q answers for the running container", id)
	}
}

func TestReconcileSparesJobsAndWhatChangesUnderIt(t *testing.T) {
	m, runtime := started(t, testOptions(Joint)), &fakeRuntime{Inventory: Inventory{Complete: true}}
	job := must(m.Admit(t.Context(), pod("job", app("c", 1, 0))))
	ok(t, m.engine.StoreJob(t.Context(), job, json.RawMessage("{}")))
	ok(t, runtime.run(t.Context(), m, pod("leaving", app("c", 1, 0)), "c"))
	ok(t, runtime.run(t.Context(), m, burstable("web"), "c"))
	runtime.afterList = func() {
		must(m.Admit(t.Context(), pod("arriving", app("c", 1, 0))))
		ok(t, m.Release("leaving"))
	}
	runtime.beforeUpdate = func() { must(m.Admit(t.Context(), pod("late", app("c", 1, 0)))) }
	report := must(m.Reconcile(t.Context(), runtime))
	if len(report.Released)+len(report.Adopted) > 0 || held(m).Len() != 3 || !runtime.container("web/c").CPUs.Equal(must(m.SharedCPUs())) {
		t.Errorf("got %+v, %s held, and web on %s", report, held(m), runtime.container("web/c").CPUs)
	}
}

func TestOneFailureDoesNotStopReconcile(t *testing.T) {
	m, runtime := started(t, testOptions(Joint)), &fakeRuntime{broken: "stuck"}
	runtime.found(pod("invalid", app("c", -1, 0)), "", "")
	runtime.found(burstable("stuck"), "3", "")
	runtime.found(burstable("fine"), "3", "")
	report, err := m.Reconcile(t.Context(), runtime)
	wantReport(t, report, "{Released:[] Adopted:[stuck fine] Updated:[fine]}")
	if text := fmt.Sprint(err); !strings.Contains(text, `"invalid"`) || !strings.Contains(text, `"stuck"`) {
		t.Errorf("got %v", err)
	}
	runtime.Containers[0].ID = "fine"
	if _, err := m.Reconcile(t.Context(), runtime); !strings.Contains(fmt.Sprint(err), "listed twice") {
		t.Errorf("got %v", err)
	}
}

func TestAdoption(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		m, runtime := started(t, options), &fakeRuntime{Inventory: Inventory{Complete: true}}
		// It comes first, and the lowest free CPUs are those that the next is using.
		runtime.found(pod("unpinned", app("c", 2, 0)), "", "0")
		runtime.found(pod("pinned", initial("ended", 8), app("c", 3, 1)), "1-3", "1")
		runtime.container("pinned").Devices = map[placement.Resource][]placement.DeviceID{gpu: {"gpu3"}}
		runtime.found(pod("overlap", app("c", 2, 0)), "3-4", "0-1")
		runtime.found(pod("no-room", app("c", 9, 0)), "", "")
		report := settle(t, m, runtime)
		wantReport(t, report, "{Released:[] Adopted:[unpinned pinned overlap no-room] Updated:[unpinned overlap no-room]}")
		for uid, want := range map[placement.PodUID]string{"unpinned": "2 on 0", "pinned": "3 on 1", "overlap": "2 on 0-1", "no-room": "0 on 0-1"} {
			if a := must(m.Assignment(uid, "c")); fmt.Sprint(a.Exclusive.Len(), " on ", a.MemoryNodes) != want {
				t.Errorf("%s got %+v, want %s", uid, a, want)
			}
		}
		if a := must(m.Assignment("pinned", "c")); a.CPUs.String() != "1-3" || fmt.Sprint(a.Devices[gpu]) != "[gpu3]" || held(m).Len() != 7 ||
			!runtime.container("unpinned").CPUs.SubsetOf(cpus("4-7")) {
			t.Errorf("got %s", content(t, m))
		}
		runtime.remove("pinned")
		if settle(t, m, runtime); runtime.container("no-room").CPUs.Len() != 9 || held(m).Len() != 13 {
			t.Errorf("once there is room: %s", content(t, m))
		}
		runtime.Inventory = Inventory{Complete: true}
		settle(t, m, runtime)
		if _, used := must(m.Snapshot()).MemoryByNode(placement.Memory); used[0] != 0 || used[1] != 0 {
			t.Errorf("%v is booked with nothing held", used)
		}
	})
}

func TestAdoptMovesMemoryOnlyIfAsked(t *testing.T) {
	for move, nodes := range map[bool]int{false: 2, true: 1} {
		options := testOptions(Joint)
		options.MoveAdoptedMemory = move
		g := must(started(t, options).Adopt(pod("a", app("c", 2, 0), app("later", 2, 0)), []Container{{ID: "1", Pod: "a", Name: "c"}}))
		if g.CPUs().Len() != 4 || g.Containers[0].MemoryNodes.Len() != nodes || g.Containers[1].MemoryNodes.Len() != 1 {
			t.Errorf("move %t: got %+v", move, g.Containers)
		}
	}
}

func TestAdoptionCompletesAReservation(t *testing.T) {
	m := started(t, testOptions(Joint))
	must(m.Reserve(t.Context(), pod("a"), app("", 4, 0)))
	bound := must(m.Bind(t.Context(), "a", app("c", 2, 0)))
	g := must(m.Adopt(pod("a", app("c", 2, 0), app("missed", 2, 0)), []Container{{ID: "1", Pod: "a", Name: "missed"}}))
	if !g.Containers[0].CPUs.Equal(bound.CPUs) || held(m).Len() != 4 || g.Index(Reservation) >= 0 {
		t.Errorf("got %s", content(t, m))
	}
}

func TestAdoptionBooksOnlyTheDevicesSeen(t *testing.T) {
	m := started(t, testOptions(Joint))
	unlisted := map[placement.Resource][]placement.DeviceID{gpu: {"unlisted"}}
	g := must(m.Adopt(pod("a", app("c", 2, 1), app("d", 2, 1)), []Container{{ID: "1", Pod: "a", Name: "c"}, {ID: "2", Pod: "a", Name: "d", Devices: unlisted}}))
	if got := fmt.Sprint(g.CPUs().Len(), g.Containers[0].Devices, g.Containers[1].Devices); got != "4 map[] map[example.com/gpu:[unlisted]]" {
		t.Errorf("got %s", got)
	}
}

// disorder lists a pod whose containers run anywhere, with any devices.
func disorder(runtime *fakeRuntime, random *rand.Rand, r placement.Request) {
	runtime.Pods = append(runtime.Pods, r)
	for _, spec := range r.Containers {
		first := random.IntN(13)
		c := Container{
			ID: runID(r.UID, spec.Name), Pod: r.UID, Name: spec.Name, State: []ContainerState{Running, Running, Exited}[random.IntN(3)],
			CPUs: idset.Range(first, first+random.IntN(4)-1), MemoryNodes: idset.Range(random.IntN(2), random.IntN(2)),
		}
		if random.IntN(3) == 0 {
			c.Devices = map[placement.Resource][]placement.DeviceID{gpu: {placement.DeviceID(fmt.Sprint("gpu", random.IntN(6)))}}
		}
		runtime.Containers = append(runtime.Containers, c)
	}
}

func TestOnePassPutsAnyDisorderRight(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		for seed := range uint64(60) {
			m, runtime, random := started(t, options), &fakeRuntime{Inventory: Inventory{Complete: true}}, rand.New(rand.NewPCG(seed, 0))
			for range 8 {
				r := randomPod(random, placement.PodUID(fmt.Sprint("pod", random.IntN(5))))
				runtime.remove(r.UID)
				disorder(runtime, random, r)
				settle(t, m, runtime)
				content(t, m)
				for _, c := range runtime.Containers {
					for _, other := range runtime.Containers {
						if c.State == Running && other.State == Running && c.Pod != other.Pod &&
							must(m.Assignment(c.Pod, c.Name)).Exclusive.Overlaps(other.CPUs) {
							t.Fatalf("seed %d: %+v runs on the CPUs of %+v", seed, other, c)
						}
					}
				}
			}
		}
	})
}
