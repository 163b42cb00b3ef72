package daemon_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/host/monitor"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

const (
	// Node 0 has CPUs 0-7, and node 1 has 8-15.
	testMachine = "sockets=2,cores=8,threads=2,siblings=adjacent,memory=16Gi,hugepages-2Mi=1Gi"
	testConfig  = "apiVersion: berth/v1\nkind: Config\nreservedSystemCPUs: 0-1\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]\n"
	// often is an interval for tests of the full check. The others rely on events alone.
	often = 20 * time.Millisecond
)

var pod = runtimetest.Pod

// rig is a daemon, and the runtime that it serves.
type rig struct {
	*runtimetest.Runtime
	t       *testing.T
	options daemon.Options
	log     logBuffer
	// stop ends the daemon, if it runs.
	stop func()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	r := &rig{Runtime: runtimetest.New(t, testMachine), t: t, stop: func() {}}
	r.options = daemon.Options{
		NRISocket: r.NRISocket, CRISocket: r.CRISocket, Host: r.Host, Interval: time.Hour, ManifestTimeout: 10 * time.Second,
		StateDir: filepath.Join(r.Dir, "state"), Configs: []string{filepath.Join(r.Dir, "config.yaml")},
		Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	}
	r.configure("")
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// write replaces a file in one step.
func (r *rig) write(path, text string) {
	r.t.Helper()
	r.check(os.WriteFile(path+".next", []byte(text), 0o600))
	r.check(os.Rename(path+".next", path))
}

func (r *rig) configure(more string) { r.write(r.options.Configs[0], testConfig+more) }

func (r *rig) withAPI() *rig {
	r.options.API = must(apiserver.New(must(apiserver.LoadConfig(r.StartAPIServer().Kubeconfig)), runtimetest.NodeName))
	return r
}

func (r *rig) withKubelet() *rig {
	r.options.KubeletDir = r.StartKubelet().Dir
	r.options.KubeletConfigs = []string{filepath.Join(r.Kubelet.Dir, "config.yaml")}
	return r
}

func (r *rig) checking() *rig {
	r.options.Interval = often
	return r
}

// start starts the daemon, after ending any earlier one.
func (r *rig) start() *rig {
	r.t.Helper()
	r.stop()
	r.AwaitPlugin(r.launch)
	return r
}

// launch is start without the wait for its connection.
func (r *rig) launch() {
	r.stop()
	r.options.HTTP = must(monitor.Listen(monitor.Endpoint{Address: "127.0.0.1:0"}, r.options.Log))
	ctx, cancel := context.WithCancel(context.Background())
	options, ended := r.options, make(chan error, 1)
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.t.Errorf("the daemon failed: %v", err)
		}
	})
	r.t.Cleanup(func() {
		r.stop()
		if excess := r.Counts().ExcessUpdates; excess > 0 {
			r.t.Errorf("%d updates set more than CPUs, memory nodes and the quota", excess)
		}
		if r.t.Failed() && options.HTTP == r.options.HTTP {
			r.t.Logf("the daemon logged:\n%s", r.log.String())
		}
	})
	go func() { ended <- daemon.Run(ctx, options) }()
}

func view(c *runtimetest.Container) string {
	has := c.Has()
	return fmt.Sprintf("cpus=%s mems=%s quota=%d", has.CPUs, has.MemoryNodes, has.Quota)
}

func cpusOf(c *runtimetest.Container) idset.Set { return must(idset.Parse(c.Has().CPUs)) }

// differs takes the beginning of a view.
func differs(c *runtimetest.Container, want string) error {
	if got := view(c); !strings.HasPrefix(got+" ", want+" ") {
		return fmt.Errorf("container %s has %s, want %s", c.Name, got, want)
	}
	return nil
}

// want is for what must hold already, and await for what the daemon does in its own time.
func (r *rig) want(c *runtimetest.Container, want string) {
	r.t.Helper()
	r.check(differs(c, want))
}

func (r *rig) await(c *runtimetest.Container, want string) {
	r.t.Helper()
	runtimetest.Eventually(r.t, func() error { return differs(c, want) })
}

func (r *rig) awaitTrue(what string, holds func() bool) {
	r.t.Helper()
	runtimetest.Eventually(r.t, func() error {
		if !holds() {
			return fmt.Errorf("not so: %s", what)
		}
		return nil
	})
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.awaitTrue("the log has "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

// awaitChecks returns when a full check, and all that follows from it, lies after the call.
func (r *rig) awaitChecks() {
	r.t.Helper()
	before := r.Counts().Listings
	r.awaitTrue("the daemon checks", func() bool { return r.Counts().Listings >= before+3 })
}

// app runs a pod and returns its container of that name.
func (r *rig) app(name, amounts string, more ...string) *runtimetest.Container {
	r.t.Helper()
	return r.Run(pod(name, append(more, "app:"+amounts)...)).Container("app")
}

func (r *rig) get(path string) (status int, body string) {
	r.t.Helper()
	response, err := http.Get("http://" + r.options.HTTP.Address() + path)
	r.check(err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func (r *rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	runtimetest.Eventually(r.t, func() error {
		_, page := r.get("/metrics")
		_, rest, _ := strings.Cut(page, "\n"+series+" ")
		text, _, _ := strings.Cut(rest, "\n")
		if got, err := strconv.ParseFloat(text, 64); err != nil || got != want {
			return fmt.Errorf("%s is %q, want %v", series, text, want)
		}
		return nil
	})
}

// empty returns the machine under the config, with nothing held.
func (r *rig) empty() *placement.State {
	machine, _, _ := r.Host.Machine()
	policy, _, err := must(kube.LoadConfig(r.options.Configs...)).Policy(machine)
	r.check(err)
	return must(placement.NewState(machine, policy, nil))
}

// manager opens the daemon's books, as another command does.
func (r *rig) manager() *berth.Manager {
	empty := r.empty()
	m := must(berth.Start(berth.Options{Machine: empty.Machine(), Policy: *empty.Policy(), StateDir: r.options.StateDir}, berth.Inventory{}))
	r.t.Cleanup(m.Stop)
	return m
}
