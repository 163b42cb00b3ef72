package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// Cause is a reason for which the kubelet does worse than the joint placement.
type Cause string

// The causes.
const (
	InitReuse      Cause = "init-reuse"
	ContainerOrder Cause = "container-order"
	UnequalWidths  Cause = "unequal-widths"
	MemoryGroup    Cause = "memory-group"
	HintMerge      Cause = "hint-merge"
	CoreCounting   Cause = "core-counting"
	Annotations    Cause = "annotations"
	EarlierPods    Cause = "earlier-pods"
)

// Diagnosis is why the kubelet refuses a pod, or spreads it wider than it need be.
type Diagnosis struct {
	Cause   Cause  `json:"cause"`
	Message string `json:"message"`
}

// Comparer tells the two placements apart.
type Comparer struct {
	Kubelet, Joint placement.Placer
	// Work is as in Planner.
	Work int
}

// Diagnose returns nil if the kubelet does as well for the pod, from the state
// s, as the joint placement would from there. Otherwise it takes away one
// suspect after another, and blames the first without which the kubelet does.
func (d *Comparer) Diagnose(s *placement.State, r placement.Request) *Diagnosis {
	c := inquiry{Comparer: d, state: s, request: withoutIntent(r)}
	change, err := d.Kubelet.Place(s, c.request)
	if err == nil && c.width(change.Grant) <= 1 {
		return nil
	}
	c.refusal = decide.RefusalIn(err)
	if decide.Reason(c.refusal) == placement.SearchLimit {
		return nil
	}
	witness, witnessErr := c.place(d.Joint, s, c.request)
	if witnessErr != nil {
		if _, intentErr := c.place(d.Joint, s, r); err != nil && intentErr == nil {
			return &Diagnosis{Annotations, "the pod fits only as its berth/ annotations ask, and the kubelet does not read them"}
		}
		return nil
	}
	if c.witness, c.granted = witness.Grant, change.Grant; err == nil && c.asNarrow(c.granted) {
		return nil
	}
	for _, suspect := range []func() *Diagnosis{c.coreCounting, c.unequalWidths, c.splitGroup, c.initReuse, c.containerOrder, c.memoryGroup, c.crowding} {
		if diagnosis := suspect(); diagnosis != nil {
			return diagnosis
		}
	}
	return &Diagnosis{HintMerge, "the kubelet chooses nodes for each resource on its own, and what it makes of those choices does not suit them all"}
}

// Fragmented is the diagnosis for a pod that fits only beside the joint
// placement's own earlier decisions.
func Fragmented() *Diagnosis {
	return &Diagnosis{EarlierPods, "no placement fits beside the earlier pods as the kubelet has placed them; berth's choices for those leave room"}
}

// inquiry is one pod that the joint placement has done better for.
type inquiry struct {
	*Comparer
	state   *placement.State
	request placement.Request
	// The kubelet has either refused it, or granted it more nodes than the witness has.
	refusal *placement.Refusal
	granted *placement.Grant
	witness *placement.Grant
}

func (c *inquiry) place(placer placement.Placer, s *placement.State, r placement.Request) (placement.Change, error) {
	c.Work += trialCost(s, &r)
	return placer.Place(s, r)
}

// cured reports whether the kubelet admits a changed pod, and as narrowly as the
// witness if that was the fault.
func (c *inquiry) cured(s *placement.State, containers []placement.Container) bool {
	r := c.request
	r.Containers = containers
	change, err := c.place(c.Kubelet, s, r)
	return err == nil && (c.refusal != nil || c.asNarrow(change.Grant))
}

func (c *inquiry) asNarrow(g *placement.Grant) bool {
	return c.width(g) <= c.width(c.witness)
}

func (c *inquiry) width(g *placement.Grant) int { return Width(c.state, g) }

// Width is what the joint placement minimises first.
func Width(s *placement.State, g *placement.Grant) (sum int) {
	var union idset.Set
	for i := range g.Containers {
		if g.Request.Containers[i].Role != placement.Init {
			nodes := decide.Touched(s, &g.Containers[i])
			sum, union = sum+nodes.Len(), union.Union(nodes)
		}
	}
	if s.Policy().Scope == placement.PodScope {
		return union.Len()
	}
	return sum
}

func (c *inquiry) coreCounting() *Diagnosis {
	if c.refusal == nil || c.refusal.Reason != placement.SMTAlignmentError {
		return nil
	}
	return cmp.Or(c.initReuse(), &Diagnosis{CoreCounting, "enough whole cores are free, but full-pcpus-only does not count them all"})
}

func (c *inquiry) withoutInit() []placement.Container {
	return slices.DeleteFunc(slices.Clone(c.request.Containers), func(c placement.Container) bool { return c.Role == placement.Init })
}

func (c *inquiry) initReuse() *Diagnosis {
	rest := c.withoutInit()
	blamesInit := c.refusal != nil && slices.ContainsFunc(c.request.Containers, func(each placement.Container) bool {
		return each.Role == placement.Init && each.Name == c.refusal.Container
	})
	if len(rest) == len(c.request.Containers) || blamesInit || !c.cured(c.state, rest) {
		return nil
	}
	return &Diagnosis{InitReuse, "the kubelet places init containers without looking ahead, and what they took then binds the containers that follow"}
}

func (c *inquiry) containerOrder() *Diagnosis {
	const mostOrders = 120
	first := slices.IndexFunc(c.request.Containers, func(c placement.Container) bool { return c.Role == placement.App })
	if first < 0 {
		return nil
	}
	order, tries := slices.Clone(c.request.Containers), 0
	var permute func(next int) bool
	permute = func(next int) bool {
		if next == len(order) {
			tries++
			return tries > 1 && c.cured(c.state, order)
		}
		for i := len(order) - 1; i >= next && tries < mostOrders; i-- {
			// The order as written comes first, and then the last container at the front.
			other := next + (i+1-next)%(len(order)-next)
			order[next], order[other] = order[other], order[next]
			if permute(next + 1) {
				return true
			}
			order[next], order[other] = order[other], order[next]
		}
		return false
	}
	if !permute(first) {
		return nil
	}
	var names []string
	for _, container := range order[first:] {
		names = append(names, container.Name)
	}
	return &Diagnosis{ContainerOrder, crowds + "; it does not in the order " + listed(names)}
}

const crowds = "the kubelet places containers one at a time, and an early one takes what a later one needs"

// crowding is containerOrder where no order helps.
func (c *inquiry) crowding() *Diagnosis {
	containers := c.withoutInit()
	if c.refusal == nil || len(containers) < 2 || c.state.Policy().Scope == placement.PodScope {
		return nil
	}
	for i := range containers {
		if !c.cured(c.state, containers[i:i+1]) {
			return nil
		}
	}
	return &Diagnosis{ContainerOrder, crowds}
}

// unequalWidths looks at the idle machine, where the narrowest hints are the preferred ones.
func (c *inquiry) unequalWidths() *Diagnosis {
	policy := c.state.Policy()
	if c.refusal == nil || c.refusal.Reason != placement.TopologyAffinityError || policy.Topology != placement.TopologyRestricted {
		return nil
	}
	// The kubelet counts reserved CPUs in what a node could give.
	unreserved := *policy
	unreserved.ReservedCPUs, unreserved.ReservedMilliCPU = idset.Set{}, 0
	idle, err := placement.NewState(c.state.Machine(), unreserved, c.state.AllDevices())
	if err != nil {
		return nil
	}
	hints, err := kubelet.Hints(idle, c.request, c.refusal.Container)
	if err != nil {
		return nil
	}
	var phrases []string
	widths := map[int]bool{}
	for _, resource := range slices.Sorted(maps.Keys(hints)) {
		if list := hints[resource]; len(list) > 0 {
			widths[list[0].Nodes.Len()] = true
			phrases = append(phrases, fmt.Sprintf("%d for %s", list[0].Nodes.Len(), resource))
		}
	}
	if len(widths) < 2 {
		return nil
	}
	return &Diagnosis{UnequalWidths, "under restricted the kubelet wants every resource to need the same number of nodes, but that is " +
		listed(phrases) + "; it would refuse the pod even on the idle machine"}
}

// splitGroup finds a first container whose merged hint is a part of a memory
// group, which the later ones then cannot use.
func (c *inquiry) splitGroup() *Diagnosis {
	if c.refusal == nil || len(c.request.Containers) < 2 || c.state.Policy().Scope == placement.PodScope {
		return nil
	}
	first := c.request
	first.Containers = first.Containers[:1]
	change, err := c.place(c.Kubelet, c.state, first)
	if err != nil {
		return nil
	}
	nodes := change.Grant.Containers[0].MemoryNodes
	position, ok := c.state.Machine().NodeIndex(nodes.Min())
	if !ok {
		return nil
	}
	if group, assignments := c.state.KubeletGroup(position); assignments > 0 && !group.Equal(nodes) {
		return &Diagnosis{HintMerge, fmt.Sprintf("the kubelet's merged hint puts the memory of container %s on node %s alone, "+
			"which breaks up the memory group %s that the rest of the pod needs", first.Containers[0].Name, nodes, group)}
	}
	return nil
}

func (c *inquiry) memoryGroup() *Diagnosis {
	ungrouped, grouped := c.state.Clone(), false
	for i, node := range c.state.Machine().Nodes {
		_, assignments := c.state.KubeletGroup(i)
		grouped = grouped || assignments > 0
		account := placement.NodeMemory{Node: node.ID, Used: placement.Amounts{}}
		for _, resource := range c.state.Resources() {
			if _, used := c.state.MemoryByNode(resource); used != nil {
				account.Used[resource] = used[i]
			}
		}
		if ungrouped.Apply(placement.Change{Memory: []placement.NodeMemory{account}}) != nil {
			return nil
		}
	}
	if !grouped || c.fitsWithinGroups() {
		return nil
	}
	const rule = "once a node has memory pinned, the kubelet uses it only together with the same set of nodes"
	switch rest := c.withoutInit(); {
	case c.cured(ungrouped, c.request.Containers):
		return &Diagnosis{MemoryGroup, rule}
	case len(rest) < len(c.request.Containers) && c.cured(ungrouped, rest):
		return &Diagnosis{MemoryGroup, rule + "; its init containers stand in the way too"}
	}
	return nil
}

// fitsWithinGroups reports whether some placement that keeps to the groups beats the kubelet's answer.
func (c *inquiry) fitsWithinGroups() bool {
	const mostHints = 16
	hints, _ := kubelet.Hints(c.state, c.request, "") // Without hints, none is known to.
	allowed := hints[placement.Memory]
	for _, hint := range allowed[:min(len(allowed), mostHints)] {
		r := c.request
		r.Intent.AllowedMemoryNodes = hint.Nodes
		change, err := c.place(c.Joint, c.state, r)
		if err != nil {
			continue
		}
		// A group is used whole or not at all.
		g := *change.Grant
		g.Containers = slices.Clone(g.Containers)
		for i := range g.Containers {
			g.Containers[i].MemoryNodes = hint.Nodes
		}
		if c.asNarrow(&g) || c.granted != nil && c.width(&g) < c.width(c.granted) || c.refusal != nil && !c.state.Policy().Topology.Strict() {
			return true
		}
	}
	return false
}
