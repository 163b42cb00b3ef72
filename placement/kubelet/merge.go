package kubelet

import (
	"slices"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// maxTableNodes is the most nodes over which hints that disagree are merged. It
// also keeps the counts in intersect, at most 3^20, inside a uint32.
const maxTableNodes = 20

// affinity is the winning hint. No nodes means that the managers are left free.
type affinity struct {
	nodes     mask
	preferred bool
}

// merger finds the hint that wins when one hint of each list is intersected in
// every possible way, without going through those combinations.
type merger struct {
	machine *topology.Machine
	policy  *placement.Policy
	budget  *budget
}

// merge returns the winner, and whether the policy admits it.
func (m merger) merge(offers []*offer) (affinity, bool) {
	all := everyNode(m.machine)
	if m.policy.Topology == placement.TopologySingleNode {
		nodes := m.singleNode(offers)
		if nodes == all {
			return affinity{preferred: true}, true
		}
		return affinity{nodes, true}, nodes != 0
	}
	if nodes := m.preferred(offers); nodes != 0 {
		return affinity{nodes, true}, true
	}
	if m.policy.Topology == placement.TopologyRestricted {
		return affinity{}, false
	}
	// A manager without a hint spoils the preference but rules out no node.
	possible := slices.DeleteFunc(slices.Clone(offers), func(o *offer) bool { return !o.possible })
	if nodes := m.compromise(possible); nodes != 0 {
		return affinity{nodes: nodes}, true
	}
	return affinity{nodes: all}, true
}

// singleNode needs no test of preference: a request that fits on one node now
// has an idle width of one.
func (m merger) singleNode(offers []*offer) mask {
	if len(offers) == 0 {
		return everyNode(m.machine)
	}
	for position := range m.machine.Nodes {
		node := mask(1) << position
		if !slices.ContainsFunc(offers, func(o *offer) bool { return !o.isHint(node) }) {
			return node
		}
	}
	return 0
}

// preferred returns the best set that is a preferred hint in every list, or 0.
func (m merger) preferred(offers []*offer) mask {
	common := everyNode(m.machine)
	if len(offers) == 0 {
		return common
	}
	for _, o := range offers {
		if !o.possible {
			return 0
		}
		common &= o.nodes
	}
	for width := 1; width <= common.width(); width++ {
		if slices.ContainsFunc(offers, func(o *offer) bool { return o.alsoPreferred == nil && o.idleWidth(m.budget) != width }) {
			continue
		}
		var best mask
		m.budget.subsets(common, width, func(nodes mask) bool {
			agreed := !slices.ContainsFunc(offers, func(o *offer) bool { return !o.fits(nodes) || !o.prefers(m.budget, nodes) })
			if agreed && (best == 0 || m.closer(nodes, best)) {
				best = nodes
			}
			return best == 0 || m.policy.PreferClosestNodes
		})
		if best != 0 {
			return best
		}
	}
	return 0
}

// closer compares two sets of one width, for which sums rank as means do.
func (m merger) closer(a, b mask) bool {
	return m.policy.PreferClosestNodes && m.distance(a) < m.distance(b)
}

func (m merger) distance(nodes mask) int {
	m.budget.spend(nodes.width() / 2)
	sum := 0
	for from := range nodes.positions() {
		for to := range nodes.positions() {
			sum += m.machine.Distance(from, to)
		}
	}
	return sum
}

// compromise returns the best intersection when none is preferred, or 0 if all
// are empty.
func (m merger) compromise(offers []*offer) mask {
	var span mask
	for _, o := range offers {
		span |= o.nodes
	}
	if span == 0 {
		return 0
	}
	if span.width() > maxTableNodes {
		m.budget.spend(maxSteps + 1)
		return 0
	}
	var reachable table
	target := 0
	for _, o := range offers {
		if !m.budget.spend((1 + 2*len(o.needs)) << span.width()) {
			return 0
		}
		hints, least := tabulate(o, span)
		target = max(target, least)
		for range o.needs {
			reachable = reachable.intersect(hints)
		}
	}
	var best mask
	for i, nodes := 1, span&-span; i < len(reachable); i, nodes = i+1, nextSubset(nodes, span) {
		if reachable[i] == 0 {
			continue
		}
		if best == 0 || misfit(nodes, target) < misfit(best, target) || nodes.width() == best.width() && m.closer(nodes, best) {
			best = nodes
		}
	}
	return best
}

// misfit ranks widths: the target, then downwards from it, then upwards.
func misfit(nodes mask, target int) int {
	if nodes.width() <= target {
		return target - nodes.width()
	}
	return nodes.width()
}

// table has a 1 or a 0 for each subset of some nodes, in ascending order.
type table []uint32

func nextSubset(subset, of mask) mask { return (subset - of) & of }

// tabulate marks the offer's hints among the subsets of span, and returns their
// least width.
func tabulate(o *offer, span mask) (hints table, least int) {
	hints, least = make(table, 1<<span.width()), maskBits
	var nodes mask
	for i := range hints {
		if o.isHint(nodes) {
			hints[i], least = 1, min(least, nodes.width())
		}
		nodes = nextSubset(nodes, span)
	}
	return hints, least
}

// intersect marks every intersection of a set in t with one in other, and uses t
// up. A nil t rules out nothing.
//
// The pairs whose intersection contains a set are the pairs of its supersets. So
// count supersets on both sides, multiply, and undo the counting: n 2^n steps
// for what would be 4^n pairs.
func (t table) intersect(other table) table {
	other = slices.Clone(other)
	if t == nil {
		return other
	}
	t.addSupersets(1)
	other.addSupersets(1)
	for i := range t {
		t[i] *= other[i]
	}
	const minusOne = ^uint32(0)
	t.addSupersets(minusOne)
	for i := range t {
		t[i] = min(t[i], 1)
	}
	return t
}

func (t table) addSupersets(sign uint32) {
	for bit := 1; bit < len(t); bit *= 2 {
		for start := 0; start < len(t); start += 2 * bit {
			without, with := t[start:start+bit], t[start+bit:start+2*bit]
			for i := range without {
				without[i] += sign * with[i]
			}
		}
	}
}
