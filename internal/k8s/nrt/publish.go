package nrt

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/placement/joint"
)

// DefaultInterval is the least time between two writes.
const DefaultInterval = time.Second

// The label on an object that berth keeps.
const (
	keeperLabel = "app.kubernetes.io/managed-by"
	keeper      = "berth"
)

const (
	longestPause = time.Minute
	// standingPeriod is how often the daemon's standing is read; nothing announces a change of it.
	standingPeriod = 2 * time.Second
)

// Options are what Publish works with.
type Options struct {
	Engine *engine.Engine
	API    *apiserver.Client
	// Pods may be nil.
	Pods    *apiserver.Pods
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// Standing says whether the Engine's grants are what runs on the machine.
	Standing func() Standing
	// Interval is the least time between two writes.
	Interval time.Duration
}

// Standing is how berth stands towards the machine's containers.
type Standing struct {
	// Connected is set while the runtime shows them, and Enforcing unless berth stands by.
	Connected, Enforcing bool
}

// Publish keeps the object current until ctx ends. No failure of the API server ends it.
func Publish(ctx context.Context, options Options) { newPublisher(options).run(ctx) }

type publisher struct {
	Options
	remote   remote
	placer   *joint.Placer
	pause    backoff.Pause
	writes   prometheus.Counter
	failures prometheus.Counter
	current  prometheus.Gauge

	// stored is the object as the server last showed it, and nil if it has none.
	stored *object
	// standing is the daemon's when the object was last compared.
	standing  Standing
	lastWrite time.Time
	// soughtOwner is set once the Kubernetes node has been asked for since the last read, and
	// hadOwner once that has ever been found.
	soughtOwner, hadOwner bool
}

func newPublisher(options Options) *publisher {
	factory := promauto.With(options.Metrics)
	return &publisher{
		Options: options, remote: remote{options.API}, placer: joint.New(), pause: backoff.Pause{Longest: longestPause},
		writes: factory.NewCounter(prometheus.CounterOpts{
			Name: "berth_topology_writes_total", Help: "Writes of the NodeResourceTopology object."}),
		failures: factory.NewCounter(prometheus.CounterOpts{
			Name: "berth_topology_failures_total", Help: "Failures to read, watch or write the NodeResourceTopology object."}),
		current: factory.NewGauge(prometheus.GaugeOpts{
			Name: "berth_topology_current", Help: "1 while berth keeps the NodeResourceTopology object current."}),
	}
}

func (p *publisher) run(ctx context.Context) {
	changes := p.Engine.Watch(ctx)
	for ctx.Err() == nil {
		began := time.Now()
		err := p.follow(ctx, changes)
		if time.Since(began) > longestPause {
			p.pause.Reset()
		}
		// A write that lost to another's needs only a fresh look.
		if ctx.Err() == nil && err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			p.failures.Inc()
			p.current.Set(0)
			p.Log.Warn("cannot tell the scheduler what is free; placement goes on", "error", err)
		}
		p.pause.Wait(ctx)
	}
}

// follow keeps the object current for as long as its watch can be renewed.
func (p *publisher) follow(ctx context.Context, changes <-chan struct{}) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	versions, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- p.remote.follow(ctx, func(version string) {
			select {
			case versions <- version:
			case <-ctx.Done():
			}
		})
	}()
	ticker := time.NewTicker(standingPeriod)
	defer ticker.Stop()
	var due <-chan time.Time
	news := p.Pods.News()
	for known := false; ; {
		stale := false
		select {
		case err := <-ended:
			return err
		case <-due:
			due = nil
			if err := p.publish(ctx); err != nil {
				return err
			}
		case _, stale = <-changes:
			if !stale {
				changes = nil
			}
		case <-news:
			news, stale = p.Pods.News(), true
		case <-ticker.C:
			stale = p.Standing() != p.standing
		case version := <-versions:
			// Most versions are berth's own writes.
			stale = p.stored == nil || version != p.stored.ResourceVersion
			if stale {
				if err := p.read(ctx); err != nil {
					return err
				}
			}
			known = true
		}
		if stale && known && due == nil {
			due = time.After(p.untilWritable())
		}
	}
}

func (p *publisher) untilWritable() time.Duration { return time.Until(p.lastWrite.Add(p.Interval)) }

// read asks for the object, as a watch may lag behind berth's own writes.
func (p *publisher) read(ctx context.Context) error {
	now, err := p.remote.get(ctx)
	if err != nil {
		return err
	}
	if was := p.stored; was != nil && now != nil && now.UID == was.UID && now.Generation > was.Generation && p.standing.Enforcing {
		p.Log.Warn("something else writes this machine's NodeResourceTopology; stop that exporter, or pass --publish-topology=false")
	}
	p.stored = now
	p.soughtOwner = false
	return nil
}

// publish writes the object if it is not what it should be.
func (p *publisher) publish(ctx context.Context) error {
	p.standing = p.Standing()
	kept := p.stored != nil && p.stored.Labels[keeperLabel] == keeper
	if !p.standing.Enforcing || !p.standing.Connected {
		// Without the runtime the grants may be out of date, but are the best there is.
		if p.current.Set(0); p.standing.Enforcing || !kept {
			return nil
		}
		// The kubelet places pods again, and its own exporter may take over.
		next := p.stored.DeepCopy()
		delete(next.Labels, keeperLabel)
		return p.write(ctx, next, withdrawn())
	}
	state, err := p.Engine.Snapshot(context.Background())
	if err != nil {
		return err
	}
	next, wanted := new(object), describe(p.placer, state, p.Pods)
	if p.stored != nil {
		next = p.stored.DeepCopy()
	}
	metav1.SetMetaDataLabel(&next.ObjectMeta, keeperLabel, keeper)
	if err := p.setOwner(ctx, next); err != nil {
		return err
	}
	if !kept || !wanted.isIn(p.stored) || hasOwner(next) != hasOwner(p.stored) {
		err = p.write(ctx, next, wanted)
	}
	if err == nil {
		p.current.Set(1)
	}
	return err
}

func hasOwner(o *object) bool {
	return slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" })
}

// setOwner ties the object to its Kubernetes node. It can do without, but does
// not bring back the object of one that has been deleted.
func (p *publisher) setOwner(ctx context.Context, next *object) error {
	if hasOwner(next) || p.soughtOwner && p.stored != nil {
		p.hadOwner = p.hadOwner || hasOwner(next)
		return nil
	}
	owner, err := p.remote.owner(ctx)
	switch p.soughtOwner = true; {
	case err == nil:
		next.OwnerReferences, p.hadOwner = owner, true
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err) && !p.hadOwner:
		p.Log.Warn("the NodeResourceTopology will outlive its Kubernetes node; check --node-name and berth's role", "error", err)
	default:
		return fmt.Errorf("the object's owner: %w", err)
	}
	return nil
}

func (p *publisher) write(ctx context.Context, next *object, c content) error {
	// Only the first write of a watch can come too early.
	select {
	case <-time.After(p.untilWritable()):
	case <-ctx.Done():
		return ctx.Err()
	}
	next.Attributes, next.Zones, next.TopologyPolicies = c.attributes, c.zones, nil
	stored, err := p.remote.put(ctx, next)
	if p.lastWrite = time.Now(); err != nil {
		return err
	}
	if p.stored == nil {
		p.Log.Info("published the NodeResourceTopology", "name", stored.Name)
	}
	p.stored = stored
	p.writes.Inc()
	p.pause.Reset()
	return nil
}
