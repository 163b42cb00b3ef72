package snapshot

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

// Kubelet is what has been learnt of a machine that publishes nothing. Any part may be missing.
type Kubelet struct {
	Config   *kube.Config
	Topology *topology.Machine
	// Sockets and Cores are cAdvisor's counts, from which a missing topology is guessed.
	Sockets, Cores int
	// Files is the kubelet's folder.
	Files fs.FS
	// DeviceNodes has the nodes of the devices whose ids the machine's files name.
	DeviceNodes map[placement.DeviceID]int
	Notes       []string
	// HasDaemon says that berth's is known to run there.
	HasDaemon bool

	// listed stands in for Files in a must-gather.
	listed         *podResources
	guessedDevices []placement.Resource
}

// Notef adds a note.
func (k *Kubelet) Notef(format string, args ...any) {
	k.Notes = append(k.Notes, fmt.Sprintf(format, args...))
}

// PinsMemory reports whether the config is known to.
func (k *Kubelet) PinsMemory(node *corev1.Node) bool {
	return k.Config != nil && k.configPolicy(node).Memory == placement.MemoryStatic
}

// configPolicy is right in all that does not depend on the topology.
func (k *Kubelet) configPolicy(node *corev1.Node) placement.Policy {
	policy, _, _ := k.Config.Policy(guessTopology(node, 1, 0)) // A running kubelet's has no slips.
	return policy
}

// isDaemon knows the chart's.
func isDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return pod.Labels["app.kubernetes.io/name"] == "berth" && owner != nil && owner.Kind == "DaemonSet"
}

// Machine makes the most of what is known. pods are those that are bound to the Kubernetes node.
func (k Kubelet) Machine(node *corev1.Node, pods []*corev1.Pod) *Machine {
	k.Notes = slices.Clone(k.Notes)
	k.HasDaemon = k.HasDaemon || slices.ContainsFunc(pods, isDaemon)
	if k.HasDaemon && k.Config != nil && k.configPolicy(node).CPU == placement.CPUNone {
		k.Notef("berth's daemon may pin its pods, but does not say how")
	} else if k.Config != nil {
		m, err := k.configured(node, pods)
		if err == nil {
			return m
		}
		k.Notef("the kubelet's config does not go with the machine: %v", err)
	}
	policy := placement.Policy{CPU: placement.CPUNone, Memory: placement.MemoryNone, Topology: placement.TopologyNone, Scope: placement.ContainerScope}
	idle, _ := placement.NewState(cmp.Or(k.Topology, guessTopology(node, 1, 0)), policy, nil) // That policy suits any machine.
	return k.publish(node, Unknown, idle, machinestate.Status{})
}

func (k *Kubelet) publish(node *corev1.Node, source Source, idle *placement.State, status machinestate.Status) *Machine {
	object, _ := machinestate.New(node.Name, machinestate.SpecOf(idle, decide.Rules{Placement: decide.Kubelet}), status) // Nothing in it can fail.
	return &Machine{source, k.Notes, object, k.guessedDevices}
}

func (k *Kubelet) configured(node *corev1.Node, pods []*corev1.Pod) (*Machine, error) {
	source, machine := Collected, k.Topology
	if machine == nil {
		source, machine = Assumed, k.guessTopology(node)
	}
	var files *checkpoint.Files
	var known []placement.Device
	if k.Files != nil {
		var err error
		if files, err = checkpoint.Read(k.Files, nil); err != nil {
			k.Notef("the kubelet's state cannot be read: %v", err)
		} else {
			machine, known = files.Complete(machine), files.Devices()
		}
	} else if k.listed != nil {
		known = k.listed.devices()
	}
	policy, err := k.policy(node, machine)
	if err != nil {
		return nil, err
	}
	idle, err := placement.NewState(machine, policy, k.devices(node, machine, known, pods))
	if err != nil {
		return nil, err
	}
	var held *placement.State
	switch {
	case files != nil:
		held, err = k.restore(files, idle, pods)
	case k.listed != nil:
		held, err = k.listed.restore(idle, pods)
	}
	if err != nil {
		k.Notef("the kubelet's state cannot be used: %v", err)
	}
	if held == nil {
		return k.publish(node, Assumed, idle, machinestate.Status{}), nil
	}
	return k.publish(node, source, idle, machinestate.StatusOf(held, pods, nil)), nil
}

// policy believes the Kubernetes node about the totals that are reserved, as flags may override a config.
func (k *Kubelet) policy(node *corev1.Node, machine *topology.Machine) (placement.Policy, error) {
	policy, _, err := k.Config.Policy(machine)
	if err != nil {
		return policy, err
	}
	capacity, allocatable := Amounts(node.Status.Capacity), Amounts(node.Status.Allocatable)
	if policy.ReservedCPUs.IsZero() {
		policy.ReservedMilliCPU = max(capacity[placement.CPU]-allocatable[placement.CPU], 0)
	}
	policy.ReservedBytes = capacity[placement.Memory] - allocatable[placement.Memory]
	for resource, bytes := range capacity {
		if resource.PageBytes() > 0 {
			policy.ReservedBytes -= bytes
		}
	}
	policy.ReservedBytes = max(policy.ReservedBytes, 0)
	return kubelet.Resolve(machine, policy)
}

func (k *Kubelet) restore(files *checkpoint.Files, idle *placement.State, pods []*corev1.Pod) (*placement.State, error) {
	// The kubelet frees a pod that is gone only at its next admission.
	admitted, err := files.Admitted(idle, pods, func(placement.PodUID, []string) bool { return false })
	if admitted.Unsettled {
		k.Notef("the kubelet was in the middle of an admission, so its account of memory may be out")
	}
	if idle.Policy().Memory == placement.MemoryStatic && files.Layouts[checkpoint.MemoryFile] == 0 {
		k.Notef("%s is missing, so no memory counts as held", checkpoint.MemoryFile)
	}
	k.Notes = append(k.Notes, files.Disagreements(idle)...)
	return admitted.State, err
}

// Plain returns a pod as a kubelet sees it: without berth's annotations, and a mirror under its static pod's UID.
func Plain(pod *corev1.Pod) *corev1.Pod {
	plain := *pod
	plain.UID, plain.Annotations = types.UID(kube.KubeletUID(pod)), nil
	return &plain
}

// Amounts converts a Kubernetes node's totals.
func Amounts(list corev1.ResourceList) placement.Amounts {
	amounts := make(placement.Amounts, len(list))
	for name, quantity := range list {
		if amounts[placement.Resource(name)] = quantity.Value(); name == corev1.ResourceCPU {
			amounts[placement.CPU] = quantity.MilliValue()
		}
	}
	return amounts
}
