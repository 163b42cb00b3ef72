package managers

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// Device is one device that a plugin reports.
type Device struct {
	Resource  string
	ID        string
	Nodes     []int
	Unhealthy bool
}

// plugin answers the device manager in its own process, so that no call to it
// costs time.
type plugin struct {
	// The calls that are left out are never made.
	pluginapi.DevicePluginClient
	resource     string
	preferLowest bool
	devices      []*pluginapi.Device
}

func newPlugins(devices []Device, preferLowest bool) map[string]*plugin {
	plugins := map[string]*plugin{}
	for _, d := range devices {
		reported := &pluginapi.Device{ID: d.ID, Health: pluginapi.Healthy}
		if d.Unhealthy {
			reported.Health = pluginapi.Unhealthy
		}
		for _, node := range d.Nodes {
			reported.Topology = &pluginapi.TopologyInfo{Nodes: append(reported.Topology.GetNodes(), &pluginapi.NUMANode{ID: int64(node)})}
		}
		p := cmp.Or(plugins[d.Resource], &plugin{resource: d.Resource, preferLowest: preferLowest})
		p.devices = append(p.devices, reported)
		plugins[d.Resource] = p
	}
	return plugins
}

func (p *plugin) API() pluginapi.DevicePluginClient { return p }
func (p *plugin) Resource() string                  { return p.resource }
func (p *plugin) SocketPath() string                { return p.resource }

func (p *plugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty, ...grpc.CallOption) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: p.preferLowest}, nil
}

func (p *plugin) GetPreferredAllocation(_ context.Context, in *pluginapi.PreferredAllocationRequest, _ ...grpc.CallOption) (*pluginapi.PreferredAllocationResponse, error) {
	asked := in.ContainerRequests[0]
	ids := slices.Clone(asked.MustIncludeDeviceIDs)
	for _, id := range slices.Sorted(slices.Values(asked.AvailableDeviceIDs)) {
		if len(ids) < int(asked.AllocationSize) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return &pluginapi.PreferredAllocationResponse{ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{{DeviceIDs: ids}}}, nil
}

func (p *plugin) Allocate(_ context.Context, in *pluginapi.AllocateRequest, _ ...grpc.CallOption) (*pluginapi.AllocateResponse, error) {
	envs := map[string]string{"FIRST_DEVICE": in.ContainerRequests[0].DevicesIds[0]}
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{Envs: envs}}}, nil
}
