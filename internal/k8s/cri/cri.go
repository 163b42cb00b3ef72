// Package cri asks a container runtime what exists, and updates containers,
// over version 1 of the Container Runtime Interface.
package cri

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/unixsock"
)

// ErrVersion means that the runtime answers, but not in CRI v1.
var ErrVersion = errors.New("berth needs CRI v1, which containerd 1.7 and CRI-O 1.26 and later serve")

// callTimeout is generous because an update queues behind the runtime's other work.
const callTimeout = time.Minute

// Client is safe for concurrent use.
type Client struct {
	socket  string
	conn    *grpc.ClientConn
	runtime runtimeapi.RuntimeServiceClient
}

// New returns a client that connects when it is first used.
func New(socket string) (*Client, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	return &Client{socket, conn, runtimeapi.NewRuntimeServiceClient(conn)}, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Version returns the runtime's name and version, or an error that may be ErrVersion.
func (c *Client) Version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return "", fmt.Errorf("the runtime at %s is too old, or has its CRI plugin disabled: %w", c.socket, ErrVersion)
	case err != nil:
		return "", fmt.Errorf("runtime at %s: %w", c.socket, err)
	case reply.RuntimeApiVersion != "v1":
		return "", fmt.Errorf("the runtime at %s speaks CRI %q: %w", c.socket, reply.RuntimeApiVersion, ErrVersion)
	}
	return reply.RuntimeName + " " + reply.RuntimeVersion, nil
}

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

// Update changes those of a container's settings that are not zero. The runtime
// shows the update to its NRI plugins first, so hold no lock that they need.
func (c *Client) Update(ctx context.Context, id containermap.ID, cpus, memoryNodes idset.Set, quotaMicros int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: string(id),
		Linux:       &runtimeapi.LinuxContainerResources{CpusetCpus: cpus.String(), CpusetMems: memoryNodes.String(), CpuQuota: quotaMicros},
	})
	return err
}
