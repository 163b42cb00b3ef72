package podresources

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/placement"
)

// KubeletSocket is where a kubelet serves, relative to its root folder.
const KubeletSocket = "pod-resources/kubelet.sock"

// Client asks a kubelet which devices it has, and whom it gave them to.
type Client struct {
	conn    *grpc.ClientConn
	kubelet podresourcesapi.PodResourcesListerClient
}

// NewClient returns a client that connects when it is first used.
func NewClient(socket string) (*Client, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	return &Client{conn, podresourcesapi.NewPodResourcesListerClient(conn)}, nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Chosen is a pod's devices by container. The kubelet lists app containers and
// sidecars, with devices or without, and no init container.
type Chosen map[string][]placement.Device

// All returns those of every container.
func (c Chosen) All() []placement.Device { return slices.Concat(slices.Collect(maps.Values(c))...) }

// patiently makes a call again while the kubelet turns it away, as it does above 100 a second.
func patiently[Request, Reply any](
	ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request,
) (Reply, error) {
	for pause := new(backoff.Pause); ; pause.Wait(ctx) {
		if reply, err := call(ctx, request); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "rate limit") {
			return reply, err
		}
	}
}

// Chosen returns the devices of one pod.
func (c *Client) Chosen(ctx context.Context, namespace, name string) (Chosen, error) {
	reply, err := patiently(ctx, c.kubelet.Get, &podresourcesapi.GetPodResourcesRequest{PodNamespace: namespace, PodName: name})
	if err == nil {
		return chosenOf(reply.PodResources), nil
	}
	// Before 1.34 Get is behind a feature gate, and its error has no code of its own.
	all, err := c.AllChosen(ctx)
	if chosen, listed := all[namespace+"/"+name]; listed || err != nil {
		return chosen, err
	}
	return nil, fmt.Errorf("the kubelet does not list pod %s/%s", namespace, name)
}

// AllChosen returns the devices of every pod, by "namespace/name".
func (c *Client) AllChosen(ctx context.Context) (map[string]Chosen, error) {
	reply, err := patiently(ctx, c.kubelet.List, &podresourcesapi.ListPodResourcesRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet for its pods' devices: %w", err)
	}
	all := make(map[string]Chosen, len(reply.PodResources))
	for _, pod := range reply.PodResources {
		all[pod.Namespace+"/"+pod.Name] = chosenOf(pod)
	}
	return all, nil
}

// Devices returns the healthy devices, held or not, less the units of counts.
func (c *Client) Devices(ctx context.Context) ([]placement.Device, error) {
	offer, err := c.Offer(ctx)
	return slices.DeleteFunc(offer.Devices, isUnitOfCount), err
}

func isUnitOfCount(d placement.Device) bool { return d.Resource.IsCount() }

// Offer is what a kubelet can give to pods, held or not.
type Offer struct {
	// Devices are the healthy ones. CPUs is empty unless its policy is static.
	Devices []placement.Device
	CPUs    idset.Set
}

// Offer changes nothing in the kubelet, as a listing of its pods does.
func (c *Client) Offer(ctx context.Context) (Offer, error) {
	reply, err := patiently(ctx, c.kubelet.GetAllocatableResources, &podresourcesapi.AllocatableResourcesRequest{})
	if err != nil {
		return Offer{}, fmt.Errorf("ask the kubelet for its devices: %w", err)
	}
	var cpus []int
	for _, id := range reply.CpuIds {
		if id >= 0 && id < idset.Limit {
			cpus = append(cpus, int(id))
		}
	}
	return Offer{readDevices(reply.Devices), idset.Of(cpus...)}, nil
}

// Holders names the containers that have CPUs, memory or devices of their own, by "namespace/name".
func (c *Client) Holders(ctx context.Context) (map[string][]string, error) {
	reply, err := patiently(ctx, c.kubelet.List, &podresourcesapi.ListPodResourcesRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet for its pods: %w", err)
	}
	holders := map[string][]string{}
	for _, pod := range reply.PodResources {
		for _, container := range pod.Containers {
			if name := pod.Namespace + "/" + pod.Name; len(container.CpuIds)+len(container.Memory)+len(container.Devices) > 0 {
				holders[name] = append(holders[name], container.Name)
			}
		}
	}
	return holders, nil
}

func chosenOf(pod *podresourcesapi.PodResources) Chosen {
	chosen := Chosen{}
	for _, container := range pod.GetContainers() {
		chosen[container.Name] = slices.DeleteFunc(readDevices(container.Devices), isUnitOfCount)
	}
	return chosen
}

// readDevices joins the entries of a device that has several nodes: the kubelet
// lists it once for each.
func readDevices(entries []*podresourcesapi.ContainerDevices) (devices []placement.Device) {
	for _, entry := range entries {
		var nodes idset.Set
		for _, node := range entry.GetTopology().GetNodes() {
			if node.ID >= 0 && node.ID < idset.Limit {
				nodes = nodes.Union(idset.Of(int(node.ID)))
			}
		}
		for _, id := range entry.DeviceIds {
			device := placement.Device{Resource: placement.Resource(entry.ResourceName), ID: placement.DeviceID(id), Nodes: nodes}
			if at, found := slices.BinarySearchFunc(devices, device, CompareDevices); found {
				devices[at].Nodes = devices[at].Nodes.Union(nodes)
			} else if id != "" && device.Resource != "" && device.Resource.IsDevice() {
				devices = slices.Insert(devices, at, device)
			}
		}
	}
	return devices
}

// CompareDevices is the order of the lists that a Client returns.
func CompareDevices(a, b placement.Device) int {
	return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.ID, b.ID))
}
