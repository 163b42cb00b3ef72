package audit

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
)

// busyShare is the part of one CPU from which an unpinned task counts as running there.
const busyShare = 0.05

// checkForeignTasks finds processes outside the books on exclusive CPUs. Unless a
// job is isolated, every process of the host may run there, so being allowed is
// only a note: a finding is one that cannot avoid them, or was seen to use them.
func (a *auditor) checkForeignTasks() {
	online, held := a.State.Machine().CPUs, a.State.HeldCPUs()
	// A reading is off by up to a tick each for user and system time.
	busyTicks := max(int64(a.watched.Seconds()*ticksPerSecond*busyShare), 3)
	var open idset.Set
	for _, h := range a.protected() {
		cpus, rest := h.exclusive(), a.outsiders
		// The kernel confines its own threads to a node or an interrupt's CPU, and most of them sleep.
		allowed := func(t thread) bool { return !t.Kernel && t.allowed.Overlaps(cpus) }
		report := func(format string, matches func(thread) bool) {
			if found := withThread(rest, matches); len(found) > 0 {
				rest = slices.DeleteFunc(slices.Clone(rest), func(p *process) bool { return slices.Contains(found, p) })
				a.find(h, Finding{Kind: ForeignTask, CPUs: cpus, PIDs: pidsOf(found)},
					format, h, phrase.CPUs(cpus), phrase.List(found, mostNamed))
			}
		}
		report("%s holds %s, to which someone has pinned %s", func(t thread) bool {
			return allowed(t) && t.allowed.Intersect(online).SubsetOf(held)
		})
		report("%s holds %s, where %s ran during the audit", func(t thread) bool {
			return !t.Bound && t.Ticks >= busyTicks && cpus.Has(t.LastCPU) && t.allowed.Has(t.LastCPU)
		})
		if h.isolated() {
			report("%s is isolated on %s, but %s may run there", allowed)
		} else if len(withThread(rest, allowed)) > 0 {
			open = open.Union(cpus)
		}
	}
	if !open.IsZero() {
		a.report.Notes = append(a.report.Notes, fmt.Sprintf("the host's processes are not kept off %s", phrase.CPUs(open)))
	}
}
