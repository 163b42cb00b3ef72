package isolation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
)

// task is a thread.
type task struct {
	proc.ID
	name string
	// process is its own, and creator the thread that it most likely came from.
	process, creator int
	kernel           bool
	// cpuset is the CPUs that its cgroup allows.
	cpuset idset.Set
}

// unpinned is the original affinity of a task that has its whole cpuset, and
// should go on having it when that changes.
var unpinned = idset.Range(0, idset.Limit-1)

// maxSweeps bounds the chase after tasks that were born during a sweep.
const maxSweeps = 4

// recordTasks notes the original affinity of each task that is to be moved, and
// returns those tasks.
func (c *change) recordTasks() ([]task, error) {
	if len(c.Tasks.Claims) == 0 {
		return nil, nil
	}
	tasks, err := c.tasks()
	if err != nil {
		return nil, err
	}
	// Creators come first, so that their children can be told by them.
	slices.SortFunc(tasks, func(a, b task) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID)) })
	known := c.Tasks.Originals
	c.Tasks.Originals = make(map[int]taskRecord, len(tasks))
	var moving []task
	for _, t := range tasks {
		now, err := c.affinity(t.PID)
		if err != nil || slices.Contains(c.claim.Spare, t.process) {
			continue
		}
		if original, ok := c.originalOf(t, now, known[t.PID]); ok {
			c.Tasks.Originals[t.PID] = taskRecord{t.Start, original}
			moving = append(moving, t)
		}
	}
	return moving, nil
}

// originalOf returns the affinity that a task would have without isolation, or
// false for one that has come onto isolated CPUs since: that is their owner's.
func (c *change) originalOf(t task, now idset.Set, known taskRecord) (idset.Set, bool) {
	// The kernel may also have reset the affinity, as a partition came or went.
	free := c.same(t.cpuset, now) || c.couldHaveLeft(t, unpinned, now)
	if !known.CPUs.IsZero() && known.Start == t.Start {
		if free || c.couldHaveLeft(t, known.CPUs, now) || c.alike(known.CPUs.Intersect(t.cpuset), now) {
			return known.CPUs, true
		}
		return now, true
	}
	inherited := c.Tasks.Originals[t.creator].CPUs
	switch {
	case !inherited.IsZero() && (c.couldHaveLeft(t, inherited, now) || free && c.moving):
		return inherited, true
	case !c.Steady.SubsetOf(c.Usual) && c.couldHaveLeft(t, c.Usual, now):
		return c.Usual, true
	case free:
		return unpinned, true
	}
	for owner, cpus := range c.Tasks.Claims {
		if owner != c.claim.Owner && now.SubsetOf(cpus) {
			return idset.Set{}, false
		}
	}
	return now, true
}

// couldHaveLeft reports whether isolation accounts for a task's going from one
// affinity to another. It may lack only some of the isolated CPUs: the kernel gives
// those of a partition back as soon as systemd has removed its scope.
func (c *change) couldHaveLeft(t task, original, now idset.Set) bool {
	return slices.ContainsFunc(c.Tasks.Applied, func(isolated idset.Set) bool {
		left := c.narrowed(original, isolated).Intersect(t.cpuset)
		steady := left.Intersect(c.Steady)
		return c.same(left, now) || !steady.IsZero() && steady.SubsetOf(now) && now.Intersect(c.Steady).SubsetOf(original.Union(left))
	})
}

func (c *change) moveTasks(tasks []task) error {
	c.moving = true
	done := map[proc.ID]bool{}
	for range maxSweeps {
		moved := c.report.MovedTasks
		for _, t := range tasks {
			if !done[t.ID] {
				done[t.ID] = true
				c.moveTask(t)
			}
		}
		if c.report.MovedTasks == moved {
			break
		}
		var err error
		if tasks, err = c.recordTasks(); err != nil {
			return err
		}
		if err := c.store(c.record); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) moveTask(t task) {
	original, isolated := c.Tasks.Originals[t.PID].CPUs, c.Tasks.isolated()
	want := c.narrowed(original, isolated)
	// A mask that we narrowed may hide behind a cpuset, and show when that grows.
	regains := slices.ContainsFunc(c.Tasks.Applied, func(before idset.Set) bool { return before.Minus(isolated).Overlaps(original) })
	now, err := c.affinity(t.PID)
	if misplaced := !c.same(now, want.Intersect(t.cpuset)); err == nil && (misplaced || regains) {
		if err = c.setAffinity(t.PID, want); err == nil && misplaced {
			c.report.MovedTasks++
		}
	}
	switch {
	case err == nil || proc.Gone(err) || !now.Overlaps(c.claim.CPUs):
	case t.kernel:
		c.report.KernelThreads++
	default:
		c.report.StuckTasks = append(c.report.StuckTasks, fmt.Sprintf("%s (%d)", t.name, t.PID))
	}
}
