package daemon

import (
	"context"

	"github.com/berth/berth/placement"
)

// mode is how the daemon stands towards the machine's containers.
type mode int

const (
	// enforcing grants, and holds containers to their grants.
	enforcing mode = iota
	// observing decides in memory, and only logs what it would do. It lasts for good.
	observing
	// standingBy leaves the containers to a kubelet that pins them, and keeps only the roster.
	standingBy
)

// would words a log message for an action that observing does not take.
func (m mode) would(action string) string {
	if m == observing {
		return "would " + action
	}
	return action
}

// followKubelet stands by while the kubelet pins containers itself, which cause then
// says, and takes over when it has stopped.
func (a *allocator) followKubelet(ctx context.Context, cause string) {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	switch {
	case a.mode == enforcing && cause != "":
		a.standByLocked(ctx, cause)
	case a.mode == standingBy && cause == "":
		a.takeOverLocked(ctx)
	}
}

// standByLocked gives up the running pods' grants. The kubelet decides afresh, and a
// later takeover must not move the pods back.
func (a *allocator) standByLocked(ctx context.Context, cause string) {
	a.log.Warn("the kubelet pins containers itself, so berth stands by until cpuManagerPolicy is none and memoryManagerPolicy is None",
		"cause", cause)
	a.mode = standingBy
	a.enforcer.Suspend()
	var granted []placement.PodUID
	for uid, p := range a.roster.Pods {
		if p.Grant != nil {
			granted = append(granted, uid)
		}
		p.Grant = nil
	}
	a.warn("cannot give up the pods' grants", a.engine.Release(ctx, granted...))
}

func (a *allocator) takeOverLocked(ctx context.Context) {
	a.log.Info("the kubelet pins no more, so berth takes over")
	a.mode = enforcing
	for _, p := range a.roster.Pods {
		p.Stale = true
	}
	if a.connected {
		a.reconcileLocked(ctx)
	}
	a.recheck.raise()
}
