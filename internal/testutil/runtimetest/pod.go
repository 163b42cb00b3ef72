package runtimetest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/containerd/nri/pkg/api"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

var podCount atomic.Int64

// Pod returns a pod with a UID of its own. Each word is a container with its
// requests and limits, an annotation, or the resources of the pod as a whole:
//
//	app:cpu=2,memory=1Gi   init/setup:cpu=4   sidecar/proxy:   berth/cores=whole   pod/:cpu=2
func Pod(name string, words ...string) *corev1.Pod {
	pod := &corev1.Pod{}
	pod.Namespace, pod.Name, pod.Annotations = "default", name, map[string]string{}
	pod.UID = types.UID(fmt.Sprintf("%08x-0000-4000-8000-000000000000", podCount.Add(1)))
	for _, word := range words {
		head, amounts, isContainer := strings.Cut(word, ":")
		if !isContainer {
			key, value, _ := strings.Cut(word, "=")
			pod.Annotations[key] = value
			continue
		}
		role, name, _ := strings.Cut(head, "/")
		c := corev1.Container{Name: name, Resources: resourcesOf(amounts)}
		switch role {
		case "pod":
			pod.Spec.Resources = &c.Resources
		case "sidecar":
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			fallthrough
		case "init":
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		default:
			c.Name = head
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

func resourcesOf(amounts string) corev1.ResourceRequirements {
	list := corev1.ResourceList{}
	for amount := range strings.SplitSeq(amounts, ",") {
		if name, quantity, ok := strings.Cut(amount, "="); ok {
			list[corev1.ResourceName(name)] = resource.MustParse(quantity)
		}
	}
	return corev1.ResourceRequirements{Requests: list, Limits: maps.Clone(list)}
}

// specOf returns an empty container for a name that the pod lacks, as an ephemeral one is.
func specOf(pod *corev1.Pod, name string) *corev1.Container {
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		if i := slices.IndexFunc(list, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return &list[i]
		}
	}
	return &corev1.Container{Name: name}
}

// linuxResources is what the kubelet tells a runtime of a container. One without
// resources is shown with its pod's.
func linuxResources(pod *corev1.Pod, name string) *api.LinuxResources {
	limits := specOf(pod, name).Resources.Limits
	if len(limits) == 0 && pod.Spec.Resources != nil {
		limits = pod.Spec.Resources.Limits
	}
	r := linuxAmounts(limits.Cpu().MilliValue(), limits.Memory().Value())
	if huge, ok := limits["hugepages-2Mi"]; ok {
		r.HugepageLimits = []*api.HugepageLimit{{PageSize: "2MB", Limit: uint64(huge.Value())}}
	}
	return r
}

func linuxAmounts(milliCPU, memoryBytes int64) *api.LinuxResources {
	r := &api.LinuxResources{Cpu: &api.LinuxCPU{Shares: api.UInt64(uint64(max(milliCPU*1024/1000, 2))), Period: api.UInt64(uint64(100000))}}
	if milliCPU > 0 {
		r.Cpu.Quota = api.Int64(100 * milliCPU)
	}
	if memoryBytes > 0 {
		r.Memory = &api.LinuxMemory{Limit: api.Int64(memoryBytes)}
	}
	return r
}

// totals returns what the kubelet gives a pod's cgroup, and its name.
func (r *Runtime) totals(pod *corev1.Pod) (totals *api.LinuxResources, cgroup string) {
	bare := pod.DeepCopy()
	bare.Annotations = nil
	request, err := kube.Request(bare)
	r.check(err)
	names := []string{"kubepods", strings.ToLower(string(request.QoS)), "pod" + string(pod.UID)}
	if request.QoS == placement.Guaranteed {
		names = slices.Delete(names, 1, 2)
	}
	for i, name := range names {
		if r.Systemd {
			name = strings.ReplaceAll(strings.Join(names[:i+1], "/"), "-", "_")
			name = strings.ReplaceAll(name, "/", "-") + ".slice"
		}
		cgroup += "/" + name
	}
	return linuxAmounts(request.Effective(placement.CPU), request.Effective(placement.Memory)), cgroup
}
