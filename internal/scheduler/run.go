package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/host/monitor"
	"github.com/berth/berth/internal/k8s/apiserver"
)

const (
	// Each round wakes at most mostWakeups pods.
	roundTime   = 100 * time.Millisecond
	mostWakeups = 20
	// retryTime is the pause before a pod that could not be woken is tried again.
	retryTime = 5 * time.Second
	// mostEvictions bounds the preemptions that wait to be carried out.
	mostEvictions = 16
)

// Options configures the extender.
type Options struct {
	API *rest.Config
	// Name is the schedulerName of the pods that come to it.
	Name string
	// Verbs serves kube-scheduler, and must be on loopback. Monitor, which may be nil, has only metrics and probes.
	Verbs, Monitor *monitor.Server
	// Preempt lets berth evict where kube-scheduler would not preempt at all.
	Preempt bool
	// AllocateClaims has berth allocate resource claims, in kube-scheduler's place.
	AllocateClaims bool
	// EvictStuck, unless 0, is how long a pod may be stuck, and the least time between two such evictions.
	EvictStuck time.Duration
	Log        *slog.Logger
}

// Run serves until ctx ends.
func Run(parent context.Context, options Options) error {
	config := *options.API
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	api, err := apiserver.New(&config, "")
	if err != nil {
		return err
	}
	policy, err := apiserver.Group(config, "/apis", policyv1.SchemeGroupVersion, &policyv1.PodDisruptionBudget{}, &policyv1.PodDisruptionBudgetList{})
	if err != nil {
		return err
	}
	claims, err := claimsGroup(config)
	if err != nil {
		return err
	}
	v := newView(options.Name, options.Log)
	v.claims.allocates = options.AllocateClaims
	w := &watches{view: v, faults: map[string]error{}}
	e := newExtender(v, apiCluster{api}, w.ready)
	e.claimAPI = apiClaims{claims}
	group, ctx := errgroup.WithContext(parent)
	w.start(ctx, api, policy)
	w.startClaims(ctx, claims)
	defer w.group.Wait()
	e.start(ctx, group, &options)
	e.route(options.Verbs.Mux)
	for _, server := range []*monitor.Server{options.Verbs, options.Monitor} {
		if server != nil {
			options.Log.Info("serving", "address", server.Address())
			group.Go(func() error { return server.Serve(ctx, e.metrics.registry, v.alive, w.ready) })
		}
	}
	if err := group.Wait(); parent.Err() == nil {
		return err
	}
	return nil
}

// start runs the work between calls.
func (e *extender) start(ctx context.Context, group *errgroup.Group, options *Options) {
	group.Go(func() error { return each(ctx, time.Tick(roundTime), func(time.Time) { e.round(ctx) }) })
	group.Go(func() error { return e.rehearse(ctx) })
	group.Go(func() error { return each(ctx, time.Tick(roundTime), func(time.Time) { e.searchForWaiters() }) })
	group.Go(func() error {
		return each(ctx, time.Tick(options.EvictStuck), func(time.Time) { e.evictStuck(ctx, options.EvictStuck) })
	})
	if options.Preempt {
		evictions := make(chan ownEviction, mostEvictions)
		e.evictions = evictions
		group.Go(func() error { return each(ctx, evictions, func(own ownEviction) { e.carryOut(ctx, own) }) })
	}
}

func each[T any](ctx context.Context, items <-chan T, do func(T)) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case item := <-items:
			do(item)
		}
	}
}

// round wakes the pods for which there is room now. It lets go of the lock between pieces of work.
func (e *extender) round(ctx context.Context) {
	if e.ready() != nil {
		return
	}
	e.mu.Lock()
	orphans := e.sweepClaimsLocked(time.Now())
	e.sweepLocked(time.Now())
	if len(e.waiting.byPod) == 0 {
		clear(e.opened)
	}
	opened, pods := slices.Collect(maps.Keys(e.opened)), e.dueRetriesLocked(time.Now())
	e.mu.Unlock()
	for ; len(pods) < mostWakeups && len(opened) > 0; opened = opened[1:] {
		e.mu.Lock()
		if p := e.wakeLocked(opened[0], time.Now()); p != nil {
			pods = append(pods, p)
		}
		e.mu.Unlock()
	}
	var wakeups sync.WaitGroup
	for _, p := range pods {
		wakeups.Go(func() { e.wake(ctx, p) })
	}
	for _, claim := range orphans {
		wakeups.Go(func() { _ = e.writeClaims(ctx, "", []write{{claim: claim}}) }) // It is logged, and tried again.
	}
	wakeups.Wait()
	for began, more := time.Now(), true; more && time.Since(began) < roundTime/4; {
		e.mu.Lock()
		more = e.resumeLocked(time.Now())
		e.mu.Unlock()
	}
}

// dueRetriesLocked leaves half a round's wakeups to the pods that have room.
func (e *extender) dueRetriesLocked(now time.Time) (pods []*pod) {
	for uid, due := range e.retries {
		if now.Before(due) || len(pods) == mostWakeups/2 {
			continue
		}
		delete(e.retries, uid)
		if p := e.pods[uid]; p != nil && p.node == "" {
			pods = append(pods, p)
		}
	}
	return pods
}

func (e *extender) wake(ctx context.Context, p *pod) {
	switch err := e.api.touch(ctx, p, time.Now().UTC().Format(time.RFC3339Nano)); {
	case err == nil:
		e.metrics.wakeups.Inc()
	case !errors.Is(err, errGone) && ctx.Err() == nil:
		e.log.Warn("cannot wake a waiting pod", "pod", p.String(), "error", err)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.retries[p.uid] = time.Now().Add(retryTime)
	}
}
