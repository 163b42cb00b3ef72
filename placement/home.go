package placement

import "iter"

// HomeWish says whether a pod without exclusive CPUs wants a Home. Unset, it follows Policy.Homes.
type HomeWish string

// The wishes.
const (
	HomeNode HomeWish = "node"
	HomeNone HomeWish = "none"
)

// HomeWishes lists the valid wishes.
func HomeWishes() []HomeWish { return []HomeWish{HomeNode, HomeNone} }

// Home is the node on whose part of the shared pool a pod runs. It is no part of
// the grant, as it holds nothing: no Placer reads it, so it never causes a refusal.
type Home struct {
	Node int `json:"node"`
	// Widened gives the pod the whole pool for as long as the node has no room for it.
	Widened bool `json:"widened,omitempty"`
	// MemoryBound keeps its memory to the node. Otherwise the kernel takes that from
	// the node of the running CPU first, and then from any.
	MemoryBound bool `json:"memoryBound,omitempty"`
	// Fixed means that it has devices or pinned memory there, and so does not move.
	Fixed bool `json:"fixed,omitempty"`
}

// Home returns a pod's home, which must not be changed, or nil.
func (s *State) Home(pod PodUID) *Home { return s.homes[pod] }

// HasHomes reports whether any pod has a home.
func (s *State) HasHomes() bool { return len(s.homes) > 0 }

// Homes yields the grant and the home of each pod that has one, in no order.
func (s *State) Homes() iter.Seq2[*Grant, *Home] {
	return func(yield func(*Grant, *Home) bool) {
		for pod, home := range s.homes {
			if !yield(s.grants[pod], home) {
				return
			}
		}
	}
}

// setHomes follows the grants of a change. A home ends with its pod's grant.
func (s *State) setHomes(change Change) {
	if s.grants[change.Pod] == nil {
		delete(s.homes, change.Pod)
	}
	for pod, home := range change.Homes {
		switch {
		case home == nil || s.grants[pod] == nil:
			delete(s.homes, pod)
		case s.homes == nil:
			s.homes = map[PodUID]*Home{pod: home}
		default:
			s.homes[pod] = home
		}
	}
}
