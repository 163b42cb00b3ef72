package engine_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

type quietFeed struct{ devices.Feed }

func (quietFeed) Await(context.Context, placement.Resource, bool) error { return nil }
func (quietFeed) Stop()                                                 {}

func TestDevicesThatComeWhileTheLedgerIsBusyAreListedLater(t *testing.T) {
	machine, _, err := topology.Load("cores=4")
	if err != nil {
		t.Fatal(err)
	}
	options := engine.Options{Config: engine.Config{Machine: machine}, StateDir: t.TempDir() + "/state", Log: slog.New(slog.DiscardHandler)}
	open := func() *engine.Engine {
		e, err := engine.Open(options)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(e.Close)
		return e
	}
	other := open()
	var take func(devices.Sources)
	options.DeviceSource = devices.NewOpener(func(c devices.Consumer) (devices.Feed, error) {
		take = c.Take
		return quietFeed{}, nil
	})
	host := open()

	const gpu = "example.com/gpu"
	if _, err := other.Admit(t.Context(), placement.Request{UID: "a", QoS: placement.BestEffort, Containers: []placement.Container{{Name: "app"}}}); err != nil {
		t.Fatal(err)
	}
	// The edit runs under the other engine's lock.
	if _, err := other.Revise(t.Context(), "a", func(*placement.Request) {
		take(devices.Sources{gpu: {Devices: []placement.Device{{Resource: gpu, ID: "0"}}}})
	}); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for changes := host.Watch(ctx); len(host.Idle().AllDevices()) == 0; <-changes {
		if ctx.Err() != nil {
			t.Fatal("the device is never listed")
		}
	}
}
