package daemon

import (
	"context"
	"log/slog"
	"time"

	"github.com/berth/berth/internal/k8s/nri"
)

// correction returns the update that a container needs, and whether that undoes
// somebody else's change.
func (k *keeper) correction(c *container) (change nri.Settings, isRepair bool) {
	if !c.isConfirmed() || !k.connected || !k.deciding() || k.awaitsRuntime() || !c.retryAt.IsZero() {
		return change, false
	}
	if change = k.pending(c); !change.IsZero() || c.unverified && !k.Observe || c.contested() {
		return change, false
	}
	return k.drift(c), true
}

// awaitsRuntime reports whether the updates of a reply may still be under way.
func (k *keeper) awaitsRuntime() bool {
	return !k.repliedAt.IsZero() && time.Since(k.repliedAt) < min(replyPatience, 2*k.Interval)
}

func (k *keeper) outOfLine() (containers []*container) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.containers {
		if !c.retryAt.IsZero() && time.Now().After(c.retryAt) {
			c.retryAt = time.Time{}
		}
		if change, _ := k.correction(c); !change.IsZero() {
			containers = append(containers, c)
		}
	}
	return containers
}

// update corrects one container over CRI.
func (k *keeper) update(ctx context.Context, c *container) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change, isRepair := k.correction(c)
	if change.IsZero() || k.containers[c.ID] != c {
		return
	}
	log := func(level slog.Level, message string, more ...any) {
		if k.Log.Enabled(ctx, level) {
			k.Log.With("pod", c.pod.String(), "container", c.Name, "cpus", change.CPUs, "memoryNodes", change.MemoryNodes, "quota", change.QuotaMicros).
				Log(ctx, level, message, more...)
		}
	}
	if k.Observe {
		log(slog.LevelInfo, "would update")
		c.send(change)
		return
	}
	found, update := c.seen, nri.Update{ID: c.ID, Settings: change}
	c.sending = &change
	k.mu.Unlock()
	err := k.runtime.Update(ctx, update)
	k.mu.Lock()
	c.sending = nil
	switch {
	case err == nil:
		c.send(change)
		k.work.raise()
		log(slog.LevelDebug, "update")
	case ctx.Err() == nil && k.containers[c.ID] == c:
		c.retryAt = time.Now().Add(min(retryInterval, k.Interval))
		k.metrics.FailedUpdates.Inc()
		log(slog.LevelWarn, "cannot update a container, and will try again", "error", err)
	}
	if err != nil || !isRepair {
		return
	}
	k.metrics.DriftRepaired.Inc()
	log(slog.LevelInfo, "repair", "foundCPUs", found.CPUs, "foundMemoryNodes", found.MemoryNodes)
	if c.repaired(); c.contested() {
		log(slog.LevelWarn, "something else keeps changing a container's cpuset or quota, so berth leaves it for a while; "+
			"look for another NRI plugin, a kubelet with a static policy, or a parent cgroup with too few CPUs")
	}
}
