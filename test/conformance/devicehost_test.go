//go:build unix

package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
	kubeletresources "k8s.io/kubernetes/pkg/kubelet/apis/podresources"
	stubs "k8s.io/kubernetes/pkg/kubelet/cm/devicemanager/plugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/device/host"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const stubResource = "example.com/stub"

// deviceHost is berth in a kubelet's place, with CPUs 0-3 on node 0 and 4-7 on node 1.
type deviceHost struct {
	*berth.Manager
	t    *testing.T
	ctx  context.Context
	root string
}

func newDeviceHost(t *testing.T) *deviceHost {
	h := &deviceHost{t: t, ctx: klog.NewContext(t.Context(), logr.Discard()), root: plugintest.Dir(t)}
	h.check(os.Mkdir(h.path("plugins_registry"), 0o700))
	h.start()
	return h
}

func (h *deviceHost) path(name string) string { return filepath.Join(h.root, name) }

func (h *deviceHost) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *deviceHost) start() {
	machine, _, err := topology.Load("sockets=2,nodes=2,cores=8,threads=1,memory=16Gi")
	h.check(err)
	h.Manager, err = berth.Start(berth.Options{
		Machine: machine, StateDir: h.path("state"), Logger: slog.New(slog.DiscardHandler),
		DeviceSource: host.Source(host.Options{
			PluginDir: h.path("device-plugins"), WatchDir: h.path("plugins_registry"), Timeout: plugintest.Patience, Wait: plugintest.Patience,
		}),
	}, berth.Inventory{})
	h.check(err)
	h.t.Cleanup(h.Stop)
}

// stub serves the kubelet's stub plugin, with dev-a and dev-b on node 1 and a failed dev-c on node 0.
func (h *deviceHost) stub(socket string) *stubs.Stub {
	listed := []*pluginapi.Device{plugintest.Device("dev-a", 1), plugintest.Device("dev-b", 1), plugintest.Failed("dev-c", 0)}
	stub := stubs.NewDevicePluginStub(logr.Discard(), listed, h.path(socket), stubResource, true, true)
	stub.SetAllocFunc(func(r *pluginapi.AllocateRequest, _ map[string]*pluginapi.Device) (*pluginapi.AllocateResponse, error) {
		env := map[string]string{"STUB": strings.Join(r.GetContainerRequests()[0].GetDevicesIds(), ",")}
		return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{Envs: env}}}, nil
	})
	h.check(stub.Start(h.ctx))
	h.t.Cleanup(func() { h.check(stub.Stop(logr.Discard())) })
	return stub
}

func (h *deviceHost) register(stub *stubs.Stub, resource string) error {
	return stub.Register(h.ctx, h.path("device-plugins/kubelet.sock"), resource, "")
}

// create returns the stub's variable and the memory nodes of a new pod with one device.
func (h *deviceHost) create(name string) string {
	h.t.Helper()
	amounts := func(milliCPU int64) placement.Amounts {
		return placement.Amounts{placement.CPU: milliCPU, placement.Memory: 1 << 30, stubResource: 1}
	}
	pod := placement.Request{UID: placement.PodUID("uid-" + name), Namespace: "lab", Name: name, QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "setup", Role: placement.Init, Requests: amounts(1000)}, {Name: "app", Requests: amounts(2000)},
	}}
	a, err := h.Allocate(h.ctx, pod, "app")
	h.check(err)
	h.check(h.PreStart(h.ctx, pod.UID, "app"))
	return fmt.Sprint(a.RunOptions.Env["STUB"], " on ", a.MemoryNodes)
}

func (h *deviceHost) awaitAllocatable(want int64) {
	h.t.Helper()
	plugintest.Eventually(h.t, func() error {
		if c := must(h.DeviceCapacity()); c.Capacity[stubResource] != 3 || c.Allocatable[stubResource] != want {
			return fmt.Errorf("got %+v, want 3 of which %d are allocatable", c, want)
		}
		return nil
	})
}

func wantEqual(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStubPluginRegisters(t *testing.T) {
	h := newDeviceHost(t)
	stub := h.stub("device-plugins/stub.sock")
	stub.SetGetPreferredAllocFunc(func(r *pluginapi.PreferredAllocationRequest, _ map[string]*pluginapi.Device) (*pluginapi.PreferredAllocationResponse, error) {
		last := &pluginapi.ContainerPreferredAllocationResponse{DeviceIDs: plugintest.Last(r.GetContainerRequests()[0])}
		return &pluginapi.PreferredAllocationResponse{ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{last}}, nil
	})
	h.check(h.register(stub, stubResource))
	wantEqual(t, h.create("first"), "dev-b on 1")

	stub.Update([]*pluginapi.Device{plugintest.Failed("dev-a", 1), plugintest.Failed("dev-b", 1), plugintest.Device("dev-c", 0)})
	h.awaitAllocatable(1)
	wantEqual(t, h.create("second"), "dev-c on 0")

	h.Stop()
	h.start()
	h.awaitAllocatable(0)
	h.check(stub.Restart(h.ctx))
	h.check(h.register(stub, stubResource))
	wantEqual(t, h.create("first"), "dev-b on 1")
	wantEqual(t, h.create("third"), "dev-a on 1")
}

func TestStubPluginIsFoundByTheWatcher(t *testing.T) {
	h := newDeviceHost(t)
	h.stub("plugins_registry/stub.sock")
	wantEqual(t, h.create("first"), "dev-a on 1")
	h.Stop()
	h.start()
	wantEqual(t, h.create("second"), "dev-b on 1")
}

func TestStubPluginWithABadNameIsRefused(t *testing.T) {
	h := newDeviceHost(t)
	err := h.register(h.stub("device-plugins/stub.sock"), "kubernetes.io/stub")
	if err == nil || !strings.Contains(err.Error(), "such names are reserved") {
		t.Errorf("got %v", err)
	}
}

func TestKubeletsPodResourcesClient(t *testing.T) {
	h := newDeviceHost(t)
	h.check(h.register(h.stub("device-plugins/stub.sock"), stubResource))
	h.create("db")
	socket, served := h.path("pod-resources/kubelet.sock"), make(chan error, 1)
	listener := must(unixsock.Listen(socket))
	go func() {
		served <- podresources.Serve(h.ctx, listener, func(context.Context) (*placement.State, error) { return h.Snapshot() })
	}()
	t.Cleanup(func() { h.check(<-served) })
	client, conn, err := kubeletresources.GetV1Client(h.ctx, "unix://"+socket, plugintest.Patience, 16<<20)
	h.check(err)
	defer conn.Close()

	want := "lab/db app: CPUs [4 5], memory 1073741824 on [1], example.com/stub [dev-a] on [1]"
	listed := must(client.List(h.ctx, &resourcesapi.ListPodResourcesRequest{})).GetPodResources()
	wantEqual(t, describePods(listed...), want)
	wantEqual(t, describePods(must(client.Get(h.ctx, &resourcesapi.GetPodResourcesRequest{PodNamespace: "lab", PodName: "db"})).GetPodResources()), want)
	all := must(client.GetAllocatableResources(h.ctx, &resourcesapi.AllocatableResourcesRequest{}))
	wantEqual(t, describeResources(all.GetCpuIds(), all.GetMemory(), all.GetDevices()),
		"CPUs [0 1 2 3 4 5 6 7], memory 8589934592 on [0], memory 8589934592 on [1], example.com/stub [dev-a] on [1], example.com/stub [dev-b] on [1]")

	h.check(h.Release("uid-db"))
	wantEqual(t, describePods(must(client.List(h.ctx, &resourcesapi.ListPodResourcesRequest{})).GetPodResources()...), "")
	_, err = client.Get(h.ctx, &resourcesapi.GetPodResourcesRequest{PodNamespace: "lab", PodName: "db"})
	if err == nil || !strings.Contains(err.Error(), "pod db in namespace lab not found") {
		t.Errorf("got %v", err)
	}
}

func describePods(pods ...*resourcesapi.PodResources) (text string) {
	for _, pod := range pods {
		for _, c := range pod.GetContainers() {
			text += fmt.Sprintf("%s/%s %s: %s", pod.GetNamespace(), pod.GetName(), c.GetName(), describeResources(c.GetCpuIds(), c.GetMemory(), c.GetDevices()))
		}
	}
	return text
}

func describeResources(cpus []int64, memory []*resourcesapi.ContainerMemory, devices []*resourcesapi.ContainerDevices) string {
	nodes := func(info *resourcesapi.TopologyInfo) (ids []int64) {
		for _, node := range info.GetNodes() {
			ids = append(ids, node.GetID())
		}
		return ids
	}
	text := fmt.Sprint("CPUs ", cpus)
	for _, m := range memory {
		text += fmt.Sprintf(", %s %d on %v", m.GetMemoryType(), m.GetSize(), nodes(m.GetTopology()))
	}
	for _, d := range devices {
		text += fmt.Sprintf(", %s %v on %v", d.GetResourceName(), d.GetDeviceIds(), nodes(d.GetTopology()))
	}
	return text
}
