package forecast

import (
	"encoding/json"
	"slices"
	"unique"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// Shape is equal for pods that every machine answers alike.
type Shape = unique.Handle[string]

// Pod is one to be judged, or on its way.
type Pod struct {
	decide.Order
	Shape Shape
}

// NewPod returns one with a request, and perhaps a fault in its annotations.
func NewPod(r placement.Request, fault *placement.Refusal) *Pod {
	bare := r
	bare.UID, bare.Name, bare.Containers = "", "", slices.Clone(r.Containers)
	// Only the limits on annotations tell namespaces apart.
	if (decide.Limits{}).Check(&r, nil) == nil {
		bare.Namespace = ""
	}
	for i := range bare.Containers {
		bare.Containers[i].Name = ""
	}
	text, _ := json.Marshal(bare) // Nothing in it can fail.
	return &Pod{decide.Order{Request: r, Fault: fault}, unique.Make(string(text) + string(decide.Reason(fault)))}
}
