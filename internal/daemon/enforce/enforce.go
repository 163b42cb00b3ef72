// Package enforce holds containers to their cpusets and quotas.
//
// It is told what is desired, and knows nothing of grants. It sets a container as
// that is created, updates others in replies and over CRI, and reads their cgroups
// back, as neither the runtime nor the kernel is trusted to have applied a setting.
// It writes a container's cgroup itself only where the runtime cannot in time.
package enforce

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Cgroups is the kernel's, and the init system that writes them too.
type Cgroups interface {
	// Cgroup returns the group at a path as /proc/PID/cgroup spells it.
	Cgroup(path string) cgroup.Group
	// SetSliceQuota tells systemd of a slice or a scope. It writes the quota that it knows when it reloads.
	SetSliceQuota(ctx context.Context, slice string, microsPerSecond cgroup.Limit) error
}

// Options configures an Enforcer.
type Options struct {
	Cgroups Cgroups
	Runtime *cri.Client
	// Engine stores how to undo what is done.
	Engine  *engine.Engine
	Metrics *metrics.Metrics
	Log     *slog.Logger
	// DryRun changes nothing, and logs the updates.
	DryRun bool
	// MoveMemory also binds the memory of containers that were running when first seen.
	MoveMemory bool
	// LimitMixed leaves its quota to a container that has the shared pool beside its own CPUs.
	LimitMixed bool
	// Interval is the time between full checks. No wait is much longer.
	Interval time.Duration
	// Wake asks for another call of Reconcile. It must not block.
	Wake func()
}

// Enforcer is safe for concurrent use, but Reconcile is for one goroutine.
type Enforcer struct {
	options Options
	log     *slog.Logger
	// updates are the calls over CRI, which can outlast the Reconcile that made them.
	updates sync.WaitGroup

	// mu guards the rest, and is never held over a call to the runtime or systemd.
	mu         sync.Mutex
	containers map[containermap.ID]*container
	pods       map[placement.PodUID]*pod
	// unset is what a container has for which nothing is set.
	unset nri.Settings
	pool  idset.Set
	// repliedAt is when updates went out in a reply that the runtime may still be applying.
	repliedAt time.Time
}

// Target is a container that exists, and where it should run.
type Target struct {
	Pod *nri.Pod
	// Container has the resources that the kubelet asked for.
	*nri.Container
	// Confirmed is set once the runtime has it. Foreign leaves it to another manager.
	Confirmed, Foreign bool
	// Ending is set if its pod is being deleted.
	Ending bool
	// Desired has no CPUs while it is not known. The container then keeps what it has.
	Desired decide.Cpuset
	// PodHasCPUs says whether any container of its pod has exclusive CPUs.
	PodHasCPUs bool
}

type pod struct {
	*nri.Pod
	// containers are in the order of the targets.
	containers []*container
	hasCPUs    bool
	quota      podQuota
	// confined is the CPUs that the cgroup of a virtualized pod was last given.
	confined idset.Set
	// undoStale is set until the record of how to unpin the pod is stored.
	undoStale bool
}

type container struct {
	nri.Container
	pod                        *pod
	confirmed, foreign, ending bool
	// hasInner is set once it has been seen to run in crun's inner cgroup.
	hasInner bool

	// desired has no CPUs until it is known.
	desired decide.Cpuset
	// granted is set if desired comes from a grant of its pod.
	granted bool
	// unthrottled is set if it is to have no quota.
	unthrottled bool
	// keepMemory leaves pages where they lay before berth saw the container.
	keepMemory bool
	// sent is what the runtime was last told, and seen what was last found.
	sent, seen nri.Settings
	// unsure has the settings on which the runtime's record and the cgroup may differ by
	// berth's doing. They are sent again once the container runs.
	unsure nri.Settings
	// moved is the CPUs of the cgroup, if berth has written those since the last update.
	moved idset.Set
	// sending is the update that is on its way over CRI.
	sending *nri.Settings
	// unverified asks for the cgroup to be read. A reading counts only if
	// changes has stayed the same meanwhile.
	unverified bool
	changes    int
	// failed is set if the last update did.
	failed bool
	// A quota that will not stay lifted must not end the repair of the cpuset.
	cpusetRepairs, quotaRepairs repairs
	retryAt                     time.Time
}

// New returns an Enforcer that knows no container.
func New(options Options) *Enforcer {
	e := &Enforcer{options: options, log: options.Log}
	e.Reset()
	return e
}

// Reset forgets every container, for a runtime that is about to say what they have.
func (e *Enforcer) Reset() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.containers = map[containermap.ID]*container{}
	e.pods = map[placement.PodUID]*pod{}
	e.repliedAt = time.Time{}
}

// Suspend forgets what is desired, for as long as Desire names nothing.
func (e *Enforcer) Suspend() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers {
		c.desired = decide.Cpuset{}
		c.granted = false
		c.unthrottled = false
	}
}

// Desire replaces the list of containers. pool is for those of no grant. A pod stays
// until ForgetPod: its lifted quota must be known between two containers.
func (e *Enforcer) Desire(machine *topology.Machine, pool idset.Set, targets []Target) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.pods {
		p.containers = p.containers[:0]
	}
	e.takeLocked(machine, pool, targets)
	maps.DeleteFunc(e.containers, func(_ containermap.ID, c *container) bool { return c.isUnlisted() })
}

// DesirePod is Desire for the containers of one pod, and leaves the others as they are.
func (e *Enforcer) DesirePod(machine *topology.Machine, pool idset.Set, uid placement.PodUID, targets []Target) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var before []*container
	if p := e.pods[uid]; p != nil {
		before, p.containers = p.containers, nil
	}
	e.takeLocked(machine, pool, targets)
	for _, c := range before {
		if e.containers[c.ID] == c && c.isUnlisted() {
			delete(e.containers, c.ID)
		}
	}
}

func (c *container) isUnlisted() bool { return !slices.Contains(c.pod.containers, c) }

func (e *Enforcer) takeLocked(machine *topology.Machine, pool idset.Set, targets []Target) {
	e.unset = nri.Settings{CPUs: machine.CPUs, MemoryNodes: decide.MemoryNodes(machine), QuotaMicros: nri.NoQuota}
	e.pool = pool
	for i := range targets {
		e.desireLocked(machine, e.trackLocked(&targets[i]), &targets[i])
	}
}

func (e *Enforcer) trackLocked(t *Target) *container {
	p := e.pods[t.Pod.UID]
	if p == nil {
		p = &pod{}
		e.pods[t.Pod.UID] = p
	}
	p.Pod = t.Pod
	c := e.containers[t.ID]
	if c == nil {
		c = &container{pod: p, sent: t.Settings, seen: t.Settings}
		e.containers[t.ID] = c
	}
	p.undoStale = p.undoStale || c.QuotaMicros != t.QuotaMicros
	c.Container = *t.Container
	c.confirmed = t.Confirmed
	c.foreign = t.Foreign
	c.ending = t.Ending
	p.containers = append(p.containers, c)
	return c
}

func (e *Enforcer) desireLocked(machine *topology.Machine, c *container, t *Target) {
	was, next := c.desired, t.Desired
	switch {
	case next.CPUs.IsZero():
		if was.Shared && (!was.AtHome || !was.CPUs.SubsetOf(e.pool)) {
			c.desired.CPUs = was.Exclusive.Union(e.pool)
		}
		return
	case was.CPUs.IsZero():
		// A home that changed while berth was away must still let go of its node.
		c.keepMemory = !e.options.MoveMemory && !next.MemoryNodes.IsZero() && (!next.AtHome || c.sent.MemoryNodes.Len() != 1)
	}
	if c.pod.Cgroup != "" {
		next.LetGo(machine, c.sent.CPUs, c.sent.MemoryNodes)
	}
	// To the runtime, no nodes means no change.
	if next.MemoryNodes.IsZero() && !was.MemoryNodes.IsZero() {
		next.MemoryNodes = e.unset.MemoryNodes
	}
	// Once the grant has the nodes of its pages, only `berth mend` takes one away.
	c.keepMemory = c.keepMemory && !e.unset.With(c.sent).MemoryNodes.SubsetOf(next.MemoryNodes)
	if !c.granted || c.pod.hasCPUs != t.PodHasCPUs || !was.Exclusive.Equal(next.Exclusive) || !was.MemoryNodes.Equal(next.MemoryNodes) {
		c.pod.undoStale = true
	}
	c.desired = next
	c.granted = true
	c.unthrottled = !next.Exclusive.IsZero() && (!next.Shared || !e.options.LimitMixed)
	c.pod.hasCPUs = t.PodHasCPUs
}

// managed reports whether berth sets the container.
func (c *container) managed() bool {
	return !c.desired.CPUs.IsZero() && !c.foreign && !c.pod.Virtualized
}

// wanted returns the settings that a container should have.
func (c *container) wanted() nri.Settings {
	if !c.managed() {
		return nri.Settings{}
	}
	want := nri.Settings{CPUs: c.desired.CPUs, QuotaMicros: nri.NoQuota}
	if !c.unthrottled {
		want.QuotaMicros = max(c.QuotaMicros, 0)
	}
	if !c.keepMemory {
		want.MemoryNodes = c.desired.MemoryNodes
	}
	return want
}

// pendingLocked returns what the runtime has yet to be told.
func (e *Enforcer) pendingLocked(c *container) nri.Settings {
	want := c.wanted()
	change := want.Beyond(e.unset.With(c.sent))
	if c.Started {
		change = change.With(want.Only(c.unsure))
	}
	return change
}

// send notes that the runtime is being told of a change.
func (c *container) send(change nri.Settings) {
	c.sent = c.sent.With(change)
	c.seen = c.seen.With(change)
	c.unverified = true
	c.changes++
}

// beginUpdate notes that an update is about to leave. One that finds the container
// starting may reach only the runtime's record.
func (c *container) beginUpdate(change nri.Settings) {
	if !change.CPUs.IsZero() {
		c.moved = idset.Set{}
	}
	if c.Started {
		c.unsure = nri.Settings{}
	} else {
		c.unsure = c.unsure.With(change)
	}
}

// Status is what is known of a container.
type Status struct {
	// Sent is what the runtime was last told, and Seen what was last found, with nothing unset.
	Sent, Seen nri.Settings
	// Contested is set while something else keeps changing it.
	Contested bool
	// KeepsMemory is set while it has memory nodes that its grant lacks.
	KeepsMemory bool
	// Astray is set if it is pinned, and berth has tried in vain to make the kernel hold to that.
	Astray bool
}

// Statuses returns that of every container.
func (e *Enforcer) Statuses() map[containermap.ID]Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make(map[containermap.ID]Status, len(e.containers))
	for id, c := range e.containers {
		all[id] = e.statusLocked(c)
	}
	return all
}

// Astray returns the status of each container that is.
func (e *Enforcer) Astray() map[containermap.ID]Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	astray := map[containermap.ID]Status{}
	for id, c := range e.containers {
		if status := e.statusLocked(c); status.Astray {
			astray[id] = status
		}
	}
	return astray
}

func (e *Enforcer) statusLocked(c *container) Status {
	seen, contested := e.unset.With(c.seen), c.cpusetRepairs.contested() || c.quotaRepairs.contested()
	pinned := !c.desired.Exclusive.IsZero() || !c.desired.MemoryNodes.IsZero()
	return Status{
		Sent: c.sent, Seen: seen, Contested: c.foreign || contested, KeepsMemory: c.keepMemory,
		Astray: pinned && (contested || c.failed) && !c.wanted().Beyond(seen).IsZero(),
	}
}
