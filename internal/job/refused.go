package job

import (
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Refused is the error for a job that does not fit. It keeps the state that the
// job met, so that remedies can be sought once the locks are free.
type Refused struct {
	error
	state   *placement.State
	request placement.Request
	refusal *placement.Refusal
	isolate bool
	// hopeless means that the idle machine would refuse the job too.
	hopeless bool
}

func (r *Refused) Unwrap() error { return r.error }

// explainRefusal returns any error but a refusal as it is. s is the state that the job met.
func (r *Runner) explainRefusal(err error, s *placement.State, request placement.Request, spec *Spec) error {
	refusal := decide.RefusalIn(err)
	if refusal == nil {
		return err
	}
	allowed := request.Intent.AllowedCPUs
	if !allowed.IsZero() && !s.Machine().CPUs.Minus(s.Machine().Isolated).SubsetOf(allowed) {
		err = fmt.Errorf("%w (the caller may use only CPUs %s)", err, allowed)
	}
	return &Refused{err, s, request, refusal, spec.Isolate, !r.fitsIdle(s, request)}
}

// fitsIdle reports whether a request would fit with nothing held and every device healthy.
func (r *Runner) fitsIdle(s *placement.State, request placement.Request) bool {
	all := s.AllDevices()
	for i := range all {
		all[i].Unhealthy = false
	}
	idle, err := placement.NewState(s.Machine(), *s.Policy(), all)
	if err == nil {
		_, err = r.engine.Decider().Place(idle, request)
	}
	return err == nil
}

// Remedies returns the smallest changes with which the job would have fitted.
func (r *Refused) Remedies() []explain.Remedy {
	planner := explain.Planner{Placer: joint.New(), Audience: explain.Jobs, Timeout: time.Second}
	// A job without CPUs of its own cannot be isolated.
	return slices.DeleteFunc(planner.Remedies(r.state, r.request, r.refusal), func(remedy explain.Remedy) bool {
		return r.isolate && slices.ContainsFunc(remedy.Settings, func(s explain.Setting) bool { return s.Name == "--pinning" })
	})
}
