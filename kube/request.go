package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

// Request returns what a pod asks for, its berth/ annotations included. The pod
// need not have been through the API server: Request applies the same defaults
// to resources, and returns a *FieldError for those that it would reject.
//
// A pod without a namespace is in "default", and one without a UID gets
// "namespace/name". Ephemeral storage and resource claims are left out.
func Request(pod *corev1.Pod) (placement.Request, error) {
	r := Identity(pod)
	if r.UID == "" {
		return placement.Request{}, at(errors.New("the pod has no name"), "metadata", "name")
	}
	if err := readSpec(&r, &pod.Spec); err != nil {
		return placement.Request{}, at(err, "spec")
	}
	// API servers differ in the pod-level limits that they fill in, and so in the class.
	if class := placement.QoS(pod.Status.QOSClass); len(r.PodLevel) > 0 && (class == placement.Guaranteed || class == placement.Burstable) {
		r.QoS = class
	}
	if err := readAnnotations(&r, pod.Annotations); err != nil {
		return placement.Request{}, at(err, "metadata", "annotations")
	}
	return r, r.Validate()
}

// KubeletUID returns the UID under which a kubelet and its runtime know a pod. The API
// server shows a static pod as a mirror, which has a UID of its own.
func KubeletUID(pod metav1.Object) placement.PodUID {
	return placement.PodUID(cmp.Or(pod.GetAnnotations()[corev1.MirrorPodAnnotationKey], string(pod.GetUID())))
}

// Identity returns a request with only the UID, namespace and name that Request
// gives the pod. The UID is empty for a pod that has neither a UID nor a name.
func Identity(pod *corev1.Pod) placement.Request {
	r := placement.Request{
		UID:       placement.PodUID(pod.UID),
		Namespace: cmp.Or(pod.Namespace, corev1.NamespaceDefault),
		Name:      pod.Name,
	}
	if r.UID == "" && r.Name != "" {
		r.UID = placement.PodUID(r.String())
	}
	return r
}

// container is a container whose resources have been checked and defaulted.
type container struct {
	name string
	role placement.Role
	requirements
}

func readSpec(r *placement.Request, spec *corev1.PodSpec) error {
	containers, err := readContainers(spec)
	if err != nil {
		return err
	}
	r.QoS = containers[0].qos()
	r.Containers = make([]placement.Container, len(containers))
	for i, c := range containers {
		r.Containers[i] = placement.Container{Name: c.name, Role: c.role, Requests: c.requests.amounts()}
		if c.qos() != r.QoS {
			r.QoS = placement.Burstable
		}
	}
	if r.QoS != placement.Guaranteed {
		r.MemoryLimit = memoryLimit(containers)
	}
	overhead, err := readList(spec.Overhead)
	if err != nil {
		return at(err, "overhead")
	}
	r.Overhead = overhead.amounts()
	return at(readPodLevel(r, spec.Resources, containers), "resources")
}

func readContainers(spec *corev1.PodSpec) ([]container, error) {
	count := len(spec.InitContainers) + len(spec.Containers)
	if len(spec.Containers) == 0 {
		return nil, at(errors.New("a pod needs at least one container"), "containers")
	}
	if count > placement.MaxContainers {
		return nil, fmt.Errorf("%d containers are more than the limit of %d", count, placement.MaxContainers)
	}
	containers := make([]container, 0, count)
	for _, list := range []struct {
		field      string
		role       placement.Role
		containers []corev1.Container
	}{{"initContainers", placement.Init, spec.InitContainers}, {"containers", placement.App, spec.Containers}} {
		for i := range list.containers {
			c, err := readContainer(&list.containers[i], list.role, containers)
			if err != nil {
				return nil, at(err, list.field, strconv.Itoa(i))
			}
			containers = append(containers, c)
		}
	}
	return containers, nil
}

func readContainer(spec *corev1.Container, role placement.Role, earlier []container) (c container, err error) {
	c = container{name: spec.Name, role: role}
	if c.name == "" {
		return c, at(errors.New("the container has no name"), "name")
	}
	if slices.ContainsFunc(earlier, func(other container) bool { return other.name == c.name }) {
		return c, at(fmt.Errorf("another container is also named %.80q", c.name), "name")
	}
	if policy := spec.RestartPolicy; policy != nil {
		err := suggest.OneOf("restart policy", *policy,
			corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
		if err != nil {
			return c, at(err, "restartPolicy")
		}
		if role == placement.Init && *policy == corev1.ContainerRestartPolicyAlways {
			c.role = placement.Sidecar
		}
	}
	if c.requirements, err = readRequirements(&spec.Resources); err != nil {
		return c, at(err, "resources")
	}
	c.defaultRequests()
	return c, at(c.checkHugePages(), "resources")
}
