package joint

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// problem is one decision in the making.
type problem struct {
	*layout
	scratch

	state           *placement.State
	policy          *placement.Policy
	request         *placement.Request
	discreet, terse bool
	// unchanged marks the containers that a revision leaves exactly as they are.
	unchanged []bool

	budget budget
	// unproven is set once a search has given up.
	unproven bool

	attempt
}

// attempt is the part of a problem that is made anew for each try.
type attempt struct {
	// spared weighs each cell's room beyond its fit, or is nil.
	spared []int64

	cpus usableCPUs
	// The core that is granted last has lastCount free, in lastCell.
	lastCell  int
	lastCount int64

	free, idle stock
	kinds      kindCounts
	// within, unless nil, holds the only cells that items may be given.
	within []bool
	// hadCells are the cells that the pod already runs on.
	hadCells []int
	leaves   []leaf

	// onePool is set when every item has the same cells, and may take any of their CPUs.
	onePool bool

	grants []placement.ContainerGrant
	// own are the CPUs that some container of the pod has been given.
	own idset.Set
}

// outcome is a grant for each container, or a refusal.
type outcome struct {
	containers []placement.ContainerGrant
	cpus       idset.Set
	widths     widths
	refusal    *placement.Refusal
}

// widths is the first preference: the sum over the containers that keep
// running, then the cells that they touch together.
type widths struct{ sum, union int }

func (w widths) less(other widths) bool {
	return w.sum < other.sum || w.sum == other.sum && w.union < other.union
}

func (o *outcome) betterThan(other *outcome) bool {
	return o.refusal == nil && (other.refusal != nil || o.widths.less(other.widths))
}

func (p *problem) solve(kept []placement.ContainerGrant) outcome {
	if p.request.Intent.PCIe != "" {
		return p.solveUnderOneBridge(kept)
	}
	return p.solveKeepingPool(kept)
}

// solveKeepingPool sees to it that the shared pool keeps a CPU. It seldom has
// to do anything; when it does, it tries each cell as the home of that CPU.
func (p *problem) solveKeepingPool(kept []placement.ContainerGrant) outcome {
	first := p.try(kept, idset.Set{})
	if first.refusal != nil || first.cpus.IsZero() || p.keepsPool(first.cpus, kept) {
		return first
	}
	best := outcome{refusal: p.refuseLastShared(first.cpus)}
	pool := p.sharedPool().Minus(keptCPUs(kept))
	p.unproven = false
	for c := range p.cells {
		if spare := pool.Intersect(p.cells[c].cpus); !spare.IsZero() {
			if next := p.try(kept, idset.Of(spare.Min())); next.betterThan(&best) {
				best = next
			}
		}
		if p.budget.exhausted() {
			return p.givenUp(best)
		}
	}
	if p.unproven {
		return p.givenUp(best)
	}
	return best
}

// givenUp returns the best outcome of a series of tries that was cut short.
func (p *problem) givenUp(best outcome) outcome {
	if p.unproven = true; best.refusal != nil {
		best.refusal = p.refuseSearchLimit()
	}
	return best
}

// sharedPool leaves out isolated CPUs: the scheduler puts no shared work on them.
func (p *problem) sharedPool() idset.Set { return p.state.SharedCPUs().Minus(p.machine.Isolated) }

func (p *problem) keepsPool(taken idset.Set, kept []placement.ContainerGrant) bool {
	pool := p.sharedPool()
	return !pool.SubsetOf(taken) || pool.SubsetOf(keptCPUs(kept))
}

func keptCPUs(kept []placement.ContainerGrant) idset.Set {
	return (&placement.Grant{Containers: kept}).CPUs()
}

// try decides the pod without the spare CPUs.
func (p *problem) try(kept []placement.ContainerGrant, spare idset.Set) outcome {
	defer p.release(p.mark())
	refusal := p.prepare(kept, spare)
	if refusal == nil {
		refusal = p.assign()
	}
	if refusal == nil && !p.pick() && !p.pickFromOnePool(kept, spare) {
		refusal = p.refuseSearchLimit()
	}
	if refusal != nil {
		return outcome{refusal: refusal}
	}
	return outcome{containers: p.grants, cpus: p.own, widths: p.currentWidths()}
}

// pickFromOnePool starts again with every item on all of the pod's cells. It is
// the way out when whole cores come in two sizes: those are counted in threads,
// and the counts of two wide items can meet in the middle of a core.
func (p *problem) pickFromOnePool(kept []placement.ContainerGrant, spare idset.Set) bool {
	byContainer := p.policy.Scope == placement.ContainerScope
	if !p.cpus.mixed || byContainer && p.topologyPolicy().Strict() {
		return false
	}
	var cells []int
	for i := range p.items {
		cells = merged(cells, p.items[i].cells...)
	}
	if p.prepare(kept, spare) != nil || !p.putAll(cells) {
		return false
	}
	p.onePool, p.unproven = true, p.unproven || byContainer
	return p.pick()
}

func (p *problem) prepare(kept []placement.ContainerGrant, spare idset.Set) *placement.Refusal {
	p.attempt = attempt{}
	p.cpus = p.findUsableCPUs(spare)
	if last := p.cpus.last.Intersect(p.cpus.free); !last.IsZero() {
		p.lastCell = p.core(last.Min()).cell
		p.lastCount = int64(p.cpus.countable(p.layout, last).Len()) / p.cpus.unit
	}
	p.countSupplies()
	p.kinds = p.countKinds()
	if refusal := p.startGrants(kept); refusal != nil {
		return refusal
	}
	refusal := p.listItems()
	p.leaves = p.listLeaves()
	p.budget.spend(8 * len(p.cells) * len(p.supplies) * (len(p.items) + len(p.phases)))
	return refusal
}

func (p *problem) topologyPolicy() placement.TopologyPolicy {
	if own := p.request.Intent.Topology; own != "" {
		return own
	}
	return p.policy.Topology
}

func (p *problem) currentWidths() widths {
	defer p.release(p.mark())
	var w widths
	touched := p.flags.take(len(p.cells))
	for i := range p.items {
		if it := &p.items[i]; it.role != placement.Init {
			w.sum += len(it.cells)
			for _, c := range it.cells {
				w.union += oneIf(!touched[c])
				touched[c] = true
			}
		}
	}
	return w
}
