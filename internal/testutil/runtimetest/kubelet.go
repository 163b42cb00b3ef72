package runtimetest

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/k8s/podresources"
)

// Kubelet serves the PodResources API. A nil *Kubelet hears nothing.
type Kubelet struct {
	// Dir is its root folder.
	Dir string

	podresourcesapi.UnimplementedPodResourcesListerServer
	mu      sync.Mutex
	devices []*podresourcesapi.ContainerDevices
	holders map[*podresourcesapi.ContainerDevices]string
	pods    map[string]*podresourcesapi.PodResources
	down    bool
	offers  int
}

// StartKubelet sets r.Kubelet.
func (r *Runtime) StartKubelet() *Kubelet {
	r.tb.Helper()
	k := &Kubelet{Dir: filepath.Join(r.Dir, "kubelet"), holders: map[*podresourcesapi.ContainerDevices]string{}, pods: map[string]*podresourcesapi.PodResources{}}
	serveGRPC(r.tb, filepath.Join(k.Dir, podresources.KubeletSocket), func(server *grpc.Server) {
		podresourcesapi.RegisterPodResourcesListerServer(server, k)
	})
	r.Kubelet = k
	return k
}

// Offer adds a device. Containers get the first that are free.
func (k *Kubelet) Offer(resource, id string, node int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.devices = append(k.devices, &podresourcesapi.ContainerDevices{
		ResourceName: resource, DeviceIds: []string{id},
		Topology: &podresourcesapi.TopologyInfo{Nodes: []*podresourcesapi.NUMANode{{ID: node}}},
	})
}

// Offers counts the calls of GetAllocatableResources.
func (k *Kubelet) Offers() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.offers
}

// SetDown makes every call fail, or succeed again.
func (k *Kubelet) SetDown(down bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.down = down
}

func (k *Kubelet) admit(pod *corev1.Pod) {
	if k == nil {
		return
	}
	k.Free(pod)
	k.mu.Lock()
	defer k.mu.Unlock()
	listed := &podresourcesapi.PodResources{Namespace: pod.Namespace, Name: pod.Name}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, spec := range append(sidecars, pod.Spec.Containers...) {
		c, counts := &podresourcesapi.ContainerResources{Name: spec.Name}, map[string]int64{}
		for _, device := range k.devices {
			if asked := spec.Resources.Limits[corev1.ResourceName(device.ResourceName)]; k.holders[device] == "" && counts[device.ResourceName] < asked.Value() {
				counts[device.ResourceName]++
				k.holders[device], c.Devices = pod.Name, append(c.Devices, device)
			}
		}
		listed.Containers = append(listed.Containers, c)
	}
	k.pods[pod.Name] = listed
}

// Free forgets a pod, so that another can have its devices.
func (k *Kubelet) Free(pod *corev1.Pod) {
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.pods, pod.Name)
	maps.DeleteFunc(k.holders, func(_ *podresourcesapi.ContainerDevices, holder string) bool { return holder == pod.Name })
}

var errDown = errors.New("the kubelet is down")

// Get implements the API.
func (k *Kubelet) Get(_ context.Context, request *podresourcesapi.GetPodResourcesRequest) (*podresourcesapi.GetPodResourcesResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.down || k.pods[request.PodName] == nil {
		return nil, errDown
	}
	return &podresourcesapi.GetPodResourcesResponse{PodResources: k.pods[request.PodName]}, nil
}

// List implements the API.
func (k *Kubelet) List(context.Context, *podresourcesapi.ListPodResourcesRequest) (*podresourcesapi.ListPodResourcesResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.down {
		return nil, errDown
	}
	return &podresourcesapi.ListPodResourcesResponse{PodResources: slices.Collect(maps.Values(k.pods))}, nil
}

// GetAllocatableResources implements the API.
func (k *Kubelet) GetAllocatableResources(context.Context, *podresourcesapi.AllocatableResourcesRequest) (*podresourcesapi.AllocatableResourcesResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.offers++
	if k.down {
		return nil, errDown
	}
	return &podresourcesapi.AllocatableResourcesResponse{Devices: k.devices}, nil
}
