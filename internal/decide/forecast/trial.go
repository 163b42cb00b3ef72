package forecast

import (
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// spareAdmissions bounds a trial, beyond one admission for each pod. It suffices for
// every order of four different pods.
const spareAdmissions = 64

// step is something that gives room back, at a time that is not known.
type step struct {
	pod  placement.PodUID
	kind stepKind
}

type stepKind uint8

const (
	leave stepKind = iota
	// start ends the pod's init containers.
	start
)

func (st step) take(p *decide.Predictor, s *placement.State) {
	if st.kind == leave {
		Leave(p, s, st.pod)
	} else {
		Start(p, s, st.pod)
	}
}

// Lists reports whether a state has a pod's grant, or the devices that a kubelet has given it.
func Lists(s *placement.State, pod placement.PodUID) bool {
	return s.Grant(pod) != nil || s.Grant(pod+decide.DevicesSuffix) != nil
}

// Leave frees all that a pod holds, and the devices that a kubelet has given it.
func Leave(p *decide.Predictor, s *placement.State, pod placement.PodUID) {
	// Giving back cannot fail.
	_ = s.Apply(p.Release(s, pod))
	_ = s.Apply(p.Release(s, pod+decide.DevicesSuffix))
}

// Start ends the init containers of a pod, if it has a grant.
func Start(p *decide.Predictor, s *placement.State, pod placement.PodUID) {
	if g := s.Grant(pod); g != nil {
		_ = decide.EndInits(s, p, g) // Giving back cannot fail.
	}
}

type finding uint8

const (
	admitted finding = iota
	refused
	cutShort
)

// trial goes through the ways in which things can happen on a machine.
type trial struct {
	predictor  *decide.Predictor
	admissions int
}

func newTrial(p *decide.Predictor, pods int) *trial { return &trial{p, spareAdmissions + pods} }

// run tries each of the coming pods next, and each step from a position on. Steps with no
// arrival between them are taken in one order only.
func (t *trial) run(s *placement.State, coming []*Pod, steps []step, from int) finding {
	for i, pod := range coming {
		stays := func(p *Pod) bool { return !slices.Contains(steps, step{p.Request.UID, leave}) }
		if stays(pod) && slices.ContainsFunc(coming[:i], func(twin *Pod) bool { return twin.Shape == pod.Shape && stays(twin) }) {
			continue
		}
		if found := t.arrive(s, pod, slices.Concat(coming[:i], coming[i+1:]), steps); found != admitted {
			return found
		}
	}
	for i := from; i < len(steps); i++ {
		if pod := steps[i].pod; !decide.HoldsAny(s.Grant(pod)) && s.Grant(pod+decide.DevicesSuffix) == nil {
			continue
		}
		next := s.Clone()
		steps[i].take(t.predictor, next)
		if found := t.run(next, coming, slices.Concat(steps[:i], steps[i+1:]), i); found != admitted {
			return found
		}
	}
	return admitted
}

func (t *trial) arrive(s *placement.State, pod *Pod, later []*Pod, steps []step) finding {
	if t.admissions <= 0 {
		return cutShort
	}
	for change, err := range t.predictor.Outcomes(s, pod.Order) {
		if err != nil {
			return refused
		}
		if t.admissions--; t.admissions < 0 {
			return cutShort
		}
		if len(later) == 0 {
			continue
		}
		next, then := s.Clone(), steps
		if next.Apply(change) != nil {
			return refused
		}
		if t.returnsAny(next, change.Grant) {
			then = append(slices.Clip(steps), step{change.Pod, start})
		}
		if found := t.run(next, later, then, 0); found != admitted {
			return found
		}
	}
	return admitted
}

// returnsAny reports whether the end of its init containers changes a grant, which may be nil.
func (t *trial) returnsAny(s *placement.State, g *placement.Grant) bool {
	return g != nil && slices.ContainsFunc(g.Request.Containers, func(c placement.Container) bool {
		return !t.predictor.Finish(s, g.Request.UID, c.Name).IsZero()
	})
}
