package job

import (
	"slices"
	"time"

	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Refused is the error for a job that does not fit. It keeps the state that the
// job met, so that remedies can be sought once the ledger's lock is free.
type Refused struct {
	error
	state   *placement.State
	request placement.Request
	refusal *placement.Refusal
	isolate bool
}

func (r *Refused) Unwrap() error { return r.error }

// Remedies returns the smallest changes with which the job would have fitted.
func (r *Refused) Remedies() []explain.Remedy {
	planner := explain.Planner{Placer: joint.New(), Audience: explain.Jobs, Timeout: time.Second}
	// A job without CPUs of its own cannot be isolated.
	return slices.DeleteFunc(planner.Remedies(r.state, r.request, r.refusal), func(remedy explain.Remedy) bool {
		return r.isolate && slices.ContainsFunc(remedy.Settings, func(s explain.Setting) bool { return s.Name == "--pinning" })
	})
}
