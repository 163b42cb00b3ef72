package daemon

import "context"

// rehome follows what no event tells of: the memory in use, the config, and other processes' grants.
func (a *allocator) rehome(ctx context.Context) {
	ctx, unlock := a.lock(ctx)
	defer unlock()
	if a.seesLocked() && a.mode != standingBy {
		a.warn("cannot store the homes", a.engine.Rehome(ctx, nil))
	}
}
