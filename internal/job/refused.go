package job

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/job/child"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Refused is the error for a job that does not fit. It keeps the state that the
// job met, so that remedies can be sought once the locks are free.
type Refused struct {
	error
	state   *placement.State
	placer  decide.JobPlacer
	request placement.Request
	refusal *placement.Refusal
	// staysPinned is set if --pinning none would not do for the user what it does for the request.
	staysPinned bool
	// dealt is set if named CPUs or devices are dealt out, so that fewer ranks would each get more.
	dealt        bool
	hosts, holds []placement.PodUID
	// isolated are the CPUs that --isolcpus would add to those that it may use.
	isolated idset.Set
}

func (r *Refused) Unwrap() error { return r.error }

// explainRefusal returns any error but a refusal as it is. state is the one that the job met.
func (s *start) explainRefusal(err error, view *View, state *placement.State, request placement.Request) error {
	refusal := decide.RefusalIn(err)
	if refusal == nil {
		return err
	}
	machine, allowed := state.Machine(), s.job.callersBounds(&placement.Grant{Request: request}).CPUs
	if causes := whoHas(state, &request.Intent); (!s.spec.Where.CPUs.IsZero() || len(refusal.Short) == 0 && refusal.Reason == placement.OutOf(placement.CPU)) && causes != "" {
		err = fmt.Errorf("%w; %s", err, causes)
	}
	if !allowed.IsZero() && !machine.CPUs.Minus(machine.Isolated).SubsetOf(allowed) {
		err = fmt.Errorf("%w (the caller may use only CPUs %s)", err, allowed)
	}
	if len(s.hosts) > 0 {
		err = fmt.Errorf("%w (this command runs in the job %s, and gets nothing out of that job's grant)", err, &state.Grant(s.hosts[0]).Request)
	}
	refused := &Refused{error: err, state: state, placer: s.placer(), request: request, refusal: refusal, hosts: s.hosts}
	asked := &s.spec.Request
	refused.dealt = len(s.spec.NamedDevices) > 0 || asked.Effective(placement.CPU) == 0 && request.Effective(placement.CPU) > 0
	// Memory that --membind binds would lack the same room unbooked, and the job would be killed for it.
	refused.staysPinned = s.spec.Isolate || s.isHold() || refused.placer.Local || s.job.Memory.Mode == child.Bind && booksMemory(asked)
	if !s.spec.Where.namesCPUs() && !s.options.Saved {
		refused.isolated = machine.Isolated.Intersect(cpusetOf(s.occupant.pid(), machine.CPUs))
	}
	for uid, job := range view.Jobs {
		if job.IsHold() {
			refused.holds = append(refused.holds, uid)
		}
	}
	return refused
}

// outlook is what waiting can do for a refused job.
type outlook int

const (
	fitsInTime outlook = iota
	behindHold
	besideHost
	tooLarge
)

func (r *Refused) outlook() outlook {
	switch {
	case r.fitsBeside(slices.Concat(r.hosts, r.holds)):
		return fitsInTime
	case len(r.holds) > 0 && r.fitsBeside(r.hosts):
		return behindHold
	case len(r.hosts) > 0 && r.fitsBeside(nil):
		return besideHost
	}
	return tooLarge
}

// fitsBeside reports whether the request would fit with nothing else held, and every device healthy.
func (r *Refused) fitsBeside(holders []placement.PodUID) bool {
	all := r.state.AllDevices()
	for i := range all {
		all[i].Unhealthy = false
	}
	idle, err := placement.NewState(r.state.Machine(), *r.state.Policy(), all)
	for _, uid := range holders {
		if err == nil {
			err = idle.Apply(placement.Change{Pod: uid, Grant: r.state.Grant(uid)})
		}
	}
	if err == nil {
		_, err = r.placer.Place(idle, r.request)
	}
	return err == nil
}

// Remedies returns the smallest changes with which the job would have fitted.
func (r *Refused) Remedies() []explain.Remedy {
	placer := r.placer
	placer.Placer = joint.New()
	planner := explain.Planner{
		Placer: placer, Audience: explain.Jobs, Timeout: time.Second, Isolated: r.isolated, KeepsCount: r.dealt, StaysPinned: r.staysPinned,
		IsSibling: func(uid placement.PodUID) bool { return slices.Contains(r.hosts, uid) },
	}
	remedies := planner.Remedies(r.state, r.request, r.refusal)
	for i, remedy := range remedies {
		if slices.ContainsFunc(remedy.Remove, func(pod explain.Pod) bool { return slices.Contains(r.holds, pod.UID) }) {
			remedies[i].Message += " (a hold ends with `berth release`)"
		}
	}
	return remedies
}
