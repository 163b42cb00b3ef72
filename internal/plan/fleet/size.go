package fleet

import (
	"slices"

	"github.com/berth/berth/placement"
)

// Size says how many machines the pods need.
type Size struct {
	// Used counts the machines that have had a pod beside their DaemonSets.
	Used int
	// Needed is Used and Add together.
	Needed int
	// LowerBound is what no packing can beat. It is 0 for a fleet of several kinds.
	LowerBound int
	Add        []More
	// Hopeless counts the pods for which no machine would help.
	Hopeless int
}

// More is machines that the fleet lacks.
type More struct {
	Kind  string `json:"like"`
	Count int    `json:"count"`
}

func (f *Fleet) count(r *placement.Request, sign int64) {
	for _, resource := range append(r.AppendResources(nil), placement.Pods) {
		// The cap keeps the sum inside an int64, and a lower bound stays one.
		f.demand[resource] += sign * min(r.Effective(resource), 1<<44)
		f.peak[resource] = max(f.peak[resource], f.demand[resource])
	}
}

// Size returns the figures for the events so far.
func (f *Fleet) Size() Size {
	size := Size{Hopeless: f.hopeless}
	for _, m := range f.machines {
		if !m.used {
			continue
		}
		if size.Needed++; !m.spare {
			size.Used++
			continue
		}
		i := slices.IndexFunc(size.Add, func(more More) bool { return more.Kind == m.Kind.Name })
		if i < 0 {
			i, size.Add = len(size.Add), append(size.Add, More{Kind: m.Kind.Name})
		}
		size.Add[i].Count++
	}
	for resource, peak := range f.peak {
		fresh := f.kinds[0].Fresh
		if each := fresh.Allocatable(resource) - fresh.Requested(resource); each > 0 && len(f.kinds) == 1 {
			size.LowerBound = max(size.LowerBound, int((peak+each-1)/each))
		}
	}
	return size
}
