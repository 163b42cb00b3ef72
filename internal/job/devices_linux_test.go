package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/devices/deviceplugin"
	"github.com/berth/berth/internal/devices/deviceplugin/plugintest"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

const testGPU = "example.com/gpu"

func (u *user) write(name, text string) {
	u.t.Helper()
	if err := os.WriteFile(u.path(name), []byte(text), 0o644); err != nil {
		u.t.Fatal(err)
	}
}

// withGPUs returns a job in the shared pool, so that several fit on any machine.
func (u *user) withGPUs(count int, script string, flags ...string) *exec.Cmd {
	return u.shell(script, append(flags, "--pinning", "none", "--device", fmt.Sprintf("%s=%d", testGPU, count))...)
}

func (u *user) fails(cmd *exec.Cmd, words string) {
	u.t.Helper()
	if status, _, stderr := u.run(cmd); status != 125 || !strings.Contains(stderr, words) {
		u.t.Errorf("%q: got status %d and %q, want 125 and %q", cmd.Args, status, stderr, words)
	}
}

// host stands in for the daemon, with one plugin of three devices.
func (u *user) host(p *plugintest.Plugin) *deviceplugin.Host {
	u.t.Helper()
	dir := plugintest.Dir(u.t)
	if err := os.Mkdir(u.path("state"), 0o700); err != nil {
		u.t.Fatal(err)
	}
	host, err := deviceplugin.Start(deviceplugin.Options{Dir: dir, StateDir: u.path("state"), Timeout: timeout, Wait: timeout})
	if err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(host.Stop)
	p.Resource, p.Devices = testGPU, []*api.Device{plugintest.Device("a"), plugintest.Device("b"), plugintest.Device("c")}
	p.Start(u.t, dir, "gpu.sock")
	return host
}

func TestDevicesOfACDISpec(t *testing.T) {
	u := newUser(t, nil)
	if err := os.Mkdir(u.path("cdi"), 0o755); err != nil {
		t.Fatal(err)
	}
	u.write("cdi/gpu.yaml", `cdiVersion: 0.6.0
kind: example.com/gpu
containerEdits: {env: [VENDOR=example]}
devices:
- {name: "0", containerEdits: {env: [CARD=zero]}}
- {name: "1", containerEdits: {env: [CARD=one, BERTH_JOB=forged]}}
- {name: all, containerEdits: {env: [CARD=both]}}
`)
	specs := []string{"--cdi-dir", u.path("cdi")}
	first := u.start(u.withGPUs(1, holdOn, specs...))
	first.number()
	show := `echo $BERTH_DEVICES_EXAMPLE_COM_GPU $VENDOR $CARD; test $BERTH_JOB != forged`
	if got := u.must(u.withGPUs(1, show, specs...)); got != "1 example one" {
		t.Errorf("the second job got %q", got)
	}
	u.fails(u.withGPUs(2, "true", specs...), testGPU)
	u.fails(u.withGPUs(3, "true", append(specs, "--wait")...), testGPU)
	u.fails(u.shell("true", append(specs, "--device", "example.com/gpus=1")...), testGPU+`"?`)
	if conflicts := u.status().Conflicts; len(conflicts) > 0 {
		t.Errorf("a command that reads no specs reports %v", conflicts)
	}
	queued := u.start(u.withGPUs(2, `test $BERTH_DEVICES_EXAMPLE_COM_GPU = 0,1`, append(specs, "--wait")...))
	if first.finish() != 0 || queued.wait() != 0 {
		t.Error("the job that waited did not get both devices")
	}
}

func TestDevicesStayThroughAResizeAndALostLedger(t *testing.T) {
	u := newUser(t, nil)
	u.write("list", `[{resource: example.com/gpu, id: a}, {resource: example.com/gpu, id: b}]`)
	list := []string{"--devices", u.path("list")}
	job := u.start(u.shell(holdOn, append(list, "--name", "job", "--memory", "64Mi", "--device", testGPU+"=2", "--pinning", "exclusive")...))
	job.number()
	u.must(u.berth("resize", "job", "--memory", "96Mi"))
	u.fails(u.withGPUs(1, "true", list...), testGPU)
	if err := os.RemoveAll(u.path("state")); err != nil {
		t.Fatal(err)
	}
	u.fails(u.withGPUs(1, "true", list...), testGPU)
	job.finish()
	u.must(u.withGPUs(2, "true", list...))
}

func TestACardIsNotGrantedAgainUnderAnotherResource(t *testing.T) {
	u := newUser(t, nil)
	const card = `id: "0000:3b:00.0", pci: "0000:3b:00.0", numaNodes: []}]`
	u.write("before", `[{resource: example.com/gpu, `+card)
	u.write("after", `[{resource: example.com/nic, `+card)
	job := u.start(u.withGPUs(1, holdOn, "--devices", u.path("before")))
	job.number()
	renamed := []string{"--pinning", "none", "--device", "example.com/nic=1", "--devices", u.path("after")}
	u.fails(u.shell("true", renamed...), "example.com/nic")
	job.finish()
	u.must(u.shell("true", renamed...))
}

func TestDevicesOfAPlugin(t *testing.T) {
	u, p := newUser(t, nil), &plugintest.Plugin{Prefer: plugintest.Last, PreStarts: true}
	host := u.host(p)
	u.must(u.berth("run", "--cpus", "1", "--device", testGPU+"=1", "--dry-run"))
	if got := u.must(u.withGPUs(2, `echo $VISIBLE $BERTH_DEVICES_EXAMPLE_COM_GPU`)); got != "b,c b,c" {
		t.Errorf("the job got %q, and the plugin prefers b and c", got)
	}
	if got := fmt.Sprint(p.Calls("Allocate"), p.Calls("PreStartContainer")); got != "[b,c] [b,c]" {
		t.Errorf("the plugin was called with %s", got)
	}
	host.Stop()
	u.fails(u.withGPUs(1, "true"), "needs `berth serve --device-plugins`")
}

func TestTroubledPluginLeavesNothingHeld(t *testing.T) {
	u, calls := newUser(t, nil), make(chan chan error)
	u.host(&plugintest.Plugin{Before: func(ctx context.Context, method string) error {
		if method != "Allocate" {
			return nil
		}
		answer := make(chan error)
		calls <- answer
		select {
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}})
	failing := u.start(u.withGPUs(3, "true"))
	answer := <-calls
	u.must(u.shell("true")) // The ledger is not locked meanwhile.
	u.fails(u.withGPUs(1, "true"), testGPU)
	answer <- errors.New("the card has fallen off the bus")
	if status := failing.wait(); status != 125 || len(u.status().Pods) > 0 {
		t.Errorf("got status %d, and %+v is held", status, u.status().Pods)
	}

	killed := u.start(u.withGPUs(3, "true"))
	<-calls
	killed.signal(killed.Process.Pid, syscall.SIGKILL)
	killed.wait()
	go func() { <-calls <- nil }()
	u.must(u.withGPUs(3, "true"))
}

func TestServeHostsPluginsWithoutARuntime(t *testing.T) {
	u, root := newUser(t, nil), plugintest.Dir(t)
	dir := filepath.Join(root, "device-plugins")
	serve := func() *exec.Cmd { return u.berth("serve", "--device-plugins="+root, "--cdi-dir", root) }
	daemon := u.start(serve())
	u.eventually("both sockets", func() bool {
		return cmp.Or(unixsock.Probe(filepath.Join(dir, deviceplugin.SocketName)), unixsock.Probe(u.path("state/pod-resources/kubelet.sock"))) == nil
	})
	if status, _, stderr := u.run(serve()); status != 1 || !strings.Contains(stderr, "berth serve is running") {
		t.Errorf("a second host ended with %d: %s", status, stderr)
	}
	// The job comes before its plugin, as it may after a boot.
	early := u.start(u.withGPUs(1, `test $VISIBLE = a`))
	(&plugintest.Plugin{Resource: testGPU, Devices: []*api.Device{plugintest.Device("a")}}).Start(t, dir, "gpu.sock")
	if status := early.wait(); status != 0 {
		t.Errorf("the job ended with %d", status)
	}
	if err := os.Remove(deviceplugin.CatalogPath(u.path("state"))); err != nil {
		t.Fatal(err)
	}
	u.eventually("the list of devices to be written again", func() bool {
		status, _, _ := u.run(u.withGPUs(1, "true"))
		return status == 0
	})
	if daemon.signal(daemon.Process.Pid, syscall.SIGTERM); daemon.wait() != 0 {
		t.Error("the daemon did not end cleanly")
	}
}

func TestMendLeavesAPodItsDevices(t *testing.T) {
	u := newUser(t, nil)
	manager, err := berth.Start(berth.Options{StateDir: u.path("state"), Devices: []placement.Device{{Resource: testGPU, ID: "a"}}}, berth.Inventory{})
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Stop()
	pod := placement.Request{UID: "pod", QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "c", Requests: placement.Amounts{placement.CPU: 1000, testGPU: 1}},
	}}
	before, err := manager.Allocate(t.Context(), pod, "c")
	if err != nil {
		t.Fatal(err)
	}
	u.reserve(before.CPUs)
	u.write("list", `[{resource: example.com/gpu, id: a, healthy: false}, {resource: example.com/gpu, id: b}]`)
	for _, flags := range [][]string{nil, {"--devices", u.path("list")}} {
		u.must(u.berth("mend", flags...))
		after, err := manager.Assignment("pod", "c")
		if err != nil || after.CPUs.Overlaps(before.CPUs) || fmt.Sprint(after.Devices) != fmt.Sprint(before.Devices) {
			t.Errorf("mend %q: got %+v and %v after %+v", flags, after, err, before)
		}
	}
	if err := manager.Release("pod"); err != nil {
		t.Error(err)
	}
}
