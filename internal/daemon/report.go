package daemon

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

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
	// told goes by the API server's UID, which is new each time a static pod is mirrored.
	told map[types.UID]telling
	// failed has what waits for the next retry, so that it delays no other pod.
	failed map[types.UID]trouble
}

// telling is what the API server was last given for a pod.
type telling struct {
	event     placement.Reason
	condition trouble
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
	if told, known := r.told[o.pod.Metadata.UID]; known {
		return told
	}
	reason := placement.Reason(o.pod.Reported())
	return telling{event: reason, condition: trouble{reason: reason}}
}

func (r *reporter) run(ctx context.Context) error {
	pause := backoff.Pause{Longest: time.Minute}
	var retry <-chan time.Time
	r.failed = map[types.UID]trouble{}
	for ctx.Err() == nil {
		if next := r.next(); next != nil {
			r.tell(ctx, next)
			continue
		}
		if len(r.failed) == 0 {
			pause.Reset()
		} else if retry == nil {
			retry = pause.After()
		}
		select {
		case <-r.news:
		case <-retry:
			retry = nil
			clear(r.failed)
		case <-ctx.Done():
		}
	}
	return nil
}

// tell records an event if the reason is new, and sets the condition even if that
// fails. The condition comes last, because the next daemon takes it to mean that all was told.
func (r *reporter) tell(ctx context.Context, o *outcome) {
	report, told, now := r.describe(ctx, o), r.lastTold(o), o.trouble()
	succeeds := func(send func(context.Context, apiserver.Report) error) bool {
		err := send(ctx, report)
		if err != nil && ctx.Err() == nil {
			r.log.Warn("cannot tell the API server how a pod was placed", "pod", report.Namespace+"/"+report.Name, "error", err)
			r.failed[report.UID] = now
		}
		return err == nil
	}
	if told.event != now.reason && succeeds(r.api.RecordEvent) {
		told.event = now.reason
	}
	if told.condition != now && succeeds(r.api.SetCondition) {
		told.condition = now
	}
	r.told[report.UID] = told
}

// next returns an outcome that the API server does not have and that is worth a try, or nil.
func (r *reporter) next() (next *outcome) {
	told := map[types.UID]telling{}
	for _, o := range r.allocator.outcomes() {
		uid, now := o.pod.Metadata.UID, o.trouble()
		if was, known := r.told[uid]; known {
			told[uid] = was
		}
		if tried, failed := r.failed[uid]; (!failed || tried != now) && r.lastTold(&o) != (telling{now.reason, now}) {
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
