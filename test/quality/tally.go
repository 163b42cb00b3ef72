package main

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// tally is how the workloads of a history fared in one cluster.
type tally struct {
	// These count workloads: refused those that a machine turned away at least once.
	arrivals, refused, split, splitCaches int
	// both counts those that were refused, and later split.
	both int
	// These are summed over the steps: the workloads that exist, and those without a running pod.
	wanted, down int
}

func (t *tally) add(other tally) {
	t.arrivals += other.arrivals
	t.refused += other.refused
	t.split += other.split
	t.both += other.both
	t.splitCaches += other.splitCaches
	t.wanted += other.wanted
	t.down += other.down
}

func (t *tally) String() string {
	return fmt.Sprintf("%d refused and %d split (%d either)", t.refused, t.split, t.refused+t.split-t.both)
}

// measure counts a pod that starts with less than it is due as split too.
func (t *tally) measure(s *placement.State, g *placement.Grant, p *pod) {
	if width(s, g) > p.leastWidth || decide.Owed(s.Policy(), g) {
		t.split++
		if p.refused {
			t.both++
		}
	}
	if slices.ContainsFunc(lasting(g), func(c *placement.ContainerGrant) bool { return spansMore(s.Machine().L3, c.CPUs) }) {
		t.splitCaches++
	}
}

func lasting(g *placement.Grant) (containers []*placement.ContainerGrant) {
	for i := range g.Containers {
		if g.Request.Containers[i].Role != placement.Init {
			containers = append(containers, &g.Containers[i])
		}
	}
	return containers
}

// width is the pod's under pod scope, and otherwise the sum of its containers'.
func width(s *placement.State, g *placement.Grant) (sum int) {
	var all idset.Set
	for _, c := range lasting(g) {
		nodes := decide.Nodes(s, c).Union(c.MemoryNodes)
		all = all.Union(nodes)
		sum += nodes.Len()
	}
	if s.Policy().Scope == placement.PodScope {
		return all.Len()
	}
	return sum
}

// spansMore reports whether the CPUs lie in more of the equal groups than they need to.
func spansMore(groups []idset.Set, cpus idset.Set) bool {
	spanned, size := 0, groups[0].Len()
	for _, group := range groups {
		if group.Overlaps(cpus) {
			spanned++
		}
	}
	return spanned > (cpus.Len()+size-1)/size
}
