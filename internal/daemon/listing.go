package daemon

import (
	"context"

	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/placement"
)

// correctListing mends that of a runtime that may have restarted, and so gone back to
// what its containers had before they were resized.
func (p *parts) correctListing(ctx context.Context, pods []*nri.Pod, containers []*nri.Container) {
	if !p.runtime.Identity().ForgetsUpdates() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	s, err := p.engine.Snapshot(ctx)
	if err != nil {
		p.warn("cannot read the ledger", err)
		s = p.engine.Idle()
	}
	sandboxes := map[string]*nri.Pod{}
	for _, pod := range pods {
		sandboxes[pod.Sandbox] = pod
	}
	for _, c := range containers {
		pod := sandboxes[c.Sandbox]
		if pod == nil || pod.Virtualized {
			continue
		}
		var booked int64
		if g := s.Grant(pod.UID); g != nil && g.Index(c.Name) >= 0 {
			booked = g.Request.Containers[g.Index(c.Name)].Requests[placement.CPU]
		}
		p.enforcer.Recall(c, booked)
	}
}
