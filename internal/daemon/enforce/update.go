package enforce

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/internal/k8s/nri"
)

// RetryInterval spaces out the attempts at something that has failed.
const RetryInterval = 5 * time.Second

// A container that needs this many repairs in this time has another manager.
const (
	maxRepairs   = 3
	repairWindow = 10 * time.Minute
)

func (c *container) contested() bool {
	return len(c.repairs) == maxRepairs && time.Since(c.repairs[0]) < repairWindow
}

// Reconcile reads back what is in doubt, and updates the containers that differ. It
// reports whether nothing is left that waits for time to pass.
func (e *Enforcer) Reconcile(ctx context.Context) (idle bool) {
	if !e.options.DryRun {
		e.storeUndos(ctx)
		e.verify(ctx)
	}
	for _, c := range e.outOfLine() {
		if ctx.Err() == nil {
			e.update(ctx, c)
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers {
		if !c.retryAt.IsZero() || c.pod.quota.inDoubt() || c.pod.needsUndo() && !e.options.DryRun {
			return false
		}
	}
	return !e.awaitsRuntimeLocked()
}

// correctionLocked returns the update that a container needs now, and whether that
// undoes somebody else's change.
func (e *Enforcer) correctionLocked(c *container) (change nri.Settings, isRepair bool) {
	if !c.confirmed || e.awaitsRuntimeLocked() || !c.retryAt.IsZero() {
		return change, false
	}
	change = e.pendingLocked(c)
	if !change.IsZero() || c.unverified && !e.options.DryRun || c.contested() {
		return change, false
	}
	return c.wanted().Beyond(e.unset.With(c.seen)), true
}

func (e *Enforcer) outOfLine() (containers []*container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now()
	for _, c := range e.containers {
		if now.After(c.retryAt) {
			c.retryAt = time.Time{}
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
	if change.IsZero() || e.containers[c.ID] != c {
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
	found, update := c.seen, nri.Update{ID: c.ID, Settings: change}
	c.sending = &change
	e.mu.Unlock()
	err := e.options.Runtime.Update(ctx, update.ID, update.CPUs, update.MemoryNodes, update.QuotaMicros)
	e.mu.Lock()
	c.sending = nil
	if err != nil {
		if ctx.Err() == nil && e.containers[c.ID] == c {
			c.retryAt = time.Now().Add(min(RetryInterval, e.options.Interval))
			e.options.Metrics.FailedUpdates.Inc()
			log(slog.LevelWarn, "cannot update a container, and will try again", "error", err)
		}
		return
	}
	c.send(change)
	e.options.Wake()
	log(slog.LevelDebug, "update")
	if !isRepair {
		return
	}
	e.options.Metrics.DriftRepaired.Inc()
	log(slog.LevelInfo, "repair", "foundCPUs", found.CPUs, "foundMemoryNodes", found.MemoryNodes)
	c.repairs = append(c.repairs[max(len(c.repairs)-maxRepairs+1, 0):], time.Now())
	if c.contested() {
		log(slog.LevelWarn, "something else keeps changing a container's cpuset or quota, so berth leaves it for a while; "+
			"look for another NRI plugin, a kubelet with a static policy, or a parent cgroup with too few CPUs")
	}
}
