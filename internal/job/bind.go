package job

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/internal/host/systemd"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
)

// periodMicros is that of a quota, and the default of both the kernel and systemd.
const periodMicros = 100000

// usesPool reports whether a job runs in the shared pool, only or as well.
func usesPool(g *placement.Grant) bool {
	return g.Containers[0].CPUs.IsZero() || g.Containers[0].AlsoShared
}

// sharedCPUs returns the part of the shared pool that a job may use.
func sharedCPUs(s *placement.State, g *placement.Grant) idset.Set {
	if !usesPool(g) {
		return idset.Set{}
	}
	pool := s.SharedCPUs().Minus(s.Machine().Isolated)
	if allowed := g.Request.Intent.AllowedCPUs; !allowed.IsZero() {
		pool = pool.Intersect(allowed)
	}
	return pool
}

// runnableCPUs returns the CPUs that a job should be bound to now.
func runnableCPUs(s *placement.State, g *placement.Grant) idset.Set {
	return g.Containers[0].CPUs.Intersect(s.Machine().CPUs).Union(sharedCPUs(s, g))
}

// limits returns what holds the job to its grant, of what its cgroup can do.
func (j *Job) limits(s *placement.State, g *placement.Grant) cgroup.Limits {
	limits := cgroup.Limits{CPUs: runnableCPUs(s, g), MemoryNodes: g.Containers[0].MemoryNodes}
	if limits.MemoryNodes.IsZero() {
		limits.MemoryNodes = g.Request.Intent.AllowedMemoryNodes
	}
	limits.HugePages = map[int64]cgroup.Limit{}
	for resource, amount := range g.Request.Containers[0].Requests {
		switch {
		case resource == placement.CPU && j.Cgroup.Has(cgroup.CPU):
			limitInPool(&limits, amount, &g.Containers[0])
		case resource == placement.Memory && j.Cgroup.Has(cgroup.Memory):
			if limits.Memory = cgroup.AtMost(amount); j.Cgroup.LimitsSwap() {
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
	if limits.Quota, limits.PeriodMicros = cgroup.Unlimited(), periodMicros; c.CPUs.IsZero() {
		// In whole percent of a CPU: the kernel takes no less, and systemd stores no finer.
		limits.Quota = cgroup.AtMost((milliCPU + 9) / 10 * periodMicros / 100)
	}
}

// limit writes limits to the job's cgroup, and reads them back.
func (j *Job) limit(limits cgroup.Limits) error {
	if j.Mode == ByScope {
		if err := systemd.LimitScope(context.Background(), j.Tag.scope(), &limits); err != nil {
			return err
		}
		// systemd does not manage hugetlb, and may not have got to the rest yet.
		hierarchy, err := cgroup.Mounted()
		if err != nil {
			return err
		}
		if err := errors.Join(hierarchy.Top().Only(j.controllers()...).HandDown(), j.Cgroup.Parent().HandDown()); err != nil {
			return err
		}
	}
	return j.Cgroup.Set(limits)
}

func (j *Job) controllers() []cgroup.Controller {
	var controllers []cgroup.Controller
	for c := range j.Cgroup.Dirs {
		controllers = append(controllers, c)
	}
	return controllers
}

// bindHeld binds a process that has run nothing yet, and reads its CPUs back.
func (j *Job) bindHeld(pid int, cpus idset.Set) error {
	var err error
	if j.Mode == ByAffinity {
		err = proc.SetAffinity(pid, cpus)
	} else if err = j.admitToCgroup(pid); err == nil {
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

// admitToCgroup moves a process into each of the job's cgroups that it is not in.
func (j *Job) admitToCgroup(pid int) error {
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
func (j *Job) rebind(limits cgroup.Limits) error {
	if limits.CPUs.IsZero() {
		return nil // The kernel has put the job wherever it could.
	}
	if j.Mode == ByAffinity {
		return j.moveThreads(limits.CPUs)
	}
	// Linux before 6.2 forgets each thread's own affinity when its cpuset changes.
	pinned := j.pinnedThreads()
	err := j.limit(limits)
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
			if cpus, err := proc.Affinity(tid); err == nil && !cpus.IsZero() && cpus.SubsetOf(whole) && !cpus.Equal(whole) {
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
		for origin = j.Cgroup.Parent(); origin.Version == cgroup.V2 && origin.Parent().Exists(); {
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

func unlessGone(err error) error {
	if proc.Gone(err) {
		return nil
	}
	return err
}
