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
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/host/systemd"
)

// limit writes a binding to the job's cgroups, and reads it back.
func (j *Job) limit(ctx context.Context, b *binding) error {
	if j.hasRanks() {
		return j.limitRanks(ctx, b)
	}
	return j.limitWhole(ctx, b.whole)
}

func (j *Job) limitWhole(ctx context.Context, limits cgroup.Limits) error {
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

// bindAll binds the first process of each rank, or of the job, and makes the job's scope around them.
func (j *Job) bindAll(ctx context.Context, pids []int, b *binding) error {
	if j.Mode == ByScope {
		if err := j.startScope(ctx, pids, b); err != nil {
			return err
		}
	}
	for rank, pid := range pids {
		if err := j.bindOne(pid, rank, b); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) startScope(ctx context.Context, pids []int, b *binding) error {
	slice := scopeSlice
	if j.Cgroup.Parent().IsRoot() {
		slice = "-.slice"
	}
	if err := systemd.StartScope(ctx, j.Tag.scope(), slice, pids...); err != nil {
		return err
	}
	if err := j.createRanks(); err != nil {
		return err
	}
	for rank := range j.Ranks {
		if err := j.groupOf(rank).Add(pids[rank]); err != nil {
			return err
		}
	}
	return j.limit(ctx, b)
}

// bindOne binds a process to a rank's part, and reads its CPUs back.
func (j *Job) bindOne(pid, rank int, b *binding) error {
	cpus := b.of(rank).CPUs
	if j.Mode == ByAffinity {
		return proc.Pin(pid, cpus)
	}
	if err := addToCgroup(j.groupOf(rank), pid); err != nil {
		return err
	}
	for _, tid := range proc.Threads(pid) {
		if err := unlessGone(proc.Unpin(tid)); err != nil && tid == pid {
			return err
		}
	}
	got, err := proc.Affinity(pid)
	if err == nil && !got.Equal(cpus) {
		return fmt.Errorf("the kernel gives the job CPUs %s instead of %s", got, cpus)
	}
	return err
}

// addToCgroup moves a process into each of a group's folders that it is not in.
func addToCgroup(whole cgroup.Group, pid int) error {
	for c := range whole.Dirs {
		group := whole.Only(c)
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

// rebind holds a running job to another binding.
func (j *Job) rebind(ctx context.Context, b *binding) error {
	if b.whole.CPUs.IsZero() {
		return nil // The kernel has put the job wherever it could.
	}
	if j.Mode == ByAffinity {
		return j.moveThreads(b)
	}
	// Linux before 6.2 forgets each thread's own affinity when its cpuset changes.
	pinned, emptied := map[int]idset.Set{}, []int{}
	for rank := range j.parts() {
		if j.notePinned(pinned, rank, b.of(rank).CPUs) {
			emptied = append(emptied, rank)
		}
	}
	var err error
	if j.Stale || j.hasRanks() || j.Mode == ByScope {
		err = j.limit(ctx, b)
	} else {
		// Only the pool or a home has changed, as it does for many jobs at each start.
		err = j.Cgroup.Set(cgroup.Limits{CPUs: b.whole.CPUs, MemoryNodes: b.whole.MemoryNodes})
	}
	for tid, cpus := range pinned {
		err = errors.Join(err, unlessGone(proc.SetAffinity(tid, cpus)))
	}
	if err != nil || len(emptied) == 0 || j.Cgroup.Version == cgroup.V2 {
		return err
	}
	return j.fetchStrays(emptied)
}

// fetchStrays brings back the processes that v1 evicted from these ranks' cpusets when they had no CPUs.
func (j *Job) fetchStrays(ranks []int) error {
	strays, err := j.Cgroup.Processes()
	tagged, taggedErr := j.counted().all(j.Tag)
	for _, pid := range append(strays, tagged...) {
		if rank := j.RankOf(pid); slices.Contains(ranks, rank) {
			err = errors.Join(err, unlessGone(j.groupOf(rank).Only(cgroup.Cpuset).Add(pid)))
		}
	}
	return errors.Join(err, taggedErr)
}

// notePinned adds the threads that keep to a part of a rank's cpuset which it is to keep, and
// reports whether that cpuset has no CPUs. A thread that cannot be read is left to the kernel.
func (j *Job) notePinned(pinned map[int]idset.Set, rank int, keeps idset.Set) (emptied bool) {
	group := j.groupOf(rank).Only(cgroup.Cpuset)
	whole, _, _ := group.Cpuset()
	if whole.Len() <= 1 {
		return whole.IsZero()
	}
	pids, _ := group.Processes()
	for _, pid := range pids {
		for _, tid := range proc.Threads(pid) {
			cpus, err := proc.Affinity(tid)
			if err == nil && !cpus.IsZero() && cpus.SubsetOf(whole) && !cpus.Equal(whole) && cpus.SubsetOf(keeps) {
				pinned[tid] = cpus
			}
		}
	}
	return false
}

// moveThreads sets the affinity of the job's threads, as far as its census knows them. One that
// has pinned itself to a part of the old CPUs stays there, if the job keeps that part.
func (j *Job) moveThreads(b *binding) error {
	pids, errs := j.counted().movable(j.Tag)
	byRank := map[int][]int{}
	for _, pid := range pids {
		rank := j.RankOf(pid)
		byRank[rank] = append(byRank[rank], pid)
	}
	// An affinity reads as its online CPUs, of which there may be none.
	online, err := proc.OnlineCPUs()
	for rank, whole := range j.parts() {
		if err == nil {
			whole = whole.Intersect(online)
		}
		cpus := b.of(rank).CPUs
		stays := func(now idset.Set) bool { return !now.IsZero() && !now.Equal(whole) && now.SubsetOf(cpus) }
		if !cpus.IsZero() {
			errs = errors.Join(errs, proc.MoveThreads(func() ([]int, error) { return byRank[rank], nil }, cpus, stays))
		}
	}
	return errs
}

// unbind lets the processes of a job run on like any others. Without a cgroup, that is on the given CPUs.
func (j *Job) unbind(cpus idset.Set) error {
	if j.Mode == ByAffinity {
		stays := func(now idset.Set) bool {
			return !now.IsZero() && now.SubsetOf(cpus) && !slices.ContainsFunc(j.parts(), now.Equal)
		}
		err := proc.MoveThreads(j.Processes, cpus, stays)
		pids, _ := j.Processes() // The move has reported any failure to list them.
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

// clearAway is tearDown for a job that has ended, and also ends a scope that it has left.
func (r *Runner) clearAway(ctx context.Context, j *Job) error {
	if err := j.tearDown(); err != nil {
		return err
	}
	r.endScope(ctx, j)
	return nil
}

// endScope is for a job whose first process may have died while its scope was being started.
// An empty scope holds nothing, so a failure is only a warning.
func (r *Runner) endScope(ctx context.Context, j *Job) {
	if j.Mode != ByScope || j.Realm.Boot != proc.Here().Boot || !j.Cgroup.Exists() {
		return
	}
	err := systemd.StopEmptyScope(ctx, j.Tag.scope(), func() bool {
		pids, err := j.Cgroup.Processes()
		return err == nil && len(pids) == 0
	})
	if err != nil {
		r.warnf("cannot end the empty scope %s: %v", j.Tag.scope(), err)
	}
}

func unlessGone(err error) error {
	if proc.Gone(err) {
		return nil
	}
	return err
}
