// Package snapshot is all that is known of a cluster at one time, and its forms on disk.
// Whatever tells of a machine, it ends as the object that the machine would have published.
package snapshot

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/internal/k8s/machinestate"
)

// Snapshot has only the fields that bear on placement, so long as it is filled through its methods.
type Snapshot struct {
	Taken   time.Time
	Nodes   []*corev1.Node
	Pods    []*corev1.Pod
	Budgets []*policyv1.PodDisruptionBudget
	Classes []*schedulingv1.PriorityClass
	// Machines goes by the name of the Kubernetes node, and may lack any.
	Machines map[string]*Machine
	// Gaps says what could not be read.
	Gaps []string
	// BudgetsUnknown is set if the disruption budgets are among that.
	BudgetsUnknown bool

	// dropped has the Kubernetes nodes that Select has left out.
	dropped map[string]bool
}

// New returns an empty snapshot.
func New() *Snapshot {
	return &Snapshot{Taken: time.Now().UTC().Truncate(time.Second), Machines: map[string]*Machine{}}
}

// Source says how a machine is known.
type Source string

// The sources.
const (
	Published Source = "published"
	// Collected is from the machine's own sysfs and the kubelet's records.
	Collected Source = "collected"
	// Assumed has the machine's policy, but its topology or what its pods hold is a guess.
	Assumed Source = "assumed"
	// Unknown has only the Kubernetes node's totals.
	Unknown Source = "unknown"
)

// Machine is how one Kubernetes node decides, and what is held there.
type Machine struct {
	Source Source `json:"source"`
	// Notes says what had to be assumed. Machines with the same gap have the same note.
	Notes  []string                   `json:"notes,omitempty"`
	Object *machinestate.MachineState `json:"object"`
}

// Select drops the Kubernetes nodes that lack some labels or, unless there is none, one of
// some names, and the pods that are bound to them.
func (s *Snapshot) Select(selector labels.Selector, names []string) {
	dropped := map[string]bool{}
	s.dropped = dropped
	s.Nodes = slices.DeleteFunc(s.Nodes, func(node *corev1.Node) bool {
		dropped[node.Name] = !selector.Matches(labels.Set(node.Labels)) || len(names) > 0 && !slices.Contains(names, node.Name)
		return dropped[node.Name]
	})
	s.Pods = slices.DeleteFunc(s.Pods, func(pod *corev1.Pod) bool { return dropped[pod.Spec.NodeName] })
}

// PodsByNode groups the pods by the Kubernetes node to which they are bound.
func (s *Snapshot) PodsByNode() map[string][]*corev1.Pod {
	pods := map[string][]*corev1.Pod{}
	for _, pod := range s.Pods {
		pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], pod)
	}
	return pods
}

// IsReady is false for a Kubernetes node whose kubelet has failed or fallen silent.
func IsReady(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}
