package roster

import "github.com/berth/berth/placement"

// memoryLimit returns the most that a pod may use, or 0 if nothing limits that. A limit that is
// being changed counts with the larger of its values, as the kubelet takes its time.
func (p *Pod) memoryLimit(r *placement.Request) int64 {
	planned := p.Totals.Limits[placement.Memory]
	if p.manifest != nil {
		planned = p.manifest.MemoryLimit
	}
	if planned == 0 || p.QoS == placement.Guaranteed && len(r.PodLevel) == 0 {
		return 0
	}
	var inForce int64
	for _, spec := range r.Containers {
		switch c := p.Running(spec.Name); {
		case c == nil:
		case len(r.PodLevel) > 0:
			// A container without a limit of its own is shown with the pod's.
			inForce = max(inForce, c.Limits[placement.Memory])
		case c.Limits[placement.Memory] == 0:
			// The pod's totals pass over such a container.
			return 0
		case spec.Role != placement.Init:
			inForce += c.Limits[placement.Memory]
		}
	}
	return min(max(planned, inForce), placement.MaxAmount)
}
