package conformance

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/test/conformance/managers"
)

// pod draws a pod as it is written, before the API server fills in defaults.
func (d dice) pod(name string, node *managers.Config) *v1.Pod {
	pod := &v1.Pod{}
	pod.Namespace, pod.Name, pod.UID = "default", name, types.UID("uid-"+name)
	for i := range oneOf(d, 0, 0, 0, 1, 1, 2, 3) {
		c := d.container(fmt.Sprint("init", i), node)
		if d.chance(35) {
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	for i := range oneOf(d, 1, 1, 1, 2, 2, 3) {
		pod.Spec.Containers = append(pod.Spec.Containers, d.container(fmt.Sprint("app", i), node))
	}
	switch first := &pod.Spec.Containers[0].Resources; {
	case d.chance(6):
		first.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m")}
	case d.chance(3):
		*first = v1.ResourceRequirements{}
	case d.chance(6):
		budget := v1.ResourceList{v1.ResourceCPU: {}, v1.ResourceMemory: {}}
		for name, total := range budget {
			for _, c := range containersOf(pod) {
				total.Add(c.Resources.Limits[name])
			}
			budget[name] = total
		}
		pod.Spec.Resources = &v1.ResourceRequirements{Requests: budget, Limits: budget.DeepCopy()}
	case d.chance(4):
		pod.Spec.Overhead = v1.ResourceList{v1.ResourceCPU: resource.MustParse("1250m"), v1.ResourceMemory: resource.MustParse("1Gi")}
	}
	return pod
}

func (d dice) container(name string, node *managers.Config) v1.Container {
	m, k := node.Machine, node.Kubelet
	// Most containers take a small part of a node; some take more than one.
	part := func(perNode int) int {
		return d.between(1, max(perNode*oneOf(d, 1, 1, 1, 2, 2, 4, 4, 8, 12, 4*len(m.Topology))/8, 1))
	}
	cpus := part(m.NumCores / len(m.Topology))
	if threads := m.NumCores / m.NumPhysicalCores; k.CPUManagerPolicyOptions["full-pcpus-only"] != "" && d.chance(92) {
		cpus = (cpus + threads - 1) / threads * threads
	}
	amounts := map[string]string{"cpu": fmt.Sprint(cpus), "memory": fmt.Sprint(512*part(32), "Mi")}
	if d.chance(12) {
		amounts["cpu"] = oneOf(d, "250m", "1500m")
	}
	// Each kind of memory multiplies the real merge's work by its list's length.
	merges := k.MemoryManagerPolicy == "Static" && (k.TopologyManagerPolicy == "best-effort" || k.TopologyManagerPolicy == "restricted")
	if small := !merges || len(m.Topology) <= 4; small && d.chance(15) {
		amounts["hugepages-2Mi"] = fmt.Sprint(256*d.IntN(10), "Mi")
	}
	if small := !merges || len(m.Topology) <= 3; small && d.chance(10) {
		amounts["hugepages-1Gi"] = fmt.Sprint(d.IntN(4), "Gi")
	}
	for _, kind := range deviceKinds {
		if small := !merges || len(m.Topology) <= 5; small && d.chance(22) {
			amounts[kind] = fmt.Sprint(oneOf(d, 0, 1, 1, 1, 1, 1, 2, 2, 3, 4))
		}
	}
	limits := v1.ResourceList{}
	for name, amount := range amounts {
		limits[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return v1.Container{Name: name, Image: "app", Resources: v1.ResourceRequirements{Limits: limits}}
}

func containersOf(pod *v1.Pod) []v1.Container {
	return append(append([]v1.Container{}, pod.Spec.InitContainers...), pod.Spec.Containers...)
}
