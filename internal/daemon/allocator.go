package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// parts are what the daemon's goroutines share. Each is safe for concurrent use.
type parts struct {
	log           *slog.Logger
	metrics       *metrics.Metrics
	engine        *engine.Engine
	enforcer      *enforce.Enforcer
	jobs          *job.Runner
	runtime       *cri.Client
	kubelet       kubelet
	ledgerTimeout time.Duration
	// manifests is nil where there is no API server.
	manifests *apiserver.Pods
	// work wakes the loop, recheck has it make a full check, and news wakes the reporter.
	work, recheck, news signal
}

// warn logs an error, if there is one, that leaves the daemon able to go on.
func (p *parts) warn(message string, err error) {
	if err != nil {
		p.log.Warn(message, "error", err)
	}
}

// signal wakes one goroutine. Calls that pile up arrive as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// gather takes the calls that follow a first one for a while. Each look at all pods holds up creations.
func (s signal) gather(pause time.Duration) {
	time.Sleep(pause)
	select {
	case <-s:
	default:
	}
}

// allocator turns the runtime's events into a roster, the roster into grants, and the
// grants into the enforcer's targets. It is the nri.Handler.
type allocator struct {
	*parts
	moveMemory bool
	chooser    *chooser
	// claims is nil where there is no API server.
	claims *claims
	// kubeletless is set where berth owns the devices, and so no pod gets a second sandbox.
	kubeletless     bool
	manifestTimeout time.Duration

	// mu guards the rest. It is taken before the enforcer's lock and the ledger's, and
	// is never held over a call to the runtime, the kubelet, a plugin or the API server.
	mu        sync.Mutex
	mode      mode
	connected bool
	// inspected is set from when CRI has had to stand in for NRI until the next connection ends.
	inspected bool
	roster    *roster.Roster
	limits    decide.Limits
	// read has, for each pod, the version of its manifest that the roster was given.
	read    map[placement.PodUID]*apiserver.Pod
	devices deviceList
	// idle, machine, pool and version are the books' when they were last read.
	idle    *placement.State
	machine *topology.Machine
	pool    idset.Set
	version engine.Version
	// behind is set from a wait for the ledger that timed out until the next reconciliation.
	behind bool
	// recalled is set once the roster has the pods of the books.
	recalled bool
	// forsaken has the grants that standing by has yet to release.
	forsaken []*placement.Grant
	// listFault is why the last listing over CRI failed.
	listFault error
	// targets is reused from one call of the enforcer to the next.
	targets []enforce.Target
}

// lock takes mu for work that a creation would queue behind, and so bounds its waits
// for the ledger. What fails by that goes to retryLocked.
func (a *allocator) lock(ctx context.Context) (_ context.Context, unlock func()) {
	a.mu.Lock()
	ctx, cancel := context.WithTimeout(ctx, enforce.LedgerTimeout)
	return ctx, func() {
		cancel()
		a.mu.Unlock()
	}
}

// retryLocked is warn for a change that a reconciliation makes up for. If the ledger
// was busy, that comes before the next decision, and not only with the next full check.
func (a *allocator) retryLocked(message string, err error) {
	a.warn(message, err)
	a.behind = a.behind || errors.Is(err, engine.ErrBusy)
}

func (a *allocator) termsLocked() roster.Terms {
	return roster.Terms{Limits: a.limits, MoveMemory: a.moveMemory, Now: time.Now()}
}

// readManifestLocked takes up what the API server has on a pod, if that is new.
func (a *allocator) readManifestLocked(p *roster.Pod) {
	var source *apiserver.Pod
	listed := a.manifests.Consult(func() { source = a.manifestOf(p.Pod) })
	p.Hear(lifeOf(source, listed))
	p.ClaimsUnknown = a.claims.pending(source)
	p.Claimed = a.claims.of(source)
	if source == nil || source == a.read[p.UID] {
		return
	}
	p.Priority = *cmp.Or(source.Spec.Priority, new(int32))
	p.Created = source.Metadata.CreationTimestamp.Time
	if was := a.read[p.UID]; was == nil || was.Promised() != source.Promised() {
		a.readPromiseLocked(p, source.Promised())
	}
	a.read[p.UID] = source
	a.news.raise()
	r, err := kube.Request(source.Manifest())
	if err != nil {
		a.log.Warn("cannot read a pod's manifest, so it is placed a container at a time", "pod", p.String(), "error", err)
		return
	}
	p.SetManifest(r)
}

// maxPromiseBytes is far above what the scheduler writes, and bounds the work on what anyone else does.
const maxPromiseBytes = 32 << 10

func (a *allocator) readPromiseLocked(p *roster.Pod, text string) {
	var err error
	if p.Promise = nil; len(text) > maxPromiseBytes {
		err = fmt.Errorf("annotation %s has %d bytes, above the limit of %d", decide.PromiseKey, len(text), maxPromiseBytes)
	} else {
		p.Promise, err = decide.ParsePromise(text)
	}
	if err != nil {
		a.log.Warn("cannot read what the scheduler has booked for a pod, so it is placed afresh", "pod", p.String(), "error", err)
	}
}

// fillLocked makes a pod's grant suit the pod as it is now. If mayRefuse is set, the
// error can be a *placement.Refusal, and the grant is then as it was.
func (a *allocator) fillLocked(ctx context.Context, p *roster.Pod, starting *roster.Container, mayRefuse bool) error {
	var id containermap.ID
	if starting != nil {
		id = starting.ID
	}
	err := a.orderLocked(ctx, p, id, starting, mayRefuse)
	if refusal := decide.RefusalIn(err); mayRefuse && refusal != nil {
		a.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
		a.log.Warn(a.mode.would("refuse"), "pod", p.String(), "reason", refusal.Reason, "message", refusal.Message)
	}
	return err
}

// orderLocked is fillLocked for what nobody has asked for just now, and so counts no refusal.
func (a *allocator) orderLocked(ctx context.Context, p *roster.Pod, id containermap.ID, starting *roster.Container, mayRefuse bool) error {
	a.readManifestLocked(p)
	terms := a.termsLocked()
	before, after, err := a.engine.Fill(ctx, id, func(s *placement.State) decide.Order {
		order := p.Order(s, terms, starting)
		order.MayRefuse = mayRefuse
		return order
	})
	refusal := decide.RefusalIn(err)
	p.Stale = err != nil && refusal == nil
	if mayRefuse {
		p.Refusal = refusal
	}
	if err == nil {
		for _, c := range p.Containers {
			c.Pages = idset.Set{}
		}
	}
	if before == nil && after != nil {
		a.metrics.Admissions.Inc()
	}
	a.announceShortfallLocked(p, before, after)
	a.news.raise()
	return err
}

func (a *allocator) announceShortfallLocked(p *roster.Pod, before, after *placement.Grant) {
	shortfall := decide.ShortfallOf(after)
	if shortfall != nil && shortfall.Reason != decide.Reason(decide.ShortfallOf(before)) {
		a.metrics.Shortfalls.WithLabelValues(string(shortfall.Reason)).Inc()
		a.log.Warn(a.mode.would("settle for less"), "pod", p.String(), "reason", shortfall.Reason, "message", shortfall.Message)
	}
}
