package enforce

import (
	"context"
	"maps"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// This file answers the runtime's events. Desire or DesirePod must have named the container.

// replyTimeout is how long the runtime may take over a reply's updates.
const replyTimeout = 2 * time.Minute

// Create returns where a new container runs, what to set on it, and the updates that
// take others off its exclusive CPUs. Without a desired cpuset it has the shared pool.
func (e *Enforcer) Create(ctx context.Context, id containermap.ID) (decide.Cpuset, nri.Settings, []nri.Update) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.containers[id]
	if c.desired.CPUs.IsZero() {
		c.desired = decide.Cpuset{CPUs: e.pool, Shared: true}
	}
	c.keepMemory = false
	settings := c.wanted().Beyond(c.sent)
	c.send(settings)
	e.confineLocked(ctx)
	if e.options.DryRun || c.desired.Exclusive.IsZero() {
		return c.desired, settings, nil
	}
	e.liftQuotaLocked(ctx, c.pod)
	return c.desired, settings, e.replyLocked(c, e.vacateLocked(c))
}

// Resizing notes that the kubelet writes a pod's quota again, before or after that
// of its container, and whether or not the resize is refused.
func (e *Enforcer) Resizing(id containermap.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c := e.containers[id]; c != nil {
		c.pod.quota.doubtUntil = time.Now().Add(resizeTimeout)
	}
}

// Resize returns the updates that go with a container's new resources.
func (e *Enforcer) Resize(id containermap.ID, to nri.Resources) []nri.Update {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.containers[id]
	if e.options.DryRun || !c.managed() {
		return nil
	}
	c.send(nri.Settings{QuotaMicros: to.QuotaMicros})
	return e.replyLocked(c, append(e.vacateLocked(c), c))
}

// replyLocked returns the updates that containers need, and takes them as sent. The
// memory nodes of all but the event's own container are left to the loop: the runtime would
// hold up every other event while the kernel moves their pages.
func (e *Enforcer) replyLocked(own *container, containers []*container) (updates []nri.Update) {
	for _, c := range containers {
		change := e.pendingLocked(c)
		if c != own && c.Started && c.unsure.MemoryNodes.IsZero() {
			change.MemoryNodes = idset.Set{}
		}
		if !change.IsZero() {
			c.beginUpdate(change)
			c.send(change)
			updates = append(updates, nri.Update{ID: c.ID, Settings: change})
			e.repliedAt = time.Now()
		}
	}
	return updates
}

// Applied notes an event, by which the updates of all earlier replies have been tried.
func (e *Enforcer) Applied() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.repliedAt = time.Time{}
}

// awaitsRuntimeLocked reports whether the updates of a reply may still be under way.
func (e *Enforcer) awaitsRuntimeLocked() bool {
	return !e.repliedAt.IsZero() && time.Since(e.repliedAt) < min(replyTimeout, 2*max(e.options.Interval, RetryInterval))
}

// Amend corrects berth's own update if the grants have changed on its way.
// Another's is let through, and found by the check that follows it.
func (e *Enforcer) Amend(id containermap.ID, update nri.Settings) []nri.Update {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.containers[id]
	if c == nil || c.sending == nil || !c.sending.CPUs.Equal(update.CPUs) {
		return nil
	}
	change := c.wanted().Beyond(e.unset.With(c.seen).With(update))
	if change.IsZero() {
		return nil
	}
	*c.sending = c.sending.With(change)
	return []nri.Update{{ID: id, Settings: change}}
}

// Observe notes what the runtime says that a container has.
func (e *Enforcer) Observe(seen *nri.Container) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := e.containers[seen.ID]
	if c == nil || e.options.DryRun {
		return
	}
	c.confirmed = true
	c.Started = c.Started || seen.Started
	c.changes++
	c.seen = seen.Settings
	c.unverified = true
	if !c.managed() {
		c.sent = seen.Settings
	}
}

// Forget drops a container that has ended, ahead of the next Desire.
func (e *Enforcer) Forget(id containermap.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.containers, id)
}

// ForgetPod drops a pod that has ended, and its containers.
func (e *Enforcer) ForgetPod(uid placement.PodUID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pods, uid)
	maps.DeleteFunc(e.containers, func(_ containermap.ID, c *container) bool { return c.pod.UID == uid })
}
