package audit

import (
	"slices"

	"github.com/berth/berth/internal/decide"
)

// checkShortfalls finds the running pods for which the kernel holds to the books, and
// the books have less than is due.
func (a *auditor) checkShortfalls() {
	if a.Keeper != Berth {
		return
	}
	for _, g := range a.State.Grants() {
		i := slices.IndexFunc(a.holders, func(h *holder) bool { return h.uid == g.Request.UID && h.job == nil && len(h.processes) > 0 })
		if shortfall := decide.Shortfall(a.State, g); shortfall != nil && i >= 0 {
			pod := &holder{uid: g.Request.UID, pod: a.holders[i].pod}
			a.find(pod, Finding{Kind: Shortfall}, "%s has less than it is due: %s", pod.pod, shortfall.Message)
		}
	}
}
