package kubelet

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// picker chooses CPUs as the kubelet's static policy does.
type picker struct {
	*layout
	options placement.CPUOptions
	budget  *budget
	// These are set once a choice meets a defect that is not copied: the kubelet
	// overwrites its even split, or takes a unit for free that is not.
	garbledSplit, mistakenUnit bool
}

// take returns count of the CPUs, of which there must be enough.
func (p *picker) take(from idset.Set, count int) idset.Set {
	if count == 0 {
		return idset.Set{}
	}
	if p.options.DistributeAcrossNUMA {
		if cpus, ok := p.distribute(from, count); ok {
			return cpus
		}
	}
	return p.pack(from, count)
}

// pack takes the largest whole units first, and starts with the fullest.
func (p *picker) pack(from idset.Set, count int) idset.Set {
	k := packing{p, from, count}
	if k.nodesAreOuter() {
		k.takeWhole(k.nodeOrder, anySize)
		k.takeWhole(k.socketOrder, k.perSocket)
	} else {
		k.takeWhole(k.socketOrder, k.perSocket)
		k.takeWhole(k.nodeOrder, anySize)
	}
	if p.options.AlignByUncoreCache {
		k.takeByCache()
	}
	if p.options.DistributeAcrossCores {
		k.takeSingles(k.socketOrder)
	} else {
		k.takeWhole(k.coreOrder, k.perCore)
		k.takeSingles(k.coreOrder)
	}
	return from.Minus(k.free)
}

// packing is one pass over some CPUs.
type packing struct {
	*picker
	free    idset.Set
	missing int
}

const anySize = 0

func (k *packing) claim(cpus idset.Set) {
	k.free = k.free.Minus(cpus)
	k.missing -= cpus.Len()
}

// takeWhole takes the units that are all free and not too large. Given a size,
// the kubelet takes a unit for free when that many of its CPUs are.
func (k *packing) takeWhole(order func() []idset.Set, size int) {
	if k.missing < max(size, 1) {
		return
	}
	freeAtFirst := k.free
	for _, unit := range order() {
		switch n := unit.Len(); {
		case n > k.missing || unit.CountIn(freeAtFirst) != cmp.Or(size, n):
		case unit.SubsetOf(k.free):
			k.claim(unit)
		default:
			k.mistakenUnit = true
		}
	}
}

func (k *packing) takeSingles(order func() []idset.Set) {
	if k.missing == 0 {
		return
	}
	for _, unit := range order() {
		cpus := unit.Intersect(k.free).Slice()
		if k.claim(idset.Of(cpus[:min(len(cpus), k.missing)]...)); k.missing == 0 {
			return
		}
	}
}

// takeByCache takes whole caches, and the rest from one cache if its lowest
// cores give exactly that.
func (k *packing) takeByCache() {
	for _, cache := range k.cacheOrder() {
		if k.missing >= k.perCache {
			k.takeWhole(k.cacheOrder, anySize)
		}
		if k.missing == 0 {
			return
		}
		cpus := k.lowestCores(cache, (k.missing+k.perCore-1)/k.perCore)
		if k.missing%2 == 1 && k.perCore > 1 && cpus.Len() > k.missing {
			cpus = cpus.Minus(idset.Of(cpus.Max()))
		}
		if cpus.Len() == k.missing {
			k.claim(cpus)
		}
	}
}

// lowestCores returns the free CPUs of a cache's first cores that have any.
func (k *packing) lowestCores(cache idset.Set, count int) idset.Set {
	var cpus idset.Set
	cache = cache.Intersect(k.free)
	for _, core := range k.cores {
		if count > 0 && core.Overlaps(cache) {
			cpus = cpus.Union(core)
			count--
		}
	}
	return cpus.Intersect(k.free)
}

func (k *packing) nodesAreOuter() bool { return len(k.sockets) >= len(k.nodes) }

func (k *packing) nodeOrder() []idset.Set {
	if k.nodesAreOuter() {
		return k.order(k.nodes, k.free)
	}
	return k.order(k.nodes, k.socketOrder()...)
}

func (k *packing) socketOrder() []idset.Set {
	if k.nodesAreOuter() {
		return k.order(k.sockets, k.nodeOrder()...)
	}
	return k.order(k.sockets, k.free)
}

func (k *packing) cacheOrder() []idset.Set { return k.order(k.caches, k.nodeOrder()...) }

func (k *packing) coreOrder() []idset.Set {
	if k.nodesAreOuter() {
		return k.order(k.cores, k.socketOrder()...)
	}
	return k.order(k.cores, k.nodeOrder()...)
}

// order lists, parent by parent, the units with a free CPU in that parent: those
// with the fewest free CPUs first, and otherwise by id.
func (k *packing) order(units []idset.Set, parents ...idset.Set) []idset.Set {
	ordered := make([]idset.Set, 0, min(len(units), k.free.Len()))
	for _, parent := range parents {
		start, free := len(ordered), parent.Intersect(k.free)
		for _, unit := range units {
			if unit.Overlaps(free) {
				ordered = append(ordered, unit)
			}
		}
		slices.SortStableFunc(ordered[start:], func(a, b idset.Set) int { return a.CountIn(k.free) - b.CountIn(k.free) })
	}
	return ordered
}
