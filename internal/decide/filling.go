package decide

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// filling is the work on one order: it tries versions of the request on top of
// what the pod has.
type filling struct {
	Order
	placer claimPlacer
	state  *placement.State
	// old is nil for a pod without a grant.
	old *placement.Grant
	// basis is the state in which requests are revised. It is made on first use.
	basis *placement.State
}

// try places a version of the request, beside its pages if it can.
func (f *filling) try(r placement.Request) (*placement.Grant, error) {
	if f.old == nil && f.basis == nil && len(f.Ended) == 0 {
		if grant := f.Promise.keep(admittedPlacer{f.placer}, f.state, r); grant != nil {
			return grant, nil
		}
		// The usual case needs no copy of the state.
		if change, err := f.placer.Place(f.state, r); err == nil {
			return change.Grant, nil
		}
	}
	if f.basis == nil {
		f.basis = f.state.Clone()
		if err := f.basis.Apply(placement.Change{Pod: r.UID, Grant: f.startingPoint()}); err != nil {
			return nil, err
		}
	}
	if nodes := f.nodesWithPages(); !nodes.IsZero() {
		beside := r
		beside.Intent.AllowedMemoryNodes = nodes
		if change, err := f.placer.Revise(f.basis, beside); err == nil {
			return change.Grant, nil
		}
	}
	change, err := f.placer.Revise(f.basis, r)
	return change.Grant, err
}

// startingPoint is the old grant in the form from which Revise does what is wanted.
func (f *filling) startingPoint() *placement.Grant {
	start := admitted(&f.Request)
	for _, spec := range f.Request.Containers {
		was, held, had := f.before(spec.Name)
		ended := slices.Contains(f.Ended, spec.Name)
		if !had && !ended {
			continue
		}
		// A container's role may be learnt late, and is no reason to move it.
		was.Name = spec.Name
		was.Role = spec.Role
		held.Returned = ended || held.Returned && spec.Name != f.Starting
		if f.unplaced(&spec) || f.rehomes(&spec) {
			held.MemoryNodes = idset.Set{}
			held.Memory = nil
		}
		if had && (lacks(f.state.Policy(), &f.Request, &spec, &held) || !f.samePinning(&was, &spec)) {
			// Revise leaves alone a container whose request has not changed.
			was.Requests = nil
		}
		start.Request.Containers = append(start.Request.Containers, was)
		start.Containers = append(start.Containers, held)
	}
	return start
}

func (f *filling) samePinning(was, now *placement.Container) bool {
	policy := f.state.Policy()
	return policy.ExclusiveCPUs(&f.old.Request, was) == policy.ExclusiveCPUs(&f.Request, now) &&
		policy.PinsMemory(&f.old.Request, was) == policy.PinsMemory(&f.Request, now)
}

// restarts reports whether the starting container has a place in the old grant, and
// wants no other devices. A kubelet starts it with a size that it may never have got.
func (f *filling) restarts() bool {
	was, _, had := f.before(f.Starting)
	i := IndexOf(f.Request.Containers, f.Starting)
	if !had || i < 0 {
		return false
	}
	for resource, count := range f.Request.Containers[i].Requests {
		if resource.IsDevice() && count != was.Requests[resource] {
			return false
		}
	}
	return true
}

// before returns a container as the old grant has it.
func (f *filling) before(name string) (was placement.Container, held placement.ContainerGrant, had bool) {
	if f.old == nil || f.old.Index(name) < 0 {
		return was, held, false
	}
	i := f.old.Index(name)
	held = f.old.Containers[i]
	if held.Returned {
		// What it had may be another's by now.
		held = placement.ContainerGrant{Returned: true}
	}
	return f.old.Request.Containers[i], held, true
}
