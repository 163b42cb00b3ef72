package machinestate

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// Same reports whether two objects lead to the same decisions. The API server sorts
// keys, and the wording of a shortfall changes with every other pod.
func Same(a, b *MachineState) bool {
	var specs [2]any
	var statuses [2]Status
	for i, m := range []*MachineState{a, b} {
		if json.Unmarshal(m.Spec, &specs[i]) != nil || json.Unmarshal(m.Status, &statuses[i]) != nil {
			return false
		}
		for _, g := range slices.Concat(statuses[i].Pods, statuses[i].Others) {
			if g != nil && g.Shortfall != nil {
				g.Shortfall, g.Notes = &placement.Refusal{Reason: g.Shortfall.Reason}, nil
			}
		}
	}
	return reflect.DeepEqual(specs[0], specs[1]) && decide.Same(&statuses[0], &statuses[1])
}
