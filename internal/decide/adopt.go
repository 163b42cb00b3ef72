package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// AdoptOptions says how far running containers may be disturbed, and believed.
type AdoptOptions struct {
	// MoveMemory lets a container that is given CPUs have other memory nodes.
	MoveMemory bool
	// Lost means that grants may be out of date, so containers are believed instead.
	Lost bool
}

// NeedsAdoption reports whether a listed pod runs a container that its grant does not cover.
func NeedsAdoption(s *placement.State, pod Observed, options AdoptOptions) bool {
	g := s.Grant(pod.Request.UID)
	return slices.ContainsFunc(pod.Request.Containers, func(spec placement.Container) bool {
		c := pod.running(spec.Name)
		if c == nil || g == nil {
			return c != nil
		}
		return g.Index(spec.Name) < 0 || options.Lost && outdated(s, g, pod.Request, &spec, c)
	})
}

// Adopt books pods with valid requests whose containers already run, and refuses
// none. It returns the grants that differ from the present ones.
//
// It first books, for all of them, what they can keep, so that filling the rest
// of one takes nothing that another is using.
func (d *Decider) Adopt(s *placement.State, pods []Observed, options AdoptOptions) ([]placement.Change, error) {
	trial := s.Clone()
	adoptions := make([]*adoption, len(pods))
	for i, pod := range pods {
		adoptions[i] = newAdoption(trial, pod, options)
	}
	if d.placement != Noop {
		for _, a := range adoptions {
			a.keep()
		}
		for _, a := range adoptions {
			a.keepDevices()
		}
		for _, a := range adoptions {
			a.fillRest(d)
		}
	}
	var changes []placement.Change
	for _, a := range adoptions {
		change := placement.Change{Pod: a.request.UID, Grant: a.whole(), Homes: seenHomes(s, a.pod)}
		if err := trial.Apply(change); err != nil {
			return nil, err
		}
		if !Same(change.Grant, a.old) {
			changes = append(changes, change)
		}
	}
	return changes, nil
}

// Improve returns the change that gives a pod more of what it is owed, or the zero Change.
func (d *Decider) Improve(s *placement.State, old *placement.Grant, pod Observed, options AdoptOptions) placement.Change {
	if d.placement == Noop || !Owed(s.Policy(), old) {
		return placement.Change{}
	}
	next, err := d.fillRunning(s, old, old.Request, pod, options)
	if err != nil || sameOutcome(old, next) {
		return placement.Change{}
	}
	return placement.Change{Pod: old.Request.UID, Grant: next}
}

// fillRunning is fill for a pod whose running containers keep their devices.
func (d *Decider) fillRunning(
	s *placement.State, old *placement.Grant, r placement.Request, pod Observed, options AdoptOptions,
) (*placement.Grant, error) {
	had := *old
	had.Request = fixDevices(old.Request, old, pod.Runs)
	order := Order{Request: fixDevices(r, old, pod.Runs), Fault: faultOf(old)}
	for _, spec := range r.Containers {
		if pod.Runs(spec.Name) && !options.MoveMemory {
			order.Running = append(order.Running, spec.Name)
		}
	}
	for _, spec := range pod.Ended(r.Containers) {
		order.Ended = append(order.Ended, spec.Name)
	}
	next, err := d.fill(s, &had, order)
	if err != nil {
		return nil, err
	}
	next.Request = r
	return next, nil
}

// outdated reports whether a running container differs from its grant.
func outdated(s *placement.State, g *placement.Grant, r *placement.Request, spec *placement.Container, c *Container) bool {
	i := g.Index(spec.Name)
	return !maps.Equal(spec.Requests, g.Request.Containers[i].Requests) ||
		hasExclusiveSize(s, r, spec, c.CPUs) && !c.CPUs.Equal(g.Containers[i].CPUs)
}

// hasExclusiveSize reports whether a cpuset is the size of a container's exclusive CPUs.
func hasExclusiveSize(s *placement.State, r *placement.Request, spec *placement.Container, cpus idset.Set) bool {
	due := s.Policy().ExclusiveCPUs(r, spec)
	if r.Intent.Cores == placement.RoundUpCores && due > 0 && cpus.Len() > due {
		return cpus.Len() < due+threadsPerCore(s) && wholeCores(s, cpus).Equal(cpus)
	}
	return due > 0 && cpus.Len() == due
}

func wholeCores(s *placement.State, cpus idset.Set) idset.Set {
	for _, core := range s.Machine().Cores {
		if core.Overlaps(cpus) {
			cpus = cpus.Union(core)
		}
	}
	return cpus
}

func threadsPerCore(s *placement.State) int {
	return slices.MaxFunc(s.Machine().Cores, func(a, b idset.Set) int { return a.Len() - b.Len() }).Len()
}
