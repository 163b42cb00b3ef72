package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/nri"
)

// inspect stands in for NRI until ctx ends. A grace period can last for hours, and new
// containers would run on others' exclusive CPUs all that time. So whenever other
// containers run, it asks CRI for what Synchronize would have told.
func (a *allocator) inspect(ctx context.Context, period time.Duration) {
	var known []containermap.ID
	for tick := time.Tick(period); ; {
		now, err := a.inspectOnce(ctx, known)
		if ctx.Err() == nil {
			a.warn("cannot adopt the containers that start while berth waits to connect", err)
		}
		if err == nil {
			known = now
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// inspectOnce returns the running containers, sorted.
func (a *allocator) inspectOnce(ctx context.Context, known []containermap.ID) (ids []containermap.ID, _ error) {
	// A connection that is about to be renewed serves until then.
	if a.standing().Connected {
		return nil, nil
	}
	running, err := a.runtime.Running(ctx)
	for _, c := range running {
		ids = append(ids, c.ID)
	}
	if slices.Sort(ids); err != nil || slices.Equal(ids, known) {
		return ids, err
	}
	sandboxes, all, err := a.runtime.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	pods, containers := nri.Read(a.runtime.Identity(), sandboxes, all)
	a.takeStock(pods, containers, func() { a.inspected = true })
	return ids, nil
}

// sees reports whether the roster follows what runs, by either way.
func (a *allocator) sees() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.seesLocked()
}

func (a *allocator) seesLocked() bool { return a.connected || a.inspected }
