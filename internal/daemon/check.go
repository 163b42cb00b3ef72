package daemon

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/internal/k8s/cri"
)

// check compares the roster with the runtime's own list, and has everything read
// back. It returns false if it should be repeated soon.
func (k *keeper) check(ctx context.Context) bool {
	began := time.Now()
	listing, err := k.runtime.List(ctx)
	if ctx.Err() != nil {
		return true
	}
	k.warn("cannot check what runs", err)
	k.mu.Lock()
	withPods := false
	for _, p := range k.pods {
		k.readManifest(p)
		withPods = withPods || p.wantsDevices()
	}
	k.mu.Unlock()
	patience, cancel := context.WithTimeout(ctx, retryInterval)
	defer cancel()
	survey := k.surveyDevices(patience, withPods)

	k.mu.Lock()
	defer k.mu.Unlock()
	k.listFault = err
	agreed := err == nil
	if agreed {
		k.forgetAbsent(listing, began)
		agreed = k.knowsAll(listing)
	}
	k.learnDevices(survey)
	k.square(ctx)
	for _, p := range k.pods {
		p.unsettled = p.unsettled || p.grant != nil && isReservation(p.grant.Request.Containers[0])
	}
	for _, c := range k.containers {
		c.unverified = true
	}
	// Interrupts come and go with their devices.
	k.watched.steered = nil
	k.dropStaleUndos()
	k.warnOfConflicts()
	return agreed
}

// forgetAbsent drops what was known before the listing began and is not in it.
func (k *keeper) forgetAbsent(listing cri.Listing, began time.Time) {
	for id, c := range k.containers {
		started, listed := listing.Containers[id]
		switch {
		case listed:
			c.confirm(started)
		case c.since.After(began):
		case c.isConfirmed() && c.confirmed.Before(began), !listing.Sandboxes[c.Sandbox], time.Since(c.since) > replyPatience:
			k.stopped(id, false)
		}
	}
	maps.DeleteFunc(k.ended, func(id containermap.ID, told time.Time) bool {
		_, listed := listing.Containers[id]
		return !listed && told.Before(began)
	})
	for id, s := range k.sandboxes {
		// Containers can outlive the pause container of their sandbox.
		occupied := slices.ContainsFunc(s.pod.containers, func(c *container) bool { return c.Sandbox == id })
		if !listing.Sandboxes[id] && !occupied && s.since.Before(began) {
			k.sandboxStopped(id)
		}
	}
}

// knowsAll reports whether the roster has every running container. One that has
// just ended is missing once; one that is missing twice was never shown to berth.
func (k *keeper) knowsAll(listing cri.Listing) bool {
	strangers, all := map[containermap.ID]int{}, true
	for id, started := range listing.Containers {
		if !started || k.containers[id] != nil || !k.ended[id].IsZero() {
			continue
		}
		strangers[id] = k.watched.strangers[id] + 1
		switch strangers[id] {
		case 1:
			all = false
		case 2:
			k.link.Resynchronize()
		}
	}
	k.watched.strangers = strangers
	return all
}
