package joint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/placement"
)

// A message names at most this many nodes, and holders on each. Refusal.Short has all.
const (
	nodesNamed   = 4
	holdersNamed = 3
)

// subject starts a message that is about one of several containers.
func (p *problem) subject(it *item) string {
	if it.container < 0 || len(p.request.Containers) == 1 {
		return ""
	}
	return "container " + p.request.Containers[it.container].Name + " "
}

func (p *problem) describe(it *item, refusal *placement.Refusal) string {
	needs := "needs to be"
	if len(refusal.Short) > 0 {
		needs = "needs " + p.describeNeeds(it, refusal.Short)
	}
	clauses := []string{needs + p.describeWidth(refusal.Width)}
	if len(it.forced) > 0 && refusal.Width > 0 {
		clauses = append(clauses, "it is tied to "+p.describeCells(it.forced)+" by what it has or must be near")
	}
	if p.separates(it) && refusal.Width > 0 {
		clauses = append(clauses, "one-node and many-node grants may not share a node")
	}
	if len(refusal.Short) > 0 {
		clauses = append(clauses, p.describeNodes(refusal.Short, refusal.Width == 0))
	}
	return strings.Join(clauses, "; ")
}

func (p *problem) describeTogether(refusal *placement.Refusal) string {
	var each []string
	for i := range p.items[:min(len(p.items), nodesNamed)] {
		it := &p.items[i]
		var needs []string
		for _, short := range refusal.Short {
			if amount := p.request.Containers[it.container].Amount(short.Resource); amount > 0 {
				needs = append(needs, short.Resource.Phrase(amount))
			}
		}
		each = append(each, p.subject(it)+"needs "+cmp.Or(join(needs, "and"), "to be")+onNodes(it.limit))
	}
	if more := len(p.items) - len(each); more > 0 {
		each = append(each, fmt.Sprintf("and there are %d more", more))
	}
	clauses := []string{"the containers fit one by one, but not together: " + strings.Join(each, ", ")}
	if p.kinds.narrow != nil {
		clauses = append(clauses, "one-node and many-node grants may not share a node")
	}
	if len(refusal.Short) > 0 {
		clauses = append(clauses, p.describeNodes(refusal.Short, false))
	}
	return strings.Join(clauses, "; ")
}

func (p *problem) describeNeeds(it *item, shorts []placement.Shortfall) string {
	needs := make([]string, len(shorts))
	for i, short := range shorts {
		needs[i] = short.Resource.Phrase(short.Need)
		if dim := p.dimOf(short.Resource); it.whole[dim] > it.need[dim] {
			needs[i] = "another " + needs[i]
		}
		switch {
		case short.Resource == placement.CPU && short.Need != 1000*it.need[cpuDim]*p.cpus.unit:
			needs[i] += " from one-thread cores to make up an odd count"
		case short.Resource == placement.CPU:
			needs[i] += p.describeCPUs()
		default:
			needs[i] += p.describeKind(short.Resource)
		}
	}
	return join(needs, "and")
}

func (p *problem) describeKind(resource placement.Resource) string {
	if kind := p.request.Intent.MemoryKind; kind != "" && resource.IsMemory() {
		return " of kind " + string(kind)
	}
	return ""
}

// describeCPUs says why the CPUs that count are fewer than those that are free.
func (p *problem) describeCPUs() string {
	var terms []string
	intent := &p.request.Intent
	add := func(applies bool, term string) {
		if applies {
			terms = append(terms, term)
		}
	}
	add(p.cpus.use == placement.IdleSiblings, "a core each")
	add(p.cpus.use != placement.IdleSiblings && p.cpus.use != "" && p.threads > 1, "as whole cores")
	add(intent.CoreKind != "" && len(p.machine.CoreKinds) > 1, string(intent.CoreKind)+" cores only")
	add(intent.Isolated, "isolated ones only")
	add(!intent.Isolated && p.machine.Isolated.Overlaps(p.state.GrantableCPUs()), "not the isolated "+p.machine.Isolated.String())
	add(!intent.AllowedCPUs.IsZero() && !p.machine.CPUs.SubsetOf(intent.AllowedCPUs), "within "+intent.AllowedCPUs.String())
	if terms == nil {
		return ""
	}
	return " (" + strings.Join(terms, ", ") + ")"
}

func (p *problem) describeWidth(width int) string {
	switch {
	case width == 0 || width == len(p.cells):
		return ""
	case p.topologyPolicy() == placement.TopologyRestricted:
		return onNodes(width) + ", as on the idle machine"
	}
	return onNodes(width)
}

func onNodes(width int) string {
	if width == 1 {
		return " on one node"
	}
	return fmt.Sprintf(" on at most %d nodes", width)
}

func (p *problem) describeCells(cells []int) string {
	if len(cells) == 1 {
		return fmt.Sprintf("node %d", p.nodeID(cells[0]))
	}
	ids := make([]string, len(cells))
	for i, c := range cells {
		ids[i] = fmt.Sprint(p.nodeID(c))
	}
	return "nodes " + join(ids, "and")
}

// nodeView is one node's room in each of the resources that are short.
type nodeView struct {
	id    int
	rooms []placement.NodeRoom
	// share is how much of the need the node has, in its scarcest resource.
	share float64
}

func viewNodes(shorts []placement.Shortfall) []nodeView {
	var views []nodeView
	for i, short := range shorts {
		for _, room := range short.Nodes {
			at, found := slices.BinarySearchFunc(views, room.Node, func(v nodeView, id int) int { return v.id - id })
			if !found {
				views = slices.Insert(views, at, nodeView{id: room.Node, rooms: make([]placement.NodeRoom, len(shorts)), share: 1})
			}
			views[at].rooms[i] = room
		}
	}
	for v := range views {
		for i, short := range shorts {
			views[v].share = min(views[v].share, float64(views[v].rooms[i].Free)/float64(short.Need))
		}
	}
	return views
}

// describeNodes says what the roomiest nodes have, and who holds the rest.
func (p *problem) describeNodes(shorts []placement.Shortfall, withTotal bool) string {
	views := viewNodes(shorts)
	slices.SortStableFunc(views, func(a, b nodeView) int { return cmp.Compare(b.share, a.share) })
	named := views[:min(len(views), nodesNamed)]
	slices.SortFunc(named, func(a, b nodeView) int { return a.id - b.id })
	parts := make([]string, len(named))
	for i, view := range named {
		parts[i] = p.describeNode(shorts, view, i == 0)
	}
	if more := len(views) - len(named); more > 0 {
		parts = append(parts, fmt.Sprintf("and none of the other %d comes closer", more))
	}
	text := strings.Join(parts, ", ")
	if !withTotal || len(views) == 1 && len(shorts) == 1 && views[0].rooms[0].Free == shorts[0].Free {
		return text
	}
	totals := make([]string, len(shorts))
	for i, short := range shorts {
		totals[i] = short.Resource.Phrase(short.Free)
	}
	return "the machine has " + join(totals, "and") + " free: " + text
}

func (p *problem) describeNode(shorts []placement.Shortfall, view nodeView, first bool) string {
	var amounts []string
	for i, short := range shorts {
		room := view.rooms[i]
		amount := short.Resource.Format(room.Free)
		switch {
		case room.Free > placement.UnknownBytes/2:
			continue
		case len(shorts) > 1 && room.Free >= short.Need && view.share < 1:
			continue
		case len(shorts) > 1:
			amount = short.Resource.Phrase(room.Free)
		}
		if first && len(amounts) == 0 {
			amount += " free"
		}
		amounts = append(amounts, amount+p.describeHolders(short.Resource, room.Holders))
	}
	return fmt.Sprintf("node %d has %s", view.id, cmp.Or(join(amounts, "and"), "an unknown amount"))
}

func (p *problem) describeHolders(resource placement.Resource, holders []placement.Holder) string {
	if len(holders) == 0 {
		return ""
	}
	var parts []string
	var rest int64
	for _, holder := range holders {
		if (len(parts) < holdersNamed || len(holders) == holdersNamed+1) && p.mayName(holder.UID) {
			parts = append(parts, holder.Pod+" holds "+resource.Format(holder.Amount))
		} else {
			rest += holder.Amount
		}
	}
	switch others := len(holders) - len(parts); {
	case rest == 0:
	case others == 1:
		parts = append(parts, stranger+" holds "+resource.Format(rest))
	case len(parts) == 0:
		parts = append(parts, fmt.Sprintf("%d pods of other namespaces hold %s", others, resource.Format(rest)))
	default:
		parts = append(parts, fmt.Sprintf("%d more hold %s", others, resource.Format(rest)))
	}
	return " (" + strings.Join(parts, ", ") + ")"
}

// stranger stands for a pod that may not be named.
const stranger = "a pod of another namespace"

func (p *problem) mayName(pod placement.PodUID) bool {
	return !p.discreet || p.state.Grant(pod).Request.Namespace == p.request.Namespace
}

// join lists words as "a, b and c".
func join(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}
