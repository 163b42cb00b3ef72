package allocate

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// Follower places a pod beside its claimed devices, as its machine would.
type Follower interface {
	placement.Placer
	PlaceClaimed(s *placement.State, r placement.Request, claimed decide.Claimed) (placement.Change, error)
}

// Placer allocates a pod's claims, and leaves the rest to its Follower.
type Placer struct {
	Follower
	// Site is called only for a pod with claims.
	Site  func() *Site
	Books *Books
	// FirstFit leaves the choice to kube-scheduler, which knows nothing of CPUs.
	FirstFit bool
}

// Place implements placement.Placer. The grant keeps the allocations.
func (p Placer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if r.Claims == nil || s.Grant(r.UID) != nil {
		return p.Follower.Place(s, r)
	}
	if err := r.Validate(); err != nil {
		return placement.Change{}, err
	}
	site := p.Site()
	choose := site.Choose
	if p.FirstFit {
		choose = site.FirstFit
	}
	choice, refusal := choose(s, r, p.Books)
	if refusal != nil {
		return placement.Change{}, refusal
	}
	change, err := p.PlaceClaimed(s, choice.request, choice.Claimed)
	if err != nil {
		return change, err
	}
	g := choice.Record(change.Grant)
	for i, c := range g.Request.Containers {
		own, claimed := decide.Nodes(s, &g.Containers[i]), choice.Claimed[c.Name]
		if c.Role != placement.Init && !own.IsZero() && !claimed.IsZero() && site.joint.Width(s, own.Union(claimed)) == site.joint.Width(s, own)+site.joint.Width(s, claimed) {
			g.Notes = append(g.Notes, fmt.Sprintf("container %s lies on %s, and its claimed devices on %s", c.Name, phrase.Nodes(own), phrase.Nodes(claimed)))
		}
	}
	change.Grant = g
	return change, nil
}

// Record returns a copy of a grant that keeps the choice.
func (c *Choice) Record(g *placement.Grant) *placement.Grant {
	next, kept := *g, *claimsOf(&c.request)
	kept.allocations = c.Allocations
	next.Request.Claims, next.Unproven, next.Notes = &kept, g.Unproven || c.Unproven, slices.Concat(g.Notes, c.Notes)
	return &next
}

// Drawn returns a state for a picture, which lists the site's devices. One that pods share goes to the first.
func (s *Site) Drawn(state *placement.State) (*placement.State, error) {
	listed := slices.DeleteFunc(s.Devices(), func(d placement.Device) bool {
		_, twice := state.Device(d.Resource, d.ID)
		return twice
	})
	drawn, err := state.With(state.Machine(), *state.Policy(), append(state.AllDevices(), listed...))
	if err != nil {
		return nil, err
	}
	for _, g := range state.Grants() {
		_ = drawn.Apply(placement.Change{Pod: g.Request.UID, Grant: Shown(g)}) // It then stays as it is.
	}
	return drawn, nil
}
