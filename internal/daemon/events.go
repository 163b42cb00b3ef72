package daemon

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// Synchronize implements nri.Handler. It books what runs before any new container
// can take its CPUs, and leaves the updates to maintain.
func (k *keeper) Synchronize(runtime string, pods []*nri.Pod, containers []*nri.Container) {
	patience, cancel := context.WithTimeout(context.Background(), kubeletPatience/2)
	defer cancel()
	survey := k.surveyDevices(patience, true)

	k.mu.Lock()
	defer k.mu.Unlock()
	earlier := k.roster
	k.roster = newRoster()
	for _, sandbox := range pods {
		k.addPod(sandbox)
	}
	for _, seen := range containers {
		if sandbox, ok := k.sandboxes[seen.Sandbox]; ok && k.ended[seen.ID].IsZero() {
			c := k.addContainer(sandbox.pod, seen)
			c.confirm(seen.Started)
			k.recallDevices(c)
		}
	}
	for uid, p := range k.pods {
		p.unsettled = true
		if was := earlier.pods[uid]; was != nil {
			p.source, p.manifest, p.devices, p.lastCreated = was.source, was.manifest, was.devices, was.lastCreated
		}
	}
	k.connected, k.checkDue, k.repliedAt = true, true, time.Time{}
	k.learnDevices(survey)
	k.square(context.Background())
	k.metrics.Connections.Inc()
	k.Log.Info("connected", "runtime", runtime, "sandboxes", len(pods), "containers", len(containers), "enforcing", k.enforcing())
	k.work.raise()
}

// Disconnected implements nri.Handler.
func (k *keeper) Disconnected() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.connected = false
}

// Resize implements nri.Handler.
func (k *keeper) Resize(ctx context.Context, id containermap.ID, to nri.Resources) ([]nri.Update, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.repliedAt = time.Time{}
	c := k.containers[id]
	switch {
	case c == nil || ctx.Err() != nil:
		return nil, nil
	case to.Shares == 0 && len(to.Limits) == 0:
		return k.catchUp(c, to.Settings), nil
	}
	before := c.Resources
	c.resize(to)
	if !k.deciding() || c.foreign {
		return nil, nil
	}
	k.recoverBooks(ctx)
	// The kubelet writes the pod's quota again, before or after the containers'.
	c.pod.quotaDoubtUntil = time.Now().Add(quotaDoubt)
	grows := c.MilliCPU() > before.MilliCPU() || c.Limits[placement.Memory] > before.Limits[placement.Memory]
	if err := k.settle(c.pod, nil, grows); err != nil && !k.Observe {
		if c.pod.refusal != nil {
			c.Resources = before
			return nil, fmt.Errorf("berth: %w", err)
		}
		k.warn("cannot store a resize", err)
	}
	if !k.Observe {
		c.pod.refusal = nil
	}
	k.refresh()
	k.work.raise()
	if k.Observe || c.due == nil {
		return nil, nil
	}
	c.send(nri.Settings{QuotaMicros: to.QuotaMicros})
	c.pod.undoStale = true
	updates := k.makeWayFor(c)
	if change := k.pending(c); !change.IsZero() {
		c.send(change)
		updates, k.repliedAt = append(updates, nri.Update{ID: id, Settings: change}), time.Now()
	}
	return updates, nil
}

// resize takes up the amounts that an update has.
func (c *container) resize(to nri.Resources) {
	c.Limits = maps.Clone(c.Limits)
	maps.Copy(c.Limits, to.Limits)
	if to.Shares != 0 {
		c.Shares = to.Shares
	}
	if to.QuotaMicros != 0 {
		c.QuotaMicros, c.PeriodMicros = to.QuotaMicros, to.PeriodMicros
	}
}

// catchUp corrects berth's own update if the grants have changed on its way.
// Another's is let through, and found by the check that follows it.
func (k *keeper) catchUp(c *container, on nri.Settings) []nri.Update {
	if c.sending == nil || !c.sending.CPUs.Equal(on.CPUs) {
		return nil
	}
	change := k.target(c).Beyond(k.unset.With(c.seen).With(on))
	if change.IsZero() {
		return nil
	}
	*c.sending = c.sending.With(change)
	return []nri.Update{{ID: c.ID, Settings: change}}
}

// Changed implements nri.Handler.
func (k *keeper) Changed(seen *nri.Container) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.repliedAt = time.Time{}
	k.work.raise()
	c := k.containers[seen.ID]
	if c == nil {
		return
	}
	c.confirm(seen.Started)
	c.changes++
	switch {
	case k.Observe:
	case !k.deciding():
		c.sent, c.seen = seen.Settings, seen.Settings
	default:
		c.seen, c.unverified = seen.Settings, true
	}
}

// Stopped implements nri.Handler. The grant stays, as the container may be restarted.
func (k *keeper) Stopped(id containermap.ID, completed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.repliedAt = time.Time{}
	if k.containers[id] != nil {
		if len(k.ended) >= maxRemembered {
			clear(k.ended)
		}
		k.ended[id] = time.Now()
	}
	k.stopped(id, completed)
	k.work.raise()
}

func (k *keeper) stopped(id containermap.ID, completed bool) {
	c := k.containers[id]
	k.dropContainer(id)
	k.warn("cannot forget a container's ID", k.manager.RemoveContainer(context.Background(), id))
	if c == nil || !completed || c.pod.running(c.Name) != nil {
		return
	}
	if p := c.pod; !slices.Contains(p.completed, c.Name) {
		p.completed, p.unsettled = append(p.completed, c.Name), true
	}
	k.warn("cannot free what an init container held", k.manager.Finish(context.Background(), c.pod.UID, c.Name))
}

// SandboxStopped implements nri.Handler.
func (k *keeper) SandboxStopped(sandbox string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sandboxStopped(sandbox)
	k.work.raise()
}

func (k *keeper) sandboxStopped(sandbox string) {
	if p := k.dropSandbox(sandbox); p != nil {
		k.release(p)
	}
}
