package daemon

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// glanceInterval is how soon a change of the config, the CPUs or the ledger is noticed.
	glanceInterval = time.Second
	// retryInterval spaces out the attempts at something that has failed.
	retryInterval = 5 * time.Second
	// replyPatience is how long the runtime may take over a reply's updates, or to
	// finish a creation, before berth stops waiting to hear of it.
	replyPatience = 2 * time.Minute
)

// maintain does all that need not happen within an event.
func (k *keeper) maintain(ctx context.Context) error {
	glance := time.NewTicker(min(glanceInterval, k.Interval))
	defer glance.Stop()
	var nextCheck time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.work:
		case <-k.Reload:
			k.reloadConfig()
		case <-glance.C:
			k.glance(time.Now().After(nextCheck))
		}
		k.mu.Lock()
		connected, due := k.connected, k.checkDue || time.Now().After(nextCheck)
		k.checkDue = false
		k.mu.Unlock()
		if due {
			pause := k.Interval
			if connected && !k.check(ctx) {
				pause = min(pause, retryInterval)
			}
			nextCheck = time.Now().Add(pause)
		}
		if connected {
			k.mend(ctx)
		}
	}
}

// mend settles the grants that need it, reads back what is in doubt, and updates
// the containers that differ.
func (k *keeper) mend(ctx context.Context) {
	k.mu.Lock()
	if !k.deciding() {
		k.mu.Unlock()
		return
	}
	k.recoverBooks(ctx)
	k.refresh()
	k.settleAll()
	k.recordUndos()
	k.mu.Unlock()

	if !k.Observe {
		k.verify(ctx)
		k.steer()
	}
	for _, c := range k.outOfLine() {
		if ctx.Err() == nil {
			k.update(ctx, c)
		}
	}
}

// settleAll takes the pods in the order of their names, so that chance does not
// decide which gets the room that has come free.
func (k *keeper) settleAll() {
	var unsettled []*pod
	for _, p := range k.pods {
		if p.manifest == nil {
			k.readManifest(p)
		}
		if p.unsettled && p.grant != nil {
			unsettled = append(unsettled, p)
		}
	}
	slices.SortFunc(unsettled, func(a, b *pod) int { return cmp.Compare(a.String(), b.String()) })
	for _, p := range unsettled {
		k.warn("cannot revise a grant", k.settle(p, nil, false))
	}
	if len(unsettled) > 0 {
		k.refresh()
	}
}
