package job

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/isolation"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// rebuildLocked books the running jobs that the ledger has lost, there and in a view.
func (r *Runner) rebuildLocked(ctx context.Context, view *View) error {
	// What the ledger still has may be out of date, so jobs that have ended or
	// moved must not stand in the way of their successors.
	var known, outdated []placement.PodUID
	var moved []*Job
	for uid, job := range view.Jobs {
		alive := job.Alive()
		if alive && job.hasMoved(view.State.Machine()) || !alive && r.clearAway(ctx, job) == nil {
			view.remove(uid)
			outdated = append(outdated, uid)
			if alive {
				moved = append(moved, job)
			}
		} else {
			known = append(known, uid)
		}
	}
	found, err := r.findLostJobs(view)
	if err != nil {
		return err
	}
	for _, job := range moved {
		// Only its supervisor was left.
		if pids, err := job.Cgroup.Processes(); err == nil && len(pids) == 0 {
			_ = job.tearDown() // An empty cgroup that stays holds nothing.
		}
	}
	var records []*engine.Record
	for _, job := range found {
		grant := view.State.Grant(job.Tag.uid())
		records = append(records, &engine.Record{Grant: grant, Job: job.record()})
		r.warnf("%s is running on CPUs %s, and is booked again", &grant.Request, job.Bound)
	}
	if err := r.endStrayIsolationLocked(view.Jobs); err != nil {
		r.warnf("%v", err)
	}
	err = r.engine.RebookJobs(ctx, known, outdated, records)
	r.searched.Store(err == nil)
	return err
}

// hasMoved reports whether the job's cgroup has other CPUs than its record says.
func (j *Job) hasMoved(machine *topology.Machine) bool {
	cpus, _, err := j.Cgroup.Cpuset()
	return err == nil && !j.Foreign() && !cpus.Equal(j.Bound) && j.Bound.SubsetOf(machine.CPUs)
}

// findLostJobs adds to a view the jobs of this folder that run and are not in it.
func (r *Runner) findLostJobs(view *View) (found []*Job, err error) {
	byTag := map[Tag]*lostJob{}
	err = proc.Each(func(process proc.Stat) {
		job := r.jobOfProcess(process)
		if job == nil || view.Jobs[job.Tag.uid()] != nil {
			return
		}
		if byTag[job.Tag] == nil {
			byTag[job.Tag] = &lostJob{job: job}
		}
		byTag[job.Tag].add(process, job)
	})
	isolating, _ := isolation.Owners() // Whoever may not read these has isolated nothing.
	for _, tag := range slices.Sorted(maps.Keys(byTag)) {
		lost := byTag[tag]
		if lost.released(view.State.Machine()) {
			continue
		}
		if err := lost.book(view.State); err != nil {
			r.warnf("%s (process %d) is running, but cannot be booked again: %v", tag, lost.first.PID, err)
			continue
		}
		lost.job.Isolate = slices.Contains(isolating, tag.String())
		view.Jobs[tag.uid()] = lost.job
		found = append(found, lost.job)
	}
	return found, err
}

// jobOfProcess returns the job of this folder that a process is part of, or nil.
func (r *Runner) jobOfProcess(process proc.Stat) *Job {
	if process.Kernel {
		return nil
	}
	if job := r.jobOfCgroup(process.PID); job != nil {
		return job
	}
	tag := r.ownStamp(process.PID)
	if tag == 0 {
		return nil
	}
	// Anyone can stamp a process of their own, so only ours are believed.
	user, _, _ := strings.Cut(proc.Field(process.PID, "status", "Uid:"), "\t")
	if user != strconv.Itoa(os.Getuid()) {
		return nil
	}
	return &Job{Tag: tag, Realm: proc.Here(), Mode: ByAffinity}
}

func (r *Runner) jobOfCgroup(pid int) *Job {
	group, _ := proc.Cgroup(pid) // The zero group is no job's.
	job := &Job{Realm: proc.Here(), Mode: ByCgroup}
	job.Cgroup = cgroup.Group{Version: group.Version, Dirs: map[cgroup.Controller]string{}}
	tags := map[cgroup.Controller]Tag{}
	for c, dir := range group.Dirs {
		tags[c], job.Cgroup.Dirs[c] = r.folder.jobIn(dir)
	}
	job.Tag = tags[cgroup.Cpuset]
	if job.Tag == 0 {
		return nil
	}
	// For a controller that it does not use, a job stays in the job that started it.
	maps.DeleteFunc(job.Cgroup.Dirs, func(c cgroup.Controller, _ string) bool { return tags[c] != job.Tag })
	if strings.HasSuffix(job.Cgroup.Dirs[cgroup.Cpuset], scopeSuffix) {
		job.Mode = ByScope
	}
	return job
}

// endStrayIsolationLocked ends the claims of this folder that belong to none of the jobs.
func (r *Runner) endStrayIsolationLocked(jobs map[placement.PodUID]*Job) error {
	if os.Geteuid() != 0 {
		return nil
	}
	owners, err := isolation.Owners()
	for _, owner := range owners {
		if tag := parseTag(owner); tag.folder() == r.folder && jobs[tag.uid()] == nil {
			stray := &Job{Tag: tag, Realm: proc.Here()}
			if hierarchy, err := cgroup.Mounted(); err == nil && hierarchy.Version() == cgroup.V2 {
				stray.Cgroup = hierarchy.Top().Child(owner)
			}
			err = cmp.Or(err, stray.endIsolation(), stray.Cgroup.Remove())
		}
	}
	return err
}
