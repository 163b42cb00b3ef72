package eligible

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Constraint is something else that decides where a pod may go.
type Constraint string

// Unweighed returns those of a pod, which Rules and the placements pass over.
func Unweighed(spec *corev1.PodSpec) []Constraint {
	found := []Constraint{}
	add := func(has bool, name Constraint) {
		if has {
			found = append(found, name)
		}
	}
	anyContainer := func(has func(corev1.Container) bool) bool {
		return slices.ContainsFunc(spec.InitContainers, has) || slices.ContainsFunc(spec.Containers, has)
	}
	a := spec.Affinity
	add(a != nil && a.PodAffinity != nil, "pod affinity")
	add(a != nil && a.PodAntiAffinity != nil, "pod anti-affinity")
	add(a != nil && a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0, "preferred node affinity")
	add(len(spec.TopologySpreadConstraints) > 0, "topology spread")
	add(slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }), "persistent volumes")
	add(anyContainer(func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 || spec.HostNetwork })
	}), "host ports")
	add(anyContainer(func(c corev1.Container) bool {
		return !c.Resources.Requests.StorageEphemeral().IsZero() || !c.Resources.Limits.StorageEphemeral().IsZero()
	}), "ephemeral storage")
	add(len(spec.ResourceClaims) > 0, "resource claims")
	// The API server has merged the class into a pod that has a priority.
	add(spec.RuntimeClassName != nil && spec.Priority == nil, "the RuntimeClass's overhead and selector")
	add(len(spec.SchedulingGates) > 0, "scheduling gates")
	return found
}
