//go:build linux

package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/device/host"
	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

const ownGPU, ownNIC = "example.com/gpu", "example.com/nic"

// The example machine has these under one switch each, two switches to a node.
var (
	ownGPUs = []string{"0000:19:00.0", "0000:3a:00.0", "0000:9a:00.0", "0000:ba:00.0"}
	ownNICs = []string{"0000:1a:00.0", "0000:3b:00.0", "0000:9b:00.0", "0000:bb:00.0"}
)

// deviceRig is a runtime with no kubelet, and a daemon that hosts plugins.
type deviceRig struct {
	*runtimetest.Runtime
	t       *testing.T
	options daemon.Options
	env     daemon.Env
	stop    func()
}

func newDeviceRig(t *testing.T) *deviceRig {
	r := runtimetest.New(t, filepath.Join("..", "..", "examples", "machine.json"))
	config := filepath.Join(r.Dir, "config.yaml")
	if err := os.WriteFile(config, []byte("apiVersion: berth/v1\nkind: Config\nreservedSystemCPUs: \"0\"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return &deviceRig{Runtime: r, t: t, options: daemon.Options{
		NRISocket: r.NRISocket, CRISocket: r.CRISocket, Host: r.Host, Configs: []string{config}, StateDir: filepath.Join(r.Dir, "state"),
		Log: slog.New(slog.DiscardHandler),
		DeviceSource: host.Source(host.Options{
			PluginDir: filepath.Join(r.Dir, "plugins"), CDIDirs: []string{r.Dir + "/cdi"}, Timeout: plugintest.Patience, Wait: plugintest.Patience,
		}),
	}}
}

func (d *deviceRig) serve() *deviceRig {
	ctx, cancel := context.WithCancel(context.Background())
	options, envs, ended := d.options, make(chan daemon.Env, 1), make(chan error, 1)
	options.Components = append(options.Components, func(_ context.Context, env daemon.Env) error {
		envs <- env
		return nil
	})
	d.AwaitPlugin(func() { go func() { ended <- daemon.Run(ctx, options) }() })
	d.env, d.stop = <-envs, sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			d.t.Error(err)
		}
	})
	d.t.Cleanup(d.stop)
	return d
}

// offer starts a plugin whose devices name no node, and have only their ids to be found by.
func (d *deviceRig) offer(p *plugintest.Plugin, resource string, ids ...string) *plugintest.Plugin {
	p.Resource = resource
	for _, id := range ids {
		p.Devices = append(p.Devices, plugintest.Device(id))
	}
	return p.Start(d.t, filepath.Join(d.Dir, "plugins"), filepath.Base(resource)+".sock")
}

func (d *deviceRig) pod(name string, words ...string) *runtimetest.Sandbox {
	return d.Sandbox(runtimetest.Pod(name, append(words, "app:cpu=2,memory=1Gi")...))
}

func askingFor(devices string) runtimetest.Creation {
	return runtimetest.Creation{Annotations: map[string]string{"berth/devices": devices}}
}

// start runs a container, and returns it with the variables that it was given.
func (d *deviceRig) start(s *runtimetest.Sandbox, name, devices string) (*runtimetest.Container, map[string]string) {
	d.t.Helper()
	c, err := s.Create(name, askingFor(devices))
	if err != nil {
		d.t.Fatal(err)
	}
	c.Start()
	env := map[string]string{}
	for _, variable := range c.Adjustment.GetEnv() {
		env[variable.GetKey()] = variable.GetValue()
	}
	return c, env
}

func (d *deviceRig) refuses(s *runtimetest.Sandbox, name string, how runtimetest.Creation, words string) {
	d.t.Helper()
	if _, err := s.Create(name, how); err == nil || !strings.Contains(err.Error(), words) {
		d.t.Errorf("%v: got %v, want an error with %q", how.Annotations, err, words)
	}
}

// holds checks which containers have grants, and with which GPUs.
func (d *deviceRig) holds(want string) {
	d.t.Helper()
	s, err := d.env.Engine.Snapshot(context.Background())
	if err != nil {
		d.t.Fatal(err)
	}
	var got []string
	for _, g := range s.Grants() {
		for i, spec := range g.Request.Containers {
			if spec.Name != berth.Reservation {
				got = append(got, fmt.Sprint(g.Request.Name, "/", spec.Name, g.Containers[i].Devices[ownGPU]))
			}
		}
	}
	if err := s.Verify(); err != nil || strings.Join(got, " ") != want {
		d.t.Errorf("held: %q (%v), want %q", got, err, want)
	}
}

func (d *deviceRig) awaitHealthy(healthy, all float64) {
	d.t.Helper()
	plugintest.Eventually(d.t, func() error {
		families, err := d.env.Metrics.(prometheus.Gatherer).Gather()
		got := map[string]float64{}
		for _, family := range families {
			got[family.GetName()] = family.GetMetric()[0].GetGauge().GetValue()
		}
		if err != nil || got["berth_device_allocatable"] != healthy || got["berth_device_capacity"] != all {
			return fmt.Errorf("got %v, %w", got, err)
		}
		return nil
	})
}

func TestContainerGetsDevicesAndRunOptions(t *testing.T) {
	d := newDeviceRig(t).serve()
	p := d.offer(&plugintest.Plugin{PreStarts: true, Answer: &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{
		Envs: map[string]string{"DRIVER": "7"}, Annotations: map[string]string{"vendor": "example"},
		Mounts:     []*api.Mount{{HostPath: "/opt/driver", ContainerPath: "/driver", ReadOnly: true}},
		Devices:    []*api.DeviceSpec{{HostPath: "/dev/null", ContainerPath: "/dev/gpu", Permissions: "r"}},
		CdiDevices: []*api.CDIDevice{{Name: "example.com/library=1"}},
	}}}}, ownGPU, ownGPUs[2])
	pod := d.pod("a")
	for range 2 {
		c, env := d.start(pod, "app", ownGPU+"=1")
		a := c.Adjustment
		mount, node := a.GetMounts()[0], a.GetLinux().GetDevices()[0]
		got := fmt.Sprintln(c.Has().MemoryNodes, env["DRIVER"], env["BERTH_DEVICES_EXAMPLE_COM_GPU"], a.GetAnnotations()["vendor"], a.GetCDIDevices()[0].GetName(),
			mount.GetSource(), mount.GetDestination(), mount.GetOptions(), node.GetPath(), node.GetType(), node.GetMajor(), node.GetMinor(), node.GetFileMode().Get())
		if want := "1 7 0000:9a:00.0 example example.com/library=1 /opt/driver /driver [rbind rprivate ro] /dev/gpu c 1 3 -r--r--r--\n"; got != want {
			t.Errorf("got  %swant %s", got, want)
		}
		c.Exit(1)
	}
	if allocated, readied := p.Calls("Allocate"), p.Calls("PreStartContainer"); len(allocated) != 1 || len(readied) != 2 {
		t.Errorf("for two runs: Allocate %q, PreStartContainer %q", allocated, readied)
	}
	other := d.pod("b")
	d.refuses(other, "app", askingFor(ownGPU+"=1"), ownGPU)
	pod.Stop()
	d.start(other, "app", ownGPU+"=1")
	d.holds("b/app[0000:9a:00.0]")
}

func TestPluginsPreferenceSparesRunningContainers(t *testing.T) {
	d := newDeviceRig(t).serve()
	d.offer(&plugintest.Plugin{Prefer: plugintest.Last}, ownGPU, "a", "b", "c", "d")
	pod := d.pod("p", "second:cpu=1,memory=1Gi")
	_, first := d.start(pod, "app", ownGPU+"=1")
	c, second := d.start(pod, "second", ownGPU+"=1")
	if err := c.Resize("cpu=3,memory=2Gi"); err != nil || first["VISIBLE"] != "d" || second["VISIBLE"] != "c" {
		t.Errorf("got %v, %v and %v", first, second, err)
	}
	d.holds("p/app[d] p/second[c]")
}

func TestGPUAndNICUnderOneSwitch(t *testing.T) {
	d, both := newDeviceRig(t).serve(), ownGPU+"=1, "+ownNIC+"=1"
	d.offer(&plugintest.Plugin{}, ownGPU, ownGPUs[0], ownGPUs[1])
	d.offer(&plugintest.Plugin{}, ownNIC, ownNICs[1], ownNICs[2])
	if _, env := d.start(d.pod("a"), "app", both); env["BERTH_DEVICES_EXAMPLE_COM_GPU"] != ownGPUs[1] || env["BERTH_DEVICES_EXAMPLE_COM_NIC"] != ownNICs[1] {
		t.Errorf("got %v", env)
	}
	d.refuses(d.pod("b", "berth/pcie=switch"), "app", askingFor(both), "switch")
	d.start(d.pod("c"), "app", both)
	d.holds("a/app[0000:3a:00.0] c/app[0000:19:00.0]")
}

func TestFaultyDeviceAnnotations(t *testing.T) {
	d := newDeviceRig(t)
	d.options.DeviceSource = host.Source(host.Options{CDIDirs: []string{d.Dir + "/cdi"}})
	pod := d.serve().pod("a")
	d.refuses(pod, "app", askingFor(ownGPU+"=1"), "nothing offers "+ownGPU)
	spec := `{"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [{"name": "0", "containerEdits": {"env": ["A=1"]}}]}`
	if err := errors.Join(os.Mkdir(d.Dir+"/cdi", 0o700), os.WriteFile(d.Dir+"/cdi/gpu.json", []byte(spec), 0o600)); err != nil {
		t.Fatal(err)
	}
	for text, words := range map[string]string{
		"": "has no count", "gpu=1": "it has no domain", ownGPU + "=0": "not a count", ownGPU + "s=1": `did you mean "example.com/gpu"`, ownGPU + "=2": ownGPU,
	} {
		d.refuses(pod, "app", askingFor(text), words)
	}
	d.refuses(d.pod("b", "berth/devices="+ownGPU+"=1"), "app", runtimetest.Creation{}, "belongs on each container")
	d.holds("")
	if c, _ := d.start(pod, "app", ownGPU+"=1"); c.Adjustment.GetCDIDevices()[0].GetName() != ownGPU+"=0" {
		t.Errorf("got %v", c.Adjustment)
	}
}

func TestKubeletsDevicesCannotBeAskedForByAnnotation(t *testing.T) {
	d := newDeviceRig(t)
	kubelet := d.StartKubelet()
	kubelet.Offer(ownGPU, "a", 0)
	d.options.DeviceSource, d.options.KubeletDir = berth.DeviceSource{}, kubelet.Dir
	d.refuses(d.serve().pod("a"), "app", askingFor(ownGPU+"=1"), "the kubelet owns")
}

func TestFailedPluginCostsOnlyItsContainer(t *testing.T) {
	for _, method := range []string{"GetPreferredAllocation", "Allocate", "PreStartContainer"} {
		t.Run(method, func(t *testing.T) {
			d, broken := newDeviceRig(t).serve(), new(atomic.Bool)
			d.offer(&plugintest.Plugin{Prefer: plugintest.Last, PreStarts: true, Before: func(_ context.Context, called string) error {
				if called == method && broken.Load() {
					return errors.New("the card is on fire")
				}
				return nil
			}}, ownGPU, "a", "b", "c")
			pod := d.pod("p", "second:cpu=1,memory=1Gi")
			d.start(pod, "app", ownGPU+"=1")
			broken.Store(true)
			d.refuses(pod, "second", askingFor(ownGPU+"=1"), method+": the card is on fire")
			d.refuses(d.pod("q"), "app", askingFor(ownGPU+"=1"), method+": the card is on fire")
			d.holds("p/app[c]")
			broken.Store(false)
			d.start(pod, "second", ownGPU+"=2")
			d.holds("p/app[c] p/second[a b]")
		})
	}
}

func TestPluginsPreferenceOutlastsARevisionOfTheGrant(t *testing.T) {
	d := newDeviceRig(t).serve()
	pod := d.pod("p")
	revise := sync.OnceValue(func() error {
		_, _, err := d.env.Engine.Fill(t.Context(), "", func(s *placement.State) decide.Order {
			request := decide.CloneRequest(s.Grant(placement.PodUID(pod.Pod.UID)).Request)
			request.Containers[0].Requests[placement.Memory] /= 2
			return decide.Order{Request: request}
		})
		return err
	})
	d.offer(&plugintest.Plugin{Prefer: plugintest.Last, Before: func(_ context.Context, called string) error {
		if called != "GetPreferredAllocation" {
			return nil
		}
		return revise()
	}}, ownGPU, "a", "b", "c")
	d.start(pod, "app", ownGPU+"=1")
	d.holds("p/app[c]")
}

func TestACheckDuringACreationLeavesMemoryBound(t *testing.T) {
	t.Parallel()
	for name, full := range map[string]bool{"with room": false, "with room that comes meanwhile": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDeviceRig(t)
			d.options.Interval = often
			awaitChecks := func(ctx context.Context) error {
				for until := d.Counts().Listings + 3; d.Counts().Listings < until && ctx.Err() == nil; {
					time.Sleep(often)
				}
				return ctx.Err()
			}
			d.serve()
			makeRoom := func() {}
			if full {
				cpus := must(d.env.Engine.Snapshot(t.Context())).Machine().CPUs.Len() - 2
				makeRoom = d.Run(runtimetest.Pod("large", fmt.Sprintf("app:cpu=%d,memory=1Gi", cpus))).End
			}
			d.offer(&plugintest.Plugin{Before: func(ctx context.Context, method string) error {
				if method != "Allocate" {
					return nil
				}
				makeRoom()
				return awaitChecks(ctx)
			}}, ownGPU, ownGPUs[3])
			d.awaitHealthy(1, 1)
			c, env := d.start(d.pod("p"), "app", ownGPU+"=1")
			if err := awaitChecks(t.Context()); err != nil {
				t.Fatal(err)
			}
			if has := c.Has(); has.MemoryNodes != "1" || env["BERTH_MEMORY_NODES"] != "1" {
				t.Errorf("it has %+v and is told %v, want the memory of its GPU's node", has, env)
			}
		})
	}
}

func TestMissingDeviceNodeLeavesNothingHeld(t *testing.T) {
	d := newDeviceRig(t).serve()
	answer := &api.ContainerAllocateResponse{Devices: []*api.DeviceSpec{{HostPath: d.Dir + "/gpu0", ContainerPath: "/dev/gpu0"}}}
	d.offer(&plugintest.Plugin{Answer: &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{answer}}}, ownGPU, "a")
	d.refuses(d.pod("a"), "app", askingFor(ownGPU+"=1"), "gpu0: no such file")
	d.holds("")
}

// Without an answer in time, the runtime would create the container with no device.
func TestSlowPluginIsReportedBeforeTheRuntimeGivesUp(t *testing.T) {
	t.Parallel()
	d, hurried := newDeviceRig(t).serve(), askingFor(ownGPU+"=1")
	hurried.Limit = plugintest.Patience / 2
	d.offer(&plugintest.Plugin{Before: func(ctx context.Context, method string) error {
		if method != "Allocate" {
			return nil
		}
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > hurried.Limit*4/5 {
			t.Errorf("the plugin is given %v of the runtime's %v", time.Until(deadline), hurried.Limit)
		}
		return context.DeadlineExceeded
	}}, ownGPU, "a")
	d.awaitHealthy(1, 1)
	d.refuses(d.pod("a"), "app", hurried, "Allocate: ")
	d.holds("")
	if has := d.pod("b").Start("app").Has(); has.MemoryNodes == "" || d.Counts().Synchronizations != 1 {
		t.Errorf("berth has lost its connection: the next container has %+v", has)
	}
}

func TestRestartedContainerLeavesAFailedDevice(t *testing.T) {
	d := newDeviceRig(t).serve()
	p, pod := d.offer(&plugintest.Plugin{}, ownGPU, "a", "b"), d.pod("p")
	c, _ := d.start(pod, "app", ownGPU+"=1")
	p.List(plugintest.Failed("a"), plugintest.Device("b"))
	d.awaitHealthy(1, 2)
	if err := c.Resize("cpu=4,memory=1Gi"); err != nil {
		t.Error(err)
	}
	d.holds("p/app[a]")
	c.Exit(1)
	if _, env := d.start(pod, "app", ownGPU+"=1"); env["VISIBLE"] != "b" {
		t.Errorf("got %v", env)
	}
	d.holds("p/app[b]")
}

func TestDevicesOutliveTheDaemonAndItsLedger(t *testing.T) {
	for _, lost := range []bool{false, true} {
		d := newDeviceRig(t).serve()
		d.offer(&plugintest.Plugin{Prefer: plugintest.Last}, ownGPU, "a", "b")
		pod := d.pod("p")
		c, _ := d.start(pod, "app", ownGPU+"=1")
		if d.stop(); lost {
			if err := os.RemoveAll(d.options.StateDir); err != nil {
				t.Fatal(err)
			}
		}
		d.serve().holds("p/app[b]")
		// The request comes before the plugin is back, and waits for it.
		late, created := d.pod("q"), make(chan error)
		go func() {
			_, err := late.Create("app", askingFor(ownGPU+"=1"))
			created <- err
		}()
		d.offer(&plugintest.Plugin{Prefer: plugintest.Last}, ownGPU, "a", "b")
		if err := <-created; err != nil {
			t.Error(err)
		}
		d.holds("p/app[b] q/app[a]")
		c.Exit(1)
		if _, env := d.start(pod, "app", ownGPU+"=1"); env["VISIBLE"] != "b" {
			t.Errorf("ledger lost: %t: the restarted container got %v", lost, env)
		}
	}
}

func TestCDIDevicesAreRefusedWhereTheyWouldBeDropped(t *testing.T) {
	t.Parallel()
	d := newDeviceRig(t)
	d.Become(runtimetest.Product{Name: "containerd", Version: "v2.0.11"})
	d.options.DeviceSource = host.Source(host.Options{CDIDirs: []string{d.Dir}})
	spec := `{"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [{"name": "0", "containerEdits": {"env": ["A=1"]}}]}`
	if err := os.WriteFile(d.Dir+"/gpu.json", []byte(spec), 0o600); err != nil {
		t.Fatal(err)
	}
	pod := d.serve().pod("trainer")
	// The second would find the device taken, if the first had kept it.
	d.refuses(pod, "app", askingFor(ownGPU+"=1"), "would start without example.com/gpu=0: containerd v2.0.11 drops")
	d.refuses(d.pod("other"), "app", askingFor(ownGPU+"=1"), "would start without")
}
