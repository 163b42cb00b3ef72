package audit

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// checkCpuset compares a holder's cpuset and its threads' affinities with its
// grant. Threads may keep to a part of it.
func (a *auditor) checkCpuset(h *holder) {
	online := a.State.Machine().CPUs
	var cpus, nodes idset.Set
	if h.job == nil || h.job.HasCpuset {
		for _, group := range h.groups {
			groupCPUs, groupNodes, err := group.Cpuset()
			if !a.gaps.add("the cpuset of "+h.String(), err) {
				cpus, nodes = cpus.Union(groupCPUs), nodes.Union(groupNodes)
			}
		}
	}
	if !h.MemoryNodes.IsZero() && !nodes.IsZero() && !nodes.Equal(h.MemoryNodes) {
		a.find(h, Finding{Kind: WrongMemoryNodes, Nodes: nodes}, "%s holds memory on %s, but its cpuset has %s",
			h, phrase.Nodes(h.MemoryNodes), phrase.Nodes(nodes))
	}
	if h.CPUs.IsZero() {
		return
	}
	permitted := h.CPUs
	if h.AlsoShared {
		permitted = permitted.Union(decide.Joint.SharedPool(a.State, &a.State.Grant(h.uid).Request))
	}
	if !cpus.IsZero() && (!cpus.SubsetOf(permitted) || !h.CPUs.Intersect(online).SubsetOf(cpus)) {
		a.find(h, Finding{Kind: WrongCPUs, CPUs: cpus}, "%s holds %s, but its cpuset has %s",
			h, phrase.CPUs(h.CPUs), phrase.CPUs(cpus))
	} else if outside := h.reach.Minus(permitted); !outside.IsZero() {
		strays := withThread(h.processes, func(t thread) bool { return t.allowed.Overlaps(outside) })
		a.find(h, Finding{Kind: WrongCPUs, CPUs: outside, PIDs: pidsOf(strays)},
			"%s holds %s, but threads of %s may also run on %s",
			h, phrase.CPUs(h.CPUs), phrase.List(strays, mostNamed), phrase.CPUs(outside))
	}
}

func withThread(processes []*process, matches func(thread) bool) []*process {
	return slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return !slices.ContainsFunc(p.threads, matches) })
}

// checkOverlaps finds the other holders that may run on each holder's exclusive CPUs.
func (a *auditor) checkOverlaps() {
	for _, h := range a.protected() {
		var others []*holder
		finding := Finding{Kind: Overlap}
		for _, other := range a.holders {
			if both := other.reach.Intersect(h.exclusive()); other != h && !both.IsZero() {
				others = append(others, other)
				finding.CPUs, finding.PIDs = finding.CPUs.Union(both), append(finding.PIDs, pidsOf(other.processes)...)
			}
		}
		if len(others) > 0 {
			a.find(h, finding, "%s holds %s, on which %s may also run",
				h, phrase.CPUs(finding.CPUs), phrase.List(others, mostNamed))
		}
	}
}

// checkUnused finds grants that keep CPUs from the shared pool with nothing to run on them.
func (a *auditor) checkUnused() {
	used, starting := map[placement.PodUID]idset.Set{}, map[placement.PodUID]bool{}
	for _, h := range a.holders {
		if len(h.processes) > 0 {
			used[h.uid] = used[h.uid].Union(h.exclusive())
			starting[h.uid] = starting[h.uid] || h.role == placement.Init
		}
	}
	for _, h := range a.holders {
		_, listed := a.jobProcesses[h.uid]
		if len(h.processes) > 0 || starting[h.uid] || !a.seesAll || h.job != nil && !listed {
			continue
		}
		// A pod's later containers reuse what its init containers had.
		if idle := h.exclusive().Minus(used[h.uid]); !idle.IsZero() {
			a.find(h, Finding{Kind: UnusedGrant, CPUs: idle}, "%s holds %s, but has no process", h, phrase.CPUs(idle))
		}
	}
}
