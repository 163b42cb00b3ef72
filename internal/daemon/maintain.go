package daemon

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/berth/berth/internal/engine/ledger"
)

const (
	// glanceInterval is how soon a change of the config, the CPUs or the ledger is noticed.
	glanceInterval = time.Second
	// retryInterval spaces out the attempts at something that has failed.
	retryInterval = 5 * time.Second
	// replyPatience is how long the runtime may take over a reply's updates, or to
	// finish a creation, before berth stops waiting to hear of it.
	replyPatience = 2 * time.Minute
	// quotaDoubt is how long the kubelet may take over a resize.
	quotaDoubt = 30 * time.Second
)

// maintain does all that need not happen within an event.
func (k *keeper) maintain(ctx context.Context) error {
	glance := time.NewTicker(min(glanceInterval, k.Interval))
	defer glance.Stop()
	var nextCheck time.Time
	for atRest := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-k.work:
		case <-k.Reload:
			k.reloadConfig()
		case <-glance.C:
			k.glance(time.Now().After(nextCheck))
			if atRest && time.Now().Before(nextCheck) && k.unchanged() {
				continue
			}
			k.doubtQuotas()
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
		atRest = !connected || k.atRest()
	}
}

// unchanged reports whether a glance has found nothing, here or in the ledger.
func (k *keeper) unchanged() (same bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.warn("cannot read the ledger", k.books.View(context.Background(), func(b *ledger.Books) error {
		same = !k.checkDue && (b.Version() == k.version || !k.deciding())
		return nil
	}))
	return same
}

// atRest reports whether nothing waits for time to pass.
func (k *keeper) atRest() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	for _, c := range k.containers {
		if !c.retryAt.IsZero() || c.pod.quotaDoubtUntil.After(now) || c.pod.unsettled && c.pod.grant != nil {
			return !k.deciding()
		}
	}
	return !k.awaitsRuntime()
}

func (k *keeper) doubtQuotas() {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	for _, c := range k.containers {
		c.unverified = c.unverified || c.pod.quotaDoubtUntil.After(now)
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
		k.readManifest(p)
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
