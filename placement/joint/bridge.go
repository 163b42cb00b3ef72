package joint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// bridgeSearch meets Intent.PCIe. It tries each switch or root port for each
// container, fixes the container's devices there, and decides the rest as usual.
type bridgeSearch struct {
	*problem
	groups [][]leaf
	grants []placement.ContainerGrant
	// Nothing beats floor, which is what the pod gets without the requirement.
	floor, best ratedOutcome
	// stuck is the last container for which no group had the devices.
	stuck int
}

type ratedOutcome struct {
	outcome
	// pcie is the cost of the container whose devices lie furthest apart.
	pcie int64
}

func (r *ratedOutcome) betterThan(other *ratedOutcome) bool {
	return r.outcome.betterThan(&other.outcome) || r.refusal == nil && r.widths == other.widths && r.pcie < other.pcie
}

func (p *problem) solveUnderOneBridge(kept []placement.ContainerGrant) outcome {
	// What does not fit at all is refused for that.
	loose := p.solveKeepingPool(kept)
	if loose.refusal != nil {
		return loose
	}
	s := bridgeSearch{problem: p, groups: p.bridgeGroups()}
	s.floor, s.best.refusal = s.rate(loose), &placement.Refusal{}
	if refusal := p.startGrants(kept); refusal != nil {
		return outcome{refusal: refusal}
	}
	// That the floor is unproven says nothing against a refusal.
	unproven := p.unproven
	s.grants, p.unproven = p.grants, false
	if s.fix(0); p.budget.exhausted() {
		return p.givenUp(s.best.outcome)
	}
	p.unproven = p.unproven || unproven
	if s.best.refusal != nil && s.best.refusal.Reason == "" {
		s.best.refusal = s.refuseBridge()
	}
	return s.best.outcome
}

// bridgeGroups lists the switches, and after them the root ports if those will
// do. First of each come those beside the allowed CPUs, with the fewest free devices.
func (p *problem) bridgeGroups() [][]leaf {
	var groups [][]leaf
	for level := range 1 + oneIf(p.request.Intent.PCIe == placement.PCIeRootPort) {
		start := len(groups)
		for rest := p.leaves; len(rest) > 0; rest = rest[len(groups[len(groups)-1]):] {
			groups = append(groups, group(rest, level))
		}
		slices.SortStableFunc(groups[start:], func(a, b []leaf) int {
			return cmp.Or(oneIf(p.outOfBounds(a[0].bin))-oneIf(p.outOfBounds(b[0].bin)), cmp.Compare(countFree(a), countFree(b)))
		})
	}
	return groups
}

func countFree(leaves []leaf) int {
	count := 0
	for _, l := range leaves {
		count += oneIf(l.Free())
	}
	return count
}

// fix tries the groups for the containers from one on, and reports whether the
// search is over.
func (s *bridgeSearch) fix(container int) bool {
	if container == len(s.grants) {
		if next := s.rate(s.solveKeepingPool(s.grants)); next.betterThan(&s.best) || s.best.refusal != nil {
			s.best = next
		}
		return !s.floor.betterThan(&s.best) || s.budget.exhausted()
	}
	before := s.grants[container]
	if before.Returned || s.settled(container) || s.deviceCount(container) < 2 {
		return s.fix(container + 1)
	}
	defer func() { s.grants[container] = before }()
	s.stuck = container
	for _, leaves := range s.groups {
		s.grants[container].Devices = maps.Clone(before.Devices)
		if !s.budget.spend(16*len(leaves)*len(s.grants)) || s.fixUnder(container, leaves) && s.fix(container+1) {
			return true
		}
	}
	return false
}

func (s *bridgeSearch) deviceCount(container int) int64 {
	var count int64
	for _, resource := range s.state.Resources() {
		if resource.IsDevice() {
			count += s.request.Containers[container].Amount(resource)
		}
	}
	return count
}

// fixUnder completes a container's devices from the leaves, and reports whether
// all of them are then among those.
func (s *bridgeSearch) fixUnder(container int, leaves []leaf) bool {
	defer s.release(s.mark())
	grant, resources := &s.grants[container], s.state.Resources()
	need := s.amounts.take(len(resources))
	for i := range leaves {
		l := &leaves[i]
		need[l.dim] = s.request.Containers[container].Amount(l.Resource) - int64(len(grant.Devices[l.Resource]))
		l.state = openIf(l.Free() && s.rival(s.grants, container, l.Resource, l.ID) < 0)
	}
	markKept(leaves, grant)
	t := s.newTreePick(leaves, need, nil)
	t.run()
	var under int64
	for _, l := range leaves {
		if under += int64(oneIf(l.state >= chosenLeaf)); l.state == chosenLeaf {
			addDevice(grant, l.Resource, l.ID)
		}
	}
	return under == s.deviceCount(container)
}

// rate adds the PCIe cost of its containers to an outcome.
func (s *bridgeSearch) rate(o outcome) ratedOutcome {
	defer s.release(s.mark())
	rated := ratedOutcome{outcome: o}
	for i := range o.containers {
		leaves := slices.Clone(s.leaves)
		for l := range leaves {
			leaves[l].state = closedLeaf
		}
		markKept(leaves, &o.containers[i])
		t := s.newTreePick(leaves, s.amounts.take(len(s.state.Resources())), nil)
		rated.pcie = max(rated.pcie, t.cost())
	}
	return rated
}

func (s *bridgeSearch) refuseBridge() *placement.Refusal {
	spec := &s.request.Containers[s.stuck]
	refusal := &placement.Refusal{Reason: placement.TopologyAffinityError, Container: spec.Name}
	var needs, most []string
	for _, resource := range s.state.Resources() {
		if need := spec.Amount(resource); need > 0 && resource.IsDevice() {
			free := 0
			for _, leaves := range s.groups {
				free = max(free, countFree(slices.DeleteFunc(slices.Clone(leaves), func(l leaf) bool { return l.Resource != resource })))
			}
			needs, most = append(needs, resource.Phrase(need)), append(most, resource.Phrase(int64(free)))
			refusal.Short = append(refusal.Short, placement.Shortfall{Resource: resource, Need: need, Free: int64(free)})
		}
	}
	detail := "none has them all free, and none has more than " + join(most, "or")
	if len(s.groups) == 0 {
		detail = "the place of these devices in the PCIe tree is not known"
	}
	refusal.Message = fmt.Sprintf("%sneeds %s under one PCIe %s; %s",
		s.subject(&item{container: s.stuck}), join(needs, "and"), s.request.Intent.PCIe, detail)
	return refusal
}
