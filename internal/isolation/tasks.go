package isolation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/proc"
)

// task is a thread.
type task struct {
	proc.ID
	name string
	// process is its own, and creator the thread that it most likely came from.
	process, creator int
	kernel           bool
}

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
	explains := func(original, setting idset.Set) bool {
		return c.explains(c.Tasks.Applied, original, setting) || c.partlyReturned(original, setting)
	}
	if !known.CPUs.IsZero() && known.Start == t.Start {
		// The kernel may have reset the affinity as a partition came or went.
		if explains(known.CPUs, now) || c.alike(known.CPUs, now) || explains(c.cpus, now) || c.alike(c.cpus, now) {
			return known.CPUs, true
		}
		return now, true
	}
	for _, inherited := range []idset.Set{c.Tasks.Originals[t.creator].CPUs, c.Usual} {
		if !inherited.IsZero() && explains(inherited, now) {
			return inherited, true
		}
	}
	for owner, cpus := range c.Tasks.Claims {
		if owner != c.claim.Owner && now.SubsetOf(cpus) {
			return idset.Set{}, false
		}
	}
	return now, true
}

// partlyReturned reports whether an affinity lacks only some of the isolated CPUs.
// The kernel gives those of a partition back once systemd has removed its scope.
func (c *change) partlyReturned(original, now idset.Set) bool {
	return now.Intersect(c.Steady).SubsetOf(original) && slices.ContainsFunc(c.Tasks.Applied, func(isolated idset.Set) bool {
		rest := original.Intersect(c.Steady).Minus(isolated)
		return !rest.IsZero() && rest.SubsetOf(now)
	})
}

func (c *change) moveTasks(tasks []task) error {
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
	original := c.Tasks.Originals[t.PID].CPUs
	want := c.narrowed(original, c.Tasks.isolated())
	now, err := c.affinity(t.PID)
	if err == nil && !c.same(now, want) {
		if err = c.place(t.PID, want, want.Equal(original)); err == nil {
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

// place sets an affinity. A task that first had its whole cpuset follows that again.
func (c *change) place(tid int, cpus idset.Set, original bool) error {
	if original && c.unpin(tid) == nil {
		if now, err := c.affinity(tid); err != nil || c.alike(now, cpus) {
			return err
		}
	}
	return c.setAffinity(tid, cpus)
}
