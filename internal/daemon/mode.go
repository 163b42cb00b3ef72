package daemon

import (
	"context"

	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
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
// says, and takes over when it has stopped. It must be called again if it fails.
func (a *allocator) followKubelet(ctx context.Context, cause string) error {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if a.mode == enforcing && cause != "" {
		a.standByLocked(cause)
	}
	if err := a.releaseForsakenLocked(ctx); err != nil {
		return err
	}
	if a.mode == standingBy && cause == "" {
		a.takeOverLocked(ctx)
	}
	return nil
}

// standByLocked gives up the running pods' grants. The kubelet decides afresh, and a
// later takeover must not move the pods back.
func (a *allocator) standByLocked(cause string) {
	a.log.Warn("the kubelet pins containers itself, so berth stands by until cpuManagerPolicy is none and memoryManagerPolicy is None",
		"cause", cause)
	a.mode = standingBy
	a.chooser.fronts.due.raise()
	a.enforcer.Suspend()
	for _, p := range a.roster.Pods {
		if p.Grant != nil {
			a.forsaken = append(a.forsaken, p.Grant)
		}
		p.Grant = nil
	}
}

// releaseForsakenLocked spares the grants that `berth import` has stored in the meantime.
func (a *allocator) releaseForsakenLocked(ctx context.Context) error {
	if len(a.forsaken) == 0 {
		return nil
	}
	pods, err := engine.Read(ctx, a.engine, func(b *engine.Books) (pods []placement.PodUID, _ error) {
		for _, g := range a.forsaken {
			if now := b.State().Grant(g.Request.UID); !roster.IsImported(now) || decide.Same(now, g) {
				pods = append(pods, g.Request.UID)
			}
		}
		return pods, nil
	})
	if err == nil {
		err = a.engine.Release(ctx, pods...)
	}
	if err == nil {
		a.forsaken = nil
	}
	return err
}

func (a *allocator) takeOverLocked(ctx context.Context) {
	a.log.Info("the kubelet pins no more, so berth takes over")
	a.mode = enforcing
	a.chooser.fronts.due.raise()
	a.recalled = false
	for _, p := range a.roster.Pods {
		p.Stale = true
	}
	if a.seesLocked() {
		a.reconcileLocked(ctx)
	}
	a.recheck.raise()
}
