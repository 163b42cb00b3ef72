//go:build lab

package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/test/lab"
)

// OfferDevices runs a device plugin until the test ends, and waits until pods can
// ask for its resource. nodes gives each device's node by its id. A container
// finds the ids of its devices in the variable DEVICES.
func (c *Cluster) OfferDevices(resource string, nodes map[string]int) {
	c.t.Helper()
	plugin := &devicePlugin{resource: resource}
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		plugin.devices = append(plugin.devices, &pluginapi.Device{
			ID: id, Health: pluginapi.Healthy,
			Topology: &pluginapi.TopologyInfo{Nodes: []*pluginapi.NUMANode{{ID: int64(nodes[id])}}},
		})
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			if err := plugin.serve(ctx); err != nil {
				c.t.Logf("device plugin: %v", err)
				time.Sleep(time.Second)
			}
		}
	})
	c.t.Cleanup(func() { stop(); running.Wait() })
	c.AwaitDevices(resource, len(nodes))
}

// AwaitDevices waits until the Kubernetes node has so many of a resource.
func (c *Cluster) AwaitDevices(resource string, count int) {
	c.t.Helper()
	lab.Eventually(c.t, resource, func() error {
		node, err := c.node()
		if offered := node.Status.Allocatable[corev1.ResourceName(resource)]; err == nil && offered.Value() != int64(count) {
			return fmt.Errorf("%d are allocatable", offered.Value())
		}
		return err
	})
}

// RestartPlugin removes a plugin's socket, at which it stops and starts within a second.
func (c *Cluster) RestartPlugin(resource string) {
	c.t.Helper()
	c.check(os.Remove(pluginapi.DevicePluginPath + endpointOf(resource)))
}

// DevicesOf returns the ids that plugins have put in a process's environment, by resource and then id.
func DevicesOf(t *testing.T, pid int) (ids []string) {
	t.Helper()
	for _, variable := range slices.Sorted(strings.SplitSeq(lab.Read(t, fmt.Sprintf("/proc/%d/environ", pid)), "\x00")) {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "DEVICES_") {
			ids = append(ids, slices.Sorted(strings.SplitSeq(value, ","))...)
		}
	}
	return ids
}

func endpointOf(resource string) string { return strings.ReplaceAll(resource, "/", "-") + ".sock" }

type devicePlugin struct {
	pluginapi.UnimplementedDevicePluginServer
	resource string
	devices  []*pluginapi.Device
}

// serve registers and serves until a restarting kubelet deletes the socket.
func (p *devicePlugin) serve(ctx context.Context) error {
	endpoint := endpointOf(p.resource)
	listener, err := net.Listen("unix", pluginapi.DevicePluginPath+endpoint)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, p)
	go server.Serve(listener) //nolint:errcheck // The kubelet's call back fails the registration.
	defer server.Stop()

	kubelet, err := grpc.NewClient("unix://"+pluginapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	_, err = pluginapi.NewRegistrationClient(kubelet).Register(ctx, &pluginapi.RegisterRequest{
		Version: pluginapi.Version, Endpoint: endpoint, ResourceName: p.resource,
	})
	if err := errors.Join(err, kubelet.Close()); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if _, err := os.Stat(pluginapi.DevicePluginPath + endpoint); err != nil {
			return err
		}
		time.Sleep(time.Second)
	}
	return nil
}

func (p *devicePlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (p *devicePlugin) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	if err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: p.devices}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *devicePlugin) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	var response pluginapi.AllocateResponse
	for _, container := range request.ContainerRequests {
		ids := strings.Join(container.DevicesIds, ",")
		response.ContainerResponses = append(response.ContainerResponses, &pluginapi.ContainerAllocateResponse{
			Envs: map[string]string{"DEVICES": ids, "DEVICES_" + path.Base(p.resource): ids},
		})
	}
	return &response, nil
}
