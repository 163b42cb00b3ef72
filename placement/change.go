package placement

import (
	"errors"
	"fmt"
)

// Placer decides. Its methods change nothing, and give equal answers for equal
// states and arguments.
type Placer interface {
	// Place admits a whole pod or returns a *Refusal; any other error means that
	// the request is not valid. For a pod that already has a grant it returns
	// that grant. Apply the change even beside a refusal: it holds nothing for the
	// pod, but a half-admitted pod leaves its mark on the kubelet's memory account.
	Place(s *State, r Request) (Change, error)
	// Finish gives back what an init container no longer needs once it has ended.
	// It returns the zero Change when there is nothing to give back.
	Finish(s *State, pod PodUID, container string) Change
	// Release gives back all that a pod holds. It returns the zero Change for a
	// pod without a grant.
	Release(s *State, pod PodUID) Change
}

// Change is one step from a state to the next, and the unit that is stored.
// Applying it twice in a row is the same as applying it once.
type Change struct {
	// Pod, if set, is the pod whose grant becomes Grant; nil releases it.
	Pod   PodUID `json:"pod,omitempty"`
	Grant *Grant `json:"grant,omitempty"`
	// Memory is applied after the grant. Only the kubelet placement sets it.
	Memory []NodeMemory `json:"memory,omitempty"`
	// Homes replaces those of some pods, after the grant; nil removes one.
	Homes map[PodUID]*Home `json:"homes,omitempty"`
}

// IsZero reports whether the change does nothing.
func (c Change) IsZero() bool {
	return c.Pod == "" && c.Grant == nil && len(c.Memory) == 0 && len(c.Homes) == 0
}

// Check returns the error that Apply would, so that a change can be stored
// before it takes effect.
func (s *State) Check(change Change) error {
	g := change.Grant
	if g == nil || g == s.grants[change.Pod] {
		return nil
	}
	if err := s.checkGrant(change.Pod, g); err != nil {
		return fmt.Errorf("grant of pod %q: %w", g.Request.String(), err)
	}
	return nil
}

func (s *State) checkGrant(pod PodUID, g *Grant) error {
	switch {
	case pod == "" || g.Request.UID != pod:
		return fmt.Errorf("it is filed under UID %q", pod)
	case len(g.Containers) != len(g.Request.Containers):
		return errors.New("its containers are not its request's")
	}
	for i := range g.Containers {
		for _, block := range g.Containers[i].Memory {
			if err := block.validate(); err != nil {
				return err
			}
		}
	}
	cpus := g.CPUs()
	if old := s.grants[pod]; old != nil {
		cpus = cpus.Minus(old.CPUs())
	}
	if cpus.Overlaps(s.held) {
		return fmt.Errorf("another pod holds CPUs %s", cpus.Intersect(s.held))
	}
	var taken deviceKey
	g.eachDevice(func(key deviceKey) {
		if holder, held := s.devices.holders[key]; held && holder != pod && (taken.id == "" || key.id < taken.id) {
			taken = key
		}
	})
	if taken.id != "" {
		return fmt.Errorf("another pod holds device %q of %q", taken.id, taken.resource)
	}
	return nil
}

// Apply commits a change whole, or returns an error and changes nothing. Its
// cost does not depend on how much is held.
func (s *State) Apply(change Change) error {
	if err := s.Check(change); err != nil {
		return err
	}
	if change.Pod != "" {
		s.holders.byResource = nil
	}
	old := s.grants[change.Pod]
	if old != nil && old != change.Grant {
		delete(s.grants, change.Pod)
		s.held = s.held.Minus(old.CPUs())
		old.eachDevice(func(key deviceKey) { s.devices.setHolder(key, "") })
		s.bookMemory(old, -1)
		s.bookRequests(&old.Request, -1)
	}
	if g := change.Grant; g != nil && g != old {
		s.grants[change.Pod] = g
		s.held = s.held.Union(g.CPUs())
		g.eachDevice(func(key deviceKey) { s.devices.setHolder(key, change.Pod) })
		s.bookMemory(g, 1)
		s.bookRequests(&g.Request, 1)
	}
	for _, account := range change.Memory {
		s.setNodeMemory(account)
	}
	s.setHomes(change)
	return nil
}

// Snapshot returns changes that turn an empty state into this one.
func (s *State) Snapshot() []Change {
	changes := make([]Change, 0, len(s.grants)+1)
	for _, g := range s.Grants() {
		change := Change{Pod: g.Request.UID, Grant: g}
		if home := s.homes[change.Pod]; home != nil {
			change.Homes = map[PodUID]*Home{change.Pod: home}
		}
		changes = append(changes, change)
	}
	if accounts := s.nodeMemories(); len(accounts) > 0 {
		changes = append(changes, Change{Memory: accounts})
	}
	return changes
}
