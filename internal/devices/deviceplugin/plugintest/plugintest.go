// Package plugintest runs device plugins on real sockets, for tests.
package plugintest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/host/unixsock"
)

// Patience is how long a test waits for what must happen.
const Patience = time.Minute

// Dir returns a folder whose path is short enough for sockets. That of
// t.TempDir holds the test's name.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "berth") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Eventually waits until check returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// Device returns a healthy device on some nodes.
func Device(id string, nodes ...int64) *api.Device {
	d := &api.Device{ID: id, Health: api.Healthy, Topology: &api.TopologyInfo{}}
	for _, node := range nodes {
		d.Topology.Nodes = append(d.Topology.Nodes, &api.NUMANode{ID: node})
	}
	return d
}

// Failed returns an unhealthy device on some nodes.
func Failed(id string, nodes ...int64) *api.Device {
	d := Device(id, nodes...)
	d.Health = api.Unhealthy
	return d
}

// Plugin is a device plugin. Set its fields before Serve.
type Plugin struct {
	Resource string
	Devices  []*api.Device
	// Prefer, if set, answers GetPreferredAllocation.
	Prefer    func(*api.ContainerPreferredAllocationRequest) []string
	PreStarts bool
	// Answer replaces the usual one to Allocate, which sets VISIBLE to the ids and
	// SOCKET to the socket's file name.
	Answer *api.AllocateResponse
	// Before runs ahead of each call, and can delay or fail it.
	Before func(ctx context.Context, method string) error
	// Info replaces the usual answer to the plugin watcher.
	Info *registration.PluginInfo

	socket  string
	server  *grpc.Server
	mu      sync.Mutex
	changed chan struct{}
	calls   []string
}

// Start serves the plugin in a host's folder and registers it.
func (p *Plugin) Start(t testing.TB, dir, socketName string) *Plugin {
	t.Helper()
	p.Serve(t, filepath.Join(dir, socketName))
	if err := Register(t.Context(), dir, &api.RegisterRequest{Version: api.Version, Endpoint: socketName, ResourceName: p.Resource}); err != nil {
		t.Fatal(err)
	}
	return p
}

// Serve listens on a socket until Stop or the end of the test.
func (p *Plugin) Serve(t testing.TB, socket string) *Plugin {
	t.Helper()
	_ = os.Remove(socket) // Listen reports what is in the way.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	listener.SetUnlinkOnClose(false)
	p.socket, p.server, p.changed = socket, grpc.NewServer(grpc.WaitForHandlers(true)), make(chan struct{})
	server := p.server
	api.RegisterDevicePluginServer(server, &service{p: p})
	registration.RegisterRegistrationServer(server, &service{p: p})
	go func() { _ = server.Serve(listener) }() // A failure shows as a plugin that does not answer.
	t.Cleanup(server.Stop)
	return p
}

// Stop ends the plugin as a crash would, leaving its socket behind.
func (p *Plugin) Stop() { p.server.Stop() }

// Register calls the host in a folder.
func Register(ctx context.Context, dir string, request *api.RegisterRequest) error {
	conn, err := unixsock.Dial(filepath.Join(dir, "kubelet.sock"))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = api.NewRegistrationClient(conn).Register(ctx, request)
	return err
}

// List sends a new list of devices.
func (p *Plugin) List(devices ...*api.Device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.Devices, p.changed = devices, make(chan struct{})
}

// Calls returns the arguments of each call of a method so far, joined by commas.
func (p *Plugin) Calls(method string) (arguments []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, call := range p.calls {
		if rest, ok := strings.CutPrefix(call, method+" "); ok {
			arguments = append(arguments, rest)
		}
	}
	return arguments
}

func (p *Plugin) called(ctx context.Context, method string, arguments ...string) error {
	p.mu.Lock()
	p.calls = append(p.calls, method+" "+strings.Join(arguments, ","))
	p.mu.Unlock()
	if p.Before == nil {
		return nil
	}
	return p.Before(ctx, method)
}

// HangIn returns a Plugin.Before under which one method never answers.
func HangIn(hanging string) func(context.Context, string) error {
	return func(ctx context.Context, method string) error {
		if method == hanging {
			<-ctx.Done()
		}
		return ctx.Err()
	}
}

// Last is a Plugin.Prefer that takes the highest ids.
func Last(r *api.ContainerPreferredAllocationRequest) []string {
	ids := slices.Clone(r.GetMustIncludeDeviceIDs())
	for _, id := range slices.Backward(r.GetAvailableDeviceIDs()) {
		if len(ids) < int(r.GetAllocationSize()) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

type service struct {
	api.UnimplementedDevicePluginServer
	registration.UnimplementedRegistrationServer
	p *Plugin
}

func (s *service) GetDevicePluginOptions(ctx context.Context, _ *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{PreStartRequired: s.p.PreStarts, GetPreferredAllocationAvailable: s.p.Prefer != nil},
		s.p.called(ctx, "GetDevicePluginOptions")
}

func (s *service) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	if err := s.p.called(stream.Context(), "ListAndWatch"); err != nil {
		return err
	}
	for {
		s.p.mu.Lock()
		devices, changed := s.p.Devices, s.p.changed
		s.p.mu.Unlock()
		if err := stream.Send(&api.ListAndWatchResponse{Devices: devices}); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (s *service) GetPreferredAllocation(ctx context.Context, r *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	question := r.GetContainerRequests()[0]
	if err := s.p.called(ctx, "GetPreferredAllocation", question.GetAvailableDeviceIDs()...); err != nil {
		return nil, err
	}
	return &api.PreferredAllocationResponse{ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: s.p.Prefer(question)}}}, nil
}

func (s *service) Allocate(ctx context.Context, r *api.AllocateRequest) (*api.AllocateResponse, error) {
	ids := r.GetContainerRequests()[0].GetDevicesIds()
	if err := s.p.called(ctx, "Allocate", ids...); err != nil || s.p.Answer != nil {
		return s.p.Answer, err
	}
	env := map[string]string{"VISIBLE": strings.Join(ids, ","), "SOCKET": filepath.Base(s.p.socket)}
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{Envs: env}}}, nil
}

func (s *service) PreStartContainer(ctx context.Context, r *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	return &api.PreStartContainerResponse{}, s.p.called(ctx, "PreStartContainer", r.GetDevicesIds()...)
}

func (s *service) GetInfo(ctx context.Context, _ *registration.InfoRequest) (*registration.PluginInfo, error) {
	info := s.p.Info
	if info == nil {
		info = &registration.PluginInfo{Type: registration.DevicePlugin, Name: s.p.Resource, SupportedVersions: []string{"v1alpha", api.Version}}
	}
	return info, s.p.called(ctx, "GetInfo")
}

func (s *service) NotifyRegistrationStatus(ctx context.Context, r *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, s.p.called(ctx, "NotifyRegistrationStatus", fmt.Sprint(r.GetPluginRegistered()), r.GetError())
}
