package cluster

import (
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/placement"
)

// Claiming says how a cluster's resource claims are planned.
type Claiming struct {
	// Manifests, which may be nil, has objects that are yet to be applied.
	Manifests *allocate.Catalog
	// ByKubernetes leaves the choice of devices to kube-scheduler, as it always is under a kubelet's placement.
	ByKubernetes bool
}

// claims is a machine's view of them. Its catalog is nil if they are not known.
type claims struct {
	catalog      *allocate.Catalog
	books        *allocate.Books
	byKubernetes bool
}

func (c *Cluster) readClaims(how Claiming) {
	catalog := c.snapshot.Claims.Catalog()
	if how.Manifests != nil {
		catalog.Overlay(how.Manifests)
	}
	if c.snapshot.Claims.Listed || catalog.HasSlices() {
		c.claims = claims{catalog: catalog, byKubernetes: how.ByKubernetes}
	}
}

func (c *Cluster) attach(p *Pod) {
	if p.request.Claims = nil; c.catalog != nil && p.unreadable == nil {
		c.catalog.Attach(p.Pod, &p.request)
	}
	p.plain.Claims = p.request.Claims
}

// Expect gives workloads their claims, which may be made from the cluster's templates.
func (c *Cluster) Expect(workloads []*Workload) {
	for _, w := range workloads {
		c.attach(&w.Pod)
		w.reshape()
	}
}

// setBooks gives every machine the same.
func (c *Cluster) setBooks(books *allocate.Books) {
	c.books = books
	for _, m := range c.Machines {
		m.claims = c.claims
	}
}

// adoptClaims puts each pod's allocations in its grant, so that they go when it does.
func (c *Cluster) adoptClaims() {
	assumed := !c.byKubernetes && !c.snapshot.Claims.ByBerth() && slices.ContainsFunc(c.Pods, func(p *Pod) bool { return p.request.Claims != nil })
	for _, m := range c.Machines {
		if assumed && m.Rules.Placement == decide.Joint && len(m.site().Devices()) > 0 {
			m.notef("berth-scheduler is taken to allocate claims; if it does not, pass --claims-by kubernetes")
		}
		s := m.State
		for _, p := range m.pods {
			if p.request.Claims == nil || s.Grant(p.uid()) == nil {
				continue
			}
			g, refusal := m.claiming(placer{}).Adopt(s, s.Grant(p.uid()), m.requestOf(p))
			if refusal != nil {
				m.notef("the claimed devices of a pod that is there are not known, and are not counted")
			}
			if s == m.State {
				s = s.Clone()
			}
			_ = s.Apply(placement.Change{Pod: p.uid(), Grant: g}) // It holds what it held.
			c.books.Hold(m.site(), g)
		}
		m.setState(s)
	}
}

func (m *Machine) site() *allocate.Site { return m.catalog.Site(m.Node, m.idle.Machine()) }

// claiming returns a placer that allocates claims, and leaves the rest to another.
func (m *Machine) claiming(rest placer) allocate.Placer {
	rest.machine = nil
	return allocate.Placer{Follower: rest, Site: m.site, Books: m.books, FirstFit: m.byKubernetes || m.Rules.Placement != decide.Joint}
}

func (m *Machine) isAway(g *placement.Grant) bool {
	return allocate.Claimed(g) != nil && len(m.site().Away(m.idle, g, allocate.Claimed(g))) > 0
}

// hold takes up a planned grant. One machine's claim can change every other's verdicts.
func (c *Cluster) hold(m *Machine, g *placement.Grant) {
	if g.Request.Claims == nil {
		return
	}
	epoch := c.books.Epoch
	if c.books.Hold(m.site(), g); c.books.Epoch != epoch {
		for _, other := range c.Machines {
			other.verdicts = nil
		}
	}
}

func (p *Pod) unweighed() []eligible.Constraint {
	all := eligible.Unweighed(&p.Spec)
	if len(p.Spec.ResourceClaims) > 0 && p.request.Claims == nil {
		all = append(all, eligible.Claims)
	}
	return all
}
