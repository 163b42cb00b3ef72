package joint

import (
	"slices"

	"github.com/berth/berth/topology"
)

// kindCounts says how many one-node and many-node grants have memory on each
// cell. It is kept only under Policy.SeparateWideMemory.
type kindCounts struct{ narrow, wide []int }

func (p *problem) countKinds() kindCounts {
	if !p.policy.SeparateWideMemory {
		return kindCounts{}
	}
	kinds := kindCounts{p.ints.take(len(p.cells)), p.ints.take(len(p.cells))}
	for c := range p.cells {
		kinds.narrow[c], kinds.wide[c] = p.state.MemoryGrants(p.cells[c].home)
	}
	return kinds
}

// separates leaves out memory without CPUs. To count as wide, such a grant would
// be bound to its CPUs' node too, and the kernel would take its pages from there.
func (p *problem) separates(it *item) bool {
	kind := p.request.Intent.MemoryKind
	return p.kinds.narrow != nil && it.pinsMemory && (kind == "" || kind == topology.DRAM)
}

// markKind counts a placed item in, or with a negative sign out.
func (p *problem) markKind(it *item, sign int) {
	if !p.separates(it) {
		return
	}
	counts := p.kinds.narrow
	if len(it.cells) > 1 {
		counts = p.kinds.wide
	}
	for _, c := range it.cells {
		counts[c] += sign
	}
}

// suitsKind reports whether a cell can be part of a narrow or a wide grant.
func (p *problem) suitsKind(q *query, cell int, wide bool) bool {
	switch {
	case q.idle || !p.separates(q.item) || p.keepsItsKind(q, wide) && slices.Contains(q.forced, cell):
		return true
	case wide:
		return p.kinds.narrow[cell] == 0
	}
	return p.kinds.wide[cell] == 0
}

// keepsItsKind lets running work stay where it was before the option was set.
func (*problem) keepsItsKind(q *query, wide bool) bool {
	return q.item.had > 0 && q.item.had > 1 == wide
}

// allowedWide returns the cells that may be added to a wide grant (nil for
// all), and whether the forced cells may be in one.
func (p *problem) allowedWide(q *query) ([]bool, bool) {
	if !p.separates(q.item) {
		return q.within, true
	}
	allowed := p.flags.take(len(p.cells))
	for c := range allowed {
		allowed[c] = (q.within == nil || q.within[c]) && p.suitsKind(q, c, true)
	}
	return allowed, !slices.ContainsFunc(q.forced, func(c int) bool { return !p.suitsKind(q, c, true) })
}
