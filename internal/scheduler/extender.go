// Package scheduler is an extender for kube-scheduler that sends no pod to a machine
// that will refuse it. Its view of each machine is the object that the machine has
// published, with the pods that have been sent or have left since, and package forecast
// judges a pod on that.
package scheduler

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/berth/berth/internal/decide"
)

const (
	// bindPatience is how long a filter waits for the bind of the pod before it. An
	// extender is not told which machine was chosen until then.
	bindPatience = 20 * time.Millisecond
	// catchUpPatience bounds the wait for the watch to show a write.
	catchUpPatience = 5 * time.Second
)

// extender answers kube-scheduler's calls.
type extender struct {
	*view
	api cluster
	// claimAPI is needed only if berth allocates claims.
	claimAPI claimWriter
	metrics  *metrics
	// ready says why the view cannot be relied on, if so.
	ready func() error
	// evictions, if not nil, takes those that berth is to make itself.
	evictions chan<- ownEviction

	// The view's lock guards the rest. latest is the last pod that passed and may take room.
	latest   *unbooked
	deferred map[types.UID]*deferredPreemption
	// retries has the pods to wake whatever the room, each from a time on.
	retries map[types.UID]time.Time
}

func newExtender(v *view, api cluster, ready func() error) *extender {
	return &extender{
		view: v, api: api, metrics: newMetrics(v), ready: ready, deferred: map[types.UID]*deferredPreemption{}, retries: map[types.UID]time.Time{},
	}
}

// unbooked is a pod whose bind is expected in a moment. booked is closed then.
type unbooked struct {
	uid    types.UID
	at     time.Time
	booked chan struct{}
}

// stopwatch counts the extender's own time in a call, without its waits for others.
type stopwatch struct{ began time.Time }

func (s *stopwatch) leaveOut(wait func()) {
	began := time.Now()
	wait()
	s.began = s.began.Add(time.Since(began))
}

// trim leaves no ask to a pod that has one only for claims that berth does not allocate.
func (e *extender) trim(whole *corev1.Pod) *pod {
	p := trimPod(whole)
	if p.ask != nil && !e.claims.allocates && p.ask.Fault == nil && !decide.MayHold(&p.ask.Request) {
		p.ask = nil
	}
	return p
}

func (e *extender) filter(ctx context.Context, watch *stopwatch, args *extenderv1.ExtenderArgs) (*extenderv1.ExtenderFilterResult, error) {
	if args.Pod == nil || args.NodeNames == nil {
		return nil, errors.New("a filter needs a pod and the names of nodes; set nodeCacheCapable: true")
	}
	p, names := e.trim(args.Pod), *args.NodeNames
	if p.ask != nil {
		var err error
		watch.leaveOut(func() {
			if err = e.catchUp(ctx, p); err == nil {
				e.awaitLatest(p)
				err = e.prepareClaims(ctx, p)
			}
		})
		if err != nil {
			return &extenderv1.ExtenderFilterResult{Error: "berth: " + err.Error()}, nil
		}
	}
	s := e.sift(args.Pod, p, names, true)
	for searches := 1; s.search != nil; searches++ {
		e.finish(s.search)
		s = e.sift(args.Pod, p, names, searches < mostSearches)
	}
	var err error
	watch.leaveOut(func() { err = e.writeClaims(ctx, p.uid, s.writes) })
	switch {
	case err != nil:
		return &extenderv1.ExtenderFilterResult{Error: "berth: " + err.Error()}, nil
	// A refusal would make kube-scheduler free the claims again. After an error it only comes back.
	case s.awaited != nil:
		return &extenderv1.ExtenderFilterResult{Error: "berth: it has no room beside claim " + s.awaited.Name + ", to which another pod is on its way"}, nil
	case len(s.writes) > 0 && len(s.passed) > 0:
		return &extenderv1.ExtenderFilterResult{Error: "berth: its claims are now allocated on " + s.passed[0] + ", and it goes there at the next try"}, nil
	}
	return &extenderv1.ExtenderFilterResult{NodeNames: &s.passed, FailedNodes: s.refused}, nil
}

func (e *extender) sift(whole *corev1.Pod, p *pod, names []string, patient bool) selection {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	delete(e.deferred, p.uid)
	delete(e.retries, p.uid)
	s := e.filterLocked(whole, p, names, now, patient)
	e.metrics.verdicts.Add(float64(s.asked))
	if s.contested {
		e.latest = &unbooked{p.uid, now, make(chan struct{})}
	}
	if len(s.refused) > 0 {
		e.metrics.refusals.Inc()
		e.deferOwnPreemptionLocked(whole, p, names, now)
	}
	return s
}

// catchUp makes sure that the view has what another extender has bound, after a restart or a
// change of leader. A watch is in order, so all that came before a write shows before it does.
func (e *extender) catchUp(ctx context.Context, p *pod) error {
	if err := e.ready(); err != nil {
		return err
	}
	e.mu.Lock()
	unsure := e.unsure
	e.mu.Unlock()
	if !unsure {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpPatience)
	defer cancel()
	token := rand.Text()
	if err := e.api.touch(ctx, p, token); errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot annotate the pod: %w", err)
	}
	for {
		e.mu.Lock()
		seen, news := e.pods[p.uid], e.news
		caughtUp := seen != nil && seen.woken == token
		if caughtUp {
			e.unsure = false
			e.recallHoldsLocked(time.Now())
		}
		e.mu.Unlock()
		if caughtUp {
			return nil
		}
		select {
		case <-news:
		case <-ctx.Done():
			return errors.New("the watch of pods lags behind the API server")
		}
	}
}

func (e *extender) awaitLatest(p *pod) {
	e.mu.Lock()
	latest := e.latest
	e.mu.Unlock()
	if latest == nil || latest.uid == p.uid || time.Since(latest.at) > time.Second {
		return
	}
	select {
	case <-latest.booked:
	case <-time.After(bindPatience):
	}
}

func (e *extender) bind(ctx context.Context, watch *stopwatch, args *extenderv1.ExtenderBindingArgs) (*extenderv1.ExtenderBindingResult, error) {
	if args.PodName == "" || args.PodNamespace == "" || args.Node == "" {
		return nil, errors.New("a bind needs a pod's namespace and name, and a node")
	}
	result, err := e.tryBind(ctx, watch, args)
	e.metrics.bindings.WithLabelValues(string(result)).Inc()
	if err != nil {
		e.log.Info("cannot bind", "pod", args.PodNamespace+"/"+args.PodName, "machine", args.Node, "error", err)
		return &extenderv1.ExtenderBindingResult{Error: err.Error()}, nil
	}
	return &extenderv1.ExtenderBindingResult{}, nil
}

func (e *extender) tryBind(ctx context.Context, watch *stopwatch, args *extenderv1.ExtenderBindingArgs) (_ bindResult, err error) {
	e.mu.Lock()
	passage := e.passed[args.PodUID]
	// Another process has answered its filter, or the pod has had a claim made since.
	stale := passage == nil || e.mayGetClaimLocked(passage.pod)
	e.mu.Unlock()
	if stale {
		watch.leaveOut(func() { passage, err = e.fetch(ctx, args) })
		if err != nil {
			return bindFailed, err
		}
	}
	p := passage.pod
	var located bool
	if watch.leaveOut(func() { located, err = e.confirmClaims(ctx, p, args.Node) }); err != nil {
		return bindRefused, err
	}
	now := time.Now()
	e.mu.Lock()
	if e.latest != nil && e.latest.uid == p.uid {
		close(e.latest.booked)
		e.latest = nil
	}
	delete(e.passed, p.uid)
	promise, err := e.bookLocked(p, args.Node, now, false)
	booking := e.events
	e.mu.Unlock()
	if err != nil {
		return bindRefused, err
	}
	// A promise comes before claims on the machine, which may know where the devices lie.
	if !located {
		promise = nil
	}
	if watch.leaveOut(func() { err = e.api.bind(ctx, p, args.Node, promise) }); err == nil {
		return bindDone, nil
	}
	// After any other error the pod may be bound all the same.
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered && status.Status().Code < 500 {
		e.mu.Lock()
		defer e.mu.Unlock()
		if m := e.booked[p.uid]; m != nil && m.residents[p.uid] != nil && m.residents[p.uid].arrived == booking {
			e.unbookLocked(p.uid)
		}
	}
	return bindFailed, err
}

func (e *extender) fetch(ctx context.Context, args *extenderv1.ExtenderBindingArgs) (*passage, error) {
	whole, err := e.api.get(ctx, args.PodNamespace, args.PodName)
	if err != nil {
		return nil, err
	}
	if whole.UID != args.PodUID {
		return nil, errors.New("the pod has been replaced by another of its name")
	}
	p := e.trim(whole)
	if p.ask != nil {
		err = e.catchUp(ctx, p)
	}
	return &passage{pod: p}, err
}
