package joint

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/placement"
)

// Placer makes joint decisions. It is safe for concurrent use, and remembers
// nothing that could change an answer.
type Placer struct {
	layout          atomic.Pointer[layout]
	scratch         sync.Pool
	discreet, terse bool
}

var _ placement.Placer = (*Placer)(nil)

// New returns a Placer for any state.
func New() *Placer { return &Placer{} }

// NewDiscreet returns a Placer whose messages name only the pods of the refused pod's
// own namespace, and count the rest. Refusal.Short still has them all.
func NewDiscreet() *Placer { return &Placer{discreet: true} }

// NewTerse returns a Placer that decides alike, but spends no time on explaining: of a
// refusal, rely only on the reason.
func NewTerse() *Placer { return &Placer{discreet: true, terse: true} }

// Place implements placement.Placer.
func (j *Placer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if grant := s.Grant(r.UID); grant != nil {
		return placement.Change{Pod: r.UID, Grant: grant}, nil
	}
	if err := r.Validate(); err != nil {
		return placement.Change{}, err
	}
	grant := &placement.Grant{Request: r}
	p := j.newProblem(s, &grant.Request)
	defer j.recycle(p)
	return p.decide(s, grant, nil)
}

// decide fills in the grant on top of what its containers keep, and checks its
// general fit against the current state.
func (p *problem) decide(current *placement.State, grant *placement.Grant, kept []placement.ContainerGrant) (placement.Change, error) {
	outcome := p.solve(kept)
	if outcome.refusal == nil {
		var buffer [8]placement.Resource
		resources := append(grant.Request.AppendResources(buffer[:0]), placement.Pods)
		outcome.refusal = fit(current, &grant.Request, resources)
	}
	if grant.Containers = outcome.containers; outcome.refusal == nil && current.BooksInUse(grant) {
		outcome = p.avoidUse(grant, kept)
	}
	if outcome.refusal != nil {
		return placement.Change{}, outcome.refusal
	}
	grant.Containers, grant.Unproven = outcome.containers, grant.Unproven || p.unproven
	return placement.Change{Pod: grant.Request.UID, Grant: grant}, nil
}

// Finish implements placement.Placer.
func (*Placer) Finish(s *placement.State, pod placement.PodUID, container string) placement.Change {
	old := s.Grant(pod)
	if old == nil {
		return placement.Change{}
	}
	i := old.Index(container)
	if i < 0 || old.Request.Containers[i].Role != placement.Init || old.Containers[i].Returned {
		return placement.Change{}
	}
	grant := *old
	grant.Containers = slices.Clone(old.Containers)
	grant.Containers[i].Returned = true
	return placement.Change{Pod: pod, Grant: &grant}
}

// Release implements placement.Placer.
func (*Placer) Release(s *placement.State, pod placement.PodUID) placement.Change {
	if s.Grant(pod) == nil {
		return placement.Change{}
	}
	return placement.Change{Pod: pod}
}

func (j *Placer) newProblem(s *placement.State, r *placement.Request) *problem {
	l := j.layout.Load()
	if l == nil || l.machine != s.Machine() {
		l = newLayout(s.Machine())
		j.layout.Store(l)
	}
	p, ok := j.scratch.Get().(*problem)
	if !ok {
		p = &problem{}
	}
	p.layout, p.state, p.policy, p.request = l, s, s.Policy(), r
	p.budget = searchSteps
	p.discreet, p.terse = j.discreet, j.terse
	return p
}

func (j *Placer) recycle(p *problem) {
	*p = problem{scratch: p.scratch}
	p.release(mark{})
	j.scratch.Put(p)
}
