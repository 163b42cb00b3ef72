package cluster

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/berth/berth/internal/decide/fewest"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

const (
	// searchWork bounds a search. To look at a set costs 1, and to plan a pod planWork.
	searchWork, planWork = 8_000_000, 32
	// mostHomes is how many machines are kept for a pod. With as many as there are moves, one is always untouched.
	mostHomes = 12
)

// search tries the sets of pods on every site, the smallest first.
type search struct {
	*Cluster
	arrival *Arrival
	// emptiest has the machines in the order in which pods are offered to them.
	emptiest []*Machine
	homes    map[homeless][]*Machine
	work     int
	// worst is the grade that the pod must reach, and picky is set once that alone has ruled out a place.
	worst grade
	picky atomic.Bool
}

type homeless struct {
	kindOfArrival
	grade grade
}

// way is a set that was seen to work.
type way struct {
	placed Placed
	moves  []Move
	cost   cost
}

func newSearch(c *Cluster, a *Arrival, worst grade) *search {
	s := &search{Cluster: c, arrival: a, emptiest: slices.Clone(c.Machines), homes: map[homeless][]*Machine{}, work: searchWork, worst: worst}
	slices.SortStableFunc(s.emptiest, func(a, b *Machine) int { return cmp.Compare(a.load(), b.load()) })
	return s
}

// takes judges a verdict on the pod that needs room.
func (s *search) takes(v verdict) bool {
	if v.reason == "" && v.grade > s.worst {
		s.picky.Store(true)
	}
	return v.reason == "" && v.grade <= s.worst
}

func (s *search) run(sites []*site) (found *way, proven bool) {
	for size := 1; len(sites) > 0; size++ {
		for i, at := range sites {
			s.progress("machines, with "+phrase.Count(size, "move"), i, len(sites))
			// A pod that holds nothing helps only beside holders that would do but for the totals.
			items := at.movable
			if !at.promising {
				items = items[:at.holders]
			}
			complete := fewest.EachSubset(items, size, func(set []*mover) bool {
				if (found == nil || costOf(set...).compare(found.cost) < 0) && allowed(set) && s.mayBeEnough(at, set) {
					found = cmp.Or(s.try(at, set), found)
				}
				s.work--
				return s.work > 0
			})
			if !complete && found == nil {
				found = s.greedy(sites)
				return found, found != nil && len(found.moves) <= size
			} else if !complete {
				break
			}
		}
		if found != nil {
			return found, true
		}
		sites = slices.DeleteFunc(sites, func(at *site) bool { return len(at.movable) <= size })
	}
	return nil, true
}

// greedy is for when the work is spent. It gets as much again.
func (s *search) greedy(sites []*site) (found *way) {
	s.work = searchWork
	for _, at := range sites {
		items := slices.DeleteFunc(slices.Clone(at.movable), func(p *mover) bool { return len(s.homesOf(at, p)) == 0 })
		slices.SortStableFunc(items, func(a, b *mover) int { return cmp.Compare(costOf(b).cpu, costOf(a).cpu) })
		set, _ := fewest.Search[*mover]{Items: items, Allowed: allowed, Enough: func(set []*mover) bool {
			_, _, admitted := s.admit(at.Machine, at.State, set)
			return admitted
		}}.Find()
		if len(set) > 0 && (found == nil || len(set) < len(found.moves)) {
			found = cmp.Or(s.try(at, set), found)
		}
		if s.work <= 0 {
			break
		}
	}
	return found
}

func (s *search) mayBeEnough(at *site, set []*mover) bool {
	var key []byte
	holders := set
	for i, p := range set {
		if !p.holds {
			holders = set[:i]
			break
		}
		key = binary.AppendUvarint(key, uint64(p.index))
	}
	suffices, known := at.suffices[string(key)]
	if !known {
		_, _, suffices = s.admit(at.Machine, at.bare, holders)
		at.suffices[string(key)], at.promising = suffices, at.promising || suffices
	}
	return suffices && !slices.ContainsFunc([]placement.Resource{placement.CPU, placement.Memory}, func(resource placement.Resource) bool {
		free := at.allocatable[resource] - at.State.Requested(resource)
		for _, p := range set {
			free += p.request.Effective(resource)
		}
		return max(free, 0) < s.arrival.request.Effective(resource)
	})
}

// admit returns the state with the pod in place of some others.
func (s *search) admit(m *Machine, from *placement.State, set []*mover) (next *placement.State, placed func() Placed, admitted bool) {
	next = from.Clone()
	for _, p := range set {
		m.release(next, p.uid())
	}
	placed, admitted = s.arrive(m, next, s.arrival, s.worst)
	return next, placed, admitted
}

// arrive changes a state if the machine takes the pod, at a grade or better.
func (s *search) arrive(m *Machine, state *placement.State, a *Arrival, worst grade) (placed func() Placed, admitted bool) {
	s.work -= planWork
	v, change := m.offer(state, a)
	if a == s.arrival && !s.takes(v) || v.reason != "" || v.grade > worst || replay.Start(state, m.terse, change) != nil {
		return nil, false
	}
	return func() Placed { return m.placed(change.Grant, v.grade) }, true
}

// try plans the whole change, and returns nil unless every pod has a place.
func (s *search) try(at *site, set []*mover) *way {
	state, placed, admitted := s.admit(at.Machine, at.State, set)
	if !admitted {
		return nil
	}
	scarcest := slices.Clone(set)
	for _, p := range set {
		if len(s.homesOf(at, p)) > 0 {
			continue
		}
		if _, stays := s.arrive(at.Machine, state.Clone(), p.again, p.grade); !stays {
			return nil
		}
	}
	slices.SortStableFunc(scarcest, func(a, b *mover) int { return cmp.Compare(len(a.homes), len(b.homes)) })
	moves, housed := s.house(at, scarcest, len(set), []visited{{at.Machine, state}})
	if !housed {
		return nil
	}
	return &way{placed(), moves, costOf(set...)}
}

// homesOf returns some of the other machines that would take a pod now, no worse than it lies.
func (s *search) homesOf(at *site, p *mover) []*Machine {
	if p.again != nil {
		return p.homes
	}
	p.again, p.grade = p.Again(), at.gradeOf(p.Pod, at.State.Grant(p.uid()))
	key := homeless{p.again.kind(), p.grade}
	homes, known := s.homes[key]
	for i := 0; !known && i < len(s.emptiest) && len(homes) <= mostHomes; i++ {
		m := s.emptiest[i]
		if s.work--; p.again.rules.Bar(m.Node) == nil && m.judge(p.again).reason == "" && m.judge(p.again).grade <= p.grade {
			homes = append(homes, m)
		}
	}
	s.homes[key] = homes
	p.homes = slices.DeleteFunc(slices.Clone(homes), func(m *Machine) bool { return m == at.Machine })
	return p.homes
}

// visited is a machine as a plan has left it so far.
type visited struct {
	*Machine
	state *placement.State
}

// house finds a place for each pod that is left of a set of some size. Those with few homes are
// tried in every order, as where one lies decides what is left for the next.
func (s *search) house(at *site, left []*mover, size int, changed []visited) ([]Move, bool) {
	for i, p := range left {
		if i > 0 && len(p.homes) >= size || s.work <= -searchWork {
			break
		}
		// Back to its own machine comes last, as there the pod would race the one that needs the room.
		choices := slices.Clone(p.homes[:min(len(p.homes), size)])
		for _, other := range slices.Backward(changed) {
			if !slices.Contains(choices, other.Machine) && p.again.rules.Bar(other.Node) == nil {
				choices = append(choices, other.Machine)
			}
		}
		for _, m := range choices {
			state := m.State
			for _, other := range changed {
				if other.Machine == m {
					state = other.state
				}
			}
			state = state.Clone()
			placed, admitted := s.arrive(m, state, p.again, p.grade)
			if !admitted {
				continue
			}
			if moves, housed := s.house(at, slices.Concat(left[:i], left[i+1:]), size, append(slices.Clip(changed), visited{m, state})); housed {
				return slices.Insert(moves, 0, Move{placed(), p.UID, at.Name, p.unweighed(), p.Pod}), true
			}
		}
	}
	return nil, len(left) == 0
}
