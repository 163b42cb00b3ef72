package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/job/child"
	"github.com/berth/berth/placement"
)

// watchInterval is how soon a supervisor notices a CPU go or come.
const watchInterval = time.Second

// Spec is a job that is yet to run.
type Spec struct {
	// Request comes from NewRequest.
	Request placement.Request
	Command []string
	Isolate bool
	// Wait is how long to queue if the request does not fit now.
	Wait time.Duration
	// CDIDirs are searched for the devices that the request names.
	CDIDirs []string
}

// NewRequest returns the request of a job, which is a pod with one container.
// Without a name, the job is called after its command.
func NewRequest(name string, amounts placement.Amounts, pinning placement.Pinning, intent placement.Intent) placement.Request {
	return placement.Request{
		Name: strings.ToValidUTF8(name, "?"), QoS: placement.Guaranteed, Intent: intent,
		Containers: []placement.Container{{Name: "main", Requests: amounts, Pinning: pinning}},
	}
}

// errNameInUse is, like a refusal, something that waiting can cure.
var errNameInUse = errors.New("the name is in use")

// decide returns the grant that a job would get in a view.
func (r *Runner) decide(view *View, spec *Spec, tag Tag) (*placement.Grant, error) {
	request := spec.Request
	if request.UID = tag.uid(); request.Name == "" {
		request.Name = "job"
		if len(spec.Command) > 0 {
			request.Name = strings.ToValidUTF8(filepath.Base(spec.Command[0]), "?")
		}
		request.Name += "-" + strconv.Itoa(os.Getpid())
	}
	var isolated idset.Set
	for uid, job := range view.Jobs {
		if job.Isolate {
			isolated = isolated.Union(view.State.Grant(uid).CPUs())
		}
	}
	if err := confineToCaller(view.State, &request.Intent, isolated); err != nil {
		return nil, err
	}
	change, err := r.placer.Place(view.State, request)
	if refusal, refused := errors.AsType[*placement.Refusal](err); refused {
		if !r.fitsIdle(view.State, request) {
			err = &hopelessError{err}
		}
		if allowed := request.Intent.AllowedCPUs; !view.State.Machine().CPUs.Minus(view.State.Machine().Isolated).SubsetOf(allowed) && !allowed.IsZero() {
			err = fmt.Errorf("%w (the caller may use only CPUs %s)", err, allowed)
		}
		err = &Refused{err, view.State, request, refusal, spec.Isolate}
	}
	if err != nil {
		return nil, err
	}
	for _, other := range view.State.Grants() {
		if other.Request.String() == spec.Request.Name {
			return nil, fmt.Errorf("%w: %s is running", errNameInUse, spec.Request.Name)
		}
	}
	if view.State.Policy().CPU == placement.CPUNone && request.Containers[0].Pinning != placement.PinNone {
		return nil, errors.New("the config's cpuManagerPolicy is none, so no job can have exclusive CPUs")
	}
	return change.Grant, nil
}

// Preview returns the grant that a job would get now, and what would be held with it.
func (r *Runner) Preview(spec *Spec) (*View, *placement.Grant, error) {
	sources, _, err := r.findSources(spec)
	if err != nil {
		return nil, nil, err
	}
	view, err := r.Look()
	if err == nil {
		view.State, err = withSources(view.State, sources)
	}
	if err != nil {
		return nil, nil, err
	}
	grant, err := r.decide(view, spec, r.folder.fresh())
	if err != nil {
		return nil, nil, err
	}
	return view, grant, view.State.Apply(placement.Change{Pod: grant.Request.UID, Grant: grant})
}

// Run runs a job to the end of its command, and returns the status that a shell
// would. It takes over this process's signals for good. If the command itself
// cannot be run, the error is a *child.ExecError.
func (r *Runner) Run(spec *Spec) (status int, err error) {
	path, err := child.Find(spec.Command[0])
	if err != nil {
		return 0, err
	}
	if spec.Isolate && os.Geteuid() != 0 {
		return 0, errors.New("--isolate needs root, to move other users' processes and interrupts")
	}
	var s *start
	if err := r.queue(spec.Wait, func() error {
		s = &start{Runner: r, spec: spec, path: path}
		return s.run()
	}); err != nil {
		if s != nil && s.process != nil {
			s.process.Close()
		}
		return 0, err
	}
	defer s.process.Close()
	s.announce()

	orphans := false
	if err = s.process.Proceed(s.job.Mode == ByAffinity && s.policyErr == nil && !s.policy.Nodes.IsZero()); err != nil {
		s.process.Close()
	} else {
		stop := r.watch(s.grant, s.job.Cgroup, s.job.Bound)
		status, orphans = s.process.Wait()
		stop()
	}
	s.explainKill(status)
	if endErr := r.end(s.job.Tag, orphans); endErr != nil {
		r.warnf("the next command will take the grant back, as this one cannot: %v", endErr)
	}
	return status, err
}

// watch keeps the books in step with the online CPUs, and a job with the shared
// pool, until stop returns.
func (r *Runner) watch(grant *placement.Grant, group cgroup.Group, cpuset idset.Set) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(watchInterval)
		defer ticker.Stop()
		var held idset.Set
		// A failure is tried again, as the machine may have been read in mid-change.
		for failed := false; ; {
			select {
			case <-quit:
				return
			case <-ticker.C:
			}
			changed, err := r.followHotplug()
			// v1 drops an offline CPU from every cpuset for good, even one that is back by now.
			if group.Version == cgroup.V1 {
				if now, _, err := group.Cpuset(); err == nil && !now.Equal(cpuset) {
					changed, cpuset = true, now
				}
			}
			if err == nil && (changed || failed || usesPool(grant) && r.poolHasLeft(grant.Request.UID, &held)) {
				err = r.update(func(*ledger.Tx) error { return nil })
			}
			if err != nil && !failed {
				r.warnf("cannot follow a change of the CPUs: %v", err)
			}
			failed = err != nil
		}
	}()
	return func() { close(quit); <-done }
}

// poolHasLeft reports whether a job is not bound to the shared pool after the held
// CPUs have changed, as when a library's Manager has granted some. A pool that
// differs only by another command's config is no reason to move the job back.
func (r *Runner) poolHasLeft(uid placement.PodUID, held *idset.Set) (left bool) {
	_ = r.ledger.View(context.Background(), func(books *ledger.Books) error { // Books that cannot be read are tried again.
		if state, pod := books.State(), books.Pod(uid); !state.HeldCPUs().Equal(*held) {
			job := JobOf(pod)
			*held, left = state.HeldCPUs(), job != nil && !job.Bound.Equal(runnableCPUs(state, pod.Grant))
		}
		return nil
	})
	return left
}

// end gives a job's grant back after its command, unless processes are left.
func (r *Runner) end(tag Tag, orphans bool) error {
	return r.update(func(tx *ledger.Tx) error {
		pod := tx.Pod(tag.uid())
		job := JobOf(pod)
		if job == nil {
			return nil // It has been released meanwhile.
		}
		left, err := job.Cgroup.Processes()
		if err == nil && len(left) == 0 && orphans {
			left, err = job.Processes()
		}
		if err != nil {
			return err
		}
		if len(left) > 0 {
			r.informf("%s keeps its grant until the processes that it left have ended (%d, such as %d)", &pod.Grant.Request, len(left), left[0])
			return nil
		}
		return r.retire(tx, job)
	})
}

// retire takes back the grant of a job without processes.
func (r *Runner) retire(tx *ledger.Tx, job *Job) error {
	if err := job.dismantle(); err != nil {
		return err
	}
	if err := tx.Commit(ledger.Entry{UID: job.Tag.uid()}); err != nil {
		return err
	}
	r.settleAll(tx)
	return nil
}

func (s *start) explainKill(status int) {
	const killed = 128 + 9
	if status != killed || !s.job.Cgroup.Has(cgroup.Memory) {
		return
	}
	if kills, _ := s.job.Cgroup.OOMKills(); kills > 0 { // systemd may have removed the scope.
		s.informf("%s ran out of memory, and the kernel killed it", &s.grant.Request)
	}
}
