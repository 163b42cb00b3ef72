package runtimetest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"

	"github.com/containerd/nri/pkg/api"
	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
		handler := m.RuntimeHandler
		if s.r.product.Name == CRIO.Name {
			handler = ""
		}
		if wanted := request.GetFilter().GetState(); wanted == nil || wanted.State == state {
			reply.Items = append(reply.Items, &runtimeapi.PodSandbox{
				Id: id, State: state, Labels: m.Labels, Annotations: m.Annotations, RuntimeHandler: handler,
				Metadata: &runtimeapi.PodSandboxMetadata{Name: m.Name, Namespace: m.Namespace, Uid: m.Uid},
			})
		}
	}
	return reply, nil
}

func verbose(details map[string]any) (map[string]string, error) {
	text, err := json.Marshal(details)
	return map[string]string{"info": string(text)}, err
}

func (s *criServer) PodSandboxStatus(_ context.Context, request *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	sandbox := s.r.sandboxes[request.PodSandboxId]
	if sandbox == nil {
		return nil, status.Error(codes.NotFound, "no such sandbox")
	}
	m, totals := sandbox.message, sandbox.message.Linux.PodResources
	details := map[string]any{"config": &runtimeapi.PodSandboxConfig{Linux: &runtimeapi.LinuxPodSandboxConfig{
		CgroupParent: m.Linux.CgroupParent,
		Resources:    &runtimeapi.LinuxContainerResources{CpuShares: int64(totals.Cpu.Shares.Value), MemoryLimitInBytes: totals.GetMemory().GetLimit().GetValue()},
	}}}
	if s.r.product.Name == CRIO.Name {
		annotations := map[string]string{"io.kubernetes.cri-o.CgroupParent": m.Linux.CgroupParent, "io.kubernetes.cri-o.RuntimeHandler": m.RuntimeHandler}
		maps.Copy(annotations, m.Annotations)
		details = map[string]any{"runtimeSpec": oci.Spec{Annotations: annotations}}
	}
	info, err := verbose(details)
	return &runtimeapi.PodSandboxStatusResponse{Info: info}, err
}

func (s *criServer) ContainerStatus(_ context.Context, request *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	c := s.r.containers[request.ContainerId]
	if c == nil {
		return nil, status.Error(codes.NotFound, "no such container")
	}
	linux := c.message.Linux
	info, err := verbose(map[string]any{"runtimeSpec": oci.Spec{
		Annotations: c.message.Annotations, Linux: &oci.Linux{CgroupsPath: linux.CgroupsPath, Resources: linux.Resources.ToOCI()},
	}})
	return &runtimeapi.ContainerStatusResponse{Info: info}, err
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
