package eligible

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Constraint is something else that decides where a pod may go.
type Constraint string

// Binding returns those of Unweighed that can rule a Kubernetes node out, and are no mere preference.
func Binding(spec *corev1.PodSpec) []Constraint {
	hard := *spec
	hard.Affinity = &corev1.Affinity{}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
		hard.Affinity.PodAffinity = a.PodAffinity
	}
	if len(repellents(spec)) > 0 {
		hard.Affinity.PodAntiAffinity = spec.Affinity.PodAntiAffinity
	}
	hard.TopologySpreadConstraints = slices.DeleteFunc(slices.Clone(spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.ScheduleAnyway
	})
	binding := Unweighed(&hard)
	// Devices that several machines reach are not followed from one move to the next.
	if len(spec.ResourceClaims) > 0 {
		binding = append(binding, Claims)
	}
	return binding
}

func repellents(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		return a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return nil
}

// Claims is the constraint of a pod whose resource claims are not known.
const Claims Constraint = "resource claims"

// Repelled is the constraint of a pod that another repels.
const Repelled Constraint = "another pod's anti-affinity"

// Repels reports whether one pod's required anti-affinity may keep another away. Any namespaceSelector is taken to match.
func Repels(pod, other *corev1.Pod) bool {
	return slices.ContainsFunc(repellents(&pod.Spec), func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && selector.Matches(labels.Set(other.Labels)) &&
			(term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) || len(term.Namespaces) == 0 && pod.Namespace == other.Namespace)
	})
}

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
	// The API server has merged the class into a pod that has a priority.
	add(spec.RuntimeClassName != nil && spec.Priority == nil, "the RuntimeClass's overhead and selector")
	add(len(spec.SchedulingGates) > 0, "scheduling gates")
	return found
}
