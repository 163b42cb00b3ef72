package runtimetest

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/k8s/podresources"
)

// DeviceKubelet hosts device plugins and admits pods as a kubelet of one version does,
// faults included. This file has its sockets, and deviceadmission.go its books.
type DeviceKubelet struct {
	// Dir is its root folder, and PluginDir is below that.
	Dir, PluginDir string
	// Aligns is a topology policy other than none: it takes the lowest node that has enough.
	Aligns bool

	tb testing.TB
	// minor is 30 for version 1.30.
	minor   int
	servers []*grpc.Server

	mu sync.Mutex
	registry
	// pods are those that it knows, by name, and inactive has the UIDs of the rejected and ended ones.
	pods     map[string]*corev1.Pod
	inactive map[string]bool
	given    []allocation
	// inUse has the ids by resource. It is made anew from given whenever a pod is dropped.
	inUse map[string][]string
	// outages counts the times that it has taken a resource's devices for lost.
	outages int
	tokens  float64
	filled  time.Time
}

// registry is what a restart forgets.
type registry struct {
	// clients are kept by the registration server, and endpoints by the device manager.
	clients   map[string][]*pluginClient
	endpoints map[string]*pluginClient
	// connected is kept from 1.37 on, by resource and path.
	connected map[string]map[string]*pluginClient
	healthy   map[string][]*pluginapi.Device
	all       []*pluginClient
	// lists counts those that it follows, by resource. That includes a replaced endpoint's.
	lists map[string]int
}

type pluginClient struct {
	pluginapi.DevicePluginClient
	conn    *grpc.ClientConn
	path    string
	options *pluginapi.DevicePluginOptions
	stopped bool
}

// StartDeviceKubelet starts kubelet 1.minor in a folder.
func StartDeviceKubelet(tb testing.TB, dir string, minor int) *DeviceKubelet {
	tb.Helper()
	k := &DeviceKubelet{
		Dir: dir, PluginDir: filepath.Join(dir, "device-plugins"), tb: tb, minor: minor,
		pods: map[string]*corev1.Pod{}, inactive: map[string]bool{}, inUse: map[string][]string{},
	}
	k.Restart()
	tb.Cleanup(k.Stop)
	return k
}

// Stop leaves its sockets behind.
func (k *DeviceKubelet) Stop() {
	for _, server := range k.servers {
		server.Stop()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.all {
		c.conn.Close()
	}
	k.registry = registry{
		clients: map[string][]*pluginClient{}, endpoints: map[string]*pluginClient{},
		connected: map[string]map[string]*pluginClient{}, healthy: map[string][]*pluginapi.Device{},
		lists: map[string]int{},
	}
}

// Restart keeps its pods and their devices, and removes every plugin's socket.
func (k *DeviceKubelet) Restart() {
	k.tb.Helper()
	k.Stop()
	entries, _ := os.ReadDir(k.PluginDir) // There is none at first.
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(k.PluginDir, entry.Name())); err == nil && info.Mode().Type() == fs.ModeSocket {
			_ = os.Remove(filepath.Join(k.PluginDir, entry.Name())) // Its owner may have been quicker.
		}
	}
	registration, lister := grpc.NewServer(grpc.WaitForHandlers(true)), grpc.NewServer(grpc.UnaryInterceptor(k.limitRate))
	pluginapi.RegisterRegistrationServer(registration, registrar{k: k})
	podresourcesapi.RegisterPodResourcesListerServer(lister, podLister{k: k})
	k.servers = []*grpc.Server{registration, lister}
	for i, path := range []string{filepath.Join(k.PluginDir, "kubelet.sock"), filepath.Join(k.Dir, podresources.KubeletSocket)} {
		_ = os.Remove(path) // Listen reports what is in the way.
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		listener, listenErr := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err := errors.Join(err, listenErr); err != nil {
			k.tb.Fatal(err)
		}
		listener.SetUnlinkOnClose(false)
		go k.servers[i].Serve(listener) //nolint:errcheck // A failure shows as a kubelet that does not answer.
	}
}

func (k *DeviceKubelet) limitRate(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	k.mu.Lock()
	k.tokens, k.filled = min(k.tokens+100*time.Since(k.filled).Seconds(), 10), time.Now()
	allowed := k.tokens >= 1
	if allowed {
		k.tokens--
	}
	k.mu.Unlock()
	if !allowed {
		return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
	}
	return handle(ctx, request)
}

type registrar struct {
	pluginapi.UnimplementedRegistrationServer
	k *DeviceKubelet
}

func (r registrar) Register(_ context.Context, request *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	return &pluginapi.Empty{}, r.k.Connect(request.ResourceName, filepath.Join(r.k.PluginDir, request.Endpoint))
}

// Connect is what both ways of registering a plugin come to.
func (k *DeviceKubelet) Connect(resource, path string) error {
	conn, err := unixsock.Dial(path)
	if err != nil {
		return err
	}
	c := &pluginClient{DevicePluginClient: pluginapi.NewDevicePluginClient(conn), conn: conn, path: path}
	k.mu.Lock()
	k.all = append(k.all, c)
	if k.minor < 37 {
		k.clients[resource] = nil
	}
	k.clients[resource] = append(k.clients[resource], c)
	k.mu.Unlock()
	c.options, err = c.GetDevicePluginOptions(context.Background(), &pluginapi.Empty{})

	k.mu.Lock()
	defer k.mu.Unlock()
	if err == nil && k.minor >= 37 && k.connected[resource][path] != nil {
		err = errors.New("device plugin already connected")
	}
	if err != nil {
		k.dropClientLocked(resource, path)
		return err
	}
	if k.connected[resource] == nil {
		k.connected[resource] = map[string]*pluginClient{}
	}
	k.endpoints[resource], k.connected[resource][path] = c, c
	if slices.Contains(k.all, c) {
		k.lists[resource]++
	}
	go k.follow(resource, c)
	return nil
}

// dropClientLocked returns the client that it has dropped, or nil. Before 1.37 that is the resource's, whatever its path.
func (k *DeviceKubelet) dropClientLocked(resource, path string) (dropped *pluginClient) {
	k.clients[resource] = slices.DeleteFunc(k.clients[resource], func(c *pluginClient) bool {
		if k.minor < 37 || c.path == path {
			dropped = c
		}
		return dropped == c
	})
	return dropped
}

func (k *DeviceKubelet) follow(resource string, c *pluginClient) {
	stream, err := c.ListAndWatch(context.Background(), &pluginapi.Empty{})
	for err == nil {
		var list *pluginapi.ListAndWatchResponse
		list, err = stream.Recv()
		k.mu.Lock()
		if err == nil && slices.Contains(k.all, c) {
			k.healthy[resource] = slices.DeleteFunc(list.Devices, func(d *pluginapi.Device) bool { return d.Health != pluginapi.Healthy })
			_ = k.storeLocked() // The folder may have gone with the test.
		}
		k.mu.Unlock()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Contains(k.all, c) {
		return
	}
	k.lists[resource]--
	dropped := k.dropClientLocked(resource, c.path)
	if dropped == nil {
		return
	}
	dropped.conn.Close()
	delete(k.connected[resource], dropped.path)
	if others := slices.Collect(maps.Values(k.connected[resource])); k.minor >= 37 && len(others) > 0 {
		k.endpoints[resource] = others[0]
	} else if endpoint := k.endpoints[resource]; endpoint != nil {
		endpoint.stopped = true
		k.healthy[resource] = nil
		k.outages++
	}
}

// Lists counts the lists of a resource whose end it has yet to see.
func (k *DeviceKubelet) Lists(resource string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lists[resource]
}

// Outages counts the times that a resource has lost its endpoint.
func (k *DeviceKubelet) Outages() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.outages
}

// Endpoint returns the options of a resource's endpoint, or nil if it has none with devices.
func (k *DeviceKubelet) Endpoint(resource string) *pluginapi.DevicePluginOptions {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.endpoints[resource]; c != nil && !c.stopped && len(k.healthy[resource]) > 0 {
		return c.options
	}
	return nil
}

type podLister struct {
	podresourcesapi.UnimplementedPodResourcesListerServer
	k *DeviceKubelet
}

func (l podLister) Get(_ context.Context, request *podresourcesapi.GetPodResourcesRequest) (*podresourcesapi.GetPodResourcesResponse, error) {
	k := l.k
	k.mu.Lock()
	defer k.mu.Unlock()
	pod := k.pods[request.PodName]
	if k.minor < 34 || pod == nil || k.minor >= 37 && k.inactive[string(pod.UID)] {
		return nil, errors.New("the method is disabled, or the pod is not found")
	}
	return &podresourcesapi.GetPodResourcesResponse{PodResources: k.describeLocked(pod)}, nil
}

func (l podLister) List(context.Context, *podresourcesapi.ListPodResourcesRequest) (*podresourcesapi.ListPodResourcesResponse, error) {
	k := l.k
	k.mu.Lock()
	defer k.mu.Unlock()
	k.collectLocked()
	var reply podresourcesapi.ListPodResourcesResponse
	for _, pod := range k.pods {
		if k.minor < 34 || !k.inactive[string(pod.UID)] {
			reply.PodResources = append(reply.PodResources, k.describeLocked(pod))
		}
	}
	return &reply, nil
}

func (l podLister) GetAllocatableResources(context.Context, *podresourcesapi.AllocatableResourcesRequest) (*podresourcesapi.AllocatableResourcesResponse, error) {
	k := l.k
	k.mu.Lock()
	defer k.mu.Unlock()
	var reply podresourcesapi.AllocatableResourcesResponse
	for resource, devices := range k.healthy {
		for _, d := range devices {
			reply.Devices = append(reply.Devices, describeDevice(resource, d))
		}
	}
	return &reply, nil
}

func (k *DeviceKubelet) describeLocked(pod *corev1.Pod) *podresourcesapi.PodResources {
	listed := &podresourcesapi.PodResources{Namespace: pod.Namespace, Name: pod.Name}
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if i < len(pod.Spec.InitContainers) && spec.RestartPolicy == nil {
			continue
		}
		c := &podresourcesapi.ContainerResources{Name: spec.Name}
		for _, a := range k.given {
			for _, d := range a.devices {
				if a.PodUID == string(pod.UID) && a.ContainerName == spec.Name {
					c.Devices = append(c.Devices, describeDevice(a.ResourceName, d))
				}
			}
		}
		listed.Containers = append(listed.Containers, c)
	}
	return listed
}

func describeDevice(resource string, d *pluginapi.Device) *podresourcesapi.ContainerDevices {
	topology := &podresourcesapi.TopologyInfo{}
	for _, node := range d.GetTopology().GetNodes() {
		topology.Nodes = append(topology.Nodes, &podresourcesapi.NUMANode{ID: node.ID})
	}
	return &podresourcesapi.ContainerDevices{ResourceName: resource, DeviceIds: []string{d.ID}, Topology: topology}
}
