package job

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/isolation"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
)

// mayLackJobs is true after damage, and for a new ledger too: it may stand in for
// a folder that was deleted.
func (r *Runner) mayLackJobs(books *ledger.Books) bool {
	return books.Lost().Jobs || books.Fresh() && !r.searched
}

// rebuild books the running jobs that a damaged ledger has lost.
func (r *Runner) rebuild(tx *ledger.Tx) error {
	view := viewOf(tx.Books)
	// What the ledger still has may be out of date, so jobs that have ended or
	// moved must not stand in the way of their successors.
	var entries []ledger.Entry
	for uid, job := range view.Jobs {
		cpus, _, err := job.Cgroup.Cpuset()
		moved := err == nil && !job.Foreign() && !cpus.Equal(job.Bound) && job.Bound.SubsetOf(view.State.Machine().CPUs)
		if alive := job.Alive(); (alive && moved || !alive && job.dismantle() == nil) && view.State.Apply(placement.Change{Pod: uid}) == nil {
			delete(view.Jobs, uid)
			entries = append(entries, ledger.Entry{UID: uid})
		}
	}
	found, err := r.findLostJobs(view)
	if err != nil {
		return err
	}
	for _, uid := range found {
		grant := view.State.Grant(uid)
		entries = append(entries, view.Jobs[uid].entry(tx.Books, grant))
		r.warnf("%s is running on CPUs %s, and is booked again", &grant.Request, view.Jobs[uid].Bound)
	}
	if err := r.endStrayIsolation(view.Jobs); err != nil {
		r.warnf("%v", err)
	}
	err = tx.Commit(append(entries, ledger.Entry{Rebuilt: ledger.Loss{Jobs: tx.Lost().Jobs}})...)
	r.searched = err == nil
	return err
}

// findLostJobs adds to a view the jobs of this folder that run and are not in it.
func (r *Runner) findLostJobs(view *View) ([]placement.PodUID, error) {
	sightings := map[Tag]*sighting{}
	err := proc.Each(func(process proc.Stat) {
		job := r.jobOfProcess(process)
		if job == nil || view.Jobs[job.Tag.uid()] != nil {
			return
		}
		if sightings[job.Tag] == nil {
			sightings[job.Tag] = &sighting{job: job}
		}
		sightings[job.Tag].add(process, job)
	})
	if err != nil {
		return nil, err
	}
	isolating, _ := isolation.Owners() // Whoever may not read these has isolated nothing.
	var found []placement.PodUID
	for _, tag := range slices.Sorted(maps.Keys(sightings)) {
		seen := sightings[tag]
		if seen.released(view.State.Machine()) {
			continue
		}
		change, err := seen.adopt(view.State)
		if err == nil {
			err = view.State.Apply(change)
		}
		if err != nil {
			r.warnf("%s (process %d) is running, but cannot be booked again: %v", tag, seen.first.PID, err)
			continue
		}
		seen.job.Isolate = slices.Contains(isolating, tag.String())
		view.Jobs[tag.uid()], found = seen.job, append(found, tag.uid())
	}
	return found, nil
}

// jobOfProcess returns the job of this folder that a process is part of, or nil.
func (r *Runner) jobOfProcess(process proc.Stat) *Job {
	if process.Kernel {
		return nil
	}
	if job := r.jobOfCgroup(process.PID); job != nil {
		return job
	}
	// The tag in the environment is no evidence, as it outlasts a release.
	tag := stampOf(process.PID)
	if tag.folder() != r.folder {
		return nil
	}
	// Anyone can stamp a process of their own, so only ours are believed.
	if user, _, _ := strings.Cut(proc.Field(process.PID, "status", "Uid:"), "\t"); user != strconv.Itoa(os.Getuid()) {
		return nil
	}
	return &Job{Tag: tag, Realm: proc.Here(), Mode: ByAffinity}
}

func (r *Runner) jobOfCgroup(pid int) *Job {
	hierarchy, err := cgroup.Mounted()
	if err != nil {
		return nil
	}
	group, _ := hierarchy.Of(pid) // The zero group is no job's.
	job := &Job{Realm: proc.Here(), Mode: ByCgroup, Cgroup: cgroup.Group{Version: group.Version, Dirs: map[cgroup.Controller]string{}}}
	tags := map[cgroup.Controller]Tag{}
	for c, dir := range group.Dirs {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if tag := parseTag(filepath.Base(dir)); tag.folder() == r.folder {
				tags[c], job.Cgroup.Dirs[c] = tag, dir
				break
			}
		}
	}
	if job.Tag = tags[cgroup.Cpuset]; job.Tag == 0 {
		return nil
	}
	// For a controller that it does not use, a job stays in the job that started it.
	maps.DeleteFunc(job.Cgroup.Dirs, func(c cgroup.Controller, _ string) bool { return tags[c] != job.Tag })
	if strings.HasSuffix(job.Cgroup.Dirs[cgroup.Cpuset], scopeSuffix) {
		job.Mode = ByScope
	}
	return job
}

// endStrayIsolation ends the claims of this folder that belong to none of the jobs.
func (r *Runner) endStrayIsolation(jobs map[placement.PodUID]*Job) error {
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
