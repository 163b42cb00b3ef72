package plan

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// openSite is for each event. At the first with claims the catalog is whole, and says which slices are the machine's.
func (r *run) openSite(event *workload.Event) error {
	if event.Request.Claims == nil || r.sessions[0].site != nil {
		return nil
	}
	catalog, name := r.Input.Catalog, r.Input.Node
	switch names := catalog.NodeNames(); {
	case name != "" || len(names) == 0:
	case len(names) == 1:
		name = names[0]
	case slices.Contains(names, event.Pod.Spec.NodeName):
		name = event.Pod.Spec.NodeName
	default:
		return fmt.Errorf("the ResourceSlices are of %d Kubernetes nodes (%s); pick one with --node", len(names), phrase.Some(names, 8))
	}
	for _, s := range r.sessions {
		s.site = catalog.Site(allocate.Node(name), s.state.Machine())
		s.placer.Books.Load(catalog, nil)
	}
	r.twice.compare(r.sessions[0].state, r.sessions[0].site, r.Console)
	return nil
}

// adopt gives its claims to a pod that the source has a grant for.
func (s *Session) adopt(event *workload.Event, console *Console) *placement.Grant {
	g := s.state.Grant(event.Request.UID)
	if event.Request.Claims == nil {
		return g
	}
	g, refusal := s.placer.Adopt(s.state, g, event.Request)
	if refusal != nil {
		console.Warn(fmt.Sprintf("%s: %s runs, but its devices are not counted: %s", event.Position, &event.Request, refusal.Message))
	}
	_ = s.state.Apply(placement.Change{Pod: g.Request.UID, Grant: g}) // It holds what it held.
	s.placer.Books.Hold(s.site, g)
	return g
}

// drawn returns the state for a picture, which has the devices of claims too.
func (s *Session) drawn() *placement.State {
	if s.site == nil {
		return s.state
	}
	return s.site.Drawn(s.state, s.placer.Books)
}
