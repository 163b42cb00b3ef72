package joint

import "github.com/berth/berth/placement"

// fit is Kubernetes' general fit, except that a device which has failed under its
// holder counts once. Kubernetes takes it off what is allocatable and still counts
// it as requested, so each such device puts a healthy one out of reach.
func fit(s *placement.State, r *placement.Request, resources []placement.Resource) *placement.Refusal {
	for _, resource := range resources {
		refusal := s.Fit(r, resource)
		if refusal == nil {
			continue
		}
		need := r.Effective(resource)
		if old := s.Grant(r.UID); old != nil {
			need -= old.Request.Effective(resource)
		}
		if need > unclaimed(s, resource, need) {
			return refusal
		}
	}
	return nil
}

// unclaimed returns how much more of a resource fit lets pods ask for. It
// counts no further once that is enough.
func unclaimed(s *placement.State, resource placement.Resource, enough int64) int64 {
	left := s.Allocatable(resource) - s.Requested(resource)
	if !resource.IsDevice() || left >= enough {
		return max(left, 0)
	}
	failed := map[placement.DeviceID]bool{}
	for _, grant := range s.Grants() {
		for i := range grant.Containers {
			for _, id := range grant.Containers[i].Devices[resource] {
				if stock, listed := s.Device(resource, id); !grant.Containers[i].Returned && (!listed || stock.Unhealthy) {
					failed[id] = true
				}
			}
		}
	}
	return max(left+int64(len(failed)), 0)
}
