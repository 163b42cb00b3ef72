// Package keep keeps current an object that is named after this Kubernetes node. It
// writes only on change and at a bounded rate, and outlasts any failure of the API server.
package keep

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/k8s/apiserver"
)

// DefaultInterval is the least time between two writes.
const DefaultInterval = time.Second

// The label on an object that berth keeps.
const (
	keeperLabel = "app.kubernetes.io/managed-by"
	keeperName  = "berth"
)

// LongestPause is the most time between two attempts after a failure.
const LongestPause = time.Minute

// A subject is polled briskly for a spell after any news of pods, as that is when they come and go.
const (
	IdlePoll   = 2 * time.Second
	briskPoll  = 100 * time.Millisecond
	briskSpell = 10 * time.Second
)

// Options are what Run works with.
type Options struct {
	API *apiserver.Client
	// Pods may be nil.
	Pods    *apiserver.Pods
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// Interval is the least time between two writes.
	Interval time.Duration
}

// Object is a pointer to an API type.
type Object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

// Subject is one kind of object, and where its content comes from. One goroutine calls its functions.
type Subject[P metav1.Object] struct {
	Group          *rest.RESTClient
	Kind, Resource string
	// Flag turns it on and off. The metrics' names are spelt out, so that a search finds them.
	Flag, WritesMetric, FailuresMetric, CurrentMetric string

	// Changes, which may be nil, and the pods announce changes. Poll reports any others.
	Changes <-chan struct{}
	Poll    func() bool
	// Describe sets the content of an object, and leaves its metadata alone.
	Describe func(context.Context, P) (Verdict, error)
	// Same reports whether two contents mean the same.
	Same func(a, b P) bool
}

// Verdict is what a description is worth.
type Verdict int

// The verdicts.
const (
	// Unknown leaves the object as it is, as the best that there is.
	Unknown Verdict = iota
	Current
	// Withdrawn content takes the place of berth's own, and another writer may then take over.
	Withdrawn
)

type keeper[T any, P Object[T]] struct {
	Options
	Subject[P]
	pause    backoff.Pause
	writes   prometheus.Counter
	failures prometheus.Counter
	current  prometheus.Gauge

	// stored is the object as the server last showed it, and nil if it has none.
	stored    P
	verdict   Verdict
	lastWrite time.Time
	// soughtOwner is set once the Kubernetes node has been asked for since the last read, and
	// hadOwner once that has ever been found.
	soughtOwner, hadOwner bool
}

// Run keeps the object current until ctx ends.
func Run[T any, P Object[T]](ctx context.Context, options Options, subject Subject[P]) {
	factory, object := promauto.With(options.Metrics), "the "+subject.Kind+" object"
	k := &keeper[T, P]{
		Options: options, Subject: subject, pause: backoff.Pause{Longest: LongestPause},
		writes:   factory.NewCounter(prometheus.CounterOpts{Name: subject.WritesMetric, Help: "Writes of " + object + "."}),
		failures: factory.NewCounter(prometheus.CounterOpts{Name: subject.FailuresMetric, Help: "Failures to read, watch or write " + object + "."}),
		current:  factory.NewGauge(prometheus.GaugeOpts{Name: subject.CurrentMetric, Help: "1 while berth keeps " + object + " current."}),
	}
	for ctx.Err() == nil {
		began := time.Now()
		err := k.follow(ctx)
		if time.Since(began) > LongestPause {
			k.pause.Reset()
		}
		// A write that lost to another's needs only a fresh look.
		if ctx.Err() == nil && err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			k.failures.Inc()
			k.current.Set(0)
			k.Log.Warn("cannot tell the scheduler what is free; placement goes on", "object", k.Kind, "error", err)
		}
		k.pause.Wait(ctx)
	}
}

func (k *keeper[T, P]) offFlag() string { return k.Flag + "=false" }

// follow keeps the object current for as long as its watch can be renewed.
func (k *keeper[T, P]) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	versions, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- k.watch(ctx, func(version string) {
			select {
			case versions <- version:
			case <-ctx.Done():
			}
		})
	}()
	poll := time.NewTimer(IdlePoll)
	defer poll.Stop()
	var due <-chan time.Time
	var briskUntil time.Time
	news := k.Pods.News()
	for known := false; ; {
		stale := false
		select {
		case err := <-ended:
			return err
		case <-due:
			due = nil
			if err := k.publish(ctx); err != nil {
				return err
			}
		case _, stale = <-k.Changes:
			if !stale {
				k.Changes = nil
			}
		case <-news:
			news, stale = k.Pods.News(), true
			now := time.Now()
			if now.After(briskUntil) {
				poll.Reset(briskPoll)
			}
			briskUntil = now.Add(briskSpell)
		case now := <-poll.C:
			stale = k.Poll()
			if poll.Reset(IdlePoll); now.Before(briskUntil) {
				poll.Reset(briskPoll)
			}
		case version := <-versions:
			// Most versions are berth's own writes.
			stale = k.stored == nil || version != k.stored.GetResourceVersion()
			if stale {
				if err := k.read(ctx); err != nil {
					return err
				}
			}
			known = true
		}
		if stale && known && due == nil {
			due = time.After(k.untilWritable())
		}
	}
}

func (k *keeper[T, P]) untilWritable() time.Duration { return time.Until(k.lastWrite.Add(k.Interval)) }

// read asks for the object, as a watch may lag behind berth's own writes.
func (k *keeper[T, P]) read(ctx context.Context) error {
	now, err := k.get(ctx)
	if err != nil {
		return err
	}
	if was := k.stored; was != nil && now != nil && now.GetUID() == was.GetUID() && now.GetGeneration() > was.GetGeneration() && k.verdict == Current {
		k.Log.Warn("something else writes this machine's " + k.Kind + "; stop that, or pass " + k.offFlag())
	}
	k.stored = now
	k.soughtOwner = false
	return nil
}

// publish writes the object if it is not what it should be.
func (k *keeper[T, P]) publish(ctx context.Context) (err error) {
	next, labels := P(new(T)), map[string]string{}
	if k.stored != nil {
		next = k.stored.DeepCopyObject().(P)
	}
	maps.Copy(labels, next.GetLabels())
	next.SetLabels(labels)
	kept := labels[keeperLabel] == keeperName
	if k.verdict, err = k.Describe(ctx, next); err != nil {
		return err
	}
	if k.verdict != Current {
		if k.current.Set(0); k.verdict == Unknown || !kept {
			return nil
		}
		delete(labels, keeperLabel)
		return k.write(ctx, next)
	}
	labels[keeperLabel] = keeperName
	if err := k.setOwner(ctx, next); err != nil {
		return err
	}
	if !kept || !k.Same(next, k.stored) || hasOwner(next) != hasOwner(k.stored) {
		err = k.write(ctx, next)
	}
	if err == nil {
		k.current.Set(1)
	}
	return err
}

func hasOwner(o metav1.Object) bool {
	return slices.ContainsFunc(o.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" })
}

// setOwner ties the object to its Kubernetes node. It can do without, but does
// not bring back the object of one that has been deleted.
func (k *keeper[T, P]) setOwner(ctx context.Context, next P) error {
	if hasOwner(next) || k.soughtOwner && k.stored != nil {
		k.hadOwner = k.hadOwner || hasOwner(next)
		return nil
	}
	owner, err := k.owner(ctx)
	switch k.soughtOwner = true; {
	case err == nil:
		next.SetOwnerReferences(owner)
		k.hadOwner = true
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err) && !k.hadOwner:
		k.Log.Warn("the "+k.Kind+" will outlive its Kubernetes node; check --node-name and berth's role", "error", err)
	default:
		return fmt.Errorf("the object's owner: %w", err)
	}
	return nil
}

func (k *keeper[T, P]) write(ctx context.Context, next P) error {
	// Only the first write of a watch can come too early.
	select {
	case <-time.After(k.untilWritable()):
	case <-ctx.Done():
		return ctx.Err()
	}
	stored, err := k.put(ctx, next)
	if k.lastWrite = time.Now(); err != nil {
		return err
	}
	if k.stored == nil {
		k.Log.Info("published the "+k.Kind, "name", stored.GetName())
	}
	k.stored = stored
	k.writes.Inc()
	k.pause.Reset()
	return nil
}
