package daemon

import (
	"context"
	"time"

	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/apiserver"
)

// This file frees what pods that have ended held, and passes it on to those that wait.

// lifeOf says how a pod stands by the API server's copy, which may be nil.
func lifeOf(source *apiserver.Pod, listed bool) roster.Life {
	switch {
	case source != nil && (source.Metadata.DeletionTimestamp != nil || source.Finished()):
		return roster.Ending
	case !listed:
		return roster.Unheard
	case source == nil:
		return roster.Deleted
	}
	return roster.Alive
}

// askKubeletOfEnds learns which pods are gone where the API server cannot say.
func (a *allocator) askKubeletOfEnds(event context.Context) {
	if a.manifests.Listed() || !a.kubelet.present() {
		return
	}
	ctx, cancel := context.WithTimeout(event, shareOf(event, 8, runtimeTimeout))
	defer cancel()
	began := time.Now()
	listed, err := a.kubelet.AllChosen(ctx)
	a.warn("cannot learn which pods have ended", err)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.roster.HearKubelet(listed, began)
}

// releaseEndedLocked frees the pods that will not run again. deciding may be nil.
func (a *allocator) releaseEndedLocked(ctx context.Context, deciding *roster.Pod) {
	for _, p := range a.roster.Pods {
		a.readManifestLocked(p)
		if a.kubeletless && p.Absent() {
			p.Hear(roster.Deleted)
		}
	}
	for _, p := range a.roster.DropEnded(time.Now(), a.manifests != nil && !a.manifests.Listed(), deciding) {
		a.releaseLocked(ctx, p)
	}
}

// releaseLocked frees what an ended pod held.
func (a *allocator) releaseLocked(ctx context.Context, p *roster.Pod) {
	a.retryLocked("cannot free what a pod held", a.engine.Forget(ctx, p.UID))
	if p.Grant != nil && !p.Grant.CPUs().IsZero() {
		a.log.Info(a.mode.would("release"), "pod", p.String(), "cpus", p.Grant.CPUs())
	}
	p.Grant = nil
	delete(a.read, p.UID)
	a.enforcer.ForgetPod(p.UID)
}

// makeRoomLocked comes before a pod's first grant. It serves the pods that have waited
// and outrank it, and takes back what deleted pods hold if the pod needs that. A static
// kubelet too hands on the CPUs of a pod that was deleted by force and is slow to end.
// starting is nil at an admission, where only the choice of devices can tell the need.
func (a *allocator) makeRoomLocked(ctx context.Context, p *roster.Pod, starting *roster.Container) {
	if p.Grant != nil {
		return
	}
	a.readManifestLocked(p)
	a.roster.Supersede(p)
	a.releaseEndedLocked(ctx, p)
	if starting != nil && a.roster.Lingering() && !a.fitsLocked(ctx, p, starting) {
		a.giveWayLocked(ctx, p)
	}
	if p.MayBePinned() {
		a.warn("cannot read the ledger", a.engine.View(ctx, func(b *engine.Books) error {
			a.followLocked(b)
			return nil
		}))
		if a.fillDueLocked(ctx, p) {
			a.desireLocked(ctx)
		}
	}
}

func (a *allocator) giveWayLocked(ctx context.Context, to *roster.Pod) {
	for _, deleted := range a.roster.GiveWay() {
		a.log.Info(a.mode.would("unpin a deleted pod"), "pod", deleted.String(), "for", to.String())
		a.warn("cannot revise a grant", a.fillLocked(ctx, deleted, nil, false))
	}
	a.engine.SetLeaving(a.roster.GaveWay())
}

// fitsLocked reports whether a pod would get all that it is due.
func (a *allocator) fitsLocked(ctx context.Context, p *roster.Pod, starting *roster.Container) bool {
	fits, err := engine.Read(ctx, a.engine, func(b *engine.Books) (bool, error) {
		return a.engine.Decider().Fits(b.State(), p.Order(b.State(), a.termsLocked(), starting), a.roster.Lingerers()), nil
	})
	a.warn("cannot read the ledger", err)
	return fits || err != nil
}

// fillDueLocked decides again the stale pods that outrank one, or all of them, and
// reports whether there were any. A refused pod gets its grant here, so that chance
// does not decide whose retry comes first.
func (a *allocator) fillDueLocked(ctx context.Context, ahead *roster.Pod) bool {
	due := a.roster.Due()
	for _, p := range due {
		if ahead != nil && roster.Compare(p, ahead) >= 0 {
			break
		}
		if p.Grant != nil {
			a.warn("cannot revise a grant", a.fillLocked(ctx, p, nil, false))
			continue
		}
		err := a.orderLocked(ctx, p, "", p.Waiting(), true)
		if p.Refusal == nil {
			a.warn("cannot store a grant", err)
		}
	}
	return len(due) > 0
}

// recallLocked expects the pods that the books have and the runtime has not shown, once
// for each connection or takeover.
func (a *allocator) recallLocked(ctx context.Context) {
	if a.recalled || a.kubeletless || a.mode == standingBy {
		return
	}
	a.warn("cannot read the ledger", a.engine.View(ctx, func(b *engine.Books) error {
		for _, record := range b.Pods() {
			if record.Job == nil {
				a.roster.Recall(record.Grant, time.Now())
			}
		}
		a.recalled = true
		return nil
	}))
}
