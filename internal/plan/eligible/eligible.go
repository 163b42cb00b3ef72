// Package eligible says which Kubernetes nodes a scheduler may send a pod to, whatever room they have.
package eligible

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/berth/berth/placement"
)

// The reasons for which a pod is kept off a Kubernetes node.
const (
	NodeName         placement.Reason = "NodeName"
	NodeAffinity     placement.Reason = "NodeAffinity"
	Cordoned         placement.Reason = "Cordoned"
	UntoleratedTaint placement.Reason = "UntoleratedTaint"
	NotReady         placement.Reason = "NotReady"
)

// Rules are one pod's. The zero value has no selector, and tolerates nothing.
type Rules struct {
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

// Of returns the rules of a pod that is yet to be scheduled. Its nodeName plays no part.
func Of(spec *corev1.PodSpec) Rules {
	return Rules{affinity: nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerations: spec.Tolerations}
}

// Untie takes from a DaemonSet's pod the affinity by which its controller names its Kubernetes node.
func Untie(spec *corev1.PodSpec) {
	if terms := requiredTerms(spec); len(terms) == 1 && len(terms[0].MatchExpressions) == 0 && len(terms[0].MatchFields) > 0 {
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	}
}

// OfDaemon is Of for a DaemonSet's template.
func OfDaemon(spec *corev1.PodSpec) Rules {
	template := corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: slices.Clone(spec.Tolerations)}
	// The controller adds these tolerations.
	for _, key := range []string{corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable} {
		template.Tolerations = append(template.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	return Of(&template)
}

func requiredTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// Selects reports whether a pod has a node selector or required node affinity.
func Selects(spec *corev1.PodSpec) bool { return len(spec.NodeSelector)+len(requiredTerms(spec)) > 0 }

// Check returns the error for node affinity that the API server would reject.
func Check(spec *corev1.PodSpec) error {
	_, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: requiredTerms(spec)})
	return err
}

// BoundTo returns the rules of a pod that names its Kubernetes node, and so meets no scheduler.
func (r Rules) BoundTo(name string) Rules {
	r.nodeName = name
	return r
}

// Bar returns why the pod may not go to a Kubernetes node, or nil. Equal causes have equal messages.
func (r *Rules) Bar(node *corev1.Node) *placement.Refusal {
	scheduled := r.nodeName == ""
	if !scheduled && r.nodeName != node.Name {
		return &placement.Refusal{Reason: NodeName, Message: "not the pod's nodeName"}
	}
	// A term that cannot be read matches nothing, as in the scheduler.
	if matches, _ := r.affinity.Match(node); !matches {
		return &placement.Refusal{Reason: NodeAffinity, Message: "not matched by the pod's selector or node affinity"}
	}
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if scheduled && node.Spec.Unschedulable && !scheduling.TolerationsTolerateTaint(logr.Discard(), r.tolerations, &cordon, true) {
		return &placement.Refusal{Reason: Cordoned, Message: "cordoned"}
	}
	// Its taint may be late, or tolerated, but no pod starts there.
	if !IsReady(node) {
		return &placement.Refusal{Reason: NotReady, Message: "not ready"}
	}
	if len(node.Spec.Taints) == 0 {
		return nil
	}
	binding := func(t *corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectNoExecute || scheduled && t.Effect == corev1.TaintEffectNoSchedule
	}
	if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, r.tolerations, binding, true); found {
		return &placement.Refusal{Reason: UntoleratedTaint, Message: "tainted " + taint.ToString()}
	}
	return nil
}

// IsReady is false for a Kubernetes node whose kubelet has failed or fallen silent.
func IsReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}
