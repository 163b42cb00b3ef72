// Package snapshot is all that is known of a cluster at one time, and its forms on disk.
// Whatever tells of a machine, it ends as the object that the machine would have published.
package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/placement"
)

// Snapshot has only the fields that bear on placement, so long as it is filled through its methods.
type Snapshot struct {
	Taken   time.Time
	Nodes   []*corev1.Node
	Pods    []*corev1.Pod
	Budgets []*policyv1.PodDisruptionBudget
	Classes []*schedulingv1.PriorityClass
	Claims  Claims
	// Machines goes by the name of the Kubernetes node, and may lack any.
	Machines map[string]*Machine
	// Gaps says what could not be read.
	Gaps []string
	// BudgetsUnknown is set if the disruption budgets are among that.
	BudgetsUnknown bool

	// dropped has the Kubernetes nodes that Select has left out.
	dropped map[string]bool
	// omitted says why a pod is not among Pods.
	omitted map[types.NamespacedName]string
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
	// GuessedDevices has the resources whose free devices may lie on other nodes than Object says.
	GuessedDevices []placement.Resource `json:"guessedDevices,omitempty"`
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
	s.Pods = slices.DeleteFunc(s.Pods, s.omits)
}

// omits reports whether a pod has no place in the snapshot, and notes why.
func (s *Snapshot) omits(pod *corev1.Pod) bool {
	var why string
	switch status := &pod.Status; {
	case s.dropped[pod.Spec.NodeName]:
		why = "is on " + pod.Spec.NodeName + ", which -l leaves out"
	case status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed && !workload.IsRefusal(placement.Reason(status.Reason)):
		why = fmt.Sprintf("has ended (%.80s), and not for lack of room; see `kubectl describe pod`", cmp.Or(status.Reason, string(status.Phase)))
	default:
		return false
	}
	if s.omitted == nil {
		s.omitted = map[types.NamespacedName]string{}
	}
	s.omitted[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = why
	return true
}

// WhyOmitted returns "" unless such a pod was seen and left out.
func (s *Snapshot) WhyOmitted(namespace, name string) string {
	return s.omitted[types.NamespacedName{Namespace: namespace, Name: name}]
}

// PodsByNode groups the pods by the Kubernetes node to which they are bound.
func (s *Snapshot) PodsByNode() map[string][]*corev1.Pod {
	pods := map[string][]*corev1.Pod{}
	for _, pod := range s.Pods {
		pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], pod)
	}
	return pods
}
