package fleet

import (
	"fmt"
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func history(world *scenario.Scenario) (events []replay.Event) {
	for range 80 {
		event := replay.Event{Request: world.Pod()}
		switch choice := world.IntN(6); {
		case len(events) == 0:
		case choice == 0:
			event = replay.Event{Action: replay.Remove, Request: events[world.IntN(len(events))].Request}
		case choice == 1:
			event.Request.Containers = events[len(events)-1].Request.Containers
		}
		events = append(events, event)
	}
	return events
}

func kindOf(world *scenario.Scenario, name string, count int) *Kind {
	how := decide.Joint
	if world.Kubelet {
		how = decide.Kubelet
	}
	return &Kind{Name: name, Count: count, Idle: world.Idle, Decider: decide.New(how, nil)}
}

var daemons = []Daemon{{Request: placement.Request{UID: "agent", QoS: placement.Guaranteed, Containers: []placement.Container{
	{Name: "agent", Requests: placement.Amounts{placement.CPU: 2000, placement.Memory: scenario.Gi}},
}}}}

func TestShortcutsNeverPassOverAMachineThatAdmits(t *testing.T) {
	for seed := range uint64(60) {
		world := scenario.New(t, seed)
		kinds := []*Kind{kindOf(world, "a", 6), kindOf(scenario.New(t, seed+1000), "b", 6)}
		for _, kind := range kinds {
			kind.Decider = kind.Decider.WithDevicesBy([]decide.Chooser{decide.ByBerth, decide.ByKubelet}[seed/30])
		}
		f := must(New(kinds, daemons, allocate.NewCatalog()))
		for _, event := range history(world) {
			want := ""
			for _, m := range f.Machines() {
				if _, err := m.placer.Place(m.State, event.Request); err == nil && want == "" {
					want = m.Name
				}
			}
			if outcome := must(f.Step(event, "", &eligible.Rules{})); event.Action == replay.Add && outcome.Machine != want {
				t.Fatalf("seed %d: %+v went to %q, want %q", seed, event.Request, outcome.Machine, want)
			}
		}
	}
}

func TestNeededMachinesAreJustEnough(t *testing.T) {
	for seed := range uint64(10) {
		world := scenario.New(t, seed)
		events := history(world)
		run := func(count int) (size Size, homeless int) {
			f := must(New([]*Kind{kindOf(world, "m", count)}, daemons, allocate.NewCatalog()))
			for _, event := range events {
				if outcome := must(f.Step(event, "", &eligible.Rules{})); outcome != nil && outcome.Refusal != nil && !outcome.Hopeless {
					homeless++
				}
			}
			return f.Size(), homeless
		}
		auto, _ := run(AsNeeded)
		if auto.Needed < 2 || auto.LowerBound < 1 || auto.LowerBound > auto.Needed {
			t.Fatalf("seed %d: %+v", seed, auto)
		}
		for _, count := range []int{1, auto.Needed - 1, auto.Needed, auto.Needed + 3} {
			if size, homeless := run(count); size.Needed != auto.Needed || (homeless == 0) != (count >= auto.Needed) {
				t.Errorf("seed %d: %d machines: %+v with %d pods left over; want %d needed", seed, count, size, homeless, auto.Needed)
			}
		}
	}
}

func TestFleetHasALimit(t *testing.T) {
	world := scenario.New(t, 0)
	_, err := New([]*Kind{kindOf(world, "a", MaxMachines), kindOf(world, "b", 1)}, nil, allocate.NewCatalog())
	if want := fmt.Sprintf("the fleet comes to more than the limit of %d machines", MaxMachines); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
