package enforce

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
)

// RetryInterval spaces out the attempts at something that has failed.
const RetryInterval = 5 * time.Second

// A container that needs this many repairs in this time has another manager.
const (
	maxRepairs   = 3
	repairWindow = 10 * time.Minute
)

// A few updates run at a time. One that the runtime holds, as CRI-O does for a container
// that it is stopping, gives up its place after a while.
const (
	parallelUpdates = 4
	updatePatience  = 500 * time.Millisecond
)

// repairs has the times of the latest ones.
type repairs []time.Time

func (r repairs) contested() bool { return len(r) == maxRepairs && time.Since(r[0]) < repairWindow }

// add reports whether the setting is thereby contested.
func (r *repairs) add() bool {
	*r = append((*r)[max(len(*r)-maxRepairs+1, 0):], time.Now())
	return r.contested()
}

// Reconcile reads back what is in doubt, and updates the containers that differ. It
// reports whether nothing is left that waits for time to pass.
func (e *Enforcer) Reconcile(ctx context.Context) (idle bool) {
	if !e.options.DryRun {
		e.storeUndos(ctx)
		e.verify(ctx)
	}
	var places errgroup.Group
	places.SetLimit(parallelUpdates)
	for _, c := range e.outOfLine() {
		places.Go(func() error {
			patience, done := context.WithTimeout(ctx, updatePatience)
			e.updates.Go(func() {
				defer done()
				e.update(ctx, c)
			})
			<-patience.Done()
			return nil
		})
	}
	_ = places.Wait() // None fails.
	e.mu.Lock()
	defer e.mu.Unlock()
	e.confineLocked(ctx)
	for _, c := range e.containers {
		if !c.retryAt.IsZero() || c.sending != nil || c.pod.quota.inDoubt() || c.pod.needsUndo() && !e.options.DryRun {
			return false
		}
	}
	return !e.awaitsRuntimeLocked()
}

// Wait returns when the updates have ended, which they do with Reconcile's context.
func (e *Enforcer) Wait() { e.updates.Wait() }

// correctionLocked returns the update that a container needs now, and whether that
// undoes somebody else's change.
func (e *Enforcer) correctionLocked(c *container) (change nri.Settings, isRepair bool) {
	if !c.confirmed || e.awaitsRuntimeLocked() || !c.retryAt.IsZero() || c.sending != nil {
		return change, false
	}
	// An update that CRI-O has begun when the stop comes holds up all other containers.
	if c.ending && e.options.Runtime.Identity().StopsHoldUpUpdates() {
		return change, false
	}
	change = e.pendingLocked(c)
	if !change.IsZero() || c.unverified && !e.options.DryRun {
		return change, false
	}
	change = c.wanted().Beyond(e.unset.With(c.seen))
	if c.cpusetRepairs.contested() {
		change = nri.Settings{QuotaMicros: change.QuotaMicros}
	}
	if c.quotaRepairs.contested() {
		change.QuotaMicros = 0
	}
	return change, true
}

func (e *Enforcer) outOfLine() (containers []*container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for _, c := range e.containers {
		if now.After(c.retryAt) {
			c.retryAt = time.Time{}
		}
		if !e.pendingLocked(c).CPUs.IsZero() && (c.ending || c.sending != nil) && e.options.Runtime.Identity().StopsHoldUpUpdates() {
			e.moveLocked(c)
		}
		if change, _ := e.correctionLocked(c); !change.IsZero() {
			containers = append(containers, c)
		}
	}
	return containers
}

// update corrects one container over CRI.
func (e *Enforcer) update(ctx context.Context, c *container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change, isRepair := e.correctionLocked(c)
	if change.IsZero() || e.containers[c.ID] != c || ctx.Err() != nil {
		return
	}
	log := func(level slog.Level, message string, more ...any) {
		if e.log.Enabled(ctx, level) {
			e.log.With("pod", c.pod.String(), "container", c.Name, "cpus", change.CPUs, "memoryNodes", change.MemoryNodes,
				"quota", change.QuotaMicros).Log(ctx, level, message, more...)
		}
	}
	if e.options.DryRun {
		log(slog.LevelInfo, "would update")
		c.send(change)
		return
	}
	defer e.options.Wake()
	found := c.seen
	if err := e.callLocked(ctx, c, &change); err != nil {
		if ctx.Err() == nil && e.containers[c.ID] == c {
			c.retryAt = time.Now().Add(min(RetryInterval, e.options.Interval))
			e.options.Metrics.FailedUpdates.Inc()
			log(slog.LevelWarn, "cannot update a container, and will try again", "error", err)
		}
		return
	}
	c.send(change)
	log(slog.LevelDebug, "update")
	if !isRepair {
		return
	}
	e.options.Metrics.DriftRepaired.Inc()
	log(slog.LevelInfo, "repair", "foundCPUs", found.CPUs, "foundMemoryNodes", found.MemoryNodes)
	if (!change.CPUs.IsZero() || !change.MemoryNodes.IsZero()) && c.cpusetRepairs.add() {
		log(slog.LevelWarn, "something else keeps changing a container's cpuset, so berth leaves that for a while; "+
			"look for another NRI plugin, a kubelet with a static policy, or a parent cgroup with too few CPUs")
	}
	if change.QuotaMicros != 0 && c.quotaRepairs.add() {
		log(slog.LevelWarn, "a container's quota does not stay as it is set, so berth leaves that for a while; "+
			"look for another NRI plugin, or an OCI runtime that ignores the update")
	}
}

// callLocked sends an update, without the lock meanwhile. Amend may add to it.
func (e *Enforcer) callLocked(ctx context.Context, c *container, change *nri.Settings) error {
	id, to := c.ID, cri.Change{CPUs: change.CPUs, MemoryNodes: change.MemoryNodes, QuotaMicros: change.QuotaMicros}
	if to.QuotaMicros != 0 {
		to.PeriodMicros = cmp.Or(c.PeriodMicros, defaultPeriodMicros)
	}
	unsure := c.unsure
	c.beginUpdate(*change)
	c.sending = change
	e.mu.Unlock()
	err := e.options.Runtime.Update(ctx, id, to)
	e.mu.Lock()
	c.sending = nil
	c.failed = err != nil
	if err != nil {
		c.unsure = c.unsure.With(unsure)
	}
	return err
}
