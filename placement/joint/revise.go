package joint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Revise decides a new request for a pod that has a grant, moving nothing that
// runs. A container whose request is unchanged keeps its grant, one that grows
// keeps what it holds, and one that shrinks keeps a part. A new container takes
// what the pod's init containers hold first, and one that is left out gives all
// back. CPUs that have gone offline are replaced. A pod without a grant is placed.
//
// To reserve for a pod whose containers are not known yet, place one init
// container with the pod's totals, Revise with each real container appended, and
// Finish the first when the last has come.
func (j *Placer) Revise(s *placement.State, r placement.Request) (placement.Change, error) {
	return j.revise(s, r, false)
}

// Mend is Revise with the pod's present request, but it also replaces CPUs that
// are now reserved, and devices that are unhealthy or gone unless they are fixed.
func (j *Placer) Mend(s *placement.State, pod placement.PodUID) (placement.Change, error) {
	grant := s.Grant(pod)
	if grant == nil {
		return placement.Change{}, fmt.Errorf("pod %q has no grant", pod)
	}
	return j.revise(s, grant.Request, true)
}

func (j *Placer) revise(s *placement.State, r placement.Request, mend bool) (placement.Change, error) {
	old := s.Grant(r.UID)
	if old == nil {
		return j.Place(s, r)
	}
	if err := r.Validate(); err != nil {
		return placement.Change{}, err
	}
	others, err := without(s, r.UID)
	if err != nil {
		return placement.Change{}, err
	}
	grant := &placement.Grant{Request: r, Unproven: old.Unproven}
	p := j.newProblem(others, &grant.Request)
	defer j.recycle(p)
	p.cpus = p.findUsableCPUs(idset.Set{})
	kept := make([]placement.ContainerGrant, len(r.Containers))
	p.unchanged = make([]bool, len(r.Containers))
	for i := range r.Containers {
		if at := old.Index(r.Containers[i].Name); at >= 0 {
			kept[i], p.unchanged[i] = p.keep(&r.Containers[i], old, at, mend)
		}
	}
	return p.decide(s, grant, kept)
}

// keep returns the part of a container's old grant that it keeps, and whether
// that is all that it had and needs.
func (p *problem) keep(spec *placement.Container, old *placement.Grant, at int, mend bool) (placement.ContainerGrant, bool) {
	was, had := &old.Request.Containers[at], old.Containers[at]
	if had.Returned && spec.Role == placement.Init {
		return had, true
	}
	if had.Returned || was.Role != spec.Role {
		return placement.ContainerGrant{}, false
	}
	kept := p.stillValid(spec, had, mend)
	lost := kept.CPUs.Len() != had.CPUs.Len() || len(kept.Memory) != len(had.Memory) ||
		!maps.EqualFunc(kept.Devices, had.Devices, slices.Equal)
	if !lost && old.Request.QoS == p.request.QoS && was.Pinning == spec.Pinning && maps.Equal(was.Requests, spec.Requests) &&
		maps.EqualFunc(was.FixedDevices, spec.FixedDevices, slices.Equal) {
		return kept, true
	}
	p.trimCPUs(&kept, p.wantedCPUs(spec))
	p.trimMemory(&kept, spec)
	trimDevices(&kept, spec)
	return kept, false
}

// stillValid returns a grant without what has gone.
func (p *problem) stillValid(spec *placement.Container, grant placement.ContainerGrant, mend bool) placement.ContainerGrant {
	valid := p.machine.CPUs
	if mend {
		valid = p.state.GrantableCPUs()
	}
	if !grant.CPUs.SubsetOf(valid) && p.cpus.use != "" && p.cpus.use != placement.IdleSiblings {
		valid = p.withoutRemnants(grant.CPUs, p.wholeCores(valid))
	}
	grant.CPUs = grant.CPUs.Intersect(valid)
	grant.IdleCPUs = p.idleBeside(grant.CPUs, grant.IdleCPUs)
	grant.Memory = slices.DeleteFunc(slices.Clone(grant.Memory), func(b placement.Block) bool {
		allocatable, _ := p.state.MemoryByNode(b.Resource)
		return p.cellOf(b.Node) < 0 || allocatable == nil
	})
	grant.Devices = maps.Clone(grant.Devices)
	for resource, ids := range grant.Devices {
		grant.Devices[resource] = slices.DeleteFunc(slices.Clone(ids), func(id placement.DeviceID) bool {
			device, listed := p.state.Device(resource, id)
			return mend && (!listed || device.Unhealthy) && !slices.Contains(spec.FixedDevices[resource], id)
		})
	}
	return grant
}

// withoutRemnants returns the valid CPUs, less as many short cores as it takes
// for whole cores to be able to replace all that is lost.
func (p *problem) withoutRemnants(had, valid idset.Set) idset.Set {
	spareSingles := p.cpus.free.Intersect(p.singles).Minus(had).Len()
	for cpu := range had.Intersect(p.singles.Union(p.ragged)).All() {
		if had.Minus(valid).Len()%p.threads > spareSingles {
			valid = valid.Minus(idset.Of(p.core(cpu).cpus...))
		}
	}
	return valid
}

// idleBeside returns the idle CPUs that are siblings of the CPUs, or that are
// offline and may be again.
func (p *problem) idleBeside(cpus, idle idset.Set) idset.Set {
	return idset.Of(slices.DeleteFunc(idle.Slice(), func(cpu int) bool {
		return p.core(cpu) != nil && p.core(cpu).countIn(cpus) == 0
	})...)
}

// trimCPUs keeps the best of the CPUs, on the cells that have the most of them.
func (p *problem) trimCPUs(grant *placement.ContainerGrant, wanted int) {
	if grant.CPUs.Len() <= wanted {
		return
	}
	defer p.release(p.mark())
	counts, picked := p.countByCell(grant.CPUs), p.ints.room(wanted)
	// The policy may have changed since these were granted, so any CPUs must do.
	use := p.cpus.use
	p.cpus.use = ""
	for c, share := range p.divide(int64(wanted), counts, p.amounts.take(len(counts)), 1) {
		if share > 0 {
			picked, _ = p.pickAmong(c, int(share), grant.CPUs, idset.Set{}, picked)
		}
	}
	p.cpus.use = use
	grant.CPUs = idset.Of(picked...)
	grant.IdleCPUs = p.idleBeside(grant.CPUs, grant.IdleCPUs)
}

// trimMemory gives back what is no longer asked for, first on nodes without the
// container's CPUs, then where it has least.
func (p *problem) trimMemory(grant *placement.ContainerGrant, spec *placement.Container) {
	besideCPUs := func(b placement.Block) int { return oneIf(grant.CPUs.Overlaps(p.cells[p.cellOf(b.Node)].cpus)) }
	slices.SortStableFunc(grant.Memory, func(a, b placement.Block) int {
		return cmp.Or(besideCPUs(b)-besideCPUs(a), cmp.Compare(b.Bytes, a.Bytes))
	})
	var blocks []placement.Block
	var nodes []int
	for _, block := range grant.Memory {
		block.Bytes = min(block.Bytes, spec.Requests[block.Resource]-bytesOf(blocks, block.Resource))
		if block.Bytes > 0 && p.policy.PinsMemory(p.request, spec) {
			blocks, nodes = append(blocks, block), append(nodes, block.Node)
		}
	}
	slices.SortFunc(blocks, compareBlocks)
	if grant.Memory = blocks; !p.policy.SeparateWideMemory || blocks == nil {
		grant.MemoryNodes = idset.Of(nodes...)
	}
}

// trimDevices gives back the highest ids, and makes room for the fixed devices.
func trimDevices(grant *placement.ContainerGrant, spec *placement.Container) {
	for resource, ids := range grant.Devices {
		fixed := spec.FixedDevices[resource]
		room := spec.Amount(resource) - int64(len(fixed))
		grant.Devices[resource] = slices.DeleteFunc(ids, func(id placement.DeviceID) bool {
			if slices.Contains(fixed, id) {
				return false
			}
			room--
			return room < 0
		})
		if len(grant.Devices[resource]) == 0 {
			delete(grant.Devices, resource)
		}
	}
}
