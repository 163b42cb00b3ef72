package joint

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// refuse explains why an item does not fit in the stock on its own.
func (p *problem) refuse(it *item, st stock) *placement.Refusal {
	short := p.firstShortInTotal(it, st)
	if short < 0 && p.unproven {
		return p.refuseSearchLimit()
	}
	refusal := &placement.Refusal{Reason: placement.TopologyAffinityError}
	if it.container >= 0 {
		refusal.Container = p.request.Containers[it.container].Name
	}
	switch {
	case short >= 0 && p.lacksOnlyWholeCores(it, st, short):
		refusal.Reason = placement.SMTAlignmentError
	case short >= 0 && (it.limit == len(p.cells) && !p.topologyPolicy().Strict() || it.whole[short] > sum(p.idle[short])):
		refusal.Reason = placement.OutOf(p.supplies[short].resource)
	case p.topologyPolicy().Strict() && it.limit < len(p.cells) || short < 0:
		refusal.Width = it.limit
	}
	if p.terse {
		return refusal
	}
	dims := p.obstacles(it, st, refusal.Width)
	for _, dim := range dims {
		refusal.Short = append(refusal.Short, p.shortfall(it, st, dim))
	}
	refusal.Message = p.subject(it) + p.describe(it, refusal)
	return refusal
}

// refuseAbsent is for what the machine does not have at all, so that no holder is to blame.
func (p *problem) refuseAbsent(it *item, resource placement.Resource, need int64, qualifier string) *placement.Refusal {
	return &placement.Refusal{
		Reason: placement.OutOf(resource), Container: p.request.Containers[it.container].Name,
		Message: fmt.Sprintf("%sneeds %s%s, and the machine has none", p.subject(it), resource.Phrase(need), qualifier),
		Short:   []placement.Shortfall{{Resource: resource, Need: need}},
	}
}

// firstShortInTotal returns a supply of which the whole machine has too little, or -1.
func (p *problem) firstShortInTotal(it *item, st stock) int {
	for dim, need := range it.need {
		if need > sum(st[dim]) {
			return dim
		}
	}
	return -1
}

// lacksOnlyWholeCores reports whether enough CPUs are free, but not as cores.
func (p *problem) lacksOnlyWholeCores(it *item, st stock, short int) bool {
	if p.supplies[short].kind == singleSupply {
		return true
	}
	loose := p.intendedCPUs().Minus(p.state.HeldCPUs()).Minus(p.cpus.free).Len()
	return short == cpuDim && p.cpus.use != "" && (it.need[cpuDim]-sum(st[cpuDim]))*p.cpus.unit <= int64(loose)
}

// obstacles returns the supplies that fall short on their own within a width
// (0 for any), or else all that some cell has too little of.
func (p *problem) obstacles(it *item, st stock, width int) []int {
	var alone, together []int
	for dim, need := range it.need {
		if need == 0 || p.supplies[dim].kind == anchorSupply {
			continue
		}
		counts := slices.Sorted(slices.Values(st[dim][:len(p.cells)]))
		if width > 0 && need > counts[0] {
			together = append(together, dim)
		}
		if width > 0 {
			counts = counts[len(counts)-width:]
		}
		if need > sum(counts)+sum(st[dim][len(p.cells):]) {
			alone = append(alone, dim)
		}
	}
	if alone == nil {
		alone = together
	}
	// One-thread cores are reported as CPUs, and so only in their stead.
	if len(alone) > 1 && p.cpus.mixed && alone[0] == cpuDim {
		alone = slices.DeleteFunc(alone, func(dim int) bool { return dim == p.singleDim() })
	}
	return alone
}

func (p *problem) shortfall(it *item, st stock, dim int) placement.Shortfall {
	s := &p.supplies[dim]
	scale := s.unit
	if s.resource == placement.CPU {
		scale *= 1000
	}
	short := placement.Shortfall{Resource: s.resource, Need: it.need[dim] * scale, Free: sum(st[dim]) * scale}
	holders := p.holdersByCell(s.resource)
	for c := range p.cells {
		// A cell that could never give anything to this pod is noise.
		if p.inReach(p.idle, dim, c) > 0 || !p.cells[c].cpus.IsZero() && (s.kind != memorySupply || p.isOfMemoryKind(&p.cells[c])) {
			short.Nodes = append(short.Nodes, placement.NodeRoom{Node: p.nodeID(c), Free: p.inReach(st, dim, c) * scale, Holders: holders[c]})
		}
	}
	return short
}

func (p *problem) holdersByCell(resource placement.Resource) [][]placement.Holder {
	byCell := make([][]placement.Holder, len(p.cells))
	for position, holders := range p.state.Holders(resource) {
		c := p.cellOfNode[p.machine.Nodes[position].ID]
		byCell[c] = placement.MergeHolders(byCell[c], holders)
	}
	return byCell
}

// refuseTogether explains why items that fit one by one do not fit side by side.
func (p *problem) refuseTogether(pod *item) *placement.Refusal {
	if p.unproven {
		return p.refuseSearchLimit()
	}
	refusal := &placement.Refusal{Reason: placement.TopologyAffinityError}
	if p.terse {
		return refusal
	}
	for i := range p.items {
		refusal.Width = max(refusal.Width, p.items[i].limit)
	}
	for _, dim := range p.obstacles(pod, p.free, 1) {
		refusal.Short = append(refusal.Short, p.shortfall(pod, p.free, dim))
	}
	refusal.Message = p.describeTogether(refusal)
	return refusal
}

func (p *problem) refuseLastShared(taken idset.Set) *placement.Refusal {
	pool := p.sharedPool()
	short := placement.Shortfall{Resource: placement.CPU, Need: 1000 * int64(taken.Len()), Free: 1000 * int64(p.cpus.free.Len()-1)}
	return &placement.Refusal{
		Reason: placement.OutOf(placement.CPU), Short: []placement.Shortfall{short},
		Message: fmt.Sprintf("needs %s, which would leave the shared pool (now %s) empty; it must keep one CPU%s",
			placement.CPU.Phrase(short.Need), pool, p.describeHolders(placement.CPU, placement.MergeHolders(p.state.Holders(placement.CPU)...))),
	}
}

func (*problem) refuseSearchLimit() *placement.Refusal {
	return &placement.Refusal{
		Reason:  placement.SearchLimit,
		Message: "the search reached its limit before it found a placement; one may exist",
	}
}
