package job

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/device"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/job/child"
	"github.com/berth/berth/placement"
)

// occupant is what comes to run in a grant: new children, this process, or one that runs already.
type occupant interface {
	// pid is the process whose cgroup the job starts from, and after which it is named.
	pid() int
	// choose sets the job's mode and cgroup, and says why it has none, or one without some of the controllers.
	choose(job *Job, wanted []cgroup.Controller) error
	// bounds returns what may be granted to a job of this mode.
	bounds(s *start, view *View, mode Mode) (Bounds, error)
	// enter binds it to a job whose own cgroups are ready, and returns its processes. With a
	// failure it reports whether the host denies this kind of confinement.
	enter(ctx context.Context, s *start, b *binding) (pids []int, denied bool, err error)
	// leave undoes an enter, whether that failed or not.
	leave(job *Job) error
}

// start is one attempt to take a job from its request to bound processes.
type start struct {
	*Runner
	spec     *Spec
	occupant occupant
	// program names the job, unless the spec does.
	program string
	turn    *turn
	// launch is set for a rank that a launcher has started.
	launch *Launch
	// hosts are the jobs that this one is started from.
	hosts []placement.PodUID
	// pages is the memory of processes that are taken over.
	pages []placement.Block

	job   *Job
	grant *placement.Grant
	// state is the last that was seen with the grant, and home is as it was last seen.
	state *placement.State
	home  *placement.Home
	// cgroupErr says why the job has no cgroup.
	cgroupErr error
	isolation string
	warnings  []string
	// runOptions is what the sources of each rank's devices answered.
	runOptions []device.RunOptions
	grantText  string
}

// begin queues until a job has been started with an occupant, which only the last attempt can have touched.
func (r *Runner) begin(ctx context.Context, spec *Spec, program string, o occupant) (s *start, err error) {
	if spec.Isolate && os.Geteuid() != 0 {
		return nil, errors.New("--isolate needs root, to move other users' processes and interrupts")
	}
	err = r.queue(spec, r.isInJob, func(t *turn) error {
		s = &start{Runner: r, spec: spec, occupant: o, program: program, turn: t}
		return s.run(ctx)
	})
	return s, err
}

// run leaves either bound processes that the ledger knows of, or no trace.
func (s *start) run(ctx context.Context) error {
	if s.spec.hasDevices() {
		return s.runWithDevices(ctx)
	}
	return s.update(ctx, func(view *View) error {
		if err := s.admitLocked(ctx, view); err != nil {
			return err
		}
		return s.launchLocked(ctx, view.census)
	})
}

func (s *start) isHost(uid placement.PodUID) bool { return slices.Contains(s.hosts, uid) }

// draft makes the job's record, and returns its request.
func (s *start) draft(view *View) (request placement.Request, err error) {
	tag := s.folder.fresh()
	for view.State.Grant(tag.uid()) != nil {
		tag = s.folder.fresh()
	}
	s.job = &Job{Tag: tag, Mode: ByAffinity, Isolate: s.spec.Isolate, Ranks: make([]idset.Set, s.spec.Ranks), Launch: s.launch}
	request = s.spec.Request
	request.UID, request.Containers = tag.uid(), s.spec.containers()
	if request.Name == "" {
		request.Name = strings.ToValidUTF8(filepath.Base(s.program), "?") + "-" + strconv.Itoa(s.occupant.pid())
	}
	var caller Bounds
	if !s.options.Saved {
		if caller, err = s.meetCaller(view, &request); err != nil {
			return request, err
		}
	}
	intent, machine := &request.Intent, view.State.Machine()
	intent.AllowedCPUs, intent.AllowedMemoryNodes, intent.Isolated = caller.CPUs, caller.MemoryNodes, s.spec.wantsIsolcpus(machine)
	if s.job.Memory, err = s.spec.Where.narrow(machine, &request); err != nil {
		return request, err
	}
	if !intent.AllowedCPUs.Equal(caller.CPUs) || !intent.AllowedMemoryNodes.Equal(caller.MemoryNodes) {
		s.job.Caller = &caller
	}
	if err := s.nameDevices(view.State, &request); err != nil {
		return request, err
	}
	return request, s.checkHeld(view, &request)
}

// meetCaller notes whose job this is and what will hold it, and returns what it may be given.
func (s *start) meetCaller(view *View, request *placement.Request) (Bounds, error) {
	if err := s.job.superviseFrom(os.Getpid()); err != nil {
		return Bounds{}, err
	}
	s.hosts = s.hostsOf(view, os.Getpid())
	if err := s.checkName(view); err != nil {
		return Bounds{}, err
	}
	s.chooseCgroup()
	if !s.job.IsHold() {
		if err := s.job.checkCeiling(request, s.occupant.pid()); err != nil {
			return Bounds{}, err
		}
	}
	return s.occupant.bounds(s, view, s.job.Mode)
}

func (s *start) chooseCgroup() {
	s.cgroupErr = s.occupant.choose(s.job, controllersFor(&s.spec.Request.Containers[0]))
}

func (s *start) placer() decide.JobPlacer {
	rule := s.job.Memory
	placer := decide.JobPlacer{
		Placer: s.engine.Decider(), Interleave: rule.interleaved(), Local: rule.Mode == child.Bind && rule.Nodes.IsZero(), Own: s.pages,
		CPUsNamed: s.spec.Where.namesCPUs(),
	}
	if !placer.CPUsNamed && rule.Nodes.Len() == 1 {
		placer.Near = rule.Nodes
	}
	return placer
}

// admitLocked stores the job with its grant.
func (s *start) admitLocked(ctx context.Context, view *View) error {
	if job, _ := view.launched(s.launch); job != nil {
		return errLaunched
	}
	request, err := s.draft(view)
	if err != nil {
		return err
	}
	var notItsTurn error
	if len(s.hosts) == 0 {
		notItsTurn = s.turn.check(view)
	}
	if s.spec.hasDevices() {
		// Until those are prepared it is a job without processes, which ends with this one.
		s.job.dropCgroup()
	}
	state, err := s.engine.AdmitJob(ctx, s.placer(), request, func(after *placement.State) (engine.JobRecord, error) {
		s.state, s.grant, s.home = after, after.Grant(request.UID), after.Home(request.UID)
		s.job.noteNodes(after.Machine(), s.grant)
		b := s.job.binding(after, s.grant, s.job.desiredCPUs(after, s.grant))
		s.job.noteBound(&b)
		return s.job.record(), cmp.Or(checkGrant(after, s.grant), notItsTurn)
	})
	return s.explainRefusal(err, view, state, request)
}

// launchLocked binds the occupant to a stored job, or removes the job.
func (s *start) launchLocked(ctx context.Context, known *census) error {
	err := s.confineLocked(ctx, known)
	if err == nil {
		return nil
	}
	return errors.Join(err, s.occupant.leave(s.job), s.removeLocked(ctx, s.job))
}

// confineLocked takes the best confinement that the host allows.
func (s *start) confineLocked(ctx context.Context, known *census) error {
	view, err := s.readWith(ctx, known)
	if err != nil {
		return err
	}
	s.state = view.State
	// The job has no cgroup to shrink yet. If a pod has just taken some of its part of
	// the pool, the daemon or the supervisor moves it once the lock is free.
	delete(view.Jobs, s.job.Tag.uid())
	s.shrinkPoolLocked(ctx, view)
	pids, denied, err := s.tryConfine(ctx)
	for err != nil {
		if s.job.Mode == ByAffinity || !denied {
			return err
		}
		if err := s.fallBack(ctx, err); err != nil {
			return err
		}
		pids, denied, err = s.tryConfine(ctx)
	}
	s.mark(pids)
	if s.job.Isolate {
		s.isolation, err = s.job.isolate(s.grant, pids, func() error { return nil })
	}
	return err
}

// mark stamps the processes of a job without a cgroup, and takes a host's stamp off any other's.
func (s *start) mark(pids []int) {
	for _, pid := range pids {
		if s.job.Mode != ByAffinity {
			if len(s.hosts) > 0 {
				_ = stamp(pid, 0) // If it stays, the host's grant only lasts longer.
			}
		} else if err := unlessGone(stamp(pid, s.job.Tag)); err != nil {
			s.warnings = append(s.warnings, "the job's processes are known only by "+tagVariable+" in their environment: "+err.Error())
			return
		}
	}
}

// tryConfine reports with a failure whether the host denies this kind of confinement.
// Any other failure is not cured by a weaker kind.
func (s *start) tryConfine(ctx context.Context) (pids []int, denied bool, err error) {
	job := s.job
	if job.Mode == ByCgroup {
		if err := job.Cgroup.Create(); err != nil {
			return nil, true, err
		}
		if err := job.createRanks(); err != nil {
			return nil, true, err
		}
	}
	// Whether swap can be limited shows only in a cgroup that exists.
	b := job.binding(s.state, s.grant, job.Bound)
	if job.Mode == ByCgroup {
		if err := job.limit(ctx, &b); err != nil {
			// v1 refuses a quota above the caller's own.
			return nil, errors.Is(err, syscall.EINVAL) && job.Cgroup.Has(cgroup.CPU), err
		}
	}
	return s.occupant.enter(ctx, s, &b)
}

// fallBack goes from a full cgroup to a cpuset alone, and from that to affinity.
func (s *start) fallBack(ctx context.Context, cause error) error {
	job := s.job
	err := s.occupant.leave(job)
	if err == nil && job.Mode == ByCgroup {
		err = job.Cgroup.Remove()
	}
	if err != nil {
		return errors.Join(cause, err)
	}
	s.endScope(ctx, job)
	s.cgroupErr = cause
	if job.Mode == ByCgroup && len(job.Cgroup.Dirs) > 1 {
		job.Cgroup = job.Cgroup.Only(cgroup.Cpuset)
		job.Origin = job.Origin.Only(cgroup.Cpuset)
	} else {
		job.dropCgroup()
	}
	return s.engine.StoreJob(ctx, s.grant, job.record())
}
