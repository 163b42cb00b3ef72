package decide

import (
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// This file keeps a grant true to the pages that its containers already have.

// unplaced reports whether a container has memory nodes, and none of the CPUs that
// it is due. Its memory is booked afresh with them, or it would pull them its way.
func (f *filling) unplaced(spec *placement.Container) bool {
	_, held, _ := f.before(spec.Name)
	return !held.MemoryNodes.IsZero() && held.CPUs.IsZero() && f.state.Policy().ExclusiveCPUs(&f.Request, spec) > 0 &&
		!slices.Contains(f.Ended, spec.Name)
}

// rehomes reports whether a container that is about to start was short of memory beside
// its CPUs. It has no pages now, so that is booked afresh.
func (f *filling) rehomes(spec *placement.Container) bool {
	_, held, _ := f.before(spec.Name)
	return spec.Name == f.Starting && ShortfallOf(f.old) != nil && !held.CPUs.IsZero() &&
		!bookedNodes(&held).SubsetOf(f.state.Machine().NodesOf(held.CPUs))
}

func (f *filling) hasPages(container string) bool {
	return container != f.Starting && slices.Contains(f.Running, container)
}

// nodesWithPages returns where the unplaced containers have their pages, unless
// that may be anywhere.
func (f *filling) nodesWithPages() (nodes idset.Set) {
	for i := range f.Request.Containers {
		if spec := &f.Request.Containers[i]; f.hasPages(spec.Name) && f.unplaced(spec) {
			_, held, _ := f.before(spec.Name)
			nodes = nodes.Union(held.MemoryNodes)
		}
	}
	if nodes.Equal(MemoryNodes(f.state.Machine())) {
		return idset.Set{}
	}
	return nodes
}

// bindMemory sets the memory nodes of a container of the next grant. Taking a node
// from one that runs would make the kernel move its pages.
func (f *filling) bindMemory(next *placement.Grant, index int) {
	spec, c := &next.Request.Containers[index], &next.Containers[index]
	_, held, had := f.before(spec.Name)
	policy, all := f.state.Policy(), MemoryNodes(f.state.Machine())
	waits := c.CPUs.IsZero() && spec.Name != f.Starting
	switch {
	case f.unplaced(spec) && (waits || f.hasPages(spec.Name)):
		f.leavePages(next, index, &held)
	case lacksMemory(policy, &f.Request, spec, c):
		c.MemoryNodes = idset.Set{}
	case c.MemoryNodes.IsZero():
	case c.CPUs.IsZero() && !c.Returned && policy.ExclusiveCPUs(&f.Request, spec) > 0:
		// It runs anywhere, and nobody knows on which node its CPUs will come free.
		c.MemoryNodes = all
	case !had:
	case !f.hasPages(spec.Name):
		// The nodes on which an earlier run had pages are needed no more.
		if Strays(f.state, c, c.MemoryNodes) {
			c.MemoryNodes = c.MemoryNodes.Intersect(Nodes(f.state, c))
		}
	default:
		c.MemoryNodes = c.MemoryNodes.Union(orElse(held.MemoryNodes, all)).Union(f.Pages[spec.Name])
	}
}

// leftBehind explains a container that has got CPUs away from the pages that it had.
func (f *filling) leftBehind(next *placement.Grant, index int) *placement.Refusal {
	spec, c := &next.Request.Containers[index], &next.Containers[index]
	near, booked := f.memoryBeside(c), bookedNodes(c)
	if !f.unplaced(spec) || !f.hasPages(spec.Name) || near.IsZero() || booked.IsZero() || booked.Overlaps(near) {
		return nil
	}
	return &placement.Refusal{
		Reason:  placement.TopologyAffinityError,
		Message: fmt.Sprintf("container %s had pages on %s, and got CPUs on %s", spec.Name, phrase.Nodes(booked), phrase.Nodes(near)),
	}
}

// memoryBeside returns the nodes of a container's CPUs, if its memory is meant to be there.
func (f *filling) memoryBeside(c *placement.ContainerGrant) idset.Set {
	if f.Request.Intent.MemoryKind != "" {
		return idset.Set{}
	}
	return f.state.Machine().NodesOf(c.CPUs).Intersect(MemoryNodes(f.state.Machine()))
}

// leavePages gives a container that was unplaced back its memory nodes, and books
// its memory within them. New pages may come from beside its CPUs.
func (f *filling) leavePages(next *placement.Grant, index int, held *placement.ContainerGrant) {
	c := &next.Containers[index]
	nodes := held.MemoryNodes
	if !c.CPUs.IsZero() && !f.state.Policy().SeparateWideMemory {
		nodes = nodes.Union(c.MemoryNodes).Union(f.memoryBeside(c))
	}
	switch {
	case c.CPUs.IsZero() && len(held.Memory) > 0:
		c.Memory = held.Memory
	case len(c.Memory) == 0 || !c.MemoryNodes.SubsetOf(held.MemoryNodes):
		bookMemory(f.basis, next, index, held.MemoryNodes)
	}
	c.MemoryNodes = nodes
}
