package decide

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// JobPlacer places a job. Each of its ranks is aligned by itself, whatever the policy's scope.
type JobPlacer struct {
	placement.Placer
	// Interleave, if set, are the nodes over which memory is booked in equal parts.
	Interleave idset.Set
	// Local refuses memory on other nodes than those of a rank's CPUs.
	Local bool
	// CPUsNamed says that AllowedCPUs are the user's choice, and not only the caller's bounds.
	CPUsNamed bool
	// Near is added to the request's, where a remedy cannot take it away.
	Near idset.Set
	// Own is the memory that the job's processes have already, which is not in its way.
	Own []placement.Block
}

// Place implements placement.Placer.
func (p JobPlacer) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	s, err := ByRank(s, &r)
	if err != nil {
		return placement.Change{}, err
	}
	if len(p.Own) > 0 {
		s = s.WithUse(p.withoutOwn(s.Use()))
	}
	r.Intent.Near = r.Intent.Near.Union(p.Near.Intersect(s.Machine().NodesOf(s.Machine().CPUs)))
	change, err := p.placeBesideCPUs(s, r)
	if err != nil {
		return change, err
	}
	// Ranks are alike unless their devices are named, so any may have any part. Neighbours talk most.
	if len(r.Containers[0].FixedDevices) == 0 {
		slices.SortStableFunc(change.Grant.Containers, func(a, b placement.ContainerGrant) int {
			byNode := cmp.Compare(Nodes(s, &a).Min(), Nodes(s, &b).Min())
			if byNode != 0 || len(a.Devices) > 0 {
				return byNode
			}
			return cmp.Compare(a.CPUs.Min(), b.CPUs.Min())
		})
	}
	return change, nil
}

func (p JobPlacer) placeOnce(s *placement.State, r placement.Request) (placement.Change, error) {
	place := p.interleave
	if p.Interleave.IsZero() || s.Policy().Memory != placement.MemoryStatic {
		place = p.Placer.Place
	}
	change, err := place(s, r)
	if err != nil {
		return change, err
	}
	if refusal := p.check(s, change.Grant); refusal != nil {
		return placement.Change{}, refusal
	}
	return change, nil
}

func (p JobPlacer) withoutOwn(use []placement.Block) []placement.Block {
	use = slices.Clone(use)
	for _, own := range p.Own {
		for i := range use {
			if use[i].Node == own.Node && use[i].Resource == own.Resource {
				use[i].Bytes = max(use[i].Bytes-own.Bytes, 0)
			}
		}
	}
	return use
}

// check refuses a grant that would do for a pod, which takes what it is given.
func (p JobPlacer) check(s *placement.State, g *placement.Grant) *placement.Refusal {
	intent := &g.Request.Intent
	if g.CPUs().IsZero() && !intent.AllowedCPUs.IsZero() && !Joint.SharedPool(s, nil).Overlaps(intent.AllowedCPUs) {
		return &placement.Refusal{
			Reason:  placement.OutOf(placement.CPU),
			Message: fmt.Sprintf("may use only %s, and the shared pool has none of that", phrase.CPUs(intent.AllowedCPUs)),
		}
	}
	for _, c := range g.Containers {
		if far := c.MemoryNodes.Minus(LocalNodes(s.Machine(), c.CPUs, intent.AllowedMemoryNodes)); p.Local && !far.IsZero() {
			return &placement.Refusal{
				Reason:  placement.TopologyAffinityError,
				Message: fmt.Sprintf("wants local memory, but beside %s it would need that of %s too", phrase.CPUs(c.CPUs), phrase.Nodes(far)),
			}
		}
	}
	return nil
}

func (p JobPlacer) interleave(s *placement.State, r placement.Request) (placement.Change, error) {
	rest := CloneRequest(r)
	for i := range rest.Containers {
		maps.DeleteFunc(rest.Containers[i].Requests, func(resource placement.Resource, _ int64) bool { return resource.IsMemory() })
	}
	change, err := p.Placer.Place(s, rest)
	if err != nil {
		return change, err
	}
	change.Grant.Request.Containers = r.Containers
	for i := range r.Containers {
		if blocks := dealOut(r.Containers[i].Requests, p.Interleave); len(blocks) > 0 {
			change.Grant.Containers[i].MemoryNodes, change.Grant.Containers[i].Memory = p.Interleave, blocks
		}
	}
	if refusal := p.checkRoom(s, change.Grant); refusal != nil {
		return placement.Change{}, refusal
	}
	return change, nil
}

// ByRank returns the state in which a job is decided.
func ByRank(s *placement.State, r *placement.Request) (*placement.State, error) {
	policy := *s.Policy()
	if len(r.Containers) == 1 || policy.Scope == placement.ContainerScope {
		return s, nil
	}
	policy.Scope = placement.ContainerScope
	scoped, err := s.With(s.Machine(), policy, s.AllDevices())
	if err != nil {
		return nil, err
	}
	return scoped.WithUse(s.Use()), nil
}

// dealOut deals each kind of memory out to the nodes, in whole pages.
func dealOut(requests placement.Amounts, nodes idset.Set) (blocks []placement.Block) {
	for _, resource := range slices.Sorted(maps.Keys(requests)) {
		if !resource.IsMemory() {
			continue
		}
		unit, left := max(resource.PageBytes(), 1), requests[resource]
		for i, node := range nodes.Slice() {
			bytes := left / unit / int64(nodes.Len()-i) * unit
			if left -= bytes; bytes > 0 {
				blocks = append(blocks, placement.Block{Resource: resource, Node: node, Bytes: bytes})
			}
		}
	}
	return blocks
}

func (p JobPlacer) checkRoom(s *placement.State, g *placement.Grant) *placement.Refusal {
	for _, block := range g.AppendMemory(nil) {
		at, _ := s.Machine().NodeIndex(block.Node)
		if refusal := s.Fit(&g.Request, block.Resource); refusal != nil {
			return refusal
		}
		if narrow, _ := s.MemoryGrants(at); narrow > 0 && s.Policy().SeparateWideMemory && p.Interleave.Len() > 1 {
			return &placement.Refusal{
				Reason:  placement.TopologyAffinityError,
				Message: fmt.Sprintf("node %d has memory that is bound to it alone, which separateWideMemory keeps apart from interleaved memory", block.Node),
			}
		}
		if free := max(freeBytes(s, nil, block.Resource, block.Node)-s.InUse(block.Resource, at), 0); free < block.Bytes {
			return &placement.Refusal{
				Reason: placement.OutOf(block.Resource),
				Short:  []placement.Shortfall{{Resource: block.Resource, Need: block.Bytes, Free: free}},
				Message: fmt.Sprintf("interleaving over %s needs %s on node %d, which has %s free",
					phrase.Nodes(p.Interleave), block.Resource.Phrase(block.Bytes), block.Node, block.Resource.Format(free)),
			}
		}
	}
	return nil
}

// LocalNodes returns for each node of the CPUs the nearest that has memory, of those allowed.
func LocalNodes(machine *topology.Machine, cpus, allowed idset.Set) (nodes idset.Set) {
	for id := range machine.NodesOf(cpus).All() {
		from, _ := machine.NodeIndex(id)
		nearest, least := idset.Set{}, math.MaxInt
		for to := range machine.Nodes {
			node, distance := &machine.Nodes[to], math.MaxInt-1
			if to == from {
				distance = 0
			} else if distances := machine.Nodes[from].Distances; len(distances) > 0 {
				distance = distances[to]
			}
			if distance < least && node.HasMemory() && (allowed.IsZero() || allowed.Has(node.ID)) {
				nearest, least = idset.Of(node.ID), distance
			}
		}
		nodes = nodes.Union(nearest)
	}
	return nodes
}
