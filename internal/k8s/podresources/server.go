// Package podresources speaks the PodResources API v1: as a client of the kubelet,
// and as a server of what berth has granted.
package podresources

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

// Snapshot returns a copy of the present state.
type Snapshot func(context.Context) (*placement.State, error)

// Serve answers the PodResources API v1 from snapshots of the state until ctx ends.
// It closes the listener.
func Serve(ctx context.Context, listener *unixsock.Listener, snapshot Snapshot) error {
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, &lister{snapshot: snapshot})
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

type lister struct {
	api.UnimplementedPodResourcesListerServer
	snapshot Snapshot
}

func (l *lister) List(ctx context.Context, _ *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	state, err := l.snapshot(ctx)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	reply := &api.ListPodResourcesResponse{}
	for _, grant := range state.Grants() {
		reply.PodResources = append(reply.PodResources, describePod(state, grant))
	}
	return reply, nil
}

func (l *lister) Get(ctx context.Context, request *api.GetPodResourcesRequest) (*api.GetPodResourcesResponse, error) {
	state, err := l.snapshot(ctx)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	namespace, name := request.GetPodNamespace(), request.GetPodName()
	for _, grant := range state.Grants() {
		if grant.Request.Namespace == namespace && podName(grant) == name {
			return &api.GetPodResourcesResponse{PodResources: describePod(state, grant)}, nil
		}
	}
	// Clients of the kubelet tell this error by its words.
	return nil, status.Errorf(codes.NotFound, "pod %.253s in namespace %.253s not found", name, namespace)
}

func (l *lister) GetAllocatableResources(ctx context.Context, _ *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	state, err := l.snapshot(ctx)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	allocatable := decide.Joint.Allocatable(state)
	reply := &api.AllocatableResourcesResponse{CpuIds: cpuIDs(allocatable.CPUs), Memory: describeMemory(allocatable.Memory)}
	for _, d := range allocatable.Devices {
		reply.Devices = append(reply.Devices, describeDevice(d.Resource, d.ID, d.Nodes))
	}
	return reply, nil
}

func podName(grant *placement.Grant) string {
	if grant.Request.Name == "" {
		return string(grant.Request.UID)
	}
	return grant.Request.Name
}

// describePod leaves out init containers, as the kubelet does: clients add
// containers up, and would count twice what those share with the apps.
func describePod(state *placement.State, grant *placement.Grant) *api.PodResources {
	pod := &api.PodResources{Name: podName(grant), Namespace: grant.Request.Namespace}
	for i, spec := range grant.Request.Containers {
		if spec.Role == placement.Init {
			continue
		}
		held := &grant.Containers[i]
		// Idle siblings count, or a client would take them for free.
		c := &api.ContainerResources{Name: spec.Name, CpuIds: cpuIDs(held.CPUs.Union(held.IdleCPUs)), Memory: describeMemory(held.Memory)}
		for _, resource := range slices.Sorted(maps.Keys(held.Devices)) {
			for _, id := range held.Devices[resource] {
				stock, _ := state.Device(resource, id)
				c.Devices = append(c.Devices, describeDevice(resource, id, stock.Nodes))
			}
		}
		pod.Containers = append(pod.Containers, c)
	}
	return pod
}

func describeDevice(resource placement.Resource, id placement.DeviceID, nodes idset.Set) *api.ContainerDevices {
	return &api.ContainerDevices{ResourceName: string(resource), DeviceIds: []string{string(id)}, Topology: describeNodes(nodes)}
}

func describeMemory(blocks []placement.Block) (memory []*api.ContainerMemory) {
	for _, b := range blocks {
		memory = append(memory, &api.ContainerMemory{MemoryType: string(b.Resource), Size: uint64(b.Bytes), Topology: describeNodes(idset.Of(b.Node))})
	}
	return memory
}

func describeNodes(nodes idset.Set) *api.TopologyInfo {
	if nodes.IsZero() {
		return nil
	}
	info := &api.TopologyInfo{}
	for node := range nodes.All() {
		info.Nodes = append(info.Nodes, &api.NUMANode{ID: int64(node)})
	}
	return info
}

func cpuIDs(cpus idset.Set) (ids []int64) {
	for cpu := range cpus.All() {
		ids = append(ids, int64(cpu))
	}
	return ids
}
