package runtimetest

import (
	"cmp"
	"context"
	"errors"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type criServer struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	r *Runtime
}

func (s *criServer) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return &runtimeapi.VersionResponse{RuntimeName: "runtimetest", RuntimeVersion: "v1", RuntimeApiVersion: cmp.Or(s.r.faults.CRIVersion, "v1")}, nil
}

func (s *criServer) ListPodSandbox(_ context.Context, request *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	reply := &runtimeapi.ListPodSandboxResponse{}
	for id, sandbox := range s.r.sandboxes {
		state, m := runtimeapi.PodSandboxState_SANDBOX_READY, sandbox.message
		if sandbox.stopped {
			state = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
		}
		if wanted := request.GetFilter().GetState(); wanted == nil || wanted.State == state {
			reply.Items = append(reply.Items, &runtimeapi.PodSandbox{
				Id: id, State: state, Labels: m.Labels, Annotations: m.Annotations,
				Metadata: &runtimeapi.PodSandboxMetadata{Name: m.Name, Namespace: m.Namespace, Uid: m.Uid},
			})
		}
	}
	return reply, nil
}

var criStates = map[api.ContainerState]runtimeapi.ContainerState{
	api.ContainerState_CONTAINER_CREATED: runtimeapi.ContainerState_CONTAINER_CREATED,
	api.ContainerState_CONTAINER_RUNNING: runtimeapi.ContainerState_CONTAINER_RUNNING,
	api.ContainerState_CONTAINER_STOPPED: runtimeapi.ContainerState_CONTAINER_EXITED,
}

func (s *criServer) ListContainers(_ context.Context, request *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	filter := request.GetFilter()
	if filter == nil {
		s.r.counts.Listings++
	}
	reply := &runtimeapi.ListContainersResponse{}
	for id, c := range s.r.containers {
		m := c.message
		if filter != nil && (filter.PodSandboxId != m.PodSandboxId || filter.GetState().GetState() != criStates[m.State]) {
			continue
		}
		reply.Containers = append(reply.Containers, &runtimeapi.Container{
			Id: id, PodSandboxId: m.PodSandboxId, State: criStates[m.State], Labels: m.Labels,
			Metadata: &runtimeapi.ContainerMetadata{Name: m.Name},
		})
	}
	return reply, nil
}

func (s *criServer) UpdateContainerResources(_ context.Context, request *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	s.r.mu.Lock()
	c := s.r.containers[request.ContainerId]
	s.r.mu.Unlock()
	if c == nil {
		return nil, errors.New("no such container")
	}
	linux := request.GetLinux()
	to := &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: linux.GetCpusetCpus(), Mems: linux.GetCpusetMems()}, Unified: linux.GetUnified()}
	if linux.GetCpuQuota() != 0 {
		to.Cpu.Quota = api.Int64(linux.CpuQuota)
	}
	if linux.GetCpuShares() != 0 {
		to.Cpu.Shares = api.UInt64(uint64(linux.CpuShares))
	}
	if linux.GetMemoryLimitInBytes() != 0 {
		to.Memory = &api.LinuxMemory{Limit: api.Int64(linux.MemoryLimitInBytes)}
	}
	s.r.count(c.ID, to)
	return &runtimeapi.UpdateContainerResourcesResponse{}, c.update(to)
}
