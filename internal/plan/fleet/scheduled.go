package fleet

import (
	"fmt"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// scheduled is a kubelet behind a scheduler. A kubelet admits a pod that asks for
// a device which it does not know, but no scheduler would send it one while other
// machines have that device.
type scheduled struct {
	placement.Placer
	// devices are the resources that some kind of the fleet lists.
	devices map[placement.Resource]bool
}

func (p scheduled) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	for _, resource := range r.AppendResources(nil) {
		if need := r.Effective(resource); need > 0 && p.devices[resource] && len(s.Devices(resource)) == 0 {
			return placement.Change{}, &placement.Refusal{
				Reason: placement.OutOf(resource), Short: []placement.Shortfall{{Resource: resource, Need: need}},
				Message: fmt.Sprintf("needs %s, and the machine has none", resource.Phrase(need)),
			}
		}
	}
	return p.Placer.Place(s, r)
}

// PlaceClaimed is Place, as the kubelet pays no heed to claims.
func (p scheduled) PlaceClaimed(s *placement.State, r placement.Request, _ decide.Claimed) (placement.Change, error) {
	return p.Place(s, r)
}

func listedDevices(kinds []*Kind) map[placement.Resource]bool {
	devices := map[placement.Resource]bool{}
	for _, kind := range kinds {
		for _, resource := range kind.Idle.Resources() {
			devices[resource] = devices[resource] || len(kind.Idle.Devices(resource)) > 0
		}
	}
	return devices
}
