package joint

import (
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// usableCPUs says which CPUs a pod may have, and in what portions.
type usableCPUs struct {
	use placement.CoreUse
	// free and idle are what the pod could have now, and if nothing were held.
	free, idle idset.Set
	// unit is the CPUs in one count of the CPU supply.
	unit int64
	// mixed is set when whole cores are required and come in two sizes. They are
	// then counted in threads.
	mixed bool
	// last is granted only when nothing else will do.
	last idset.Set
}

func (p *problem) findUsableCPUs(spare idset.Set) usableCPUs {
	intent := &p.request.Intent
	u := usableCPUs{use: intent.Cores, unit: 1, idle: p.intendedCPUs()}
	if u.use == "" && p.policy.CPUOptions.FullPCPUsOnly {
		u.use = placement.WholeCores
	}
	u.free = u.idle.Minus(p.state.HeldCPUs()).Minus(spare)
	if p.policy.ReservedCPUs.IsZero() {
		u.last = p.machine.Cores[0]
	}
	if u.use == "" {
		return u
	}
	u.idle, u.free = p.wholeCores(u.idle), p.wholeCores(u.free)
	if u.use != placement.IdleSiblings {
		u.idle, u.free = u.idle.Minus(p.ragged), u.free.Minus(p.ragged)
		if !u.idle.Overlaps(p.singles) {
			u.unit = int64(p.threads)
		} else {
			u.mixed = !u.idle.SubsetOf(p.singles)
		}
	}
	return u
}

func (p *problem) intendedCPUs() idset.Set {
	intent, cpus := &p.request.Intent, p.state.GrantableCPUs()
	if intent.Isolated {
		cpus = cpus.Intersect(p.machine.Isolated)
	} else {
		cpus = cpus.Minus(p.machine.Isolated)
	}
	if !intent.AllowedCPUs.IsZero() {
		cpus = cpus.Intersect(intent.AllowedCPUs)
	}
	if kinds := p.machine.CoreKinds; len(kinds) > 1 {
		switch intent.CoreKind {
		case placement.FastCores:
			cpus = cpus.Intersect(kinds[0])
		case placement.EfficientCores:
			cpus = cpus.Minus(kinds[0])
		}
	}
	return cpus
}

// wholeCores returns the CPUs all of whose siblings are in the set too.
func (p *problem) wholeCores(cpus idset.Set) idset.Set {
	if p.threads == 1 {
		return cpus
	}
	defer p.release(p.mark())
	whole := p.ints.room(cpus.Len())
	for cpu := range cpus.All() {
		if c := p.core(cpu); c != nil && c.cpus[0] == cpu && c.countIn(cpus) == len(c.cpus) {
			whole = append(whole, c.cpus...)
		}
	}
	return idset.Of(whole...)
}

func (c *core) countIn(cpus idset.Set) int {
	count := 0
	for _, cpu := range c.cpus {
		count += oneIf(cpus.Has(cpu))
	}
	return count
}

// countable returns the CPUs that would run the pod's work: with idle siblings,
// one for each core.
func (u *usableCPUs) countable(l *layout, cpus idset.Set) idset.Set {
	if u.use != placement.IdleSiblings {
		return cpus
	}
	var first []int
	for cpu := range cpus.All() {
		if c := l.core(cpu); c != nil && c.cpus[0] == cpu {
			first = append(first, cpu)
		}
	}
	return idset.Of(first...)
}

// rounded returns the CPUs that a container gets for those that it asks for.
func (u *usableCPUs) rounded(l *layout, count int) int {
	if u.use != placement.RoundUpCores || u.unit == 1 && !u.mixed {
		return count
	}
	return (count + l.threads - 1) / l.threads * l.threads
}
