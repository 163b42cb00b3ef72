//go:build lab

package cluster

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/test/lab/internal/guests"
)

// Image holds busybox.
const Image = "localhost/busybox:lab"

const programsVolume = "lab-programs"

// Pod returns a pod for Create. Change it first for init containers, annotations and the like.
func Pod(name string, containers ...corev1.Container) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Containers: containers}}
}

// Container returns a container that idles, with limits such as
// "cpu=2,memory=64Mi". Its requests default to its limits.
func Container(name, limits string) corev1.Container {
	return corev1.Container{
		Name: name, Image: Image,
		Command:   []string{"sh", "-c", "trap exit TERM; sleep 2147483647 & wait"},
		Resources: corev1.ResourceRequirements{Limits: Resources(limits)},
	}
}

// Workload is Container, but runs the lab's `workload` program with these arguments.
func Workload(name, limits string, args ...string) corev1.Container {
	container := Container(name, limits)
	container.Command = append([]string{guests.JobDir + "/bin/workload"}, args...)
	container.VolumeMounts = []corev1.VolumeMount{{Name: programsVolume, MountPath: guests.JobDir + "/bin"}}
	return container
}

// Sidecar returns a container that keeps running when listed among the init containers.
func Sidecar(name, limits string) corev1.Container {
	container := Container(name, limits)
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return container
}

// Init returns a container that logs its allowed CPUs and memory nodes, and ends.
func Init(name, limits string) corev1.Container {
	container := Container(name, limits)
	container.Command = []string{"grep", "_allowed_list", "/proc/self/status"}
	return container
}

// Resources reads a list such as "cpu=500m,hugepages-2Mi=4Mi". It panics on a bad quantity.
func Resources(list string) corev1.ResourceList {
	resources := corev1.ResourceList{}
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		name, quantity, _ := strings.Cut(item, "=")
		resources[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return resources
}

// fitted returns the pod with what it needs where there is no scheduler, network or registry.
func fitted(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	spec := &pod.Spec
	spec.HostNetwork = true
	if spec.SchedulerName != schedulerName {
		spec.NodeName = NodeName
	}
	if spec.TerminationGracePeriodSeconds == nil {
		// With 0 the API server would forget the pod before its containers end.
		spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	// The kubelet mounts a volume only if a container uses it.
	spec.Volumes = append(spec.Volumes, corev1.Volume{
		Name:         programsVolume,
		VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: guests.JobDir + "/bin"}},
	})
	return pod
}
