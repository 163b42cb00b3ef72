// Package kubelet makes the decisions of the kubelet's topology, CPU, memory and
// device managers, as of Kubernetes v1.37, on a placement.State.
//
// It keeps the kubelet's faults, since its purpose is to predict them. Where the
// kubelet chooses at random it chooses the lowest ids, and says so in
// Grant.Notes or in the refusal. docs/kubelet.md lists every deviation.
package kubelet

import (
	"slices"
	"sync/atomic"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Placer is the kubelet placement. It is safe for concurrent use.
type Placer struct {
	lastLayout atomic.Pointer[layout]
	wording    wording
}

// wording is how much a refusal says.
type wording uint8

const (
	frank wording = iota
	discreet
	terse
)

var _ placement.Placer = (*Placer)(nil)

// New returns a Placer. Pass the policy through Resolve before making its state.
func New() *Placer { return &Placer{} }

// NewDiscreet returns a Placer whose messages name only the pods of the refused pod's
// own namespace. Refusal.Short still has them all.
func NewDiscreet() *Placer { return &Placer{wording: discreet} }

// NewTerse returns a Placer that decides alike, but spends no time on explaining: of a
// refusal, rely only on the reason.
func NewTerse() *Placer { return &Placer{wording: terse} }

func (p *Placer) layoutOf(m *topology.Machine) *layout {
	l := p.lastLayout.Load()
	if l == nil || l.machine != m {
		l = newLayout(m)
		p.lastLayout.Store(l)
	}
	return l
}

// Place decides as the kubelet's admission does: the managers first, container
// by container, and then the general fit. It ignores Intent and Pinning.
//
// The kubelet undoes a half-admitted pod by freeing memory from other nodes than
// it charged. So a refusal can come with a Change that holds only Memory; apply
// it to keep in step with the kubelet.
func (p *Placer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	return p.place(s, r, nil)
}

func (p *Placer) place(s *placement.State, r placement.Request, d *dice) (placement.Change, error) {
	if err := r.Validate(); err != nil {
		return placement.Change{}, err
	}
	if g := s.Grant(r.UID); g != nil {
		return placement.Change{Pod: r.UID, Grant: g}, nil
	}
	a := newAdmission(s, p.layoutOf(s.Machine()), r)
	a.wording, a.dice = p.wording, d
	refusal := a.run()
	if refusal == nil {
		a.grant.Notes = a.notes
		return placement.Change{Pod: r.UID, Grant: a.grant, Memory: a.account.entries(memoryNodes(a.grant))}, nil
	}
	if a.budget.exhausted() {
		return placement.Change{}, searchLimit(len(s.Machine().Nodes))
	}
	change := a.undo()
	for _, note := range a.notes {
		refusal.Message += "; " + note
	}
	return change, refusal
}

// Finish frees the memory of an init container, and of those before it, that no
// later container reuses. Like the kubelet, it leaves their CPUs and devices
// with the pod.
func (p *Placer) Finish(s *placement.State, pod placement.PodUID, container string) placement.Change {
	g := s.Grant(pod)
	if g == nil {
		return placement.Change{}
	}
	last := g.Index(container)
	if last < 0 || g.Request.Containers[last].Role != placement.Init {
		return placement.Change{}
	}
	next := *g
	next.Containers = slices.Clone(g.Containers)
	books := newAccount(s)
	var touched idset.Set
	for i := range last + 1 {
		if c := &next.Containers[i]; g.Request.Containers[i].Role == placement.Init && holdsMemory(c) {
			touched = touched.Union(c.MemoryNodes)
			books.drop(&next, i)
		}
	}
	if touched.IsZero() {
		return placement.Change{}
	}
	return placement.Change{Pod: pod, Grant: &next, Memory: books.entries(memoryNodes(g))}
}

// Release frees all that a pod holds.
func (p *Placer) Release(s *placement.State, pod placement.PodUID) placement.Change {
	g := s.Grant(pod)
	if g == nil {
		return placement.Change{}
	}
	books := newAccount(s)
	books.dropAll(g)
	return placement.Change{Pod: pod, Memory: books.entries(memoryNodes(g))}
}
