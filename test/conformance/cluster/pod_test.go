//go:build release && linux

package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"

	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

const (
	namespace     = "default"
	schedulerName = "berth"
)

type dice struct{ *rand.Rand }

func newDice(seed uint64, stream int) dice { return dice{rand.New(rand.NewPCG(seed, uint64(stream)))} }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func (d dice) oneOf(choices ...int) int { return choices[d.IntN(len(choices))] }

// delay is mostly short, and now and then several times the mean.
func (d dice) delay(mean time.Duration) time.Duration {
	return time.Duration(min(d.ExpFloat64(), 5) * float64(mean))
}

type amounts map[v1.ResourceName]int

// container is Guaranteed. CPUs are in thousandths, and memory in MiB.
func container(name string, wanted amounts) v1.Container {
	limits := v1.ResourceList{}
	for what, amount := range wanted {
		unit := map[v1.ResourceName]string{v1.ResourceCPU: "m", v1.ResourceMemory: "Mi", hugePages: "Gi"}[what]
		limits[what] = resource.MustParse(fmt.Sprint(amount, unit))
	}
	c := v1.Container{Name: name, Image: "registry.example/" + name + ":1.0", Resources: v1.ResourceRequirements{Limits: limits}}
	// A real pod has much that the scheduler must read and has no use for.
	for i := range 8 {
		c.Env = append(c.Env, v1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "some value of the usual length"})
	}
	return c
}

func compute(cpus, memoryGi int) amounts {
	return amounts{v1.ResourceCPU: 1000 * cpus, v1.ResourceMemory: memoryGi << 10}
}

// workload draws the template of some replicas.
func (d dice) workload() *v1.Pod {
	cpus := d.oneOf(1, 2, 2, 3, 4, 4, 4, 5, 6, 6, 8, 8, 10, 12, 14, 16, 26)
	main, spec := compute(cpus, cpus*d.oneOf(1, 2, 2, 4, 6)), v1.PodSpec{}
	switch kind := d.IntN(100); {
	case kind < 18:
		main[nic], main[hugePages] = d.oneOf(1, 1, 2), d.oneOf(1, 2, 4, 6)
	case kind < 26:
		main[nic] = d.oneOf(1, 1, 2)
	case kind < 42:
		main[gpu] = d.oneOf(1, 1, 1, 2, 3)
	case kind < 46:
		main[gpu], main[nic] = d.oneOf(1, 2), 1
	}
	if d.chance(10) {
		main[v1.ResourceCPU] = d.oneOf(250, 1500, 2500)
	}
	if d.chance(25) {
		setup := compute(d.oneOf(1, 2, 2, 6), d.oneOf(1, 1, 12))
		if main[gpu] > 0 && d.chance(50) {
			setup[gpu] = 1
		}
		spec.InitContainers = append(spec.InitContainers, container("setup", setup))
	}
	if d.chance(15) {
		sidecar := container("sidecar", amounts{v1.ResourceCPU: d.oneOf(200, 1000, 2000), v1.ResourceMemory: 512})
		sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		spec.InitContainers = append(spec.InitContainers, sidecar)
	}
	spec.Containers = []v1.Container{container("main", main)}
	for i := range d.oneOf(0, 0, 0, 0, 1, 1, 2) {
		other := compute(d.oneOf(1, 2, 2, 4, 6), d.oneOf(1, 2, 8))
		if main[nic] > 0 && d.chance(30) {
			other[nic] = 1
		}
		spec.Containers = append(spec.Containers, container(fmt.Sprint("other", i), other))
	}
	d.Shuffle(len(spec.Containers), func(i, j int) { spec.Containers[i], spec.Containers[j] = spec.Containers[j], spec.Containers[i] })
	if d.chance(12) {
		spec.Containers[0].Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("200m")}
	}
	// Only a Job's pods finish.
	if d.chance(25) {
		spec.RestartPolicy = v1.RestartPolicyNever
	}
	return template(spec)
}

// service is small and Burstable, as most pods are.
func service() *v1.Pod {
	c := container("web", compute(1, 1))
	c.Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("128Mi")}
	return template(v1.PodSpec{Containers: []v1.Container{c}})
}

func template(spec v1.PodSpec) *v1.Pod {
	spec.SchedulerName = schedulerName
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: "template"}, Spec: spec}
	corev1.SetObjectDefaults_Pod(pod)
	return pod
}

func replica(template *v1.Pod, name string) *v1.Pod {
	pod := template.DeepCopy()
	pod.Name, pod.UID = name, ""
	return pod
}

func milliCPUs(pod *v1.Pod) int {
	request := must(kube.Request(pod))
	return int(request.Effective(placement.CPU))
}

// needs words all that bears on where a pod fits.
func needs(pod *v1.Pod) string {
	request := must(kube.Request(pod))
	parts := []string{string(request.QoS)}
	for _, c := range request.Containers {
		var asked []string
		for what, amount := range c.Requests {
			asked = append(asked, string(what)+"="+what.Format(amount))
		}
		slices.Sort(asked)
		parts = append(parts, fmt.Sprint(c.Name, asked))
	}
	return strings.Join(parts, " ")
}
