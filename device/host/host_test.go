//go:build unix

package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/placement"
)

// gpuPlugin has gpu0 and gpu1 on node 0, and gpu2 and gpu3 on node 1.
func gpuPlugin() *plugintest.Plugin {
	p := &plugintest.Plugin{Resource: gpu}
	for i := range int64(4) {
		p.Devices = append(p.Devices, plugintest.Device(fmt.Sprint("gpu", i), i/2))
	}
	return p
}

func awaitCapacity(t *testing.T, m *berth.Manager, capacity, allocatable int64) {
	t.Helper()
	plugintest.Eventually(t, func() error {
		if c := must(m.DeviceCapacity()); c.Capacity[gpu] != capacity || c.Allocatable[gpu] != allocatable {
			return fmt.Errorf("got %+v, want %d of which %d are allocatable", c, capacity, allocatable)
		}
		return nil
	})
}

func TestPluginChoosesAmongEqualDevices(t *testing.T) {
	for _, how := range []berth.Placement{berth.Joint, berth.Kubelet} {
		options, dir := hostOptions(t, how)
		m, p := started(t, options), gpuPlugin()
		p.Prefer, p.PreStarts = plugintest.Last, true
		p.Start(t, dir, "p.sock")
		a := must(m.Allocate(t.Context(), pod("a", app("c", 2, 1)), "c"))
		ok(t, m.PreStart(t.Context(), "a", "c"))
		node := a.MemoryNodes.Min()
		first, last := fmt.Sprint("gpu", 2*node), fmt.Sprint("gpu", 2*node+1)
		got := fmt.Sprint(p.Calls("GetPreferredAllocation"), p.Calls("Allocate"), p.Calls("PreStartContainer"), a.Devices[gpu], a.RunOptions.Env["VISIBLE"])
		if want := fmt.Sprintf("[%s,%s] [%[2]s] [%[2]s] [%[2]s]%[2]s", first, last); got != want {
			t.Errorf("%s: got %s, want %s", how, got, want)
		}
		ok(t, must(m.Snapshot()).Verify())
	}
}

func TestPreferredDeviceTakenMeanwhile(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	m, p := started(t, options), gpuPlugin()
	p.Devices = p.Devices[:2]
	p.Prefer = func(r *api.ContainerPreferredAllocationRequest) []string {
		must(m.Admit(t.Context(), pod("rival", app("c", 1, 1))))
		return plugintest.Last(r)
	}
	p.Start(t, dir, "p.sock")
	if a := must(m.Allocate(t.Context(), pod("a", app("c", 1, 1)), "c")); a.RunOptions.Env["VISIBLE"] != "gpu0" {
		t.Errorf("got %+v, want gpu0, as the rival has gpu1", a)
	}
}

func TestReservationIsPreferredOnceAndAllocatedAtBind(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	m, p := started(t, options), gpuPlugin()
	p.Devices, p.Prefer = p.Devices[2:], plugintest.Last
	p.Start(t, dir, "p.sock")
	must(m.Reserve(t.Context(), pod("a"), app("", 2, 1)))
	a := must(m.Bind(t.Context(), "a", app("c", 2, 1)))
	if got := fmt.Sprint(p.Calls("GetPreferredAllocation"), p.Calls("Allocate"), a.MemoryNodes); got != "[gpu2,gpu3] [gpu3] 1" {
		t.Errorf("got %s", got)
	}
}

func TestHostRestart(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	m, p := started(t, options), gpuPlugin()
	p.Start(t, dir, "p.sock")
	request := pod("a", app("c", 2, 2))
	before := must(m.Allocate(t.Context(), request, "c"))
	if !must(m.DeviceCapacity()).Reset {
		t.Error("with no stored state, capacity must be reset")
	}
	m.Stop()
	p.Stop()

	m = started(t, options)
	if c := must(m.DeviceCapacity()); c.Reset || c.Capacity[gpu] != 4 || c.Allocatable[gpu] != 0 {
		t.Errorf("before the plugin is back: %+v", c)
	}
	if after := must(m.Allocate(t.Context(), request, "c")); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("the assignment was %v and is %v", before, after)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := m.Admit(ctx, pod("b", app("c", 2, 2))); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request must wait for its plugin, and got %v", err)
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		a, err := m.Allocate(t.Context(), pod("b", app("c", 2, 2)), "c")
		if err != nil || a.MemoryNodes.Equal(before.MemoryNodes) {
			t.Errorf("got %+v, %v", a, err)
		}
	})
	must(m.Admit(t.Context(), pod("plain", app("c", 1, 0))))
	p = gpuPlugin().Start(t, dir, "p.sock")
	waiting.Wait()
	if calls := p.Calls("Allocate"); len(calls) != 1 {
		t.Errorf("stored run options were asked for again: %q", calls)
	}
}

func TestPluginThatStaysAway(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	options.source.Wait, options.source.Grace = 10*time.Millisecond, time.Millisecond
	m := started(t, options)
	p := gpuPlugin().Start(t, dir, "p.sock")
	awaitCapacity(t, m, 4, 4)
	must(m.Admit(t.Context(), pod("a", app("c", 2, 1))))
	p.Stop()
	awaitCapacity(t, m, 0, 0)
	if c := must(m.DeviceCapacity()); !slices.Equal(c.Gone, []placement.Resource{gpu}) || len(c.Capacity) > 0 {
		t.Errorf("got %+v", c)
	}
	_, err := m.Admit(t.Context(), pod("b", app("c", 2, 1)))
	if refusal, _ := errors.AsType[*placement.Refusal](err); refusal == nil || !strings.Contains(refusal.Message, "plugin of example.com/gpu has been away") {
		t.Errorf("got %v", err)
	}
	if conflicts := must(m.Conflicts()); len(conflicts) != 1 || conflicts[0].Kind != placement.MissingDevice {
		t.Errorf("got %v", conflicts)
	}
	// A pod that has a grant keeps it, whatever it now asks for.
	must(m.Admit(t.Context(), pod("a", app("c", 2, 3))))
}

func TestHealthChangesWhileHeld(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	m, p := started(t, options), gpuPlugin()
	p.Devices = p.Devices[:1]
	p.Start(t, dir, "p.sock")
	must(m.Admit(t.Context(), pod("a", app("c", 2, 1))))
	p.List(plugintest.Failed("gpu0", 0), plugintest.Device("gpu1", 0), plugintest.Device("gpu2", 0))
	awaitCapacity(t, m, 3, 2)
	if a, conflicts := must(m.Assignment("a", "c")), must(m.Conflicts()); a.RunOptions.Env["VISIBLE"] != "gpu0" || len(conflicts) != 1 || conflicts[0].Kind != placement.UnhealthyDevice {
		t.Errorf("got %+v and %v", a, conflicts)
	}
	must(m.Mend(t.Context(), "a"))
	if a := must(m.Assignment("a", "c")); a.RunOptions.Env["VISIBLE"] != "gpu1" {
		t.Errorf("after Mend: %+v", a)
	}
	if _, err := m.Admit(t.Context(), pod("b", app("c", 2, 2))); err == nil {
		t.Error("the unhealthy device was granted")
	}
	p.List(plugintest.Device("gpu0", 0), plugintest.Device("gpu1", 0), plugintest.Device("gpu2", 0))
	awaitCapacity(t, m, 3, 3)
	if a := must(m.Allocate(t.Context(), pod("b", app("c", 2, 2)), "c")); a.RunOptions.Env["VISIBLE"] != "gpu0,gpu2" {
		t.Errorf("after the recovery: %+v", a)
	}
}

func TestTroubledPluginHoldsNothingAndDelaysNobody(t *testing.T) {
	for _, method := range []string{"GetPreferredAllocation", "Allocate", "PreStartContainer"} {
		t.Run(method, func(t *testing.T) {
			options, dir := hostOptions(t, berth.Joint)
			m, p, entered, fail := started(t, options), gpuPlugin(), make(chan struct{}), make(chan struct{})
			p.Prefer, p.PreStarts = plugintest.Last, true
			troubled := true
			p.Before = func(_ context.Context, called string) error {
				if called != method || !troubled {
					return nil
				}
				troubled = false
				close(entered)
				<-fail
				return errPlugin
			}
			p.Start(t, dir, "p.sock")
			create := func(uid placement.PodUID) error {
				if _, err := m.Admit(t.Context(), pod(uid, app("c", 2, 1))); err != nil {
					return err
				}
				return m.PreStart(t.Context(), uid, "c")
			}
			result := make(chan error)
			go func() { result <- create("slow") }()
			<-entered
			ok(t, create("quick"))
			ok(t, m.Release("quick"))
			close(fail)
			if err := <-result; err == nil || !strings.Contains(err.Error(), method+": the plugin failed") || len(must(m.Snapshot()).Grants()) > 0 {
				t.Errorf("got %v, and %v is held", err, must(m.Snapshot()).Grants())
			}
		})
	}
}

func TestThousandDevices(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	options.StateDir = ""
	m, p := started(t, options), &plugintest.Plugin{Resource: gpu, Prefer: plugintest.Last}
	for i := range int64(1000) {
		p.Devices = append(p.Devices, plugintest.Device(fmt.Sprintf("vf-%03d", i), i/500))
	}
	p.Start(t, dir, "p.sock")
	var admissions sync.WaitGroup
	for i := range 50 {
		admissions.Go(func() {
			request := pod(placement.PodUID(fmt.Sprint(i)), app("c", 0, 0))
			request.QoS = placement.Burstable
			request.Containers[0].Requests = placement.Amounts{gpu: 20}
			if _, err := m.Admit(t.Context(), request); err != nil {
				t.Error(err)
			}
		})
	}
	admissions.Wait()
	ids := strings.Split(strings.Join(p.Calls("Allocate"), ","), ",")
	if slices.Sort(ids); len(ids) != 1000 || len(slices.Compact(ids)) != 1000 {
		t.Error("the plugin did not prepare each device once")
	}
	// The pods have finished, as a complete list without them says.
	must(m.Reconcile(t.Context(), noContainers{}))
	if a := must(m.Allocate(t.Context(), pod("all", app("c", 2, 1000)), "c")); len(a.Devices[gpu]) != 1000 {
		t.Errorf("got %d devices", len(a.Devices[gpu]))
	}
}

type noContainers struct{ berth.Runtime }

func (noContainers) List(context.Context) (berth.Inventory, error) {
	return berth.Inventory{Complete: true}, nil
}

func TestCDISpecThatComesLate(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	options.source.CDIDirs = []string{dir}
	options.Devices = []placement.Device{{Resource: gpu, ID: "only", Nodes: idset.Of(1)}, {Resource: gpu, ID: "unplugged"}}
	m := started(t, options)
	spec := `{"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [{"name": "only", "containerEdits": {"env": ["A=1"]}}]}`
	ok(t, os.WriteFile(filepath.Join(dir, "gpu.json"), []byte(spec), 0o600))
	if a := must(m.Allocate(t.Context(), pod("a", app("c", 2, 1)), "c")); fmt.Sprint(a.RunOptions.CDINames, a.MemoryNodes) != "[example.com/gpu=only] 1" {
		t.Errorf("got %+v", a)
	}
	awaitCapacity(t, m, 1, 1)
}

func TestReadOnlyManagerSeesTheHostsDevices(t *testing.T) {
	options, dir := hostOptions(t, berth.Joint)
	m := started(t, options)
	gpuPlugin().Start(t, dir, "p.sock")
	must(m.Admit(t.Context(), pod("a", app("c", 2, 1))))
	options.ReadOnly = true
	reader := started(t, options)
	if c, conflicts := must(reader.DeviceCapacity()), must(reader.Conflicts()); c.Allocatable[gpu] != 4 || len(conflicts) > 0 {
		t.Errorf("got %+v and %v", c, conflicts)
	}
}

func TestSecondHostIsRefused(t *testing.T) {
	options, _ := hostOptions(t, berth.Joint)
	started(t, options)
	options.DeviceSource = Source(options.source)
	if _, err := berth.Start(options.Options, berth.Inventory{}); err == nil || !strings.Contains(err.Error(), "already hosts") {
		t.Errorf("got %v", err)
	}
}
