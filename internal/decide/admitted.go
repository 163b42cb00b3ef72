package decide

import "github.com/berth/berth/placement"

// admittedPlacer never refuses a pod for the machine's totals. Those are Kubernetes' to check, which
// counts pods that a state lacks, and not the jobs that it has. So callers of a Predictor check them.
type admittedPlacer struct{ claimPlacer }

func (p admittedPlacer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	var buffer [8]placement.Resource
	if s.Grant(r.UID) != nil || s.Fit(&r, append(r.AppendResources(buffer[:0]), placement.Pods)...) == nil {
		return p.claimPlacer.Place(s, r)
	}
	basis := s.Clone()
	if err := basis.Apply(placement.Change{Pod: r.UID, Grant: admitted(&r)}); err != nil {
		return placement.Change{}, err
	}
	return p.Revise(basis, r)
}

// admitted returns a grant of a pod's totals alone. Revise asks nothing about a pod that does not grow.
func admitted(r *placement.Request) *placement.Grant {
	g := &placement.Grant{Request: placement.Request{UID: r.UID, QoS: r.QoS, Overhead: placement.Amounts{}}}
	for _, resource := range r.AppendResources(nil) {
		g.Request.Overhead[resource] = r.Effective(resource)
	}
	return g
}
