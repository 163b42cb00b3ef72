package decide

import (
	"cmp"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// This file fits the homes into what the grants leave of each node. A home stays while its
// pod fits there and the node is not crowded, so asking again changes nothing.

const (
	// maxMigration bounds, by their limits, the running pods whose pages one decision moves. The
	// kernel moves one process's at a time, and no container on the machine starts meanwhile.
	maxMigration = 2 << 30
	// One part in so many of a node's memory is kept from bound pods. Others can fill that
	// before the next reading of the kernel's count.
	headroomShare = 8
)

// tenant is a pod that has a home or is to get one, and what it needs there.
type tenant struct {
	placement.Home
	uid   placement.PodUID
	grant *placement.Grant
	// homed says whether Home counts. A frozen home is another process's to change.
	homed, frozen, starting bool
	cpu, memory             int64
	// limit is 0 if its memory is not to be bound.
	limit int64
}

// lodging is one node, and the tenants that run on it.
type lodging struct {
	id, position int
	// cpus are its part of the shared pool, less the reserved ones, which are the system's.
	cpus idset.Set
	// The room is what no grant has booked. Some of that memory is in use, by tenants too.
	cpuRoom, memoryRoom, inUse, headroom int64
	hasMemory                            bool
	// fair bounds roaming, less the largest: a node is crowded above half its CPUs and twice the pool's load.
	fair int64

	tenants     []*tenant
	cpu, memory int64
	// limits are those of the tenants that are bound, and loose is what the others request.
	limits, loose int64
	// roaming is the CPU of the tenants that are not fixed, and largest that of one of them.
	roaming, largest int64
}

type settlement struct {
	state    *placement.State
	lodgings []lodging
	// migration is what is left of maxMigration.
	migration int64
}

// settle returns every pod that had a home or was to get one, as it should be.
func settle(s *placement.State, terms Rehoming, enabled bool) []*tenant {
	m := newSettlement(s)
	m.migration -= terms.migrated
	enabled = enabled && hasNodesForHomes(s)
	var all, waiting []*tenant
	enter := func(g *placement.Grant) {
		t := newTenant(s, g, terms)
		all = append(all, t)
		if !t.frozen && (!enabled || !WantsHome(s.Policy(), &g.Request) || !t.fix(s, terms.Starting[t.uid])) {
			t.homed = false
		} else if l := m.lodgingOf(t); l != nil && !t.Widened {
			l.add(t)
		} else if !t.frozen {
			waiting = append(waiting, t)
		}
	}
	for g := range s.Homes() {
		enter(g)
	}
	for uid := range terms.Starting {
		if g := s.Grant(uid); g != nil && s.Home(uid) == nil {
			enter(g)
		}
	}
	for i := range m.lodgings {
		waiting = append(waiting, m.lodgings[i].evict()...)
	}
	slices.SortFunc(waiting, byClaimToStay)
	for _, t := range waiting {
		m.house(t)
	}
	for i := range m.lodgings {
		m.lodgings[i].unbind()
	}
	return all
}

func newSettlement(s *placement.State) *settlement {
	m := &settlement{state: s, lodgings: make([]lodging, len(s.Machine().Nodes)), migration: maxMigration}
	pool := Joint.SharedPool(s, nil).Intersect(s.FreeCPUs())
	allocatable, booked := s.MemoryByNode(placement.Memory)
	shared := max(s.Requested(placement.CPU)-1000*int64(s.HeldCPUs().Len()), 0)
	perCPU := max(2*shared/int64(max(pool.Len(), 1)), 500)
	for i := range m.lodgings {
		node := &s.Machine().Nodes[i]
		cpus := pool.Intersect(node.CPUs)
		m.lodgings[i] = lodging{
			id: node.ID, position: i, cpus: cpus, cpuRoom: 1000 * int64(cpus.Len()), fair: perCPU * int64(cpus.Len()), hasMemory: node.HasMemory(),
			memoryRoom: max(allocatable[i]-booked[i], 0), inUse: s.InUse(placement.Memory, i), headroom: allocatable[i] / headroomShare,
		}
		if !node.HasMemory() {
			// The kernel takes it from the nearest node that has some.
			m.lodgings[i].memoryRoom = placement.UnknownBytes
		}
	}
	return m
}

func newTenant(s *placement.State, g *placement.Grant, terms Rehoming) *tenant {
	r := &g.Request
	t := &tenant{uid: r.UID, grant: g, cpu: r.Effective(placement.CPU), memory: r.Effective(placement.Memory)}
	t.frozen = terms.Only != nil && !terms.Only(t.uid)
	_, t.starting = terms.Starting[t.uid]
	if home := s.Home(t.uid); home != nil {
		t.Home, t.homed = *home, true
	}
	t.limit = MemoryLimit(r)
	for i := range g.Containers {
		if c := &g.Containers[i]; !c.Returned && !c.MemoryNodes.IsZero() {
			// The node's room is less by its booking already.
			t.memory, t.limit = 0, 0
		}
	}
	// A bound pod could die unless its node's use is watched, or for lack of a hugepage, which nothing books for it.
	if policy := s.Policy(); policy.Memory != placement.MemoryStatic || policy.IgnoreMemoryInUse || terms.Unwatched || t.limit > 0 && len(hugePagesOf(r)) > 0 {
		t.limit = 0
	}
	if !t.frozen {
		t.MemoryBound = (t.MemoryBound || t.starting) && t.limit > 0
	}
	return t
}

// MemoryLimit returns the most memory that a pod can use, or 0 if nothing limits that.
func MemoryLimit(r *placement.Request) int64 {
	if r.MemoryLimit == 0 && (r.QoS != placement.Guaranteed || len(r.PodLevel) > 0) {
		return 0
	}
	return max(r.MemoryLimit+r.Overhead[placement.Memory], r.Effective(placement.Memory))
}

func hugePagesOf(r *placement.Request) []placement.Resource {
	return slices.DeleteFunc(r.AppendResources(nil), func(resource placement.Resource) bool {
		return resource == placement.Memory || !resource.IsMemory() || r.Effective(resource) == 0
	})
}

// fix puts a tenant's home beside its devices and its pinned memory. It fails if
// those are not on one node that has CPUs.
func (t *tenant) fix(s *placement.State, claimed idset.Set) bool {
	nodes := claimed.Union(t.grant.Request.Intent.Near)
	for i := range t.grant.Containers {
		if t.grant.Request.Containers[i].Role == placement.Init {
			continue
		}
		c := &t.grant.Containers[i]
		nodes = nodes.Union(c.MemoryNodes)
		for resource, ids := range c.Devices {
			for _, id := range ids {
				if stock, _ := s.Device(resource, id); stock.Nodes.Len() == 1 {
					nodes = nodes.Union(stock.Nodes)
				}
			}
		}
	}
	if nodes.IsZero() {
		return true
	}
	i, exists := s.Machine().NodeIndex(nodes.Min())
	if nodes.Len() > 1 || !exists || s.Machine().Nodes[i].CPUs.IsZero() {
		return false
	}
	if !t.homed || t.Node != nodes.Min() {
		t.Home = placement.Home{Node: nodes.Min(), MemoryBound: t.starting && t.limit > 0}
	}
	t.homed, t.Fixed = true, true
	return true
}

func (m *settlement) lodgingOf(t *tenant) *lodging {
	if i, exists := m.state.Machine().NodeIndex(t.Node); exists && t.homed {
		return &m.lodgings[i]
	}
	return nil
}

// byClaimToStay puts first those that can go nowhere else, and then the small, so that few have to leave.
func byClaimToStay(a, b *tenant) int {
	p, q := &a.grant.Request, &b.grant.Request
	return cmp.Or(trueFirst(a.frozen, b.frozen), trueFirst(a.Fixed, b.Fixed), trueFirst(b.starting, a.starting),
		cmp.Compare(a.cpu, b.cpu), cmp.Compare(a.memory, b.memory),
		cmp.Compare(p.Namespace, q.Namespace), cmp.Compare(p.Name, q.Name), cmp.Compare(p.UID, q.UID))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

func (l *lodging) add(t *tenant) {
	l.tenants = append(l.tenants, t)
	l.cpu += t.cpu
	l.memory += t.memory
	if !t.Fixed {
		l.roaming, l.largest = l.roaming+t.cpu, max(l.largest, t.cpu)
	}
	if t.MemoryBound {
		l.limits += t.limit
	} else {
		l.loose += t.memory
	}
}

// holds reports whether a tenant's requests fit beside the others'.
func (l *lodging) holds(t *tenant) bool {
	crowds := !t.Fixed && !t.frozen && l.roaming+t.cpu-max(l.largest, t.cpu) > l.fair
	return !crowds && l.cpu+t.cpu <= l.cpuRoom && l.memory+t.memory <= l.memoryRoom && l.reaches(t)
}

// reaches reports whether the node has enough that the tenant is allowed.
func (l *lodging) reaches(t *tenant) bool {
	intent := &t.grant.Request.Intent
	return 1000*int64(l.cpus.CountIn(orElse(intent.AllowedCPUs, l.cpus))) >= max(t.cpu, 1) &&
		(intent.AllowedMemoryNodes.IsZero() || intent.AllowedMemoryNodes.Has(l.id))
}

// canBind reports whether the bound tenants can all reach their limits, and so much more.
// The kernel does not say whose the memory in use is, so theirs counts twice.
func (l *lodging) canBind(more int64) bool {
	return l.hasMemory && l.limits+more+max(l.loose, l.inUse) <= l.memoryRoom-l.headroom
}

// evict returns the tenants for which there is no room.
func (l *lodging) evict() (evicted []*tenant) {
	tenants := l.tenants
	if l.cpu <= l.cpuRoom && l.memory <= l.memoryRoom && l.roaming-l.largest <= l.fair &&
		!slices.ContainsFunc(tenants, func(t *tenant) bool { return !l.reaches(t) }) {
		return nil
	}
	slices.SortFunc(tenants, byClaimToStay)
	l.tenants, l.cpu, l.memory, l.limits, l.loose, l.roaming, l.largest = nil, 0, 0, 0, 0, 0, 0
	for _, t := range tenants {
		if l.holds(t) {
			l.add(t)
		} else if !t.frozen {
			evicted = append(evicted, t)
		}
	}
	return evicted
}

// house finds room for a tenant that has none, or widens it.
func (m *settlement) house(t *tenant) {
	own := m.lodgingOf(t)
	pagesMayMove := t.starting || t.limit > 0 && t.limit <= m.migration
	// One that is widened has pages anywhere by now. It waits for its own node, or its next start.
	mayLeave := !t.Fixed && (t.starting || pagesMayMove && !t.Widened)
	var best *lodging
	for i := range m.lodgings {
		l := &m.lodgings[i]
		// It takes the binding to bring a running pod's pages along.
		allowed := l == own || mayLeave && (t.starting || l.canBind(t.limit))
		if allowed && m.welcomes(l, t) && (best == nil || l.isEmptier(best, t)) {
			best = l
		}
	}
	if best == nil {
		t.homed = own != nil
		t.Widened, t.MemoryBound = true, false
		return
	}
	t.Home = placement.Home{Node: best.id, MemoryBound: pagesMayMove && t.limit > 0 && best.canBind(t.limit), Fixed: t.Fixed}
	t.homed = true
	if t.MemoryBound && !t.starting {
		m.migration -= t.limit
	}
	best.add(t)
}

// welcomes is holds for a newcomer, which also needs memory that is not in use. Only
// requests make a tenant leave, or homes would follow every swing of that.
func (m *settlement) welcomes(l *lodging, t *tenant) bool {
	if !l.holds(t) || l.inUse+t.memory > l.memoryRoom {
		return false
	}
	r := &t.grant.Request
	return !t.starting || t.Fixed || !slices.ContainsFunc(hugePagesOf(r), func(pages placement.Resource) bool {
		return freeBytes(m.state, nil, pages, l.id)-m.state.InUse(pages, l.position) < r.Effective(pages)
	})
}

// isEmptier compares two nodes by the larger share, of CPUs or memory, that would be taken with a tenant.
func (l *lodging) isEmptier(than *lodging, t *tenant) bool {
	share := func(l *lodging) float64 {
		return max(float64(l.cpu+t.cpu)/float64(l.cpuRoom), float64(max(l.memory, l.inUse)+t.memory)/float64(max(l.memoryRoom, 1)))
	}
	return cmp.Or(cmp.Compare(share(l), share(than)), cmp.Compare(len(l.tenants), len(than.tenants))) < 0
}

// unbind frees tenants until the rest are safe: a newcomer first, and then those with the
// largest limits. That moves no page.
func (l *lodging) unbind() {
	if l.limits == 0 || l.canBind(0) {
		return
	}
	slices.SortFunc(l.tenants, func(a, b *tenant) int {
		return cmp.Or(trueFirst(a.starting, b.starting), cmp.Compare(b.limit, a.limit), byClaimToStay(b, a))
	})
	for _, t := range l.tenants {
		if t.MemoryBound && !t.frozen && !l.canBind(0) {
			t.MemoryBound = false
			l.limits -= t.limit
			l.loose += t.memory
		}
	}
}
