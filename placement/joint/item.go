package joint

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// item is what the search places: one container, or a pod as a whole.
//
// A pod's life has a phase for each init container and a last one for the apps.
// Items compete only in phases that they share.
type item struct {
	// container indexes the request's containers, and is -1 for a whole pod.
	container             int
	role                  placement.Role
	firstPhase, lastPhase int
	pinsMemory            bool

	// need is what is still to be found, by supply. whole adds what the item keeps.
	need, whole []int64
	// forced are the cells that it touches whatever is chosen. anchors are those
	// of them that it would touch on the idle machine too.
	forced, anchors []int
	// had is the width that it already runs at, and may keep under any policy.
	had int

	// It may have up to limit cells, or up to widest within socketLimit sockets.
	limit, widest, socketLimit int
	// least is its width if nothing else in the pod is in the way.
	least int

	// cells is the current choice, nil while there is none, and drawn is what the
	// item takes from each bin.
	cells []int
	drawn stock
}

func (it *item) sharesPhase(other *item) bool {
	return it.firstPhase <= other.lastPhase && other.firstPhase <= it.lastPhase
}

// sameAs reports whether two items could swap places.
func (it *item) sameAs(other *item) bool {
	return it.firstPhase == other.firstPhase && it.lastPhase == other.lastPhase &&
		it.pinsMemory == other.pinsMemory && it.limit == other.limit &&
		slices.Equal(it.need, other.need) && slices.Equal(it.forced, other.forced)
}

func (p *problem) meets(it *item, cells []int) bool {
	return len(cells) <= it.limit || len(cells) <= it.widest && p.socketsOf(cells) <= it.socketLimit
}

// listItems makes an item of each container that needs or keeps anything.
func (p *problem) listItems() *placement.Refusal {
	inits := 0
	for i := range p.request.Containers {
		inits += oneIf(p.request.Containers[i].Role == placement.Init)
		p.addAnchorSupplies(&p.grants[i])
	}
	p.phases = p.phases[:0]
	for range inits + 1 {
		p.phases = append(p.phases, phase{left: p.cloneStock(p.free)})
	}
	p.items = p.items[:0]
	phase, anchor := 0, p.firstAnchor()
	for i := range p.request.Containers {
		it := item{container: i, role: p.request.Containers[i].Role, firstPhase: phase, lastPhase: inits}
		if it.role == placement.Init {
			it.lastPhase = phase
			phase++
		}
		if p.grants[i].Returned {
			continue
		}
		if refusal := p.measure(&it); refusal != nil {
			return refusal
		}
		for range p.anchorPools(&p.grants[i]) {
			it.need[anchor], it.whole[anchor] = 1, 1
			anchor++
		}
		if len(it.forced) > 0 || sum(it.whole) > 0 {
			it.drawn = p.newStock()
			p.items = append(p.items, it)
		}
	}
	return nil
}

// measure works out what an item keeps and what it still needs.
func (p *problem) measure(it *item) *placement.Refusal {
	spec, grant := &p.request.Containers[it.container], &p.grants[it.container]
	it.need, it.whole = p.amounts.take(len(p.supplies)), p.amounts.take(len(p.supplies))
	it.pinsMemory = !grant.MemoryNodes.IsZero()
	p.bookKept(it, grant)
	if !p.settled(it.container) {
		if refusal := p.measureCPUs(it, spec, grant); refusal != nil {
			return refusal
		}
		if refusal := p.measureRest(it, spec, grant); refusal != nil {
			return refusal
		}
		if near := p.request.Intent.Near; !near.IsZero() && (len(it.forced) > 0 || sum(it.need) > 0) {
			cells := p.cellsOf(near)
			it.forced, it.anchors = merged(it.forced, cells...), merged(it.anchors, cells...)
		}
	}
	for dim, need := range it.need {
		it.whole[dim] += need
	}
	return nil
}

func (p *problem) measureCPUs(it *item, spec *placement.Container, grant *placement.ContainerGrant) *placement.Refusal {
	wanted := p.wantedCPUs(spec)
	count := int64(wanted - grant.CPUs.Len())
	if count > 0 && p.request.Intent.Isolated && p.machine.Isolated.IsZero() {
		return p.refuseAbsent(it, placement.CPU, 1000*int64(wanted), " set aside by isolcpus")
	}
	if count%p.cpus.unit != 0 {
		return &placement.Refusal{
			Reason: placement.SMTAlignmentError, Container: spec.Name,
			Message: fmt.Sprintf("%sneeds %s as whole cores, but a core has %d threads",
				p.subject(it), placement.CPU.Phrase(1000*int64(wanted)), p.threads),
			Short: []placement.Shortfall{{Resource: placement.CPU, Need: 1000 * int64(wanted), Free: 1000 * int64(p.cpus.free.Len())}},
		}
	}
	it.need[cpuDim] = count / p.cpus.unit
	if p.cpus.mixed {
		it.need[p.singleDim()] = count % int64(p.threads)
	}
	grant.AlsoShared = wanted > 0 && 1000*int64(wanted) < spec.Requests[placement.CPU]
	return nil
}

func (p *problem) wantedCPUs(spec *placement.Container) int {
	return p.cpus.rounded(p.layout, p.policy.ExclusiveCPUs(p.request, spec))
}

func (p *problem) singleDim() int { return len(p.state.Resources()) }

// measureRest covers memory and devices.
func (p *problem) measureRest(it *item, spec *placement.Container, grant *placement.ContainerGrant) *placement.Refusal {
	pinsMemory := p.policy.PinsMemory(p.request, spec)
	var missing placement.Resource
	for resource, amount := range spec.Requests {
		switch {
		case resource == placement.CPU || resource.IsMemory() && !pinsMemory:
			continue
		case resource.IsMemory():
			amount -= bytesOf(grant.Memory, resource)
		default:
			amount -= int64(len(grant.Devices[resource]))
		}
		if amount <= 0 {
			continue
		}
		if dim := p.dimOf(resource); dim >= 0 && (!resource.IsMemory() || p.hasMemoryKind()) {
			it.need[dim] = amount / p.supplies[dim].unit
			it.pinsMemory = it.pinsMemory || resource.IsMemory()
		} else if !p.state.Counts(resource) && (missing == "" || resource < missing) {
			missing = resource
		}
	}
	if missing == "" {
		return nil
	}
	return p.refuseAbsent(it, missing, spec.Requests[missing], p.describeKind(missing))
}

func bytesOf(blocks []placement.Block, resource placement.Resource) int64 {
	var bytes int64
	for _, block := range blocks {
		if block.Resource == resource {
			bytes += block.Bytes
		}
	}
	return bytes
}

// wholePod returns one item that stands for the items at their peak, with or
// without the init containers. It is to be measured against p.free.
func (p *problem) wholePod(withInits bool) item {
	dims := len(p.supplies)
	pod := item{container: -1, whole: p.amounts.take(dims), limit: len(p.cells), widest: len(p.cells)}
	running := p.amounts.take(dims)
	for i := range p.items {
		it := &p.items[i]
		if it.role == placement.Init && !withInits {
			continue
		}
		for dim, amount := range it.whole {
			pod.whole[dim] = max(pod.whole[dim], running[dim]+amount)
			if it.role != placement.Init {
				running[dim] += amount
			}
		}
		pod.forced, pod.anchors = merged(pod.forced, it.forced...), merged(pod.anchors, it.anchors...)
		pod.pinsMemory = pod.pinsMemory || it.pinsMemory
	}
	pod.need, pod.had = pod.whole, len(p.hadCells)
	return pod
}

// merged returns the sorted union, and leaves cells as it is.
func merged(cells []int, more ...int) []int {
	for _, c := range more {
		if i, found := slices.BinarySearch(cells, c); !found {
			cells = slices.Insert(slices.Clip(cells), i, c)
		}
	}
	return cells
}

// phase is what remains for the items that run at one time.
type phase struct {
	left    stock
	cpus    idset.Set
	devices []*placement.Stock
}
