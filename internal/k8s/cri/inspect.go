package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/containerd/nri/pkg/api"
	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// CRI-O shows these only in the spec of a sandbox.
const (
	crioCgroupParent = "io.kubernetes.cri-o.CgroupParent"
	crioHandler      = "io.kubernetes.cri-o.RuntimeHandler"
)

// details is what containerd and CRI-O put in a verbose status.
type details struct {
	RuntimeSpec oci.Spec
	// Config is containerd's alone.
	Config *struct {
		Linux *runtimeapi.LinuxPodSandboxConfig
	}
}

var errNoDetails = errors.New("the runtime does not show where its cgroup is")

// Inspect describes the sandboxes, and the containers that have not exited, as NRI would. It takes a call for each.
func (c *Client) Inspect(ctx context.Context) (pods []*api.PodSandbox, containers []*api.Container, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, nil, fmt.Errorf("list the containers at %s: %w", c.socket, err)
	}
	sandboxes, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, nil, fmt.Errorf("list the sandboxes at %s: %w", c.socket, err)
	}
	for _, sandbox := range sandboxes.Items {
		if pod, err := c.inspectSandbox(ctx, sandbox); err == nil {
			pods = append(pods, pod)
		} else if status.Code(err) != codes.NotFound {
			return nil, nil, fmt.Errorf("sandbox %s: %w", sandbox.Id, err)
		}
	}
	for _, item := range listed.Containers {
		if item.State == runtimeapi.ContainerState_CONTAINER_EXITED {
			continue
		}
		if container, err := c.inspectContainer(ctx, item); err == nil {
			containers = append(containers, container)
		} else if status.Code(err) != codes.NotFound {
			return nil, nil, fmt.Errorf("container %s: %w", item.Id, err)
		}
	}
	return pods, containers, nil
}

func (c *Client) inspectSandbox(ctx context.Context, item *runtimeapi.PodSandbox) (*api.PodSandbox, error) {
	reply, err := c.runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: item.Id, Verbose: true})
	if err != nil {
		return nil, err
	}
	var d details
	if err := json.Unmarshal([]byte(reply.Info["info"]), &d); err != nil {
		return nil, errors.Join(errNoDetails, err)
	}
	_, shown := d.RuntimeSpec.Annotations[crioCgroupParent]
	// A pod that sets CRI-O's own annotations could name another's cgroup.
	for key := range item.Annotations {
		delete(d.RuntimeSpec.Annotations, key)
	}
	linux := &api.LinuxPodSandbox{CgroupParent: d.RuntimeSpec.Annotations[crioCgroupParent]}
	switch {
	case d.Config != nil:
		totals := d.Config.Linux.GetResources()
		linux.CgroupParent = d.Config.Linux.GetCgroupParent()
		linux.PodResources = &api.LinuxResources{
			Cpu:    &api.LinuxCPU{Shares: api.UInt64(uint64(totals.GetCpuShares()))},
			Memory: &api.LinuxMemory{Limit: api.Int64(totals.GetMemoryLimitInBytes())},
		}
	case !shown:
		return nil, errNoDetails
	}
	meta := item.GetMetadata()
	return &api.PodSandbox{
		Id: item.Id, Uid: meta.GetUid(), Namespace: meta.GetNamespace(), Name: meta.GetName(), Annotations: item.Annotations,
		RuntimeHandler: cmp.Or(item.RuntimeHandler, d.RuntimeSpec.Annotations[crioHandler]), Linux: linux,
	}, nil
}

func (c *Client) inspectContainer(ctx context.Context, item *runtimeapi.Container) (*api.Container, error) {
	reply, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: item.Id, Verbose: true})
	if err != nil {
		return nil, err
	}
	var d struct{ RuntimeSpec oci.Spec }
	if err := json.Unmarshal([]byte(reply.Info["info"]), &d); err != nil || d.RuntimeSpec.Linux == nil {
		return nil, errors.Join(errNoDetails, err)
	}
	container := &api.Container{
		Id: item.Id, PodSandboxId: item.PodSandboxId, Name: item.GetMetadata().GetName(), State: api.ContainerState_CONTAINER_CREATED,
		Annotations: map[string]string{},
		Linux: &api.LinuxContainer{
			CgroupsPath: d.RuntimeSpec.Linux.CgroupsPath, Resources: api.FromOCILinuxResources(d.RuntimeSpec.Linux.Resources, nil),
		},
	}
	maps.Copy(container.Annotations, d.RuntimeSpec.Annotations)
	maps.Copy(container.Annotations, item.Annotations)
	if item.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
		container.State = api.ContainerState_CONTAINER_RUNNING
	}
	return container, nil
}
