// Package memuse reads how much memory, and how many hugepages, are in use on each node outside
// what the grants have booked. That is all that the kernel could not hand out, less what each
// grant's cgroup uses within its booking.
package memuse

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/placement"
)

// Meter reads one machine. It is safe for concurrent use.
type Meter struct {
	// Root is the folder that has /sys and /proc.
	Root string
	// Cgroups is the root cgroup. It is zero where there is none.
	Cgroups cgroup.Group
}

// Local returns this machine's meter.
func Local() *Meter {
	m := &Meter{Root: "/"}
	// Without cgroups, each holder is taken to use all that it has booked.
	if hierarchy, err := cgroup.Mounted(); err == nil {
		m.Cgroups = hierarchy.At("/")
	}
	return m
}

// Holders says more about a state's grants than they do themselves.
type Holders struct {
	// Jobs has the cgroup of each job, which may be zero. Pods are sought where kubelets put them.
	Jobs map[placement.PodUID]cgroup.Group
	// Exempt are pods none of whose ordinary memory counts, as they are about to be booked anew, or to end.
	Exempt []placement.PodUID
}

// AtMost returns what is in use, as if no holder used anything. It reads no cgroup.
func (m *Meter) AtMost(s *placement.State) (use []placement.Block, err error) {
	pools, err := m.readPools(s)
	return upperBound(s, pools), err
}

// upperBound counts the pages that are only mapped on every node.
func upperBound(s *placement.State, pools []*pool) (use []placement.Block) {
	for _, p := range pools {
		most := pool{resource: p.resource, taken: slices.Clone(p.taken)}
		for i := range most.taken {
			most.taken[i] += p.mapped
		}
		use = most.appendTo(use, s)
	}
	return use
}

// Use returns what placement.State.WithUse takes.
func (m *Meter) Use(s *placement.State, holders Holders) ([]placement.Block, error) {
	return m.UseFor(s, holders, nil)
}

// UseFor is Use, but stops at an upper bound that leaves room for a grant, if there is one.
func (m *Meter) UseFor(s *placement.State, holders Holders, wanted *placement.Grant) (use []placement.Block, err error) {
	pools, err := m.readPools(s)
	if err != nil {
		return nil, err
	}
	groups := finder{root: m.Cgroups, jobs: holders.Jobs}
	grants := s.Grants()
	for _, uid := range slices.Compact(slices.Sorted(slices.Values(holders.Exempt))) {
		if s.Grant(uid) == nil {
			grants = append(grants, &placement.Grant{Request: placement.Request{UID: uid}})
		}
	}
	// Ordinary memory is the first pool.
	m.discountIdlePages(s.Machine(), pools[0])
	grants = slices.DeleteFunc(grants, func(g *placement.Grant) bool {
		return len(g.AppendMemory(nil)) == 0 && !slices.Contains(holders.Exempt, g.Request.UID)
	})
	if wanted != nil {
		sortByBearingOn(wanted, grants)
	}
	for read, g := range grants {
		// A look costs as much as a reading, so few are taken after the largest holders.
		if wanted != nil && (read < 4 || read%8 == 0) {
			if bound := upperBound(s, pools); !s.WithUse(bound).BooksInUse(wanted) {
				return bound, nil
			}
		}
		exempt, blocks := slices.Contains(holders.Exempt, g.Request.UID), g.AppendMemory(nil)
		holder := groups.find(&g.Request)
		for _, p := range pools {
			if booked := byPosition(s, blocks, p.resource); p.resource == placement.Memory {
				p.discountMemory(s, holder, booked, exempt)
			} else {
				p.discountPages(holder, booked)
			}
		}
	}
	for _, p := range pools {
		p.assignMapped(s)
		use = p.appendTo(use, s)
	}
	return use, nil
}

// sortByBearingOn puts first the grants that have booked the most where another is to lie.
func sortByBearingOn(wanted *placement.Grant, grants []*placement.Grant) {
	places, bytes := wanted.AppendMemory(nil), map[*placement.Grant]int64{}
	for _, g := range grants {
		for _, block := range g.AppendMemory(nil) {
			if slices.ContainsFunc(places, func(place placement.Block) bool { return place.Node == block.Node }) {
				bytes[g] += block.Bytes
			}
		}
	}
	slices.SortStableFunc(grants, func(a, b *placement.Grant) int { return cmp.Compare(bytes[b], bytes[a]) })
}

// Movable returns how much each pod that is bound to its home uses there, if that would follow
// it to another. Under cgroup v1 only a job's pages do.
func (m *Meter) Movable(s *placement.State, holders Holders) map[placement.PodUID]int64 {
	groups, movable := finder{root: m.Cgroups, jobs: holders.Jobs}, map[placement.PodUID]int64{}
	for g, home := range s.Homes() {
		uid := g.Request.UID
		if _, isJob := holders.Jobs[uid]; home.MemoryBound && (isJob || m.Cgroups.Version == cgroup.V2) && !slices.Contains(holders.Exempt, uid) {
			uses, _ := groups.find(&g.Request).UnreclaimableByNode() // What cannot be read is not counted on.
			movable[uid] = uses[home.Node]
		}
	}
	return movable
}

// pool is one kind of memory, in bytes.
type pool struct {
	resource placement.Resource
	// taken is what the kernel cannot hand out, by position in Machine.Nodes.
	taken []int64
	// mapped is hugepages that processes have mapped and not touched. The kernel counts them as
	// free on their nodes, and keeps them from others only in the machine's total.
	mapped int64
}

func (m *Meter) readPools(s *placement.State) (pools []*pool, err error) {
	for _, resource := range s.Resources() {
		if resource.IsMemory() {
			p, err := m.readPool(s.Machine(), resource)
			if err != nil {
				return nil, fmt.Errorf("cannot tell what memory is in use, so berth goes by its books alone: %w", err)
			}
			pools = append(pools, p)
		}
	}
	return pools, nil
}

func byPosition(s *placement.State, blocks []placement.Block, resource placement.Resource) []int64 {
	bytes := make([]int64, len(s.Machine().Nodes))
	for _, block := range blocks {
		if i, exists := s.Machine().NodeIndex(block.Node); exists && block.Resource == resource {
			bytes[i] += block.Bytes
		}
	}
	return bytes
}

// discountMemory takes off what a holder uses within its booking. If that cannot be read it is
// taken to be all: nothing is then counted twice, and no more is granted than is there.
func (p *pool) discountMemory(s *placement.State, h holder, booked []int64, exempt bool) {
	if h.absent {
		return
	}
	uses, err := h.UnreclaimableByNode()
	for i, node := range s.Machine().Nodes {
		own := booked[i]
		if err == nil && (exempt || uses[node.ID] < own) {
			own = uses[node.ID]
		}
		p.taken[i] = max(p.taken[i]-own, 0)
	}
}

// discountPages is discountMemory for hugepages. They are taken to lie where they are booked.
func (p *pool) discountPages(h holder, booked []int64) {
	var total int64
	for _, bytes := range booked {
		total += bytes
	}
	if h.absent || total == 0 {
		return
	}
	touched, mapped, err := h.HugePageUse(p.resource.PageBytes())
	if err != nil {
		touched, mapped = total, total
	}
	mapped = min(mapped, total)
	for i := range booked {
		own := min(booked[i], touched, p.taken[i])
		p.taken[i] -= own
		touched -= own
		mapped -= own
	}
	p.mapped = max(p.mapped-max(mapped, 0), 0)
}

// assignMapped counts the pages that others have only mapped against the nodes with the least room.
// The kernel takes them from any node, so that leaves the largest requests that it would honour.
func (p *pool) assignMapped(s *placement.State) {
	allocatable, booked := s.MemoryByNode(p.resource)
	for p.mapped > 0 {
		least, room := -1, int64(math.MaxInt64)
		for i := range p.taken {
			if left := allocatable[i] - booked[i] - p.taken[i]; left > 0 && left < room {
				least, room = i, left
			}
		}
		if least < 0 {
			return
		}
		p.taken[least] += min(room, p.mapped)
		p.mapped -= min(room, p.mapped)
	}
}

func (p *pool) appendTo(use []placement.Block, s *placement.State) []placement.Block {
	for i, bytes := range p.taken {
		if bytes > 0 {
			use = append(use, placement.Block{Resource: p.resource, Node: s.Machine().Nodes[i].ID, Bytes: bytes})
		}
	}
	return use
}
