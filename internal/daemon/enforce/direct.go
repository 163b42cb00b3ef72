package enforce

import (
	"os"
	"slices"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/nri"
)

// This file moves the containers that the runtime cannot move in time, by writing their
// cgroups. The runtime is told afterwards, as it and systemd write what they remember.

// moveTimeout bounds the writes within one event. The loop does the rest.
const moveTimeout = 250 * time.Millisecond

// innerCgroup is where crun runs a container, below the scope that it gets from systemd.
const innerCgroup = "container"

// workplace returns the cgroup that has a container's processes.
func workplace(group cgroup.Group) (_ cgroup.Group, isInner bool) {
	if inner := group.Child(innerCgroup); inner.Exists() {
		return inner, true
	}
	return group, false
}

// vacateLocked takes others off a container's exclusive CPUs, and returns those of them
// whose updates are safe in a reply.
func (e *Enforcer) vacateLocked(holder *container) (inReply []*container) {
	stalls, deadline := e.options.Runtime.Identity().StopsHoldUpUpdates(), time.Now().Add(moveTimeout)
	for _, c := range e.containers {
		if c == holder || !c.confirmed || !e.unset.With(c.sent).CPUs.Union(c.moved).Overlaps(holder.desired.Exclusive) {
			continue
		}
		if (stalls || !c.Started) && time.Now().Before(deadline) {
			e.moveLocked(c)
		}
		if !stalls {
			inReply = append(inReply, c)
		}
	}
	return inReply
}

// Starting is the last moment before a container runs. containerd has made its cgroup by
// then, and from that until it runs applies an update only to its record.
func (e *Enforcer) Starting(id containermap.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c := e.containers[id]; c != nil && (!c.unsure.IsZero() || !e.pendingLocked(c).IsZero()) {
		e.moveLocked(c)
	}
}

// moveLocked writes a container's CPUs to its cgroup, if it has one yet.
func (e *Enforcer) moveLocked(c *container) {
	cpus := c.desired.CPUs
	if e.options.DryRun || !c.managed() || c.Cgroup == "" || c.moved.Equal(cpus) {
		return
	}
	outer := e.options.Cgroups.Cgroup(c.Cgroup)
	if !outer.Exists() {
		return
	}
	inner, isInner := workplace(outer)
	// Version 1 wants a child within its parent at every step.
	err := inner.Set(cgroup.Limits{CPUs: cpus})
	if isInner {
		_ = outer.Set(cgroup.Limits{CPUs: cpus}) // Only the inner one counts, and it is read back.
		err = inner.Set(cgroup.Limits{CPUs: cpus})
	}
	if err != nil && outer.Exists() && !isOwn(inner) {
		e.log.Warn("cannot write a container's cgroup, so it may stay on others' exclusive CPUs until the runtime moves it",
			"pod", c.pod.String(), "container", c.Name, "error", err)
	}
	c.moved = cpus
	c.unsure = c.unsure.With(nri.Settings{CPUs: cpus})
	c.changes++
}

// isOwn reports whether berth runs in a cgroup. Under nsdelegate the kernel lets nobody
// write the root of their own cgroup namespace, so the runtime alone moves berth's pod.
func isOwn(group cgroup.Group) bool {
	pids, _ := group.Processes() // In doubt it is another's.
	return slices.Contains(pids, os.Getpid())
}
