package scheduler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/decide/forecast"
)

// This file says when a preemption is made, and by whom.

const (
	// deferral is the time that kube-scheduler has to offer its own victims, and that between two looks at a machine that settles.
	deferral = 500 * time.Millisecond
	// settleTime is for how long after a binding a machine is expected to report it at any moment.
	settleTime = 2 * admissionTime
)

// deferredPreemption is one that is not to be made yet.
type deferredPreemption struct {
	*preemption
	due time.Time
	// own has the machines on which berth may evict, as only it has refused the pod there.
	own []string
	// declined is set if kube-scheduler has been told to make none, and so must be asked again.
	declined bool
}

// deferOwnPreemptionLocked is for a pod that every machine has refused. Before 1.38
// kube-scheduler sees nothing to gain where the totals suffice.
func (e *extender) deferOwnPreemptionLocked(whole *corev1.Pod, p *pod, names []string, now time.Time) {
	if e.evictions != nil && ptr.Deref(whole.Spec.PreemptionPolicy, "") != corev1.PreemptNever {
		e.deferred[p.uid] = &deferredPreemption{preemption: newPreemption(e.view, whole, p), due: now.Add(deferral), own: names}
	}
}

// preempt puts right the victims that kube-scheduler has chosen by totals alone.
func (e *extender) preempt(ctx context.Context, watch *stopwatch, args *extenderv1.ExtenderPreemptionArgs) (*extenderv1.ExtenderPreemptionResult, error) {
	if args.Pod == nil || len(args.NodeNameToVictims) > 0 {
		return nil, errors.New("a preemption needs a pod and the names of nodes; set nodeCacheCapable: true")
	}
	p, offered := trimPod(args.Pod), args.NodeNameToMetaVictims
	maps.DeleteFunc(offered, func(_ string, victims *extenderv1.MetaVictims) bool { return victims == nil })
	if p.ask != nil {
		var err error
		if watch.leaveOut(func() { err = e.catchUp(ctx, p) }); err != nil {
			return nil, unavailable{err}
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		offered = e.amendLocked(newPreemption(e.view, args.Pod, p), offered, time.Now())
	}
	// kube-scheduler takes a machine without victims for an error.
	maps.DeleteFunc(offered, func(_ string, victims *extenderv1.MetaVictims) bool { return len(victims.Pods) == 0 })
	return &extenderv1.ExtenderPreemptionResult{NodeNameToMetaVictims: offered}, nil
}

// amendLocked keeps the best of the judged machines, and all others as they are.
func (e *extender) amendLocked(search *preemption, offered map[string]*extenderv1.MetaVictims, now time.Time) map[string]*extenderv1.MetaVictims {
	p := search.pod
	deferred := e.deferred[p.uid]
	if deferred == nil {
		deferred = &deferredPreemption{preemption: search, due: now.Add(deferral)}
	}
	if e.settlesLocked(p, now) {
		e.deferred[p.uid], deferred.declined = deferred, true
		return nil
	}
	if delete(e.deferred, p.uid); e.awaitsOwnVictimsLocked(p) {
		return nil
	}
	suggested, answer := map[string][]types.UID{}, map[string]*extenderv1.MetaVictims{}
	for name, victims := range offered {
		if e.currentLocked(e.machines[name], now).gives(p) {
			suggested[name] = uidsOf(victims)
		} else if len(victims.Pods) > 0 {
			answer[name] = victims
		}
	}
	if len(answer) == 0 {
		deferred.addOwn(suggested)
	}
	switch best := search.bestLocked(suggested, now); {
	case best == nil:
	case len(best.victims) == 0 || offered[best.machine.name] == nil:
		e.evictOwnLocked(p, best, now)
		return nil
	default:
		// Otherwise kube-scheduler has yet to choose, and the pod's status will say what.
		if len(answer) == 0 {
			e.nominateLocked(p, best.machine, now)
		}
		answer[best.machine.name] = metaVictims(best.victims)
	}
	return answer
}

func (d *deferredPreemption) addOwn(suggested map[string][]types.UID) map[string][]types.UID {
	for _, name := range d.own {
		if _, known := suggested[name]; !known {
			suggested[name] = nil
		}
	}
	return suggested
}

// resumeLocked takes up the deferred preemption of highest rank that is due, and reports whether there was one.
func (e *extender) resumeLocked(now time.Time) bool {
	maps.DeleteFunc(e.deferred, func(uid types.UID, _ *deferredPreemption) bool { return e.waiting.byPod[uid] == nil })
	due := slices.DeleteFunc(slices.Collect(maps.Values(e.deferred)), func(d *deferredPreemption) bool { return now.Before(d.due) })
	if len(due) == 0 {
		return false
	}
	d := slices.MinFunc(due, func(a, b *deferredPreemption) int { return outranks(a.pod, b.pod) })
	if e.settlesLocked(d.pod, now) {
		d.due = now.Add(deferral)
		return true
	}
	switch delete(e.deferred, d.pod.uid); {
	case d.declined:
		e.retries[d.pod.uid] = now
	case !e.awaitsOwnVictimsLocked(d.pod):
		if best := d.bestLocked(d.addOwn(map[string][]types.UID{}), now); best != nil {
			e.evictOwnLocked(d.pod, best, now)
		}
	}
	return true
}

// settlesLocked reports whether a machine that refused a waiting pod may well take it in a moment.
func (v *view) settlesLocked(p *pod, now time.Time) bool {
	w := v.waiting.byPod[p.uid]
	if w == nil || w.refusedBy == nil {
		return false
	}
	for _, m := range v.machines {
		if w.refusedBy.Bit(m.index) == 0 {
			continue
		}
		if reason := v.currentLocked(m, now).verdict(p).Reason; reason == "" && v.takesLocked(m, p) || reason == forecast.Unsettled && m.hasNewcomer(now) || m.lagsBehindVictims(p, now) {
			return true
		}
	}
	return false
}

func (m *machine) hasNewcomer(now time.Time) bool {
	for _, r := range m.residents {
		if !r.held && !r.listed && now.Sub(r.since) < settleTime {
			return true
		}
	}
	return false
}

func uidsOf(victims *extenderv1.MetaVictims) (uids []types.UID) {
	for _, victim := range victims.Pods {
		if victim != nil {
			uids = append(uids, types.UID(victim.UID))
		}
	}
	return uids
}

// metaVictims has the highest priority first, on which kube-scheduler relies.
func metaVictims(pods []*pod) *extenderv1.MetaVictims {
	victims := &extenderv1.MetaVictims{Pods: make([]*extenderv1.MetaPod, len(pods))}
	for i, p := range pods {
		victims.Pods[len(pods)-1-i] = &extenderv1.MetaPod{UID: string(p.uid)}
	}
	return victims
}
