// Package machinestate is the object that each machine publishes: enough to make its
// decisions elsewhere. It is a stored format, which docs/scheduler.md describes.
package machinestate

import (
	"bytes"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which the API server has it. An object has its Kubernetes node's name.
const (
	Kind     = "MachineState"
	Resource = "machinestates"
)

// GroupVersion is that of the definition in deploy/helm/berth/crds.
var GroupVersion = schema.GroupVersion{Group: "berth.internal", Version: "v1"}

// MachineState is the object on the wire. Its parts stay text until they are read, so
// that one bad object cannot end a watch of all.
type MachineState struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Spec is empty once a daemon can no longer say how its machine decides.
	Spec   json.RawMessage `json:"spec,omitempty"`
	Status json.RawMessage `json:"status,omitempty"`
}

// MachineStateList is what the API server lists.
type MachineStateList struct { //nolint:revive // A scheme takes the kind from the type's name.
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []MachineState `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (m *MachineState) DeepCopyObject() runtime.Object {
	return &MachineState{m.TypeMeta, *m.DeepCopy(), bytes.Clone(m.Spec), bytes.Clone(m.Status)}
}

// DeepCopyObject implements runtime.Object.
func (l *MachineStateList) DeepCopyObject() runtime.Object {
	items := slices.Clone(l.Items)
	for i := range items {
		items[i] = *items[i].DeepCopyObject().(*MachineState)
	}
	return &MachineStateList{l.TypeMeta, *l.DeepCopy(), items}
}
