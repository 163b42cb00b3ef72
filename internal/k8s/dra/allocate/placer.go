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

// For returns the placer of a plan. Where a kubelet has a say in devices, berth has none in claims either.
func For(d *decide.Decider, follower Follower, books *Books, site func() *Site) Placer {
	return Placer{follower, site, books, d.Placement() != decide.Joint || d.FollowsKubelet()}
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
	change.Grant = choice.record(change.Grant)
	change.Grant.Notes = append(change.Grant.Notes, site.Away(s, change.Grant, choice.Claimed)...)
	return change, nil
}

// Away words each container of a grant that lies beside none of its claimed devices.
func (s *Site) Away(state *placement.State, g *placement.Grant, claimed decide.Claimed) (notes []string) {
	for i, c := range g.Request.Containers {
		own, theirs := decide.Nodes(state, &g.Containers[i]), claimed[c.Name]
		if c.Role == placement.Init || own.IsZero() || theirs.IsZero() {
			continue
		}
		if s.joint.Width(state, own.Union(theirs)) == s.joint.Width(state, own)+s.joint.Width(state, theirs) {
			notes = append(notes, fmt.Sprintf("container %s lies on %s, and its claimed devices on %s", c.Name, phrase.Nodes(own), phrase.Nodes(theirs)))
		}
	}
	return notes
}

// Adopt returns a grant that is known from elsewhere, with the claims of its pod's request.
func (p Placer) Adopt(s *placement.State, g *placement.Grant, r placement.Request) (*placement.Grant, *placement.Refusal) {
	nodes := decide.Claimed{}
	for i, c := range g.Request.Containers {
		nodes[c.Name] = decide.Nodes(s, &g.Containers[i])
	}
	choice, refusal := p.Site().Near(s, r, p.Books, nodes)
	if refusal != nil {
		return g, refusal
	}
	return choice.record(g), nil
}

// Counting returns a placer for copies of a pod on one machine after another. It holds each grant in books.
func (p Placer) Counting(books *Books) placement.Placer {
	p.Books = books
	return counting{p}
}

type counting struct{ Placer }

func (c counting) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if r.Claims == nil {
		return c.Placer.Place(s, r)
	}
	// Each machine's copies are numbered alike.
	site := c.Site()
	r.UID += placement.PodUID("/" + site.node.Name)
	change, err := c.Placer.Place(s, r)
	if err == nil {
		c.Books.Hold(site, change.Grant)
	}
	return change, err
}

// record returns a copy of a grant that keeps the choice.
func (c *Choice) record(g *placement.Grant) *placement.Grant {
	next, kept := *g, *claimsOf(&c.request)
	kept.allocations, kept.claimed = c.Allocations, c.Claimed
	next.Request.Claims, next.Unproven, next.Notes = &kept, g.Unproven || c.Unproven, slices.Concat(g.Notes, c.Notes)
	return &next
}
