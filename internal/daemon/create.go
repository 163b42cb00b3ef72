package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// foreignAnnotation marks a container that another manager pinned, for a berth
// that starts later.
const foreignAnnotation = "berth/pinned-by-another"

// These bound the waits within one creation, for which the runtime allows 2 s by default.
const (
	manifestPatience = 250 * time.Millisecond
	runtimePatience  = 250 * time.Millisecond
	kubeletPatience  = time.Second
)

// Create implements nri.Handler.
func (k *keeper) Create(ctx context.Context, sandbox *nri.Pod, seen *nri.Container) (nri.Adjustment, []nri.Update, error) {
	defer func(began time.Time) { k.metrics.CreateSeconds.Observe(time.Since(began).Seconds()) }(time.Now())
	adjustment, updates, err := k.create(ctx, sandbox, seen)
	k.work.raise()
	if k.Observe {
		return nri.Adjustment{}, nil, nil
	}
	return adjustment, updates, err
}

func (k *keeper) create(ctx context.Context, sandbox *nri.Pod, seen *nri.Container) (nri.Adjustment, []nri.Update, error) {
	patience, cancel := beforeRuntimeGivesUp(ctx)
	defer cancel()
	deviceRequests, err := k.requestDevices(patience, sandbox, seen)
	if err != nil {
		return nri.Adjustment{}, nil, fmt.Errorf("berth: %w", err)
	}
	k.inquire(ctx, sandbox)
	k.hearOfEnds(ctx, sandbox)
	c, err := k.admit(ctx, sandbox, seen, deviceRequests)
	if c == nil {
		return nri.Adjustment{}, nil, err
	}
	var granted deviceIDs
	var options device.RunOptions
	if len(deviceRequests) > 0 {
		granted, options, err = k.prepareDevices(patience, sandbox.UID, seen.Name)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if c.devices = granted; err != nil {
		k.dropContainer(c.ID)
		k.unbind(c.pod, c.Name)
		return nri.Adjustment{}, nil, fmt.Errorf("berth: %w", err)
	}
	if err := k.manager.AddContainer(context.Background(), sandbox.UID, c.Name, c.ID); !errors.Is(err, berth.ErrNotAllocated) {
		k.warn("cannot record a container's ID", err)
	}
	k.refresh()
	return k.adjust(c, options), k.makeWayFor(c), nil
}

// inquire gives the watch a moment to bring a new pod, and asks for its devices.
func (k *keeper) inquire(ctx context.Context, sandbox *nri.Pod) {
	k.mu.Lock()
	p := k.addPod(sandbox)
	first, mayBePinned := p.lastCreated.IsZero() && p.grant == nil, p.mayBePinned()
	k.mu.Unlock()
	// A pod that is not pinned gains nothing by the wait.
	if first && sandbox.Annotations[nri.SourceAnnotation] == "api" && mayBePinned {
		patience, cancel := context.WithTimeout(ctx, manifestPatience)
		defer cancel()
		k.manifests.Await(patience, sandbox.UID)
	}

	k.mu.Lock()
	k.readManifest(p)
	wanted := p.wantsDevices() && k.deciding()
	k.mu.Unlock()
	if !wanted || !k.hasKubelet() {
		return
	}
	patience, cancel := shareOf(ctx, 2, kubeletPatience)
	defer cancel()
	chosen, err := k.kubelet.Chosen(patience, sandbox.Namespace, sandbox.Name)
	if k.warn("cannot learn of devices", err); err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		if p.devices = chosen; len(p.devicesOf(berth.Reservation)) > 0 {
			k.listDevices()
			k.freeFormerHolders(p)
		}
	}
}

// hearOfEnds asks the runtime whether a pod's earlier containers still run. An end
// can be told after the next creation, and without a manifest nothing else shows
// that the two do not run together.
func (k *keeper) hearOfEnds(ctx context.Context, sandbox *nri.Pod) {
	k.mu.Lock()
	p := k.pods[sandbox.UID]
	inDoubt := p != nil && p.manifest == nil && len(p.containers) > 0 && p.mayBePinned()
	k.mu.Unlock()
	if !inDoubt {
		return
	}
	patience, cancel := shareOf(ctx, 8, runtimePatience)
	defer cancel()
	ended, err := k.runtime.Ended(patience, sandbox.Sandbox)
	k.warn("cannot check on a pod's earlier containers", err)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, id := range ended {
		k.stopped(id, false)
	}
}

// shareOf bounds a wait to one part in so many of what the runtime still allows.
func shareOf(ctx context.Context, parts time.Duration, otherwise time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/parts)
	}
	return context.WithTimeout(ctx, otherwise)
}

// admit enters a container in the roster and in its pod's grant. It returns nil
// for one that is to be left as it is.
func (k *keeper) admit(ctx context.Context, sandbox *nri.Pod, seen *nri.Container, deviceRequests placement.Amounts) (*container, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The runtime has gone on without berth, and will tell the next connection.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	k.repliedAt = time.Time{}
	if k.deciding() {
		k.recoverBooks(ctx)
	}
	p := k.addPod(sandbox)
	c := k.addContainer(p, seen)
	c.deviceRequests, p.lastCreated = deviceRequests, time.Now()
	if !k.deciding() {
		return nil, nil
	}
	if c.foreign = !k.Observe && (!seen.CPUs.IsZero() || !seen.MemoryNodes.IsZero()); c.foreign {
		k.Log.Warn("the kubelet or another NRI plugin has pinned a container, so berth leaves it alone; only one of them may set cpusets",
			"pod", p.String(), "container", c.Name, "cpus", seen.CPUs, "memoryNodes", seen.MemoryNodes)
	}
	c.due = &due{shared: true}
	err := k.settle(p, c, true)
	if _, refused := errors.AsType[*placement.Refusal](err); err != nil && (refused || k.isStrict(p) || len(deviceRequests) > 0) {
		if !k.Observe {
			k.dropContainer(c.ID)
		}
		return nil, fmt.Errorf("berth: %w", err)
	}
	k.warn("cannot store a grant, so a container starts in the shared pool", err)
	return c, nil
}

// isStrict reports whether a pod must not start without a grant.
func (k *keeper) isStrict(p *pod) bool {
	s, err := k.manager.Snapshot(context.Background())
	if err != nil {
		return false
	}
	r := k.order(s, p, nil).Request
	return decide.Strict(s.Policy(), &r) && pinsAny(s.Policy(), &r)
}

// adjust returns what a container is to be created with, and takes it as done.
func (k *keeper) adjust(c *container, options device.RunOptions) nri.Adjustment {
	if c.foreign {
		options.Merge(device.RunOptions{Annotations: map[string]string{foreignAnnotation: "true"}})
		return nri.Adjustment{RunOptions: options}
	}
	k.assign(c)
	target := k.target(c)
	adjustment := nri.Adjustment{Settings: target.Beyond(c.sent), RunOptions: options}
	c.send(adjustment.Settings)
	if c.due.exclusive.IsZero() && c.due.memoryNodes.IsZero() {
		return adjustment
	}
	shared := ""
	if c.due.shared {
		shared = k.pool.String()
	}
	adjustment.Merge(device.RunOptions{Env: map[string]string{
		"BERTH_CPUS": c.due.exclusive.String(), "BERTH_SHARED_CPUS": shared, "BERTH_MEMORY_NODES": c.due.memoryNodes.String(),
	}})
	k.Log.Info(k.would("pin"), "pod", c.pod.String(), "container", c.Name, "cpus", c.due.exclusive, "memoryNodes", c.due.memoryNodes)
	if k.enforcing() && !c.due.exclusive.IsZero() {
		k.liftPodQuota(c.pod)
	}
	return adjustment
}

// makeWayFor returns the updates that take other containers off one's exclusive
// CPUs. The runtime applies them before it goes on. All others can wait.
func (k *keeper) makeWayFor(c *container) (updates []nri.Update) {
	if c.due.exclusive.IsZero() || k.Observe {
		return nil
	}
	k.dropOvertaken(c)
	for _, other := range k.containers {
		if other == c || !other.isConfirmed() || !k.unset.With(other.sent).CPUs.Overlaps(c.due.exclusive) {
			continue
		}
		if change := k.pending(other); !change.IsZero() {
			other.send(change)
			updates = append(updates, nri.Update{ID: other.ID, Settings: change})
		}
	}
	if len(updates) > 0 {
		k.repliedAt = time.Now()
	}
	return updates
}

// dropOvertaken forgets the init containers before one, whose end may be told late.
func (k *keeper) dropOvertaken(c *container) {
	g := c.pod.grant
	for _, other := range slices.Clone(c.pod.containers) {
		if g != nil && other != c && g.Index(other.Name) >= 0 && g.Containers[g.Index(other.Name)].Returned {
			k.dropContainer(other.ID)
		}
	}
}

// would words a log message for an action that observing does not take.
func (k *keeper) would(action string) string {
	if k.Observe {
		return "would " + action
	}
	return action
}
