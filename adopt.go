package berth

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// Adopt books a pod whose containers already run, and never refuses it.
//
// A container keeps its CPUs if they are as many as it is due and nobody else
// holds them. It keeps its devices, and its memory nodes unless
// Options.MoveAdoptedMemory is set. The rest of the pod is placed as narrowly as
// it can be; what finds no room stays in the shared pool, with a note in the
// grant, until Reconcile finds some. What a grant of the pod already covers is
// left as it is. Adopt updates no container: Reconcile does.
func (m *Manager) Adopt(request placement.Request, containers []Container) (grant *placement.Grant, err error) {
	inventory := Inventory{Pods: []placement.Request{request}, Containers: containers}
	if err := errors.Join(request.Validate(), inventory.validate()); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(containers, func(c Container) bool { return c.Pod != request.UID }); i >= 0 {
		return nil, fmt.Errorf("container %q is of pod %q, not %q", containers[i].Name, containers[i].Pod, request.UID)
	}
	seen := sighting{&request, containers}
	err = m.ledger.Update(func(tx *ledger.Tx) error {
		if tx.Pod(request.UID) == nil || needsAdoption(tx.Books, seen) {
			if _, err := m.adopt(tx, []sighting{seen}); err != nil {
				return err
			}
		}
		err := m.squareContainers(tx, request.UID, seen, false)
		grant = tx.State().Grant(request.UID)
		return err
	})
	if err != nil {
		return nil, err
	}
	return grant, nil
}

// needsAdoption reports whether a listed pod runs a container that its grant
// does not cover. After a loss the grant may be out of date, and the container
// is believed instead.
func needsAdoption(b *ledger.Books, seen sighting) bool {
	g := b.State().Grant(seen.request.UID)
	return slices.ContainsFunc(seen.request.Containers, func(spec placement.Container) bool {
		c := seen.running(spec.Name)
		if c == nil || g == nil {
			return c != nil
		}
		i := g.Index(spec.Name)
		return i < 0 || stillOwed(b.State(), g, i) || b.Lost().Containers && outdated(b.State(), g, i, seen.request, c)
	})
}

const shortfallNote = "adopted while there was no room for all that it is due"

// stillOwed reports whether an adoption left a container without its CPUs.
func stillOwed(s *placement.State, g *placement.Grant, index int) bool {
	c := &g.Containers[index]
	return slices.Contains(g.Notes, shortfallNote) && c.CPUs.IsZero() && !c.Returned &&
		s.Policy().ExclusiveCPUs(&g.Request, &g.Request.Containers[index]) > 0
}

func outdated(s *placement.State, g *placement.Grant, index int, r *placement.Request, c *Container) bool {
	spec := &r.Containers[indexOf(r.Containers, c.Name)]
	return !maps.Equal(spec.Requests, g.Request.Containers[index].Requests) ||
		isDue(s, r, spec, c.CPUs) && !c.CPUs.Equal(g.Containers[index].CPUs)
}

// isDue reports whether a cpuset is the size of a container's exclusive CPUs.
func isDue(s *placement.State, r *placement.Request, spec *placement.Container, cpus idset.Set) bool {
	due := s.Policy().ExclusiveCPUs(r, spec)
	if r.Intent.Cores == placement.RoundUpCores && due > 0 && cpus.Len() > due {
		return cpus.Len() < due+threadsPerCore(s) && wholeCores(s, cpus).Equal(cpus)
	}
	return due > 0 && cpus.Len() == due
}

func wholeCores(s *placement.State, cpus idset.Set) idset.Set {
	for _, core := range s.Machine().Cores {
		if core.Overlaps(cpus) {
			cpus = cpus.Union(core)
		}
	}
	return cpus
}

func threadsPerCore(s *placement.State) int {
	return slices.MaxFunc(s.Machine().Cores, func(a, b idset.Set) int { return a.Len() - b.Len() }).Len()
}

// memoryNodesOf returns the nodes that a container can have pages on.
func memoryNodesOf(s *placement.State, c *Container) idset.Set {
	if !c.MemoryNodes.IsZero() {
		return c.MemoryNodes
	}
	var nodes []int
	for i := range s.Machine().Nodes {
		if node := &s.Machine().Nodes[i]; node.HasMemory() {
			nodes = append(nodes, node.ID)
		}
	}
	return idset.Of(nodes...)
}

// adopt books running pods. It first books, for all of them, what they can keep,
// so that placing the rest of one takes nothing that another is using.
func (m *Manager) adopt(tx *ledger.Tx, orphans []sighting) (adopted []placement.PodUID, fault error) {
	if len(orphans) == 0 {
		return nil, nil
	}
	trial := tx.State().Clone()
	var adoptions []*adoption
	for _, seen := range orphans {
		if err := seen.request.Validate(); err != nil {
			fault = errors.Join(fault, err)
			continue
		}
		adoptions = append(adoptions, newAdoption(trial, seen, tx.Lost().Containers, m.moveAdoptedMemory))
	}
	if !m.pinsNothing() {
		for _, a := range adoptions {
			a.keep()
		}
		placer := joint.New()
		for _, a := range adoptions {
			a.placeRest(placer)
		}
	}
	var entries []ledger.Entry
	for _, a := range adoptions {
		change := placement.Change{Pod: a.request.UID, Grant: a.whole()}
		if err := trial.Apply(change); err != nil {
			return nil, err
		}
		if sameStored(change.Grant, a.old) {
			continue
		}
		entry := tx.Entry(change)
		// A running container has its run options already.
		for _, allocation := range deviceAllocations(change.Grant) {
			if a.seen.running(allocation.Container) != nil && !hasAllocation(entry.Pod, allocation) {
				allocation.Adopted = true
				entry.Pod.Allocations = append(entry.Pod.Allocations, allocation)
			}
		}
		entries, adopted = append(entries, entry), append(adopted, entry.UID)
	}
	if len(entries) == 0 {
		return nil, fault
	}
	entries = append(makeRoom(tx.State(), entries), ledger.Entry{Memory: m.memoryAccounts(trial)})
	if err := tx.Commit(entries...); err != nil {
		return nil, err
	}
	return adopted, fault
}

// makeRoom puts the release of the old grants first if one of them is in the way
// of a new one, as when two pods have changed places.
func makeRoom(s *placement.State, entries []ledger.Entry) []ledger.Entry {
	var releases []ledger.Entry
	blocked := false
	for _, e := range entries {
		releases = append(releases, ledger.Entry{UID: e.UID})
		blocked = blocked || s.Check(placement.Change{Pod: e.UID, Grant: e.Pod.Grant}) != nil
	}
	if !blocked {
		return entries
	}
	return append(releases, entries...)
}
