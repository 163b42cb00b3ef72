package joint

import (
	"fmt"
	"slices"

	"github.com/berth/berth/placement"
)

// This file keeps pods off memory that is in use outside any grant. That changes by the
// moment, so it has no say in a decision unless the grant would need some of it.

// avoidUse decides again, with what is in use as good as booked. first is the grant that needs some.
func (p *problem) avoidUse(first *placement.Grant, kept []placement.ContainerGrant) outcome {
	books, lent := p.state, p.lendable(first)
	p.state = p.bookUse(lent)
	p.budget, p.unproven = searchSteps, false
	next := p.solve(kept)
	switch p.state = books; {
	case next.refusal != nil && next.refusal.Reason != placement.SearchLimit && !p.terse:
		next.refusal.Message += "; it would fit but for what is in use outside any grant: " + p.describeUse(first) + p.describeLeftovers(first)
	case next.refusal == nil && lent > 0:
		first.Notes = append(first.Notes, fmt.Sprintf("the machine is short of %s for it; in use outside any grant: %s",
			placement.Memory.Phrase(lent), p.describeUse(first)))
	}
	return next
}

// lendable returns how much ordinary memory a pod is granted although it is in use. Where the
// whole machine is short, binding is not to blame, and the kernel and the kubelet know who must
// give way. A strict pod would be bound to a part of the machine, and so gets nothing that way.
func (p *problem) lendable(first *placement.Grant) int64 {
	var need, free int64
	for _, block := range first.AppendMemory(nil) {
		if block.Resource == placement.Memory {
			need += block.Bytes
		}
	}
	allocatable, booked := p.state.MemoryByNode(placement.Memory)
	givers := 0
	for c := range p.cells {
		if home := p.cells[c].home; p.givesMemory(&p.cells[c]) {
			free += max(allocatable[home]-booked[home], 0) - p.state.InUse(placement.Memory, home)
		}
		givers += oneIf(p.isOfMemoryKind(&p.cells[c]))
	}
	if givers > 1 && (p.topologyPolicy().Strict() || !p.request.Intent.AllowedMemoryNodes.IsZero()) {
		return 0
	}
	return max(min(need, p.request.Effective(placement.Memory))-free, 0)
}

// bookUse returns the state with its use booked, but for some bytes of ordinary memory.
func (p *problem) bookUse(lent int64) *placement.State {
	if len(p.state.Use()) == 0 {
		return p.state
	}
	var change placement.Change
	for c := range p.cells {
		home := p.cells[c].home
		account := placement.NodeMemory{Node: p.nodeID(c), Used: placement.Amounts{}}
		for _, resource := range p.state.Resources() {
			if _, booked := p.state.MemoryByNode(resource); booked != nil {
				account.Used[resource] = booked[home] + p.state.InUse(resource, home)
			}
		}
		if p.givesMemory(&p.cells[c]) {
			share := min(lent, p.state.InUse(placement.Memory, home))
			account.Used[placement.Memory] -= share
			lent -= share
		}
		change.Memory = append(change.Memory, account)
	}
	s := p.state.WithUse(nil)
	_ = s.Apply(change) // Only a grant can collide.
	return s
}

// describeLeftovers names what may keep a grant's hugepages in use for good.
func (p *problem) describeLeftovers(g *placement.Grant) string {
	blocks := g.AppendMemory(nil)
	if !slices.ContainsFunc(p.state.Use(), func(use placement.Block) bool {
		return use.Resource != placement.Memory && bytesOf(blocks, use.Resource) > 0
	}) {
		return ""
	}
	return "; hugetlbfs files and SysV segments keep their pages after a process has ended: see `berth audit`, and remove them or set ignoreMemoryInUse"
}

// describeUse lists what is in use of the kinds of memory that a grant has.
func (p *problem) describeUse(g *placement.Grant) string {
	var parts []string
	blocks := g.AppendMemory(nil)
	for _, resource := range p.state.Resources() {
		for i, node := range p.machine.Nodes {
			if bytes := p.state.InUse(resource, i); bytes > 0 && bytesOf(blocks, resource) > 0 {
				parts = append(parts, fmt.Sprintf("%s on node %d", resource.Phrase(bytes), node.ID))
			}
		}
	}
	if more := len(parts) - 2*nodesNamed; more > 1 {
		parts = append(parts[:2*nodesNamed], fmt.Sprintf("%d more", more))
	}
	return join(parts, "and")
}
