package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func TestAFailedPluginLeavesARevisionOfTheGrant(t *testing.T) {
	for _, revisedIn := range []string{"Prefer", "Allocate"} {
		t.Run(revisedIn, func(t *testing.T) {
			const gpu = "example.com/gpu"
			machine, _, err := topology.Load("cores=4,memory=16Gi")
			if err != nil {
				t.Fatal(err)
			}
			var take func(devices.Sources)
			e, err := engine.Open(engine.Options{
				Config: engine.Config{Machine: machine}, Log: slog.New(slog.DiscardHandler),
				DeviceSource: devices.NewOpener(func(c devices.Consumer) (devices.Feed, error) {
					take = c.Take
					return quietFeed{}, nil
				}),
			})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(e.Close)
			fill := func(memory int64) {
				if _, _, err := e.Fill(t.Context(), "", func(*placement.State) decide.Order {
					return decide.Order{Starting: "trainer", Request: placement.Request{UID: "p", QoS: placement.Burstable, Containers: []placement.Container{
						{Name: "app", Requests: placement.Amounts{placement.Memory: memory}},
						{Name: "trainer", Requests: placement.Amounts{gpu: 1}},
					}}}
				}); err != nil {
					t.Fatal(err)
				}
			}
			during := map[string]func(){"Prefer": func() {}, "Allocate": func() {}}
			during[revisedIn] = sync.OnceFunc(func() { fill(1 << 30) })
			failure := errors.New("the card is on fire")
			take(devices.Sources{gpu: {
				Devices: []placement.Device{{Resource: gpu, ID: "a"}, {Resource: gpu, ID: "b"}},
				Prefer: func(_ context.Context, available, _ []placement.DeviceID, _ int) ([]placement.DeviceID, error) {
					during["Prefer"]()
					return []placement.DeviceID{slices.Max(available)}, nil
				},
				Allocate: func(context.Context, []placement.DeviceID) (device.RunOptions, error) {
					during["Allocate"]()
					return device.RunOptions{}, failure
				},
			}})
			fill(2 << 30)
			if err := e.AddContainer(t.Context(), "p", "app", "running"); err != nil {
				t.Fatal(err)
			}

			if _, err := e.Prepare(t.Context(), "p", "trainer"); !errors.Is(err, failure) {
				t.Fatalf("got %v, want the plugin's error", err)
			}
			state, err := e.Snapshot(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if g := state.Grant("p"); g == nil || g.Request.Containers[0].Requests[placement.Memory] != 1<<30 {
				t.Errorf("the revision is lost: %+v", g)
			}
		})
	}
}
