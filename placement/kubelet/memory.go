package kubelet

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// leftover is memory of one kind that init containers booked on a set of nodes.
// Only a later container on just that set reuses it.
type leftover struct {
	nodes  mask
	kind   placement.Resource
	byNode []int64
}

func (a *admission) leftoverOn(nodes mask, kind placement.Resource) []int64 {
	for _, l := range a.leftovers {
		if l.nodes == nodes && l.kind == kind {
			return l.byNode
		}
	}
	return nil
}

func (a *admission) reusableMemory(nodes mask, kind placement.Resource) int64 {
	if byNode := a.leftoverOn(nodes, kind); byNode != nil {
		return nodes.total(byNode)
	}
	return 0
}

func (a *admission) memoryOffer(needs []need) *offer {
	books, busy := a.account, a.account.busy()
	stocks := make([]*stock, len(needs))
	for i, n := range needs {
		stocks[i] = books.stock(n.resource)
	}
	o := &offer{needs: needs, nodes: everyNode(a.machine)}
	o.fitsIdle = func(nodes mask) bool {
		for i, n := range needs {
			if nodes.total(stocks[i].allocatable) < n.amount {
				return false
			}
		}
		return true
	}
	o.fits = func(nodes mask) bool {
		for position := range (nodes & busy).positions() {
			if books.groups[position] != nodes {
				return false
			}
		}
		for i, n := range needs {
			if nodes.total(stocks[i].free)+a.reusableMemory(nodes, n.resource) < n.amount {
				return false
			}
		}
		return nodes&busy == 0 || o.fitsIdle(nodes)
	}
	// A hint is a node's group, or lies among the nodes that are in none.
	o.possible = o.isHint(o.nodes&^busy) || slices.ContainsFunc(books.groups, o.isHint)
	return o
}

func (a *admission) takeMemory(index int, hint affinity) *placement.Refusal {
	c := &a.request.Containers[index]
	needs := a.containerDemand(c).memory
	if len(needs) == 0 {
		return nil
	}
	nodes, refusal := a.chooseMemoryNodes(c, needs, hint)
	if refusal != nil {
		return refusal
	}
	granted := &a.grant.Containers[index]
	granted.MemoryNodes = nodes.ids(a.machine)
	for _, n := range needs {
		start := len(granted.Memory)
		for position, bytes := range a.book(nodes, n, c.Role) {
			if bytes > 0 {
				granted.Memory = append(granted.Memory, placement.Block{Resource: n.resource, Node: a.machine.Nodes[position].ID, Bytes: bytes})
			}
		}
		if len(granted.Memory) == start {
			// An empty block still keeps its nodes in their group.
			granted.Memory = append(granted.Memory, placement.Block{Resource: n.resource, Node: granted.MemoryNodes.Min()})
		}
	}
	for i := range index {
		if other := a.grant.Containers[i].MemoryNodes; other.Overlaps(granted.MemoryNodes) && !other.Equal(granted.MemoryNodes) {
			a.note(fmt.Sprintf("the pod has memory on both %s and %s; the kubelet frees those in any order, and may lose count of some",
				phrase.Nodes(other), phrase.Nodes(granted.MemoryNodes)))
		}
	}
	return nil
}

// chooseMemoryNodes keeps the hinted nodes if they have room, and otherwise
// takes the best of the memory manager's own hints that contains them.
func (a *admission) chooseMemoryNodes(c *placement.Container, needs []need, hint affinity) (mask, *placement.Refusal) {
	nodes := hint.nodes
	lacks := func(n need) bool { return nodes.total(a.account.stock(n.resource).free) < n.amount }
	if nodes != 0 && !slices.ContainsFunc(needs, lacks) {
		if a.account.breaksGroup(nodes, a.account.busy()) {
			return 0, a.noMemory(c, needs, fmt.Sprintf("its hints led to %s, which the memory groups keep apart", a.nodeList(nodes)))
		}
		return nodes, nil
	}
	o := a.memoryOffer(needs)
	if !o.possible {
		return 0, a.noMemory(c, needs, "no node or allowed set of nodes has that free")
	}
	if nodes = a.narrowestAround(o, hint.nodes); nodes == 0 {
		return 0, a.noMemory(c, needs, fmt.Sprintf("its hints led to %s, and no allowed set of nodes with room includes that", a.nodeList(hint.nodes)))
	}
	if hint.preferred && !o.prefers(&a.budget, nodes) {
		return 0, a.noMemory(c, needs, fmt.Sprintf("that now takes %s, where %d would do on the idle machine", a.nodeList(nodes), o.idleWidth(&a.budget)))
	}
	return nodes, nil
}

// narrowestAround returns the best hint that contains core, or 0.
func (a *admission) narrowestAround(o *offer, core mask) mask {
	if o.isHint(core) {
		return core
	}
	var best mask
	consider := func(nodes mask) {
		if nodes.covers(core) && o.isHint(nodes) && (best == 0 || nodes.width() < best.width() || nodes.width() == best.width() && nodes < best) {
			best = nodes
		}
	}
	for _, group := range a.account.groups {
		consider(group)
	}
	if idle := o.nodes &^ a.account.busy(); idle.covers(core) && o.isHint(idle) {
		consider(core | a.budget.narrowest(idle&^core, func(more mask) bool { return o.fits(core | more) }))
	}
	return best
}

// book uses up leftovers, charges the rest, and returns the bytes on each node.
func (a *admission) book(nodes mask, n need, role placement.Role) []int64 {
	reused := min(n.amount, a.reusableMemory(nodes, n.resource))
	byNode := a.account.charge(nodes, n.resource, n.amount-reused)
	spare := a.leftoverOn(nodes, n.resource)
	if spare == nil {
		if role == placement.Init {
			a.leftovers = append(a.leftovers, leftover{nodes, n.resource, slices.Clone(byNode)})
		}
		return byNode
	}
	for position := range nodes.positions() {
		part := min(reused, spare[position])
		if role == placement.Init {
			spare[position] += byNode[position]
		} else {
			spare[position] -= part
		}
		byNode[position] += part
		reused -= part
	}
	return byNode
}

// undo frees what a refused pod has booked, and returns the trace that leaves.
func (a *admission) undo() placement.Change {
	nodes := memoryNodes(a.grant)
	a.account.dropAll(a.grant)
	after := a.account.entries(nodes)
	if reflect.DeepEqual(after, newAccount(a.state).entries(nodes)) {
		return placement.Change{}
	}
	return placement.Change{Memory: after}
}
