package joint

import (
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// freeCore is the part of a core that can be picked.
type freeCore struct {
	*core
	free  []int
	whole bool
	// beside is set if the container already has a CPU in the core.
	beside bool
}

// pickInCell appends count of the open CPUs of one cell to picked. It takes what
// the pod already has first, and the core that is granted last only if it must.
func (p *problem) pickInCell(cell, count int, open, held idset.Set, picked []int) ([]int, bool) {
	inCell := p.cells[cell].cpus
	if open.CountIn(p.own) > 0 {
		own := p.cpus.countable(p.layout, open.Intersect(p.own).Intersect(inCell))
		if own.Len() >= count {
			if more, ok := p.pickAmong(cell, count, open.Intersect(p.own), held, picked); ok {
				return more, true
			}
		} else if more, ok := p.pickSparing(cell, count-own.Len(), open.Minus(p.own), held.Union(own), picked); ok {
			return slices.AppendSeq(more, own.All()), true
		}
	}
	return p.pickSparing(cell, count, open, held, picked)
}

func (p *problem) pickSparing(cell, count int, open, held idset.Set, picked []int) ([]int, bool) {
	if cell == p.lastCell && open.Overlaps(p.cpus.last) {
		if more, ok := p.pickAmong(cell, count, open.Minus(p.cpus.last), held, picked); ok {
			return more, true
		}
	}
	return p.pickAmong(cell, count, open, held, picked)
}

func (p *problem) pickAmong(cell, count int, open, held idset.Set, picked []int) ([]int, bool) {
	defer p.release(p.mark())
	cores := p.freeCores(cell, open, held)
	if p.cpus.use == "" && p.policy.CPUOptions.DistributeAcrossCores {
		return p.pickAcrossCores(cores, count, held, picked)
	}
	cpus := p.bestCPUs(cores, count, held)
	return append(picked, cpus...), cpus != nil
}

func (p *problem) freeCores(cell int, open, held idset.Set) []freeCore {
	cores := p.cores.room(len(p.cells[cell].cores))
	free := p.ints.room(len(p.cells[cell].cores) * p.threads)
	for _, c := range p.cells[cell].cores {
		start := len(free)
		for _, cpu := range c.cpus {
			if open.Has(cpu) {
				free = append(free, cpu)
			}
		}
		next := freeCore{core: c, free: free[start:], whole: len(free)-start == len(c.cpus), beside: c.countIn(held) > 0}
		if len(next.free) == 0 || p.cpus.use != "" && !next.whole {
			continue
		}
		if p.cpus.use == placement.IdleSiblings {
			next.free = next.free[:1]
		}
		cores = append(cores, next)
	}
	return cores
}

// pickAcrossCores takes one thread of each core before a second of any, and
// starts with the cores that nobody else uses.
func (p *problem) pickAcrossCores(cores []freeCore, count int, held idset.Set, picked []int) ([]int, bool) {
	start := len(picked)
	for round := 0; count > 0 && round <= p.threads; round++ {
		threads := p.cores.room(len(cores))
		for _, c := range cores {
			// Whole cores have rounds 0, 2, 3...; the others have rounds 1, 2, 3...
			if thread := max(round-1, 0); thread < len(c.free) && (round > 1 || c.whole == (round == 0)) {
				threads = append(threads, freeCore{core: c.core, free: c.free[thread : thread+1], whole: true})
			}
		}
		if n := min(count, len(threads)); n > 0 {
			picked, count = append(picked, p.bestCPUs(threads, n, held)...), count-n
		}
	}
	if count > 0 {
		return picked[:start], false
	}
	return picked, true
}

// bestCPUs returns count CPUs, or nil if the cores cannot make that many. On a
// hybrid machine it tries each kind of core alone, fastest first, then all.
func (p *problem) bestCPUs(cores []freeCore, count int, held idset.Set) []int {
	var best []int
	var bestFlaws [2]int
	consider := func(cores []freeCore) {
		cpus := p.takeCPUs(p.fewestCaches(cores, count, held), count)
		if cpus == nil {
			// The caches with the most room may lack a core of the right size.
			cpus = p.takeCPUs(cores, count)
		}
		if flaws := p.flaws(cpus); cpus != nil && (best == nil || slices.Compare(flaws[:], bestFlaws[:]) < 0) {
			best, bestFlaws = cpus, flaws
		}
	}
	for kind := 0; kind < len(p.machine.CoreKinds) && len(p.machine.CoreKinds) > 1; kind++ {
		consider(slices.DeleteFunc(p.cores.clone(cores), func(c freeCore) bool { return c.kind != kind }))
	}
	consider(cores)
	return best
}

// flaws counts the threads that split a core though the count does not force
// them to, and the caches. Only a hybrid machine has picks to compare.
func (p *problem) flaws(cpus []int) [2]int {
	if len(p.machine.CoreKinds) < 2 {
		return [2]int{}
	}
	set, caches := idset.Of(cpus...), p.ints.room(len(cpus))
	split, size := 0, 1
	for _, cpu := range cpus {
		c := p.core(cpu)
		split, size = split+oneIf(c.countIn(set) < len(c.cpus)), max(size, len(c.cpus))
		if !slices.Contains(caches, c.cache) {
			caches = append(caches, c.cache)
		}
	}
	if p.cpus.use != "" || p.policy.CPUOptions.DistributeAcrossCores {
		split = 0
	}
	return [2]int{max(split-len(cpus)%size, 0), len(caches)}
}

// takeCPUs takes whole cores, the largest and fastest first, and makes up the
// rest from as few other cores as it can.
func (p *problem) takeCPUs(cores []freeCore, count int) []int {
	cpus, taken := p.ints.room(count), p.flags.take(len(cores))
	for size := p.threads; size > 0; size-- {
		for kind := range max(len(p.machine.CoreKinds), 1) {
			for i, c := range cores {
				if c.whole && len(c.free) == size && c.kind == kind && len(cpus)+size <= count {
					cpus, taken[i] = append(cpus, c.free...), true
				}
			}
		}
	}
	for len(cpus) < count {
		i := coreForRest(cores, taken, count-len(cpus))
		if i < 0 || p.cpus.use != "" {
			return nil
		}
		cpus, taken[i] = append(cpus, cores[i].free[:min(len(cores[i].free), count-len(cpus))]...), true
	}
	return cpus
}

// coreForRest returns a core that the container is already in, else the
// tightest that holds the rest, else the roomiest; or -1.
func coreForRest(cores []freeCore, taken []bool, rest int) int {
	best, bestRank := -1, [3]int{}
	for i, c := range cores {
		rank := [3]int{oneIf(!c.beside), max(rest-len(c.free), 0), len(c.free)}
		if !taken[i] && (best < 0 || slices.Compare(rank[:], bestRank[:]) < 0) {
			best, bestRank = i, rank
		}
	}
	return best
}
