package launch

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/isolation"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/proc"
	"github.com/berth/berth/placement"
)

// rebuild books the running jobs that a damaged ledger has lost.
func (b *Books) rebuild(tx *ledger.Tx) error {
	view := viewOf(tx.Books)
	// What the ledger still has may be out of date, so ended jobs must not stand
	// in the way of their successors.
	var entries []ledger.Entry
	for uid, job := range view.Jobs {
		if !job.Alive() && job.dismantle() == nil && view.State.Apply(placement.Change{Pod: uid}) == nil {
			delete(view.Jobs, uid)
			entries = append(entries, ledger.Entry{UID: uid})
		}
	}
	found, err := b.findLostJobs(view)
	if err != nil {
		return err
	}
	for _, uid := range found {
		grant := view.State.Grant(uid)
		entries = append(entries, view.Jobs[uid].entry(tx.Books, grant))
		b.warnf("%s is running on CPUs %s, and is booked again", &grant.Request, view.Jobs[uid].Bound)
	}
	if err := b.endStrayIsolation(view.Jobs); err != nil {
		b.warnf("%v", err)
	}
	return tx.Commit(append(entries, ledger.Entry{Rebuilt: ledger.Loss{Jobs: true}})...)
}

// findLostJobs adds to a view the jobs of this folder that run and are not in it.
func (b *Books) findLostJobs(view *View) ([]placement.PodUID, error) {
	sightings := map[Tag]*sighting{}
	err := proc.Each(func(process proc.Stat) {
		job := b.jobOfProcess(process)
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
		change, err := seen.adopt(view.State)
		if err == nil {
			err = view.State.Apply(change)
		}
		if err != nil {
			b.warnf("%s (process %d) is running, but cannot be booked again: %v", tag, seen.first.PID, err)
			continue
		}
		seen.job.Isolate = slices.Contains(isolating, tag.String())
		view.Jobs[tag.uid()], found = seen.job, append(found, tag.uid())
	}
	return found, nil
}

// jobOfProcess returns the job of this folder that a process is part of, or nil.
func (b *Books) jobOfProcess(process proc.Stat) *Job {
	if process.Kernel {
		return nil
	}
	if job := b.jobOfCgroup(process.PID); job != nil {
		return job
	}
	// Anyone can put a tag on a process of their own, so only ours are believed.
	if user, _, _ := strings.Cut(proc.Field(process.PID, "status", "Uid:"), "\t"); user != strconv.Itoa(os.Getuid()) {
		return nil
	}
	for _, tag := range carriedTags(process.PID) {
		if tag.folder() == b.folder {
			return &Job{Tag: tag, Realm: proc.Here(), Mode: ByAffinity}
		}
	}
	return nil
}

func (b *Books) jobOfCgroup(pid int) *Job {
	hierarchy, err := cgroup.Mounted()
	if err != nil {
		return nil
	}
	group, _ := hierarchy.Of(pid) // The zero group is no job's.
	job := &Job{Realm: proc.Here(), Mode: ByCgroup, Cgroup: cgroup.Group{Version: group.Version, Dirs: map[cgroup.Controller]string{}}}
	for c, dir := range group.Only(cgroup.Cpuset, cgroup.Memory, cgroup.HugeTLB).Dirs {
		for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if tag := parseTag(filepath.Base(dir)); tag.folder() == b.folder {
				job.Tag, job.Cgroup.Dirs[c] = tag, dir
				break
			}
		}
	}
	if !job.Cgroup.Has(cgroup.Cpuset) {
		return nil
	}
	if strings.HasSuffix(job.Cgroup.Dirs[cgroup.Cpuset], scopeSuffix) {
		job.Mode = ByScope
	}
	return job
}

// sighting is what the processes of one lost job show.
type sighting struct {
	job   *Job
	first proc.Stat
	// cpus is where its threads may run.
	cpus idset.Set
	// grant is the one that it started with, if a process still has that.
	grant *placement.Grant
}

func (s *sighting) add(process proc.Stat, job *Job) {
	if s.first.PID == 0 || process.Start < s.first.Start {
		s.first = process
	}
	if s.job.Mode == ByAffinity {
		s.job = job
	}
	for _, tid := range proc.Threads(process.PID) {
		cpus, _ := proc.Affinity(tid) // One that has ended adds nothing.
		s.cpus = s.cpus.Union(cpus)
	}
	var grant placement.Grant
	if s.grant == nil && json.Unmarshal([]byte(proc.Getenv(process.PID, grantVariable)), &grant) == nil &&
		grant.Request.UID == job.Tag.uid() && len(grant.Containers) == 1 && len(grant.Request.Containers) == 1 {
		s.grant = &grant
	}
}

// adopt books the job by the kernel's word, and by its first grant where the
// kernel has none: the job may have been resized since.
func (s *sighting) adopt(state *placement.State) (placement.Change, error) {
	request := NewRequest(s.first.Name+"-"+strconv.Itoa(s.first.PID), placement.Amounts{}, "", placement.Intent{})
	var first placement.ContainerGrant
	if s.grant != nil {
		request, first = s.grant.Request, s.grant.Containers[0]
	}
	request.UID = s.job.Tag.uid()
	holding := ledger.Holding{CPUs: first.CPUs, IdleCPUs: first.IdleCPUs, MemoryNodes: first.MemoryNodes}
	amounts := placement.Amounts{}
	maps.Copy(amounts, request.Containers[0].Requests)
	request.Containers[0].Requests = amounts

	s.job.Bound = s.cpus
	if cpus, nodes, err := s.job.Cgroup.Cpuset(); err == nil {
		s.job.Bound = cpus
		limit, _ := s.job.Cgroup.MemoryLimit() // Without the controller there is none.
		if bytes, bounded := limit.Bound(); bounded {
			amounts[placement.Memory], holding.MemoryNodes = bytes, nodes
		}
	}
	shares := s.grant != nil && (first.AlsoShared || first.CPUs.IsZero())
	pinnedItself := s.job.Mode == ByAffinity && s.job.Bound.SubsetOf(first.CPUs)
	if !shares && !pinnedItself && !s.job.Bound.Equal(first.CPUs) {
		holding.CPUs, holding.IdleCPUs = s.job.Bound, first.IdleCPUs.Minus(s.job.Bound)
		amounts[placement.CPU] = 1000 * int64(holding.CPUs.Len())
	}
	s.job.Nodes = state.Machine().NodesOf(holding.CPUs)
	if s.job.Cgroup.Version == cgroup.V2 {
		s.job.Cgroup = s.job.Cgroup.Only(controllersFor(amounts)...)
	}
	return ledger.Adopt(state, request, []ledger.Holding{holding})
}

// endStrayIsolation ends the claims of this folder that belong to none of the jobs.
func (b *Books) endStrayIsolation(jobs map[placement.PodUID]*Job) error {
	if os.Geteuid() != 0 {
		return nil
	}
	owners, err := isolation.Owners()
	for _, owner := range owners {
		if tag := parseTag(owner); tag.folder() == b.folder && jobs[tag.uid()] == nil {
			stray := &Job{Tag: tag, Realm: proc.Here()}
			if hierarchy, err := cgroup.Mounted(); err == nil && hierarchy.Version() == cgroup.V2 {
				stray.Cgroup = hierarchy.Top().Child(owner)
			}
			err = cmp.Or(err, stray.endIsolation(), stray.Cgroup.Remove())
		}
	}
	return err
}
