package daemon

import (
	"context"

	"github.com/berth/berth/internal/k8s/apiserver"
)

// pending reports whether a pod, which may be nil, has claims whose devices have yet to be found.
func (c *claims) pending(pod *apiserver.Pod) bool {
	if pod == nil || len(pod.Claims) == 0 {
		return false
	}
	_, final, _ := c.look(pod)
	return !final
}

// rehome follows what no event tells of: the memory in use, the config, and other processes' grants.
func (a *allocator) rehome(ctx context.Context) {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if a.seesLocked() && a.mode != standingBy {
		a.warn("cannot store the homes", a.engine.Rehome(ctx, nil))
	}
}
