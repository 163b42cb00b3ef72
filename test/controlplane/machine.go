package controlplane

import (
	"cmp"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

// The paths of two collections.
const (
	Nodes         = "api/v1/nodes"
	MachineStates = "apis/berth.internal/v1/machinestates"
)

// BootID is that of every Kubernetes node that Node returns.
const BootID = "00000000-0000-4000-8000-000000000001"

// Node returns what a kubelet would register for a machine.
func Node(name string, s *placement.State) *corev1.Node {
	allocatable := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(cmp.Or(s.Policy().MaxPods, 110)), resource.DecimalSI)}
	for _, r := range s.Resources() {
		allocatable[corev1.ResourceName(r)] = *resource.NewQuantity(s.Allocatable(r), resource.BinarySI)
	}
	allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(s.Allocatable(placement.CPU), resource.DecimalSI)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: allocatable, Allocatable: allocatable, NodeInfo: corev1.NodeSystemInfo{BootID: BootID},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// Publish returns what `berth publish` prints with these flags, and the idle machine in it.
// It creates nothing.
func (c *Cluster) Publish(node string, flags ...string) (*machinestate.MachineState, *placement.State) {
	c.T.Helper()
	var object machinestate.MachineState
	check(c.T, json.Unmarshal([]byte(c.Run(Program(c.T, "berth"), append([]string{"publish", "--node", node}, flags...)...)), &object))
	_, idle, err := object.ReadSpec()
	check(c.T, err)
	return &object, idle
}

// AddMachine creates an object, and then the Kubernetes node that goes with it.
func (c *Cluster) AddMachine(object *machinestate.MachineState) {
	c.T.Helper()
	_, idle, err := object.ReadSpec()
	check(c.T, err)
	c.Admin.Create(MachineStates, JSON(object))
	c.Admin.Create(Nodes, JSON(Node(object.Name, idle)))
}
