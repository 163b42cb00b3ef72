package berth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	gpu = "example.com/gpu"
	gi  = 1 << 30
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func machine(description string) *topology.Machine {
	m, _, err := topology.Load(description)
	return must(m, err)
}

// testOptions has CPUs 0-7 on node 0 and 8-15 on node 1, with 16Gi and two GPUs
// each. CPU 0 and 1Gi of node 0 are reserved.
func testOptions(how Placement) Options {
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs, policy.ReservedBytes = idset.Of(0), gi
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: gi}}
	options := Options{
		Machine: machine("sockets=2,nodes=2,cores=16,threads=1,memory=32Gi"),
		Policy:  policy, Placement: how, Logger: slog.New(slog.DiscardHandler),
	}
	for i := range 4 {
		options.Devices = append(options.Devices, placement.Device{Resource: gpu, ID: placement.DeviceID(fmt.Sprint("gpu", i)), Nodes: idset.Of(i / 2)})
	}
	return options
}

func onDisk(tb testing.TB, options Options) Options {
	options.StateDir = filepath.Join(tb.TempDir(), "state")
	return options
}

func startOn(tb testing.TB, options Options, running Inventory, storage ledger.Options) *Manager {
	tb.Helper()
	m, err := start(options, running, "linux", engine.Options{Storage: storage})
	ok(tb, err)
	tb.Cleanup(m.Stop)
	return m
}

func started(tb testing.TB, options Options) *Manager {
	tb.Helper()
	return startOn(tb, options, Inventory{}, ledger.Options{})
}

func eachPlacement(t *testing.T, test func(t *testing.T, options Options)) {
	for _, how := range []Placement{Joint, Kubelet} {
		t.Run(string(how), func(t *testing.T) { test(t, testOptions(how)) })
	}
}

func app(name string, cpus, gpus int64) placement.Container {
	c := placement.Container{Name: name, Requests: placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: gi}}
	if gpus > 0 {
		c.Requests[gpu] = gpus
	}
	return c
}

func initial(name string, cpus int64) placement.Container {
	c := app(name, cpus, 0)
	c.Role = placement.Init
	return c
}

func pod(uid placement.PodUID, containers ...placement.Container) placement.Request {
	return placement.Request{UID: uid, QoS: placement.Guaranteed, Containers: containers}
}

func burstable(uid placement.PodUID) placement.Request {
	r := pod(uid, app("c", 0, 0))
	r.QoS = placement.Burstable
	return r
}

func cpus(list string) idset.Set { return must(idset.Parse(list)) }

// content is the whole state as text, checked against its invariants.
func content(tb testing.TB, m *Manager) string {
	tb.Helper()
	return must(view(m, func(b *ledger.Books) (string, error) {
		ok(tb, b.State().Verify())
		return string(must(json.Marshal(b.Pods()))), nil
	}))
}

func held(m *Manager) idset.Set { return must(m.Snapshot()).HeldCPUs() }

func version(m *Manager) ledger.Version {
	return must(view(m, func(b *ledger.Books) (ledger.Version, error) { return b.Version(), nil }))
}

func refused(err error) bool {
	_, is := errors.AsType[*placement.Refusal](err)
	return is
}

// fakeRuntime keeps containers' cpusets, as a runtime would.
type fakeRuntime struct {
	Inventory
	afterList, beforeUpdate func()
	broken                  containermap.ID
}

func (f *fakeRuntime) List(context.Context) (Inventory, error) {
	listed := Inventory{slices.Clone(f.Pods), slices.Clone(f.Containers), f.Complete}
	if f.afterList != nil {
		f.afterList()
	}
	return listed, nil
}

func (f *fakeRuntime) Update(_ context.Context, id containermap.ID, to Assignment) error {
	if f.beforeUpdate != nil {
		f.beforeUpdate()
	}
	if id == f.broken {
		return errors.New("the container is stuck")
	}
	c := f.container(id)
	if c.CPUs = to.CPUs; !to.MemoryNodes.IsZero() {
		c.MemoryNodes = to.MemoryNodes
	}
	return nil
}

func (f *fakeRuntime) container(id containermap.ID) *Container {
	return &f.Containers[slices.IndexFunc(f.Containers, func(c Container) bool { return c.ID == id })]
}

// found lists a pod whose one container runs without the Manager's knowledge.
func (f *fakeRuntime) found(r placement.Request, cpuList, nodeList string) {
	f.Pods = append(f.Pods, r)
	f.Containers = append(f.Containers, Container{
		ID: containermap.ID(r.UID), Pod: r.UID, Name: r.Containers[len(r.Containers)-1].Name, CPUs: cpus(cpuList), MemoryNodes: cpus(nodeList),
	})
}

func runID(uid placement.PodUID, name string) containermap.ID {
	return containermap.ID(string(uid) + "/" + name)
}

// run starts a container as a caller would.
func (f *fakeRuntime) run(ctx context.Context, m *Manager, r placement.Request, name string) error {
	a, err := m.Allocate(ctx, r, name)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(f.Pods, func(other placement.Request) bool { return other.UID == r.UID }) {
		f.Pods = append(f.Pods, r)
	}
	id := runID(r.UID, name)
	f.Containers = append(f.Containers, Container{ID: id, Pod: r.UID, Name: name, CPUs: a.CPUs, MemoryNodes: a.MemoryNodes, Devices: a.Devices})
	return m.AddContainer(r.UID, name, id)
}

func (f *fakeRuntime) remove(uid placement.PodUID) {
	f.Pods = slices.DeleteFunc(f.Pods, func(r placement.Request) bool { return r.UID == uid })
	f.Containers = slices.DeleteFunc(f.Containers, func(c Container) bool { return c.Pod == uid })
}

// settle reconciles, and checks that doing so again writes nothing.
func settle(t *testing.T, m *Manager, runtime *fakeRuntime) Report {
	t.Helper()
	report, err := m.Reconcile(t.Context(), runtime)
	before, first := version(m), content(t, m)
	again, otherErr := m.Reconcile(t.Context(), runtime)
	ok(t, cmp.Or(err, otherErr))
	if len(again.Updated)+len(again.Adopted)+len(again.Released) > 0 || version(m) != before {
		t.Fatalf("a second pass wrote again: %+v\n%s\n%s", again, first, content(t, m))
	}
	return report
}
