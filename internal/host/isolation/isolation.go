// Package isolation keeps the rest of the host off some CPUs: other tasks,
// interrupts and unbound kernel work. It puts them back afterwards.
//
// What each had before is recorded ahead of any change. Its setting is always
// worked out as that original less all the CPUs that are isolated now, so claims
// may overlap in time and end in any order, and any process can finish what a
// killed one began. The record belongs to the host, not to a ledger, and lies in
// /run, since a reboot undoes everything.
package isolation

import (
	"errors"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
)

// Claim is one owner's wish to have CPUs to itself.
type Claim struct {
	Owner string
	// CPUs is empty to end the claim.
	CPUs idset.Set
	// SteeringOnly moves interrupts and kernel work, and leaves the tasks and their record
	// alone. It may thus come from a container that does not see the host's tasks.
	SteeringOnly bool
	// Spare lists the owner's own processes.
	Spare []int
	// Meanwhile, if set, runs after the recording and before the moving. It is
	// the place to change a cpuset partition, at which Linux before 6.2 forgets
	// every task's affinity.
	Meanwhile func() error
}

// Report says what a claim did.
type Report struct {
	MovedTasks, MovedInterrupts int
	// KernelThreads counts those that the kernel ties to the claimed CPUs.
	KernelThreads int
	// StuckTasks and StuckInterrupts name what else is still on them.
	StuckTasks, StuckInterrupts []string
}

// Apply makes, changes or ends a claim. Doing so twice changes nothing more.
func Apply(claim Claim) (Report, error) {
	unlock, err := lockRecord()
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	return apply(claim, kernel{})
}

// Owners returns who has a claim, or an unfinished change to one.
func Owners() ([]string, error) {
	r, err := kernel{}.load()
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(r.Steering.Claims)), nil
}

// host is what isolation needs of the kernel.
type host interface {
	load() (*record, error)
	store(*record) error
	online() (idset.Set, error)
	// seesAllTasks is false in a PID namespace other than the first.
	seesAllTasks() bool
	tasks() ([]task, error)
	affinity(tid int) (idset.Set, error)
	setAffinity(tid int, cpus idset.Set) error
	steeringFiles() []string
	readSteering(file string) (idset.Set, error)
	writeSteering(file string, cpus idset.Set) error
}

// change takes the host from the CPUs that were isolated to those that will be.
type change struct {
	host
	*record
	claim Claim
	// cpus are those that are online.
	cpus idset.Set
	// moving is set once tasks are being moved.
	moving bool
	report Report
}

// A container would take the host's tasks for ended, and drop the record of their affinities.
var errOutOfSight = errors.New("the host's tasks have been moved, and this PID namespace does not show them; run the command on the host")

func apply(claim Claim, h host) (Report, error) {
	r, err := h.load()
	if err != nil {
		return Report{}, err
	}
	if !claim.SteeringOnly {
		if !r.Contained && len(r.Tasks.Claims) > 0 && !h.seesAllTasks() {
			return Report{}, errOutOfSight
		}
		r.Contained = !h.seesAllTasks()
	}
	c := &change{host: h, record: r, claim: claim}
	if c.cpus, err = h.online(); err != nil {
		return Report{}, err
	}
	if r.Usual.IsZero() && (!claim.SteeringOnly || h.seesAllTasks()) {
		r.Usual, _ = h.affinity(1) // narrowed copes without it.
	}
	if r.Steady = r.Steady.Intersect(c.cpus); r.Steady.IsZero() {
		r.Steady = c.cpus
	}
	r.Steering.begin(claim)
	c.recordSteering()
	r.Steering.Applied = append(r.Steering.Applied, r.Steering.isolated())
	var tasks []task
	if !claim.SteeringOnly {
		r.Tasks.begin(claim)
		if tasks, err = c.recordTasks(); err != nil {
			return Report{}, err
		}
		r.Tasks.Applied = append(r.Tasks.Applied, r.Tasks.isolated())
	}
	if err := h.store(r); err != nil {
		return Report{}, err
	}
	var meanwhileErr error
	if claim.Meanwhile != nil {
		meanwhileErr = claim.Meanwhile()
	}
	c.steer()
	if !claim.SteeringOnly {
		if err := c.moveTasks(tasks); err != nil {
			return c.report, err
		}
		r.Tasks.finish(claim.Owner)
	}
	r.Steering.finish(claim.Owner)
	return c.report, errors.Join(meanwhileErr, h.store(r))
}

// narrowed returns where something belongs that first had these CPUs. What had
// only isolated ones goes to all the others.
func (c *change) narrowed(original, isolated idset.Set) idset.Set {
	if !original.Overlaps(isolated) {
		return original
	}
	if rest := original.Minus(isolated); rest.Overlaps(c.cpus) {
		return rest
	}
	if rest := c.Usual.Minus(isolated); rest.Overlaps(c.cpus) {
		return rest
	}
	return c.cpus.Minus(isolated)
}

// explains reports whether a setting is what we made of an original.
func (c *change) explains(applied []idset.Set, original, setting idset.Set) bool {
	return slices.ContainsFunc(applied, func(isolated idset.Set) bool {
		// One that had only isolated CPUs may have been moved before Usual was known.
		return c.alike(c.narrowed(original, isolated), setting) || original.SubsetOf(isolated) && c.alike(c.cpus.Minus(isolated), setting)
	})
}

// alike overlooks CPUs that have been offline, which the kernel may have dropped from a mask.
func (c *change) alike(a, b idset.Set) bool {
	return c.same(a, b) || a.Overlaps(c.Steady) && a.Intersect(c.Steady).Equal(b.Intersect(c.Steady))
}

func (c *change) same(a, b idset.Set) bool { return a.Intersect(c.cpus).Equal(b.Intersect(c.cpus)) }
