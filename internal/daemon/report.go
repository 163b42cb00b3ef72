package daemon

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
)

// reporter tells the API server of each pod whose trouble has begun, changed or ended.
type reporter struct {
	*parts
	api       *apiserver.Client
	allocator *allocator
	told      map[placement.PodUID]telling
}

// telling is what the API server was last given for a pod.
type telling struct {
	trouble
	// eventOnly is set until the condition has followed the event.
	eventOnly bool
}

// trouble is the zero value when all is well.
type trouble struct {
	reason  placement.Reason
	message string
	refused bool
}

// outcome is how a pod was placed. With neither a refusal nor a shortfall all is well.
type outcome struct {
	uid                placement.PodUID
	pod                *apiserver.Pod
	refusal, shortfall *placement.Refusal
}

func (o *outcome) trouble() trouble {
	if cause := cmp.Or(o.refusal, o.shortfall); cause != nil {
		return trouble{cause.Reason, cause.Message, o.refusal != nil}
	}
	return trouble{}
}

// lastTold has no message for what an earlier daemon has told.
func (r *reporter) lastTold(o *outcome) telling {
	if told, known := r.told[o.uid]; known {
		return told
	}
	return telling{trouble: trouble{reason: placement.Reason(o.pod.Reported())}}
}

func (r *reporter) run(ctx context.Context) error {
	pause := backoff.Pause{Longest: time.Minute}
	for ctx.Err() == nil {
		next := r.next()
		if next == nil {
			select {
			case <-r.news:
			case <-ctx.Done():
			}
			continue
		}
		if r.tell(ctx, next) {
			pause.Reset()
		} else {
			pause.Wait(ctx)
		}
	}
	return nil
}

// tell records an event if the reason is new, and sets the condition. That comes last,
// because the next daemon takes it to mean that all was told.
func (r *reporter) tell(ctx context.Context, o *outcome) (done bool) {
	report, now := r.describe(ctx, o), o.trouble()
	if r.lastTold(o).reason != now.reason {
		if r.worthRetry(ctx, r.api.RecordEvent(ctx, report)) {
			return false
		}
		r.told[o.uid] = telling{trouble: now, eventOnly: true}
	}
	if r.worthRetry(ctx, r.api.SetCondition(ctx, report)) {
		return false
	}
	r.told[o.uid] = telling{trouble: now}
	return true
}

// worthRetry logs an error, and reports whether another try can end otherwise.
func (r *reporter) worthRetry(ctx context.Context, err error) bool {
	if ctx.Err() == nil {
		r.warn("cannot tell the API server how a pod was placed", err)
	}
	return err != nil && !apierrors.IsForbidden(err)
}

// next returns an outcome that the API server does not have, or nil.
func (r *reporter) next() (next *outcome) {
	told := map[placement.PodUID]telling{}
	for _, o := range r.allocator.outcomes() {
		if was, known := r.told[o.uid]; known {
			told[o.uid] = was
		}
		if r.lastTold(&o) != (telling{trouble: o.trouble()}) {
			next = new(o)
		}
	}
	r.told = told
	return next
}

func (r *reporter) describe(ctx context.Context, o *outcome) apiserver.Report {
	meta := &o.pod.Metadata
	report := apiserver.Report{UID: meta.UID, Namespace: meta.Namespace, Name: meta.Name, Reason: string(o.trouble().reason)}
	switch {
	case o.refusal != nil:
		report.Message = "refused: " + o.refusal.Message + r.remedies(ctx, o)
	case o.shortfall != nil:
		report.Message = "placed as well as it could be: " + o.shortfall.Message
	default:
		report.Placed = true
		report.Reason = "Placed"
		report.Message = "the pod now has all that it is due"
	}
	return report
}

// remedies says what would let a refused pod start. The search holds no lock.
func (r *reporter) remedies(ctx context.Context, o *outcome) (text string) {
	s, err := r.engine.Snapshot(ctx)
	if err != nil {
		return ""
	}
	request := r.allocator.refusedRequest(s, o.uid)
	if request == nil {
		return ""
	}
	planner := explain.Planner{Placer: r.engine.Decider(), Discreet: true, Timeout: time.Second}
	for _, remedy := range planner.Remedies(s, *request, o.refusal) {
		text += "; remedy: " + remedy.Message
	}
	return text
}
