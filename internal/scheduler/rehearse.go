package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/decide/forecast"
)

// A machine that changes forgets its verdicts, so a filter for a rare shape would have to ask
// nearly every machine anew. This file works them out beforehand. A wrong guess costs only time.

const (
	// lookahead is for how many queued pods that is done while kube-scheduler is busy.
	lookahead = 6
	// lull is how long after a filter it counts as busy. Then the time goes to the recent shapes.
	lull = time.Second
	// mostRecent is below mostShapes, so that an outlook can keep them all.
	mostRecent = 64
)

// rehearsal says which verdicts are likely to be needed. The view's lock guards it.
type rehearsal struct {
	// queue has the pods that no filter has met, in the order in which kube-scheduler got
	// them. The first ahead of them have been rehearsed.
	queue []*pod
	ahead int
	// recent has a pod of each of the last shapes, the latest last. edition goes up with a new one.
	recent     []*forecast.Pod
	edition    uint64
	lastFilter time.Time
	// moved tells of a filter.
	moved chan struct{}
}

func (v *view) isQueued(p *pod) bool {
	return p != nil && p.node == "" && p.ask != nil && !p.unschedulable && p.scheduler == v.scheduler
}

// met takes up a filter. The pods before it will not come, unless it has overtaken them by its priority.
func (r *rehearsal) met(p *pod, now time.Time) {
	r.lastFilter = now
	if at := slices.IndexFunc(r.queue, func(queued *pod) bool { return queued.uid == p.uid }); at >= 0 {
		kept := slices.DeleteFunc(slices.Clone(r.queue[:at]), func(earlier *pod) bool { return earlier.priority >= p.priority })
		past := at + 1 - len(kept)
		r.queue, r.ahead = r.queue[past:], max(r.ahead-past, 0)
		copy(r.queue, kept)
	}
	others := slices.DeleteFunc(r.recent, func(ask *forecast.Pod) bool { return ask.Shape == p.ask.Shape })
	if len(others) == len(r.recent) {
		r.edition++
	}
	r.recent = append(others[max(len(others)+1-mostRecent, 0):], p.ask)
	select {
	case r.moved <- struct{}{}:
	default:
	}
}

func (v *view) rehearse(ctx context.Context) error {
	for tick := time.Tick(roundTime); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-v.rehearsal.moved:
		case <-tick:
		}
		for more := true; more && ctx.Err() == nil; {
			v.mu.Lock()
			outlooks, asks := v.unrehearsedLocked(time.Now())
			v.mu.Unlock()
			for _, o := range outlooks {
				for _, ask := range asks {
					v.rehearseOn(o, ask)
				}
			}
			more = len(asks) > 0
		}
	}
}

// unrehearsedLocked returns the next piece of work, which has no asks if there is none.
func (v *view) unrehearsedLocked(now time.Time) (outlooks []*outlook, asks []*forecast.Pod) {
	r := &v.rehearsal
	if r.ahead < min(lookahead, len(r.queue)) {
		ask := r.queue[r.ahead].ask
		r.ahead++
		for _, m := range v.machines {
			if m.outlook != nil && !m.outlook.knows(ask.Shape) {
				outlooks = append(outlooks, m.outlook)
			}
		}
		return outlooks, []*forecast.Pod{ask}
	}
	if now.Sub(r.lastFilter) < lull {
		return nil, nil
	}
	// A replica that stands by gets no filters.
	before := len(r.queue)
	r.queue = slices.DeleteFunc(r.queue, func(p *pod) bool { return !v.isQueued(v.pods[p.uid]) })
	r.ahead = max(r.ahead-before+len(r.queue), 0)
	const mostAtOnce = 50
	for _, m := range v.machines {
		if o := m.outlook; o != nil && o.rehearsed != r.edition && len(outlooks) < mostAtOnce {
			o.rehearsed, outlooks = r.edition, append(outlooks, o)
		}
	}
	if len(outlooks) == 0 {
		return nil, nil
	}
	return outlooks, slices.Clone(r.recent)
}

// rehearseOn judges without the lock.
func (v *view) rehearseOn(o *outlook, ask *forecast.Pod) {
	v.mu.Lock()
	known := o.knows(ask.Shape)
	v.mu.Unlock()
	if !known {
		verdict := o.judge(ask)
		v.mu.Lock()
		defer v.mu.Unlock()
		o.remember(ask.Shape, verdict)
	}
}
