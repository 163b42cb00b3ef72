package berth

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/berth/berth/device"
	"github.com/berth/berth/placement"
)

// plugin runs before each allocation, and can fail it.
type plugin func(ctx context.Context) error

func (p plugin) Allocate(ctx context.Context, _ placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	return device.RunOptions{Env: map[string]string{"GPUS": fmt.Sprint(ids)}}, p(ctx)
}

var errPlugin = errors.New("the plugin failed")

func TestRunOptionsAreStoredWithTheGrant(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		options = onDisk(t, options)
		request, calls := pod("a", app("c", 1, 2), app("plain", 1, 0)), 0
		// A Manager without an allocator leaves what a crash before the call would.
		must(started(t, options).Admit(t.Context(), request))
		options.DeviceAllocator = plugin(func(context.Context) error {
			calls++
			return nil
		})
		if err := started(t, options).AddContainer("a", "c", "1"); !errors.Is(err, ErrNotAllocated) {
			t.Errorf("before the devices are prepared: %v", err)
		}
		for range 2 {
			a := must(started(t, options).Allocate(t.Context(), request, "c"))
			if a.RunOptions.Env["GPUS"] != fmt.Sprint(a.Devices[gpu]) || calls != 1 {
				t.Errorf("got %+v after %d calls", a, calls)
			}
		}
	})
}

func TestFailedPluginUndoesTheGrant(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		var failure error
		options.DeviceAllocator = plugin(func(context.Context) error { return failure })
		m := started(t, options)
		must(m.Admit(t.Context(), pod("a", app("c", 2, 1))))
		before := content(t, m)
		failure = errPlugin
		if _, err := m.Admit(t.Context(), pod("b", app("c", 2, 1))); !errors.Is(err, errPlugin) || content(t, m) != before {
			t.Errorf("Admit = %v, and left %s", err, content(t, m))
		}
		want := map[Placement]error{Joint: errPlugin, Kubelet: errors.ErrUnsupported}[options.Placement]
		if _, err := m.Resize(t.Context(), pod("a", app("c", 3, 2))); !errors.Is(err, want) || content(t, m) != before {
			t.Errorf("Resize = %v, and left %s", err, content(t, m))
		}
	})
}

func TestHungPluginDelaysOnlyItsPod(t *testing.T) {
	options, called := testOptions(Joint), make(chan struct{}, 2)
	options.DeviceAllocator = plugin(func(ctx context.Context) error {
		called <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	})
	m, slow, results := started(t, options), pod("slow", app("c", 2, 1)), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	for range 2 {
		go func() {
			_, err := m.Admit(ctx, slow)
			results <- err
		}()
	}
	<-called
	quick := must(m.Allocate(t.Context(), pod("quick", app("c", 2, 0)), "c"))
	cancel()
	if first, second := <-results, <-results; !errors.Is(first, context.Canceled) || !errors.Is(second, context.Canceled) || !held(m).Equal(quick.CPUs) {
		t.Errorf("got %v and %v, and %s is held", first, second, held(m))
	}
}

func TestPodReleasedDuringTheCallStaysReleased(t *testing.T) {
	var m *Manager
	options := testOptions(Joint)
	options.DeviceAllocator = plugin(func(context.Context) error { return m.Release("a") })
	m = started(t, options)
	if _, err := m.Admit(t.Context(), pod("a", app("c", 2, 1))); !errors.Is(err, ErrNotAllocated) || content(t, m) != "[]" {
		t.Errorf("Admit = %v, and left %s", err, content(t, m))
	}
}

func TestReconcileSparesAPodWhoseDevicesAreBeingPrepared(t *testing.T) {
	eachPlacement(t, func(t *testing.T, options Options) {
		var m *Manager
		empty := &fakeRuntime{Inventory: Inventory{Complete: true}}
		options.DeviceAllocator = plugin(func(ctx context.Context) error {
			_, err := m.Reconcile(ctx, empty)
			return err
		})
		m = started(t, options)
		_, err := m.Admit(t.Context(), pod("a", app("c", 2, 1)))
		ok(t, err)
		if report := settle(t, m, empty); len(report.Released) != 1 {
			t.Errorf("once it is admitted: %+v", report)
		}
	})
}

func TestFailedResizeKeepsTheIDsOfDroppedContainers(t *testing.T) {
	options := testOptions(Joint)
	options.DeviceAllocator = plugin(func(context.Context) error { return errPlugin })
	m := started(t, options)
	ok(t, new(fakeRuntime).run(t.Context(), m, pod("a", app("old", 1, 0), app("c", 1, 0)), "old"))
	before := content(t, m)
	if _, err := m.Resize(t.Context(), pod("a", app("c", 1, 1))); !errors.Is(err, errPlugin) || content(t, m) != before {
		t.Errorf("Resize = %v, and left %s", err, content(t, m))
	}
}

func TestRefusedEditOfDevicesLeavesNoTrace(t *testing.T) {
	m := started(t, testOptions(Joint))
	if _, err := m.Reconfigure(func(c *Config) { c.Devices[0].ID = c.Devices[1].ID }); err == nil {
		t.Fatal("one id was taken twice")
	}
	_, err := m.Reconfigure(func(c *Config) { c.Devices[0].Unhealthy = true })
	if devices := must(m.Allocatable()).Devices; err != nil || len(devices) != 3 {
		t.Errorf("got %v, %v", devices, err)
	}
}

func TestFixedDevicesNeedNoPlugin(t *testing.T) {
	options, c := testOptions(Joint), app("c", 2, 0)
	options.DeviceAllocator = plugin(func(context.Context) error { return errPlugin })
	c.FixedDevices = map[placement.Resource][]placement.DeviceID{gpu: {"gpu3"}}
	if a := must(started(t, options).Allocate(t.Context(), pod("a", c), "c")); a.MemoryNodes.String() != "1" {
		t.Errorf("got %+v", a)
	}
}

func TestAdoptedContainerGetsRunOptionsWhenItIsCreatedAgain(t *testing.T) {
	options, request, calls := testOptions(Joint), pod("a", app("c", 2, 1)), 0
	options.DeviceAllocator = plugin(func(context.Context) error {
		calls++
		return nil
	})
	m := started(t, options)
	must(m.Adopt(request, []Container{{ID: "1", Pod: "a", Name: "c", CPUs: cpus("8-9"), Devices: map[placement.Resource][]placement.DeviceID{gpu: {"gpu3"}}}}))
	if must(m.Admit(t.Context(), request)); calls > 0 {
		t.Error("the devices of a running container were prepared again")
	}
	for range 2 {
		if a := must(m.Allocate(t.Context(), request, "c")); a.RunOptions.Env["GPUS"] != "[gpu3]" || calls != 1 {
			t.Errorf("got %+v after %d calls", a, calls)
		}
	}
}
