package runtimetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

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
	return &runtimeapi.VersionResponse{
		RuntimeName: s.r.product.Name, RuntimeVersion: s.r.product.Version, RuntimeApiVersion: cmp.Or(s.r.faults.CRIVersion, "v1"),
	}, nil
}

func (s *criServer) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	return &runtimeapi.StatusResponse{Info: map[string]string{"config": s.r.product.Config}}, nil
}

// ServeMetrics serves those of containerd's that count its calls, and returns their URL.
func (r *Runtime) ServeMetrics() string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		const labels = `grpc_service="runtime.v1.RuntimeService",grpc_type="unary"`
		counts := r.Counts()
		fmt.Fprintln(w, "# TYPE grpc_server_handled_total counter")
		fmt.Fprintf(w, "grpc_server_handled_total{grpc_code=\"OK\",grpc_method=\"StopContainer\",%s} %d\n", labels, counts.StopsEnded)
		fmt.Fprintf(w, "grpc_server_handled_total{grpc_code=\"Unknown\",grpc_method=\"StopContainer\",%s} 1\n", labels)
		fmt.Fprintln(w, "# TYPE grpc_server_started_total counter")
		fmt.Fprintf(w, "grpc_server_started_total{grpc_method=\"ExecSync\",%s} 7\n", labels)
		fmt.Fprintf(w, "grpc_server_started_total{grpc_method=\"StopContainer\",%s} %d\n", labels, counts.StopsBegun+1)
	}))
	r.tb.Cleanup(server.Close)
	return server.URL + "/v1/metrics"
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
		if filter != nil && (cmp.Or(filter.PodSandboxId, m.PodSandboxId) != m.PodSandboxId || filter.GetState().GetState() != criStates[m.State]) {
			continue
		}
		var annotations map[string]string
		if grace := c.sandbox.graceSeconds; grace != nil {
			annotations = map[string]string{"io.kubernetes.pod.terminationGracePeriod": fmt.Sprint(*grace)}
		}
		reply.Containers = append(reply.Containers, &runtimeapi.Container{
			Id: id, PodSandboxId: m.PodSandboxId, State: criStates[m.State], Labels: m.Labels, Annotations: annotations,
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
	if linux == nil && s.r.isCRIO() {
		c.awaitUnlocked()
		return &runtimeapi.UpdateContainerResourcesResponse{}, nil
	}
	to := &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: linux.GetCpusetCpus(), Mems: linux.GetCpusetMems()}, Unified: linux.GetUnified()}
	if linux.GetCpuQuota() != 0 {
		to.Cpu.Quota = api.Int64(linux.CpuQuota)
	}
	if linux.GetCpuPeriod() != 0 {
		to.Cpu.Period = api.UInt64(uint64(linux.CpuPeriod))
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
