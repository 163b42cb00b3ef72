package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/host/systemd"
	"github.com/berth/berth/placement"
)

// periodMicros is that of a quota, and the default of both the kernel and systemd.
const periodMicros = 100000

// usesPool reports whether a job runs in the shared pool, only or as well.
func usesPool(g *placement.Grant) bool {
	return g.Containers[0].CPUs.IsZero() || g.Containers[0].AlsoShared
}

// desiredCPUs returns those that a job should be bound to now, which may be none. Unlike
// a container, it never falls back on a part of the pool that it was not granted.
func desiredCPUs(s *placement.State, g *placement.Grant) idset.Set {
	want := decide.Joint.Desired(s, g, 0)
	allowed := g.Request.Intent.AllowedCPUs
	if !usesPool(g) || !allowed.IsZero() && !want.CPUs.Minus(want.Exclusive).SubsetOf(allowed) {
		return want.Exclusive
	}
	return want.CPUs
}

// limits returns what holds the job to its grant and to these CPUs, of what its cgroup can do.
func (j *Job) limits(s *placement.State, g *placement.Grant, cpus idset.Set) cgroup.Limits {
	limits := cgroup.Limits{CPUs: cpus, MemoryNodes: desiredMemoryNodes(s, g)}
	limits.HugePages = map[int64]cgroup.Limit{}
	for resource, amount := range g.Request.Containers[0].Requests {
		switch {
		case resource == placement.CPU && j.Cgroup.Has(cgroup.CPU):
			limitInPool(&limits, amount, &g.Containers[0])
		case resource == placement.Memory && j.Cgroup.Has(cgroup.Memory):
			limits.Memory = cgroup.AtMost(amount)
			if j.Cgroup.LimitsSwap() {
				limits.Swap = cgroup.AtMost(0)
			}
		case resource.PageBytes() > 0 && j.Cgroup.Has(cgroup.HugeTLB):
			limits.HugePages[resource.PageBytes()] = cgroup.AtMost(amount)
		}
	}
	return limits
}

// limitInPool weighs a job by the CPU that it asks of the shared pool. Only one
// without exclusive CPUs also gets a quota, which would stall those too.
func limitInPool(limits *cgroup.Limits, milliCPU int64, c *placement.ContainerGrant) {
	limits.Shares = uint64(max((milliCPU-1000*int64(c.CPUs.Len()))*1024/1000, cgroup.MinShares))
	limits.Weight = cgroup.CurveWeight(limits.Shares)
	limits.PeriodMicros = periodMicros
	limits.Quota = cgroup.Unlimited()
	if c.CPUs.IsZero() {
		// In whole percent of a CPU: the kernel takes no less, and systemd stores no finer.
		limits.Quota = cgroup.AtMost((milliCPU + 9) / 10 * periodMicros / 100)
	}
}

// limit writes limits to the job's cgroup, and reads them back.
func (j *Job) limit(ctx context.Context, limits cgroup.Limits) error {
	if j.Mode == ByScope {
		if err := systemd.LimitScope(ctx, j.Tag.scope(), &limits); err != nil {
			return err
		}
		// systemd does not manage hugetlb, and may not have got to the rest yet.
		hierarchy, err := cgroup.Mounted()
		if err != nil {
			return err
		}
		top := hierarchy.Top().Only(j.controllers()...)
		if err := errors.Join(top.HandDown(), j.Cgroup.Parent().HandDown()); err != nil {
			return err
		}
	}
	return j.Cgroup.Set(limits)
}

func (j *Job) controllers() []cgroup.Controller { return slices.Collect(maps.Keys(j.Cgroup.Dirs)) }

// bindHeld binds a process that has run nothing yet, and reads its CPUs back.
func (j *Job) bindHeld(pid int, cpus idset.Set) error {
	var err error
	if j.Mode == ByAffinity {
		err = proc.SetAffinity(pid, cpus)
	} else if err = j.addToCgroup(pid); err == nil {
		err = proc.Unpin(pid)
	}
	if err != nil {
		return err
	}
	got, err := proc.Affinity(pid)
	if err == nil && !got.Equal(cpus) {
		return fmt.Errorf("the kernel gives the job CPUs %s instead of %s", got, cpus)
	}
	return err
}

// addToCgroup moves a process into each of the job's cgroups that it is not in.
func (j *Job) addToCgroup(pid int) error {
	for _, c := range j.controllers() {
		group := j.Cgroup.Only(c)
		inside, err := group.Processes()
		if err == nil && !slices.Contains(inside, pid) {
			err = group.Add(pid)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drifted reports whether the kernel has to be told the job's grant again.
func (j *Job) drifted(want idset.Set) bool {
	if j.Stale || !j.Bound.Equal(want) {
		return true
	}
	if j.Isolate {
		if partition, err := j.Cgroup.Partition(); err == nil && partition.Invalid() {
			return true
		}
	}
	// On v1 a CPU that was offline for a moment is out of the cpuset for good.
	cpus, _, err := j.Cgroup.Cpuset()
	return err == nil && !want.IsZero() && !cpus.Equal(want)
}

// rebind holds a running job to other limits.
func (j *Job) rebind(ctx context.Context, limits cgroup.Limits) error {
	if limits.CPUs.IsZero() {
		return nil // The kernel has put the job wherever it could.
	}
	if j.Mode == ByAffinity {
		return j.moveThreads(limits.CPUs)
	}
	// Linux before 6.2 forgets each thread's own affinity when its cpuset changes.
	pinned := j.pinnedThreads()
	err := j.limit(ctx, limits)
	for tid, cpus := range pinned {
		if cpus.SubsetOf(limits.CPUs) {
			err = errors.Join(err, unlessGone(proc.SetAffinity(tid, cpus)))
		}
	}
	if err != nil || j.Cgroup.Version == cgroup.V2 {
		return err
	}
	// Fetch back the processes that v1 evicted from a cpuset without CPUs.
	cpuset := j.Cgroup.Only(cgroup.Cpuset)
	if inside, err := cpuset.Processes(); err != nil || len(inside) > 0 {
		return err
	}
	strays, err := j.Processes()
	for _, pid := range strays {
		err = errors.Join(err, unlessGone(cpuset.Add(pid)))
	}
	return err
}

// pinnedThreads returns the threads that keep to a part of the job's cpuset. One
// that cannot be read is left to the kernel.
func (j *Job) pinnedThreads() map[int]idset.Set {
	whole, _, _ := j.Cgroup.Cpuset()
	pids, _ := j.Cgroup.Processes()
	pinned := map[int]idset.Set{}
	for _, pid := range pids {
		for _, tid := range proc.Threads(pid) {
			cpus, err := proc.Affinity(tid)
			if err == nil && !cpus.IsZero() && cpus.SubsetOf(whole) && !cpus.Equal(whole) {
				pinned[tid] = cpus
			}
		}
	}
	return pinned
}

// moveThreads sets the affinity of the job's threads. One that has pinned itself
// to a part of the old CPUs stays there, if the job keeps that part.
func (j *Job) moveThreads(cpus idset.Set) error {
	// An affinity reads as its online CPUs, of which there may be none.
	whole := j.Bound
	if online, err := proc.OnlineCPUs(); err == nil {
		whole = whole.Intersect(online)
	}
	// A second pass catches what was born to a thread before that was moved.
	var errs error
	for range 2 {
		pids, err := j.Processes()
		errs = errors.Join(errs, err)
		for _, pid := range pids {
			for _, tid := range proc.Threads(pid) {
				now, err := proc.Affinity(tid)
				if err == nil && (now.IsZero() || now.Equal(whole) || !now.SubsetOf(cpus)) {
					err = proc.SetAffinity(tid, cpus)
				}
				errs = errors.Join(errs, unlessGone(err))
			}
		}
	}
	return errs
}

// unbind lets the processes of a job run on like any others, on the given CPUs.
func (j *Job) unbind(cpus idset.Set) error {
	if j.Mode == ByAffinity {
		err := j.moveThreads(cpus)
		pids, _ := j.Processes() // moveThreads has reported any failure to list them.
		for _, pid := range pids {
			err = errors.Join(err, unlessGone(stamp(pid, 0)))
		}
		return err
	}
	// They leave a scope too, as the kernel does not lift a cpuset that has processes.
	origin := j.Origin
	if !origin.Exists() {
		// On v2 only the root can both hand controllers down and have processes.
		origin = j.Cgroup.Parent()
		for origin.Version == cgroup.V2 && origin.Parent().Exists() {
			origin = origin.Parent()
		}
	}
	// Processes that fork meanwhile leave children behind for the next round.
	const maxRounds = 16
	for range maxRounds {
		pids, err := j.Cgroup.Processes()
		if err != nil || len(pids) == 0 {
			return err
		}
		for _, pid := range pids {
			if err := unlessGone(origin.Add(pid)); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("processes keep appearing in %s", j.Cgroup)
}

// tearDown undoes all that was done to the host for a job without processes.
func (j *Job) tearDown() error {
	if j.Realm.Boot != proc.Here().Boot {
		return nil
	}
	if j.Isolate {
		if err := j.endIsolation(); err != nil {
			return err
		}
	}
	if j.Mode != ByCgroup {
		return nil
	}
	// A process that is listed no more may need a moment to leave.
	for pause := time.Millisecond; ; pause *= 2 {
		if err := j.Cgroup.Remove(); !errors.Is(err, syscall.EBUSY) || pause > 100*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}

func unlessGone(err error) error {
	if proc.Gone(err) {
		return nil
	}
	return err
}
