package kubelet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// A message names at most this many hints of a resource, nodes, and holders of a
// node. Refusal.Short has every node and holder.
const (
	shownHints   = 4
	shownNodes   = 8
	shownHolders = 2
)

func searchLimit(nodes int) *placement.Refusal {
	return &placement.Refusal{Reason: placement.SearchLimit, Message: fmt.Sprintf(
		"cannot predict the kubelet for this pod on %d nodes: it would weigh more sets of nodes than berth looks at (%d million, or all the subsets of %d nodes); the pod may well fit",
		nodes, maxSteps/1_000_000, maxTableNodes)}
}

// refuse blames a container, or the pod if c is nil.
func (a *admission) refuse(reason placement.Reason, c *placement.Container, predicate string, short ...placement.Shortfall) *placement.Refusal {
	if c == nil {
		return &placement.Refusal{Reason: reason, Message: "the pod " + predicate, Short: short}
	}
	return &placement.Refusal{Reason: reason, Container: c.Name, Message: "container " + c.Name + " " + predicate, Short: short}
}

func (a *admission) tooFew(c *placement.Container, n need) *placement.Refusal {
	if a.wording == terse {
		return &placement.Refusal{Reason: placement.UnexpectedAdmissionError}
	}
	short := a.shortfall(n)
	message := fmt.Sprintf("needs %s, but the machine has %s free", n, n.resource.Format(short.Free))
	if len(short.Nodes) > 0 {
		message += " (" + a.describeRooms(short) + ")"
	}
	return a.refuse(placement.UnexpectedAdmissionError, c, message, short)
}

func (a *admission) noMemory(c *placement.Container, needs []need, cause string) *placement.Refusal {
	if a.wording == terse {
		return &placement.Refusal{Reason: placement.UnexpectedAdmissionError}
	}
	short, rooms := a.shortfalls(needs)
	return a.refuse(placement.UnexpectedAdmissionError, c, fmt.Sprintf("needs %s, but %s (%s)%s", joinNeeds(needs), cause, rooms, a.describeGroups(true)), short...)
}

// misaligned says where each resource would fit, so that the disagreement shows.
func (a *admission) misaligned(c *placement.Container, offers []*offer) *placement.Refusal {
	if a.wording == terse {
		return &placement.Refusal{Reason: placement.TopologyAffinityError}
	}
	// Words are not worth a refusal to predict, so they get a budget of their own.
	b := &budget{steps: maxSteps - 1<<19}
	single := a.policy.Topology == placement.TopologySingleNode
	var clauses []string
	var short []placement.Shortfall
	width := 1
	for _, o := range a.culprits(offers, b) {
		shortfalls, rooms := a.shortfalls(o.needs)
		clause := fmt.Sprintf("%s: %s (%s)", joinNeeds(o.needs), a.describeHints(o, b, single), rooms)
		if o.tied != 0 {
			clause += ", and must include " + a.nodeList(o.tied) + ", where an init container left some for reuse"
		}
		if o.needs[0].resource.IsMemory() {
			clause += a.describeGroups(o.idleWidth(b) > 1)
		}
		clauses, short = append(clauses, clause), append(short, shortfalls...)
		if !single {
			width = max(width, o.idleWidth(b))
		}
	}
	rule := "has no node that holds all it needs, as single-numa-node requires"
	if !single {
		rule = "has no set of nodes that every resource prefers, as restricted requires"
	}
	refusal := a.refuse(placement.TopologyAffinityError, c, rule+"; "+strings.Join(clauses, "; "), short...)
	refusal.Width = width
	return refusal
}

// culprits returns the offers that the policy refuses even alone. Failing those,
// it returns some that disagree, with none to spare.
func (a *admission) culprits(offers []*offer, b *budget) []*offer {
	admits := func(offers ...*offer) bool {
		_, ok := merger{a.machine, a.policy, b}.merge(offers)
		return ok
	}
	culprits := slices.DeleteFunc(slices.Clone(offers), func(o *offer) bool { return admits(o) })
	if len(culprits) == 0 {
		culprits = offers
		for i := len(offers) - 1; i >= 0; i-- {
			if rest := slices.Delete(slices.Clone(culprits), i, i+1); !admits(rest...) {
				culprits = rest
			}
		}
	}
	if b.exhausted() {
		return offers
	}
	return culprits
}

func (a *admission) describeHints(o *offer, b *budget, single bool) string {
	hints := o.narrowestHints(b, shownHints+1)
	switch {
	case !o.possible:
		return "fits nowhere"
	case b.exhausted():
		return "fits only on many nodes together"
	}
	lists := make([]string, 0, len(hints))
	for _, nodes := range hints[:min(len(hints), shownHints)] {
		lists = append(lists, a.nodeList(nodes))
	}
	if len(hints) > shownHints {
		lists = append(lists, "others")
	}
	places := strings.Join(lists, " or ")
	switch {
	case single && hints[0].width() > 1:
		return "fits only across " + places
	case single:
		return "fits on " + places
	case o.prefers(b, hints[0]):
		return "prefers " + places
	}
	return fmt.Sprintf("prefers a width of %d, but fits only across %s", o.idleWidth(b), places)
}

// describeGroups says how the group rule limits the choice, if it does. Nodes that
// are used alone stand in the way only of a wide request.
func (a *admission) describeGroups(wide bool) string {
	var alone mask
	var groups []mask
	for position := range a.account.busy().positions() {
		if group := a.account.groups[position]; group.width() == 1 {
			alone |= group
		} else if !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	var parts []string
	if wide && alone != 0 && len(a.machine.Nodes) > 1 {
		parts = append(parts, a.nodeList(alone)+" only alone")
	}
	for _, group := range groups {
		parts = append(parts, a.nodeList(group)+" only together")
	}
	if len(parts) == 0 {
		return ""
	}
	return ", and the memory groups allow " + strings.Join(parts, ", ")
}

func (a *admission) nodeList(nodes mask) string { return phrase.Nodes(nodes.ids(a.machine)) }

func joinNeeds(needs []need) string {
	phrases := make([]string, len(needs))
	for i, n := range needs {
		phrases[i] = n.String()
	}
	return strings.Join(phrases, " and ")
}

func (a *admission) shortfalls(needs []need) (short []placement.Shortfall, rooms string) {
	texts := make([]string, len(needs))
	for i, n := range needs {
		short = append(short, a.shortfall(n))
		if texts[i] = a.describeRooms(short[i]); len(needs) > 1 {
			texts[i] = string(n.resource) + ": " + texts[i]
		}
	}
	return short, strings.Join(texts, "; ")
}

// shortfall tells what the pod could still take, after its earlier containers.
func (a *admission) shortfall(n need) placement.Shortfall {
	short := placement.Shortfall{Resource: n.resource, Need: n.amount}
	holders := a.state.Holders(n.resource)
	for position := range a.machine.Nodes {
		if free, present := a.freeOn(position, n.resource); present {
			short.Free += free
			short.Nodes = append(short.Nodes, placement.NodeRoom{Node: a.machine.Nodes[position].ID, Free: free, Holders: holders[position]})
		}
	}
	if n.resource.IsDevice() {
		// A device can be on no node, or on several.
		short.Free = 0
		for _, d := range a.pool(n.resource).devices {
			if d.standing != unavailable {
				short.Free++
			}
		}
	}
	return short
}

// freeOn also reports whether the node has any of the resource, free or not.
func (a *admission) freeOn(position int, resource placement.Resource) (free int64, present bool) {
	node := &a.machine.Nodes[position]
	switch {
	case resource == placement.CPU:
		return 1000 * int64(a.freeCPUs.CountIn(node.CPUs)+a.reusableCPUs.CountIn(node.CPUs)), !node.CPUs.IsZero()
	case resource.IsMemory():
		k := a.account.stock(resource)
		return k.free[position], k.allocatable[position] > 0
	}
	for _, d := range a.pool(resource).devices {
		if d.Nodes.Has(node.ID) {
			present = true
			if d.standing != unavailable {
				free++
			}
		}
	}
	return free, present
}

func (a *admission) describeRooms(short placement.Shortfall) string {
	if len(short.Nodes) == 0 {
		return "no node has any"
	}
	var parts []string
	for _, room := range short.Nodes[:min(len(short.Nodes), shownNodes)] {
		amount := short.Resource.Format(room.Free)
		if room.Free > placement.UnknownBytes/2 {
			amount = "an unknown amount"
		}
		text := fmt.Sprintf("node %d has %s free", room.Node, amount)
		named := a.nameable(room.Holders)
		for _, holder := range named {
			text += fmt.Sprintf(", %s holds %s", holder.Pod, short.Resource.Format(holder.Amount))
		}
		if others := len(room.Holders) - len(named); others > 0 && len(named) > 0 {
			text += fmt.Sprintf(", %d more hold the rest", others)
		}
		parts = append(parts, text)
	}
	if others := len(short.Nodes) - shownNodes; others > 0 {
		parts = append(parts, fmt.Sprintf("%d more nodes", others))
	}
	return strings.Join(parts, "; ")
}

func (a *admission) nameable(holders []placement.Holder) []placement.Holder {
	if a.wording != frank {
		holders = slices.DeleteFunc(slices.Clone(holders), func(h placement.Holder) bool {
			return a.state.Grant(h.UID).Request.Namespace != a.request.Namespace
		})
	}
	return holders[:min(len(holders), shownHolders)]
}
