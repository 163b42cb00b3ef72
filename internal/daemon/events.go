package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// Synchronize implements nri.Handler. It books what runs before any new container
// can take its CPUs, and leaves the updates to the loop.
func (a *allocator) Synchronize(runtime string, pods []*nri.Pod, containers []*nri.Container) {
	a.takeStock(pods, containers, func() {
		a.connected = true
		a.chooser.fronts.due.raise()
		a.metrics.Connections.Inc()
		a.log.Info("connected", "runtime", runtime, "sandboxes", len(pods), "containers", len(containers), "enforcing", a.mode == enforcing)
	})
}

// takeStock replaces the roster with a whole listing. note is called under the lock.
func (a *allocator) takeStock(pods []*nri.Pod, containers []*nri.Container, note func()) {
	a.correctListing(context.Background(), pods, containers)
	survey := a.surveyDevices(context.Background(), kubeletTimeout/2, true)
	ctx, cancel := context.WithTimeout(context.Background(), kubeletTimeout)
	defer cancel()

	a.mu.Lock()
	defer a.mu.Unlock()
	a.roster = a.roster.Synchronized(pods, containers, time.Now())
	a.recalled = false
	note()
	a.enforcer.Reset()
	clear(a.read)
	for _, c := range a.roster.Containers {
		a.recallDevicesLocked(c)
	}
	a.recallLocked(ctx)
	a.roster.HearKubelet(survey.chosen, time.Now())
	a.learnDevicesLocked(survey)
	a.reconcileLocked(ctx)
	a.recheck.raise()
}

// Disconnected implements nri.Handler.
func (a *allocator) Disconnected() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connected = false
	a.inspected = false
}

// Resize implements nri.Handler.
func (a *allocator) Resize(event context.Context, id containermap.ID, to nri.Resources) ([]nri.Update, error) {
	ctx, cancel := a.ledgerDeadline(event)
	defer cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.enforcer.Applied()
	c := a.roster.Containers[id]
	switch {
	case c == nil || event.Err() != nil:
		return nil, nil
	case to.Shares == 0 && len(to.Limits) == 0:
		return a.enforcer.Amend(id, to.Settings), nil
	}
	before := c.Resources
	grows := c.Resize(to)
	if a.mode == standingBy || c.Foreign {
		return nil, nil
	}
	defer a.work.raise()
	a.enforcer.Resizing(id)
	a.recoverLocked(ctx)
	err := a.fillLocked(ctx, c.Pod, nil, grows)
	if a.mode == enforcing {
		if grows && a.mustRefuseLocked(c.Pod, err) {
			c.Resources = before
			return nil, fmt.Errorf("berth: %w", err)
		}
		a.warn("cannot store a resize", err)
		c.Pod.Refusal = nil
	}
	a.desireLocked(ctx)
	return a.enforcer.Resize(id, to), nil
}

// Starting implements nri.Handler.
func (a *allocator) Starting(id containermap.ID) { a.enforcer.Starting(id) }

// Changed implements nri.Handler.
func (a *allocator) Changed(seen *nri.Container) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.enforcer.Applied()
	if c := a.roster.Containers[seen.ID]; c != nil {
		c.Confirm(seen.Started, time.Now())
	}
	a.enforcer.Observe(seen)
	a.work.raise()
}

// Stopped implements nri.Handler. The grant stays, as the container may be restarted.
func (a *allocator) Stopped(id containermap.ID, succeeded bool) {
	ctx, unlock := a.lock(context.Background())
	defer unlock()
	a.enforcer.Applied()
	a.stopLocked(ctx, id, succeeded)
	a.work.raise()
}

func (a *allocator) stopLocked(ctx context.Context, id containermap.ID, succeeded bool) {
	completed := a.roster.Stop(id, succeeded, time.Now())
	a.enforcer.Forget(id)
	a.retryLocked("cannot forget a container's ID", a.engine.RemoveContainer(ctx, id))
	if completed != nil {
		a.warn("cannot free what an init container held", a.engine.Finish(ctx, completed.Pod.UID, completed.Name))
	}
}

// SandboxStopped implements nri.Handler.
func (a *allocator) SandboxStopped(sandbox string) {
	ctx, unlock := a.lock(context.Background())
	defer unlock()
	a.roster.StopSandbox(sandbox, time.Now())
	a.releaseEndedLocked(ctx, nil)
	a.work.raise()
}

// SandboxRemoved implements nri.Handler.
func (a *allocator) SandboxRemoved(pod placement.PodUID, sandbox string) {
	ctx, unlock := a.lock(context.Background())
	defer unlock()
	a.roster.RemoveSandbox(pod, sandbox, time.Now())
	a.releaseEndedLocked(ctx, nil)
	a.work.raise()
}
