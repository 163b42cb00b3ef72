package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// These bound the waits within one creation, for which the runtime allows 2 s by default.
const (
	manifestTimeout = 250 * time.Millisecond
	runtimeTimeout  = 250 * time.Millisecond
	kubeletTimeout  = time.Second
)

// shareOf returns one part in so many of the time that the runtime still allows.
func shareOf(ctx context.Context, parts, otherwise time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline) / parts
	}
	return otherwise
}

// ledgerDeadline leaves an event time to answer without the ledger, whose lock a
// stopped process may hold for good.
func (p *parts) ledgerDeadline(event context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(event, min(shareOf(event, 2, p.ledgerTimeout), p.ledgerTimeout))
}

// creation is one container on its way from the event to the reply.
type creation struct {
	sandbox *nri.Pod
	seen    *nri.Container
	// deviceRequests is what berth is to choose, and prepared what came of that.
	deviceRequests placement.Amounts
	prepared       engine.Assignment
	// container is nil for one that is to be left as it is.
	container *roster.Container
}

// Create implements nri.Handler.
func (a *allocator) Create(event context.Context, sandbox *nri.Pod, seen *nri.Container) (nri.Adjustment, []nri.Update, error) {
	defer func(began time.Time) { a.metrics.CreateSeconds.Observe(time.Since(began).Seconds()) }(time.Now())
	defer a.work.raise()
	// A runtime that gets no answer creates the container all the same, without its
	// devices, so a quarter of the time is kept to send an error.
	plugins, cancel := context.WithTimeout(event, 3*shareOf(event, 4, time.Hour))
	defer cancel()

	c := &creation{sandbox: sandbox, seen: seen}
	if err := a.requestDevices(plugins, c); err != nil {
		return nri.Adjustment{}, nil, fmt.Errorf("berth: %w", err)
	}
	a.inquire(event, sandbox)
	a.learnOfEnds(event, sandbox)
	ctx, cancel := a.ledgerDeadline(event)
	defer cancel()
	err := a.admit(ctx, event, c)
	if c.container == nil {
		return nri.Adjustment{}, nil, err
	}
	if len(c.deviceRequests) > 0 {
		c.prepared, err = a.prepareDevices(plugins, c)
		ctx, cancel = a.ledgerDeadline(event)
		defer cancel()
	}
	return a.reply(ctx, c, err)
}

// inquire gives the watch a moment to bring a new pod, and asks for its devices and claims.
func (a *allocator) inquire(event context.Context, sandbox *nri.Pod) {
	a.mu.Lock()
	p := a.roster.AddPod(sandbox, time.Now())
	// A pod that gets neither pinned nor a home gains nothing by the wait.
	mayGetHome := a.engine.Idle().Policy().Homes && p.QoS != placement.BestEffort
	worthWaiting := p.IsNew() && (p.MayBePinned() || mayGetHome) && p.FromAPI()
	needsRoom := p.Grant == nil && p.MayBePinned() && a.mode != standingBy
	needsClaims := p.Grant == nil && (p.MayBePinned() || mayGetHome) && a.mode != standingBy
	a.mu.Unlock()
	if worthWaiting {
		ctx, cancel := context.WithTimeout(event, a.manifestTimeout)
		defer cancel()
		a.manifests.Await(ctx, sandbox.UID)
	}
	if needsClaims {
		a.claims.await(event, sandbox.UID)
	}
	if needsRoom {
		a.askKubeletOfEnds(event)
	}

	a.mu.Lock()
	a.readManifestLocked(p)
	wanted := p.WantsDevices() && a.mode != standingBy
	a.mu.Unlock()
	if !wanted || !a.kubelet.present() {
		return
	}
	ctx, cancel := context.WithTimeout(event, shareOf(event, 2, kubeletTimeout))
	defer cancel()
	chosen, err := a.kubelet.Chosen(ctx, sandbox.Namespace, sandbox.Name)
	if err != nil {
		a.warn("cannot learn of devices", err)
		return
	}
	ctx, unlock := a.lock(event)
	defer unlock()
	a.takeDevicesLocked(ctx, p, chosen)
}

// learnOfEnds asks the runtime whether a pod's earlier containers still run. An end
// can be told after the next creation, and without a manifest nothing else shows
// that the two do not run together.
func (a *allocator) learnOfEnds(event context.Context, sandbox *nri.Pod) {
	a.mu.Lock()
	p := a.roster.Pods[sandbox.UID]
	inDoubt := p != nil && !p.HasManifest() && len(p.Containers) > 0 && p.MayBePinned()
	a.mu.Unlock()
	if !inDoubt {
		return
	}
	ctx, cancel := context.WithTimeout(event, shareOf(event, 8, runtimeTimeout))
	defer cancel()
	ended, err := a.runtime.Ended(ctx, sandbox.Sandbox)
	a.warn("cannot check on a pod's earlier containers", err)
	ctx, unlock := a.lock(event)
	defer unlock()
	for _, id := range ended {
		a.stopLocked(ctx, id, false)
	}
}

// admit enters a container in the roster and in its pod's grant.
func (a *allocator) admit(ctx, event context.Context, creation *creation) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The runtime has gone on without berth, and will tell the next connection.
	if err := event.Err(); err != nil {
		return err
	}
	a.enforcer.Applied()
	a.recoverLocked(ctx)
	c := a.roster.Create(creation.sandbox, creation.seen, time.Now())
	c.DeviceRequests = creation.deviceRequests
	if a.mode == standingBy {
		a.desireLocked(ctx)
		return nil
	}
	c.Foreign = a.mode == enforcing && (!c.CPUs.IsZero() || !c.MemoryNodes.IsZero())
	if c.Foreign {
		a.log.Warn("the kubelet or another NRI plugin has pinned a container, so berth leaves it alone; only one of them may set cpusets",
			"pod", c.Pod.String(), "container", c.Name, "cpus", c.CPUs, "memoryNodes", c.MemoryNodes)
	}
	a.makeRoomLocked(ctx, c.Pod, c)
	err := a.fillLocked(ctx, c.Pod, c, true)
	mustFail := a.mustRefuseLocked(c.Pod, err) || err != nil && len(c.DeviceRequests) > 0
	switch {
	case mustFail && a.mode == observing:
		return nil
	case mustFail:
		a.roster.Refuse(c)
		return fmt.Errorf("berth: %w", err)
	}
	a.retryLocked("cannot store a grant, so a container starts in the shared pool", err)
	c.Unanswered = true
	creation.container = c
	return nil
}

// mustRefuseLocked reports whether the error of a fill keeps a pod from starting or
// growing. A strict pod does neither without a grant. It needs no ledger.
func (a *allocator) mustRefuseLocked(p *roster.Pod, err error) bool {
	if err == nil {
		return false
	}
	s := a.engine.Idle()
	r := p.Order(s, a.termsLocked(), nil).Request
	return decide.RefusalIn(err) != nil || decide.Strict(s.Policy(), &r) && decide.PinsAny(s.Policy(), &r)
}

// reply returns what a container is to be created with, and takes it as done. failure
// is that of its devices.
func (a *allocator) reply(ctx context.Context, creation *creation, failure error) (nri.Adjustment, []nri.Update, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	c, p := creation.container, creation.container.Pod
	c.Unanswered = false
	// The lock was free since the admission, so the grant may have gone with the container or the mode.
	if a.roster.Containers[c.ID] != c || a.mode == standingBy {
		if len(c.DeviceRequests) == 0 {
			return nri.Adjustment{}, nil, nil
		}
		failure = errors.Join(failure, errors.New("the container's grant ended while its devices were being prepared"))
	}
	if failure != nil {
		a.roster.Drop(c.ID)
		a.unbindLocked(ctx, p, c.Name)
		return nri.Adjustment{}, nil, fmt.Errorf("berth: %w", failure)
	}
	c.Devices = creation.prepared.Devices
	if err := a.engine.AddContainer(ctx, p.UID, c.Name, c.ID); !errors.Is(err, engine.ErrNotAllocated) {
		a.retryLocked("cannot record a container's ID", err)
	}
	a.desireForLocked(ctx, p)
	adjustment := nri.Adjustment{RunOptions: creation.prepared.RunOptions}
	if c.Foreign {
		adjustment.Merge(device.RunOptions{Annotations: map[string]string{roster.ForeignAnnotation: "true"}})
		return adjustment, nil, nil
	}
	for _, id := range a.roster.DropOvertaken(c) {
		a.enforcer.Forget(id)
	}
	cpuset, settings, updates := a.enforcer.Create(ctx, c.ID)
	adjustment.Settings = settings
	// A home can move, and the variables cannot.
	onlyAtHome := cpuset.AtHome && !decide.PinsAny(a.engine.Idle().Policy(), &p.Grant.Request)
	if !onlyAtHome && (!cpuset.Exclusive.IsZero() || !cpuset.MemoryNodes.IsZero()) {
		adjustment.Merge(device.RunOptions{Env: map[string]string{
			"BERTH_CPUS": cpuset.Exclusive.String(), "BERTH_MEMORY_NODES": cpuset.MemoryNodes.String(),
			"BERTH_SHARED_CPUS": cpuset.CPUs.Minus(cpuset.Exclusive).String(),
		}})
		a.log.Info(a.mode.would("pin"), "pod", p.String(), "container", c.Name, "cpus", cpuset.Exclusive, "memoryNodes", cpuset.MemoryNodes)
	}
	if a.mode == observing {
		return nri.Adjustment{}, nil, nil
	}
	return adjustment, updates, nil
}
