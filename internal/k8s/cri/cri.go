// Package cri asks a container runtime what exists, and updates containers,
// over version 1 of the Container Runtime Interface.
package cri

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/unixsock"
)

// callTimeout is generous because an update queues behind the runtime's other work.
const callTimeout = time.Minute

// Client is safe for concurrent use.
type Client struct {
	socket   string
	conn     *grpc.ClientConn
	runtime  runtimeapi.RuntimeServiceClient
	identity atomic.Pointer[Identity]
}

// New returns a client that connects when it is first used.
func New(socket string) (*Client, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	c := &Client{socket: socket, conn: conn, runtime: runtimeapi.NewRuntimeServiceClient(conn)}
	c.identity.Store(&Identity{})
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Listing is what has not ended.
type Listing struct {
	// Sandboxes has the IDs of those that are ready.
	Sandboxes map[string]bool
	// Containers says of each whether it has started.
	Containers map[containermap.ID]bool
}

// List returns the runtime's sandboxes and containers, init containers included.
func (c *Client) List(ctx context.Context) (Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sandboxes, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}},
	})
	if err != nil {
		return Listing{}, fmt.Errorf("list the sandboxes at %s: %w", c.socket, err)
	}
	containers, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return Listing{}, fmt.Errorf("list the containers at %s: %w", c.socket, err)
	}
	listing := Listing{make(map[string]bool, len(sandboxes.Items)), make(map[containermap.ID]bool, len(containers.Containers))}
	for _, sandbox := range sandboxes.Items {
		listing.Sandboxes[sandbox.Id] = true
	}
	for _, container := range containers.Containers {
		// One whose state is unknown may well be running.
		if container.State != runtimeapi.ContainerState_CONTAINER_EXITED {
			listing.Containers[containermap.ID(container.Id)] = container.State == runtimeapi.ContainerState_CONTAINER_RUNNING
		}
	}
	return listing, nil
}

// Ended returns a sandbox's containers that have exited.
func (c *Client) Ended(ctx context.Context, sandbox string) (ids []containermap.ID, err error) {
	reply, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		PodSandboxId: sandbox, State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_EXITED},
	}})
	if err != nil {
		return nil, fmt.Errorf("list a sandbox's containers at %s: %w", c.socket, err)
	}
	for _, container := range reply.Containers {
		ids = append(ids, containermap.ID(container.Id))
	}
	return ids, nil
}

// Change is an update of a container. A zero field stays as it is.
type Change struct {
	CPUs, MemoryNodes idset.Set
	QuotaMicros       int64
	// PeriodMicros must go with a quota of -1, or crun ignores that.
	PeriodMicros uint64
}

// Update applies a change. The runtime shows it to its NRI plugins first, so hold no lock that they need.
func (c *Client) Update(ctx context.Context, id containermap.ID, to Change) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: string(id),
		Linux: &runtimeapi.LinuxContainerResources{
			CpusetCpus: to.CPUs.String(), CpusetMems: to.MemoryNodes.String(), CpuQuota: to.QuotaMicros, CpuPeriod: int64(to.PeriodMicros),
		},
	})
	return err
}
