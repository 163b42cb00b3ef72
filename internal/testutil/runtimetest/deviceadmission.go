package runtimetest

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/kube/checkpoint"
)

// allocation is an entry of the checkpoint.
type allocation struct {
	PodUID, ContainerName, ResourceName string
	DeviceIDs                           map[int64][]string
	devices                             []*pluginapi.Device
}

func idsOf(devices []*pluginapi.Device) (ids []string) {
	for _, d := range devices {
		ids = append(ids, d.ID)
	}
	return ids
}

func except(ids, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(unwanted, id) })
}

// shuffled stands in for the order of a Go map, and is the same for the same salt.
func shuffled(ids []string, salt string) []string {
	return slices.SortedFunc(slices.Values(ids), func(a, b string) int {
		return int(crc32.ChecksumIEEE([]byte(a+salt+a))) - int(crc32.ChecksumIEEE([]byte(b+salt+b)))
	})
}

// Admit gives a pod its devices, or returns why it is rejected. The kubelet goes on knowing it.
func (k *DeviceKubelet) Admit(pod *corev1.Pod) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods[pod.Name] = pod
	reusable := map[string][]string{}
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		var resources []string
		for name, amount := range spec.Resources.Limits {
			if strings.Contains(string(name), "/") && amount.Value() > 0 {
				resources = append(resources, string(name))
			}
		}
		if len(resources) == 0 {
			continue
		}
		k.collectLocked()
		for _, resource := range shuffled(resources, pod.Name+spec.Name) {
			ids, err := k.allocateLocked(pod, &spec, resource, reusable[resource])
			if err != nil {
				k.inactive[string(pod.UID)] = true
				return err
			}
			if reusable[resource] = except(reusable[resource], ids); i < len(pod.Spec.InitContainers) && spec.RestartPolicy == nil {
				reusable[resource] = append(reusable[resource], ids...)
			}
		}
		if err := k.storeLocked(); err != nil {
			return err
		}
	}
	return nil
}

// End makes a pod inactive, as when it has ended, or a check before or after the device manager has rejected it.
func (k *DeviceKubelet) End(pod *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods[pod.Name], k.inactive[string(pod.UID)] = pod, true
}

// Forget is the deletion of a pod. Its devices stay in the checkpoint until that is next written.
func (k *DeviceKubelet) Forget(pod *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.pods, pod.Name)
	k.inactive[string(pod.UID)] = true
}

// LoseCount makes it take all devices for free, though it lists their holders. A kubelet does
// that to those that it is allocating, if a listing meanwhile finds that some pod has ended.
func (k *DeviceKubelet) LoseCount() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.inUse)
}

// Given returns the sorted ids that a container has of a resource.
func (k *DeviceKubelet) Given(pod *corev1.Pod, container, resource string) []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, a := range k.given {
		if a.PodUID == string(pod.UID) && a.ContainerName == container && a.ResourceName == resource {
			return slices.Sorted(slices.Values(idsOf(a.devices)))
		}
	}
	return nil
}

func (k *DeviceKubelet) collectLocked() {
	before := len(k.given)
	if k.given = slices.DeleteFunc(k.given, func(a allocation) bool { return k.inactive[a.PodUID] }); len(k.given) < before {
		k.recountLocked()
	}
}

func (k *DeviceKubelet) recountLocked() {
	clear(k.inUse)
	for _, a := range k.given {
		k.inUse[a.ResourceName] = append(k.inUse[a.ResourceName], idsOf(a.devices)...)
	}
}

// allocateLocked lets go of the lock for each call to the plugin.
func (k *DeviceKubelet) allocateLocked(pod *corev1.Pod, spec *corev1.Container, resource string, reusable []string) ([]string, error) {
	healthy, endpoint := k.healthy[resource], k.endpoints[resource]
	if len(healthy) == 0 || endpoint.stopped {
		return nil, fmt.Errorf("no healthy devices of %s are present", resource)
	}
	limit := spec.Resources.Limits[corev1.ResourceName(resource)]
	ids, err := k.pickLocked(resource, int(limit.Value()), reusable, pod.Name+spec.Name)
	if err != nil {
		return nil, err
	}
	endpoint = k.endpoints[resource]
	k.mu.Unlock()
	_, err = endpoint.Allocate(context.Background(), &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}})
	k.mu.Lock()
	if err != nil {
		k.recountLocked()
		return nil, err
	}
	a := allocation{PodUID: string(pod.UID), ContainerName: spec.Name, ResourceName: resource, DeviceIDs: map[int64][]string{}}
	for _, d := range healthy {
		if slices.Contains(ids, d.ID) {
			a.devices = append(a.devices, d)
			a.DeviceIDs[nodeOf(d)] = append(a.DeviceIDs[nodeOf(d)], d.ID)
		}
	}
	k.given = append(k.given, a)
	return ids, nil
}

func nodeOf(d *pluginapi.Device) int64 {
	if nodes := d.GetTopology().GetNodes(); len(nodes) > 0 {
		return nodes[0].ID
	}
	return -1
}

func (k *DeviceKubelet) pickLocked(resource string, size int, reusable []string, salt string) (ids []string, _ error) {
	take := func(from []string) (done bool) {
		more := shuffled(except(from, ids), salt)
		more = more[:min(len(more), size-len(ids))]
		ids, k.inUse[resource] = append(ids, more...), append(k.inUse[resource], more...)
		return len(ids) == size
	}
	if take(reusable) {
		return ids, nil
	}
	offer := except(idsOf(k.healthy[resource]), k.inUse[resource])
	if len(offer) < size-len(ids) {
		return nil, fmt.Errorf("%d devices of %s are wanted, and %d are available", size-len(ids), resource, len(offer))
	}
	if aligned := k.alignedLocked(resource, offer, size-len(ids)); len(aligned) > size-len(ids) {
		offer = aligned
	} else if take(aligned) {
		return ids, nil
	}
	if endpoint := k.endpoints[resource]; endpoint.options.GetGetPreferredAllocationAvailable() {
		k.mu.Unlock()
		reply, err := endpoint.GetPreferredAllocation(context.Background(), &pluginapi.PreferredAllocationRequest{
			ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{
				AvailableDeviceIDs: slices.Concat(offer, ids), MustIncludeDeviceIDs: ids, AllocationSize: int32(size),
			}},
		})
		k.mu.Lock()
		if err != nil {
			return nil, err
		}
		take(except(offer, except(offer, reply.ContainerResponses[0].DeviceIDs)))
	}
	take(offer)
	return ids, nil
}

func (k *DeviceKubelet) alignedLocked(resource string, offer []string, need int) []string {
	for node := int64(0); k.Aligns && node < 8; node++ {
		local := slices.DeleteFunc(slices.Clone(k.healthy[resource]), func(d *pluginapi.Device) bool { return nodeOf(d) != node || !slices.Contains(offer, d.ID) })
		if len(local) >= need {
			return idsOf(local)
		}
	}
	return nil
}

func (k *DeviceKubelet) storeLocked() error {
	text, err := json.Marshal(map[string]map[string][]allocation{"Data": {"PodDeviceEntries": k.given}})
	if err != nil {
		return err
	}
	next := filepath.Join(k.PluginDir, ".next")
	if err := os.WriteFile(next, text, 0o600); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(k.Dir, checkpoint.DeviceFile))
}

// Knows reports whether a pod's admission has begun.
func (k *DeviceKubelet) Knows(pod *corev1.Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pods[pod.Name] == pod
}
