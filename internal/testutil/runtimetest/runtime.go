// Package runtimetest is a container runtime for tests of `berth serve`: NRI's own
// runtime side and a CRI server, on sockets, over cgroups that are ordinary files.
// It behaves as containerd or CRI-O does, takes the locks that they take, and
// misbehaves on request. A kubelet's
// PodResources API and an API server go with it. No container runs anything.
package runtimetest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	nrilog "github.com/containerd/nri/pkg/log"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth/internal/host/unixsock"
)

// patience is long enough for a loaded host. A time-out comes only on request.
const patience = time.Minute

// Runtime is safe for concurrent use. Its methods fail the test over faults of their own.
type Runtime struct {
	Host                 *Host
	NRISocket, CRISocket string
	// Dir is a folder whose path is short enough for sockets.
	Dir string
	// Systemd names the cgroups of later pods as the systemd driver does.
	Systemd bool
	// Crun runs later containers as crun does under systemd: in a cgroup below their own.
	Crun bool
	// Kubelet and API, if set, hear of later pods.
	Kubelet *Kubelet
	API     *APIServer

	tb   testing.TB
	nri  *adaptation.Adaptation
	wire *wire

	// events is held over each event and the updates in its reply.
	events sync.Mutex
	// mu guards the rest, and every Sandbox and Container.
	mu         sync.Mutex
	sandboxes  map[string]*Sandbox
	containers map[string]*Container
	serial     int
	faults     Faults
	product    Product
	counts     Counts
}

// Product is which runtime it is, and the config that its status shows.
type Product struct{ Name, Version, Config string }

// The latest of each.
var (
	Containerd = Product{Name: "containerd", Version: "v2.4.2"}
	CRIO       = Product{Name: "cri-o", Version: "1.36.3"}
)

// Faults are the ways in which the runtime misbehaves.
type Faults struct {
	// FailUpdates fails every update. In a reply, nobody is told.
	FailUpdates bool
	// KeepQuota ignores the quota in updates.
	KeepQuota bool
	// CRIVersion replaces "v1".
	CRIVersion string
}

// Counts is what the runtime has been asked for.
type Counts struct {
	Synchronizations, Listings int
	// StopsBegun and StopsEnded count graceful ones.
	StopsBegun, StopsEnded int
	// Updates counts the plugin's. Idle ones changed nothing, and Excess ones set
	// more than CPUs, memory nodes and the quota.
	Updates, IdleUpdates, ExcessUpdates int
}

var configureNRI = sync.OnceFunc(func() {
	nrilog.Set(silence{})
	adaptation.SetPluginRegistrationTimeout(patience)
	adaptation.SetPluginRequestTimeout(patience)
})

// New starts a runtime, until the test ends, on a machine as NewHost takes it.
func New(tb testing.TB, machine string) *Runtime {
	tb.Helper()
	if runtime.GOOS != "linux" {
		tb.Skip("berth serves only on Linux")
	}
	configureNRI()
	// In memory the ledger's syncs, and the renames that stand for the kernel, do not wait for a busy disk.
	dir, err := os.MkdirTemp("/dev/shm", "berth") //nolint:usetesting // The test's name also makes the path too long for a socket.
	if err != nil {
		dir, err = os.MkdirTemp("", "berth") //nolint:usetesting // As above.
	}
	r := &Runtime{
		Dir: dir, NRISocket: filepath.Join(dir, "nri.sock"), CRISocket: filepath.Join(dir, "cri.sock"),
		tb: tb, product: Containerd, sandboxes: map[string]*Sandbox{}, containers: map[string]*Container{},
	}
	r.check(err)
	tb.Cleanup(func() { r.check(os.RemoveAll(dir)) })
	r.Host, err = NewHost(filepath.Join(dir, "cgroup"), machine)
	r.check(err)

	inner := filepath.Join(dir, "inner.sock")
	r.nri, err = adaptation.New("runtimetest", "v1", r.synchronize, r.refuseUnsolicited,
		adaptation.WithSocketPath(inner), adaptation.WithPluginPath(filepath.Join(dir, "none")), adaptation.WithPluginConfigPath(filepath.Join(dir, "none")))
	r.check(err)
	r.check(r.nri.Start())
	tb.Cleanup(r.nri.Stop)
	r.counts = Counts{}
	r.wire = newWire(tb, r.NRISocket, inner)
	serveGRPC(tb, r.CRISocket, func(server *grpc.Server) { runtimeapi.RegisterRuntimeServiceServer(server, &criServer{r: r}) })
	return r
}

func serveGRPC(tb testing.TB, socket string, register func(*grpc.Server)) {
	tb.Helper()
	listener, err := unixsock.Listen(socket)
	if err != nil {
		tb.Fatal(err)
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	register(server)
	go func() { _ = server.Serve(listener) }() // It fails only when it is stopped.
	tb.Cleanup(server.Stop)
}

func (r *Runtime) check(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

// SetFaults replaces the faults.
func (r *Runtime) SetFaults(f Faults) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults = f
}

// Become makes it another product. Nothing may be under way.
func (r *Runtime) Become(p Product) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.product = p
}

func (r *Runtime) isCRIO() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.product.Name == CRIO.Name
}

// operate takes the lock with which containerd keeps a plugin from joining during an
// operation. A plugin that waits for it keeps all later operations out. CRI-O has none.
func (r *Runtime) operate() (done func()) {
	if r.isCRIO() {
		return func() {}
	}
	return r.nri.BlockPluginSync().Unblock
}

// Counts returns the counts so far.
func (r *Runtime) Counts() Counts {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts
}

// Disconnect ends the plugin's connection, as a restart of the runtime does, and
// lets it make none until Reconnect.
func (r *Runtime) Disconnect() { r.wire.setBlocked(true) }

// Restart is Disconnect and Reconnect, between which CRI-O forgets every update.
func (r *Runtime) Restart() {
	r.tb.Helper()
	r.Disconnect()
	r.mu.Lock()
	for _, c := range r.containers {
		if r.product.Name == CRIO.Name {
			c.message.Linux.Resources = proto.CloneOf(c.created)
		}
	}
	r.mu.Unlock()
	r.Reconnect()
}

// Reconnect lets the plugin connect, and waits until it has.
func (r *Runtime) Reconnect() {
	r.tb.Helper()
	r.AwaitPlugin(func() { r.wire.setBlocked(false) })
}

// AwaitPlugin calls start, and waits until a plugin has then been synchronized.
func (r *Runtime) AwaitPlugin(start func()) {
	r.tb.Helper()
	before := r.Counts().Synchronizations
	start()
	Eventually(r.tb, func() error {
		if r.Counts().Synchronizations == before {
			return errors.New("no plugin has connected")
		}
		return nil
	})
	// The plugin is listed before this lock is free.
	r.nri.BlockPluginSync().Unblock()
}

// Eventually calls check until it returns nil, or fails the test with its last error.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	deadline := time.Now().Add(patience / 2)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(pause)
	}
}

// synchronize lists stopped sandboxes but no exited container, as runtimes do.
func (r *Runtime) synchronize(ctx context.Context, send adaptation.SyncCB) error {
	r.events.Lock()
	defer r.events.Unlock()
	var pods []*api.PodSandbox
	var containers []*api.Container
	r.mu.Lock()
	for _, s := range r.sandboxes {
		pods = append(pods, s.message)
	}
	all := slices.Collect(maps.Values(r.containers))
	r.mu.Unlock()
	for _, c := range all {
		if now := c.describe(); now.State != api.ContainerState_CONTAINER_STOPPED {
			containers = append(containers, now)
		}
	}
	updates, err := send(ctx, pods, containers)
	if err != nil {
		return err
	}
	r.applyReply(updates)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Synchronizations++
	return nil
}

func (r *Runtime) refuseUnsolicited(_ context.Context, updates []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
	r.tb.Error("the plugin sent an unsolicited update, which can deadlock the runtimes in use")
	return updates, nil
}

func (r *Runtime) applyReply(updates []*api.ContainerUpdate) {
	for _, update := range updates {
		r.count(update.GetContainerId(), update.GetLinux().GetResources())
		_ = r.apply(update.GetContainerId(), update.GetLinux().GetResources()) // containerd only logs a failure.
	}
}

func (r *Runtime) count(id string, to *api.LinuxResources) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Updates++
	if c := r.containers[id]; c != nil && c.message.State == api.ContainerState_CONTAINER_RUNNING {
		has := c.Has()
		if spec := settingsOf(c.message.Linux.Resources); has.with(settingsOf(to)) == has && spec.with(settingsOf(to)) == spec {
			r.counts.IdleUpdates++
		}
	}
	if len(to.GetDevices())+len(to.GetHugepageLimits())+len(to.GetUnified()) > 0 || to.GetMemory().GetLimit() != nil || to.GetCpu().GetShares() != nil {
		r.counts.ExcessUpdates++
	}
}

// apply changes a container's spec, and its cgroup if it runs. containerd writes the
// whole spec, and CRI-O only the change.
func (r *Runtime) apply(id string, to *api.LinuxResources) error {
	r.mu.Lock()
	c := r.containers[id]
	r.mu.Unlock()
	if c != nil {
		c.awaitUnlocked()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c == nil || r.faults.FailUpdates {
		return errors.New("the container cannot be updated")
	}
	if r.faults.KeepQuota && to.GetCpu() != nil {
		to = proto.CloneOf(to)
		to.Cpu.Quota = nil
	}
	merge(c.message.Linux.Resources, to)
	if c.message.State != api.ContainerState_CONTAINER_RUNNING && (r.product.Name != CRIO.Name || !c.launched) {
		return nil
	}
	if r.product.Name != CRIO.Name {
		to = c.message.Linux.Resources
	}
	return c.write(to)
}

// merge takes the fields that are set. Only the hugepages are a list, and never change.
func merge(spec, update *api.LinuxResources) {
	proto.Merge(spec, &api.LinuxResources{Cpu: update.GetCpu(), Memory: update.GetMemory()})
	// It may be set to 0, which Merge passes over.
	if quota := update.GetCpu().GetQuota(); quota != nil {
		spec.Cpu.Quota = api.Int64(quota.Value)
	}
}

func settingsOf(r *api.LinuxResources) Settings {
	return Settings{r.GetCpu().GetCpus(), r.GetCpu().GetMems(), r.GetCpu().GetQuota().GetValue()}
}

func (s Settings) with(other Settings) Settings {
	return Settings{cmp.Or(other.CPUs, s.CPUs), cmp.Or(other.MemoryNodes, s.MemoryNodes), cmp.Or(other.Quota, s.Quota)}
}

type silence struct{}

func (silence) Debugf(context.Context, string, ...any) {}
func (silence) Infof(context.Context, string, ...any)  {}
func (silence) Warnf(context.Context, string, ...any)  {}
func (silence) Errorf(context.Context, string, ...any) {}
