package berth

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/ledger"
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
	ok(t, ledger.Of(m).Update(func(tx *ledger.Tx) error {
		return tx.Commit(ledger.Entry{UID: "job", Pod: &ledger.Pod{Grant: job, Job: json.RawMessage("{}")}})
	}))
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
