package workload

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
)

// maxOrdered bounds the roles of an object in which some wait for others.
const maxOrdered = 1000

// dependsOn reads a JobSet's field of that name. It returns the positions of the earlier
// roles that have completed when this one starts, even those that it waits for only indirectly.
func dependsOn(e entry, earlier []podSet) (completed idset.Set) {
	for _, job := range e.entries(e.value, "dependsOn") {
		name, status := e.name(job, "name"), e.name(job, "status")
		e.fail(job.Wrap(suggest.OneOf("status", status, "Ready", "Complete")))
		if len(earlier) >= maxOrdered {
			e.fail(job.Errorf("there are more than the limit of %d jobs", maxOrdered))
			break
		}
		i := slices.IndexFunc(earlier, func(s podSet) bool { return s.role == name })
		if i < 0 {
			e.fail(job.Errorf("no job before this one is called %.80q", name))
			break
		}
		if completed = completed.Union(earlier[i].after); status == "Complete" {
			completed = completed.Union(idset.Of(i))
		}
	}
	return completed
}

// start is a set of pods to add, and those to remove just before.
type start struct {
	set     *podSet
	leaving []string
}

// startOrder frees a role's room only when all that have yet to start wait for it to complete,
// since any other may run beside it.
func startOrder(sets []podSet) []start {
	starts := make([]start, len(sets))
	for i := range sets {
		starts[i].set = &sets[i]
	}
	slices.SortStableFunc(starts, func(a, b start) int { return cmp.Compare(a.set.after.Len(), b.set.after.Len()) })
	awaited := make([]idset.Set, len(starts))
	for i, s := range slices.Backward(starts) {
		if awaited[i] = s.set.after; i+1 < len(starts) {
			awaited[i] = awaited[i].Intersect(awaited[i+1])
		}
	}
	for i := 1; i < len(starts); i++ {
		for done := range awaited[i].Minus(awaited[i-1]).All() {
			starts[i].leaving = append(starts[i].leaving, sets[done].names...)
		}
	}
	return starts
}
