package snapshot

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices/reported"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// podResources is the kubelet's reply to List, as must-gather saves it.
type podResources struct {
	Pods []listedPod `json:"pod_resources"`
}

type listedPod struct {
	Namespace, Name string
	Containers      []listedContainer
}

type listedContainer struct {
	Name    string
	CPUs    []uint16 `json:"cpu_ids"`
	Devices []reported.Entry
	Memory  []struct {
		Resource placement.Resource `json:"memory_type"`
		Size     int64
		Topology reported.Topology
	}
}

func (c *listedContainer) holding() decide.Holding {
	h := decide.Holding{Devices: decide.Devices{}}
	for _, cpu := range c.CPUs {
		h.CPUs = h.CPUs.Union(idset.Of(min(int(cpu), idset.Limit-1)))
	}
	for _, block := range c.Memory {
		h.MemoryNodes = h.MemoryNodes.Union(block.Topology.Nodes)
	}
	for _, d := range c.Devices {
		// A device on several nodes is listed for each.
		h.Devices[d.Resource] = slices.Compact(slices.Sorted(slices.Values(append(h.Devices[d.Resource], d.IDs...))))
	}
	return h
}

// devices returns those that are held.
func (r *podResources) devices() []placement.Device {
	var entries []reported.Entry
	for _, pod := range r.Pods {
		for _, c := range pod.Containers {
			entries = append(entries, c.Devices...)
		}
	}
	return reported.Devices(entries)
}

func findPod(pods []*corev1.Pod, listed *listedPod) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Namespace == listed.Namespace && pod.Name == listed.Name }); i >= 0 {
		return pods[i]
	}
	return nil
}

func (r *podResources) restore(idle *placement.State, pods []*corev1.Pod) (*placement.State, error) {
	s := idle.Clone()
	for _, listed := range r.Pods {
		pod := findPod(pods, &listed)
		if pod == nil || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		request, err := kube.Request(Plain(pod))
		if err != nil {
			return nil, err
		}
		holdings := make([]decide.Holding, len(request.Containers))
		for _, c := range listed.Containers {
			i := decide.IndexOf(request.Containers, c.Name)
			if i < 0 {
				continue
			}
			// Some kubelets list the shared pool for a container that has no CPUs of its own.
			if holdings[i] = c.holding(); s.Policy().ExclusiveCPUs(&request, &request.Containers[i]) == 0 {
				holdings[i].CPUs = idset.Set{}
			}
		}
		change, err := decide.Book(s, request, holdings)
		if err == nil {
			err = s.Apply(change)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, s.Apply(placement.Change{Memory: decide.New(decide.Kubelet, nil).Accounts(s)})
}

// podInfo is an entry of pods_info.json, which has no resource but CPU.
type podInfo struct {
	Namespace, Name string
	QOSClass        corev1.PodQOSClass
	Containers      []corev1.Container
}

// addListedPods makes up the pods that the kubelet lists and the folder has no manifest of: those of users' namespaces.
func (g *mustGather) addListedPods(node *corev1.Node, k *Kubelet, known []*corev1.Pod) []*corev1.Pod {
	infos := map[[2]string]podInfo{}
	if file := g.find("nodes", node.Name, "pods_info.json"); file != "" {
		err := readRegular(file, func(v *document.Value) error {
			var info podInfo
			err := checkQuantities(v)
			if err == nil {
				err = document.Decode(v, &info)
			}
			infos[[2]string{info.Namespace, info.Name}] = info
			return err
		})
		if err != nil {
			k.Notef("%v", err)
		}
	}
	before := len(g.Pods)
	for _, listed := range k.listed.Pods {
		if findPod(known, &listed) == nil && len(listed.Containers) > 0 {
			g.AddPod(listed.manifest(node.Name, infos[[2]string{listed.Namespace, listed.Name}]))
		}
	}
	if len(g.Pods) > before {
		k.Notef("the pods of namespaces that were not gathered count only with their CPUs and what is pinned, and cannot be moved")
	}
	return g.Pods[before:]
}

func (p *listedPod) manifest(node string, info podInfo) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name},
		Spec:       corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	pinned := slices.ContainsFunc(p.Containers, func(c listedContainer) bool { return len(c.CPUs)+len(c.Memory) > 0 })
	guaranteed := info.QOSClass == corev1.PodQOSGuaranteed || info.QOSClass == "" && pinned
	for _, c := range p.Containers {
		requests := corev1.ResourceList{}
		if guaranteed {
			// The least amounts keep the class where the true ones are not known.
			requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(max(1000*int64(len(c.CPUs)), 1), resource.DecimalSI)
			requests[corev1.ResourceMemory] = *resource.NewQuantity(1, resource.BinarySI)
		}
		if i := slices.IndexFunc(info.Containers, func(other corev1.Container) bool { return other.Name == c.Name }); i >= 0 && !info.Containers[i].Resources.Requests.Cpu().IsZero() {
			requests[corev1.ResourceCPU] = *info.Containers[i].Resources.Requests.Cpu()
		}
		for _, block := range c.Memory {
			requests[corev1.ResourceName(block.Resource)] = *resource.NewQuantity(block.Size, resource.BinarySI)
		}
		for name, ids := range c.holding().Devices {
			requests[corev1.ResourceName(name)] = *resource.NewQuantity(int64(len(ids)), resource.DecimalSI)
		}
		limits := maps.Clone(requests)
		if !guaranteed {
			delete(limits, corev1.ResourceCPU)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: c.Name, Resources: corev1.ResourceRequirements{Requests: requests, Limits: limits}})
	}
	return pod
}
