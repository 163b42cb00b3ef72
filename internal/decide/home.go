package decide

import (
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// This file says who has a home, and when homes are worked out: after each change of the
// grants, which never depend on them. Only vacate.go moves one for a grant to be made.

// WantsHome reports whether a pod is to run on one node's part of the shared pool.
func WantsHome(policy *placement.Policy, r *placement.Request) bool {
	asked := r.Intent.Home == placement.HomeNode
	if !asked && (!policy.Homes || r.Intent.Home == placement.HomeNone || r.QoS == placement.BestEffort) {
		return false
	}
	for i := range r.Containers {
		spec := &r.Containers[i]
		if !asked && spec.Pinning == placement.PinNone || spec.Role != placement.Init && policy.ExclusiveCPUs(r, spec) > 0 {
			return false
		}
	}
	return true
}

// hasNodesForHomes is false for one node, where there is nothing to keep a pod from.
func hasNodesForHomes(s *placement.State) bool {
	return s.Machine().NodesOf(s.Machine().CPUs).Len() > 1
}

// asStored leaves out of a request what it says of homes to no effect, so that a ledger
// without homes keeps its older format.
func asStored(s *placement.State, r placement.Request) placement.Request {
	if r.MemoryLimit == 0 && r.Intent.Home == "" {
		return r
	}
	silent, possible := r, hasNodesForHomes(s)
	silent.MemoryLimit, silent.Intent.Home = 0, ""
	if possible && WantsHome(s.Policy(), &r) {
		return r
	} else if possible && WantsHome(s.Policy(), &silent) {
		silent.Intent.Home = r.Intent.Home
	}
	return silent
}

// Rehoming is what the homes depend on beside the state.
type Rehoming struct {
	// Starting has the pods that have no pages yet, or whose pages may move at any cost, each with
	// the nodes of its claimed devices. Only those get a home: the others' pages may be anywhere.
	Starting map[placement.PodUID]idset.Set
	// Only, if set, leaves the homes of other pods as they are.
	Only func(placement.PodUID) bool
	// Unwatched says that nobody reads the memory in use, so that none may be bound.
	Unwatched bool
	// migrated is what the changes themselves have spent of maxMigration.
	migrated int64
}

// Starts returns the Rehoming for a change that may be a pod's admission.
func Starts(s *placement.State, change placement.Change) Rehoming {
	if change.Grant == nil || s.Grant(change.Pod) != nil || !WantsHome(s.Policy(), &change.Grant.Request) {
		return Rehoming{}
	}
	return Rehoming{Starting: map[placement.PodUID]idset.Set{change.Pod: {}}}
}

// Starts returns the Rehoming for an order.
func (o *Order) Starts(policy *placement.Policy) Rehoming {
	if o.Starting == "" || o.ClaimsUnknown || slices.ContainsFunc(o.Running, func(name string) bool { return name != o.Starting }) || !WantsHome(policy, &o.Request) {
		return Rehoming{}
	}
	return Rehoming{Starting: map[placement.PodUID]idset.Set{o.Request.UID: o.Claimed.nodes()}}
}

func (c Claimed) nodes() (all idset.Set) {
	for _, nodes := range c {
		all = all.Union(nodes)
	}
	return all
}

// Rehome returns the homes that are to be different once some changes are applied, those of
// the changes included. It visits every home, and so costs nothing where there is none.
func (d *Decider) Rehome(s *placement.State, terms Rehoming, changes ...placement.Change) (map[placement.PodUID]*placement.Home, error) {
	found := slices.ContainsFunc(changes, func(c placement.Change) bool { return len(c.Homes) > 0 })
	if !found && !s.HasHomes() && (len(terms.Starting) == 0 || d.placement != Joint) {
		return nil, nil
	}
	if len(changes) > 0 {
		s = s.Clone()
	}
	homes := map[placement.PodUID]*placement.Home{}
	for _, change := range changes {
		for uid, home := range change.Homes {
			if was := s.Home(uid); was != nil && home != nil && was.Node != home.Node {
				terms.migrated += MemoryLimit(&s.Grant(uid).Request)
			}
		}
		if err := s.Apply(change); err != nil {
			return nil, err
		}
		maps.Copy(homes, change.Homes)
	}
	for _, t := range settle(s, terms, d.placement == Joint) {
		if was := s.Home(t.uid); t.homed && (was == nil || *was != t.Home) {
			homes[t.uid] = new(t.Home)
		} else if !t.homed && was != nil {
			homes[t.uid] = nil
		}
	}
	return homes, nil
}

// Housing is a placement.Placer whose changes also bring the homes up to date, as the engine's do.
type Housing struct {
	placement.Placer
	Decider *Decider
	// Claimed, if set, returns where the claimed devices of a new grant lie.
	Claimed func(*placement.Grant) Claimed
}

// Place implements placement.Placer.
func (h Housing) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	change, err := h.Placer.Place(s, r)
	if err != nil {
		return change, err
	}
	terms := Starts(s, change)
	if len(terms.Starting) > 0 && h.Claimed != nil {
		terms.Starting[r.UID] = h.Claimed(change.Grant).nodes()
	}
	change.Homes, err = h.Decider.Rehome(s, terms, change)
	return change, err
}

// Finish implements placement.Placer.
func (h Housing) Finish(s *placement.State, pod placement.PodUID, container string) placement.Change {
	return h.after(s, h.Placer.Finish(s, pod, container))
}

// Release implements placement.Placer.
func (h Housing) Release(s *placement.State, pod placement.PodUID) placement.Change {
	return h.after(s, h.Placer.Release(s, pod))
}

func (h Housing) after(s *placement.State, giveBack placement.Change) placement.Change {
	giveBack.Homes, _ = h.Decider.Rehome(s, Rehoming{}, giveBack) // Giving back cannot fail.
	return giveBack
}

// atHome narrows the cpuset of a container that has only the shared pool.
func (want *Cpuset) atHome(s *placement.State, g *placement.Grant) {
	home := s.Home(g.Request.UID)
	if home == nil {
		return
	}
	want.AtHome = true
	machine := s.Machine()
	i, exists := machine.NodeIndex(home.Node)
	// Another process may have taken the node's last CPUs, and left the home to its keeper.
	there := exists && !home.Widened && want.CPUs.Overlaps(machine.Nodes[i].CPUs)
	if there {
		want.CPUs = want.CPUs.Intersect(machine.Nodes[i].CPUs)
	}
	switch {
	case !want.MemoryNodes.IsZero():
	case there && home.MemoryBound && machine.Nodes[i].HasMemory():
		want.MemoryNodes = idset.Of(home.Node)
	default:
		// They are spelt out, as no nodes would leave a container on those that it has.
		want.MemoryNodes = orElse(g.Request.Intent.AllowedMemoryNodes, MemoryNodes(machine))
	}
}

// LetGo spells out all memory nodes for a container that has lost its home and is still bound there,
// as no nodes would leave it so. Whoever else binds a shared container leaves it CPUs of other nodes.
func (want *Cpuset) LetGo(machine *topology.Machine, cpus, memoryNodes idset.Set) {
	if want.Shared && want.MemoryNodes.IsZero() && memoryNodes.Len() == 1 && machine.NodesOf(cpus).Equal(memoryNodes) {
		want.MemoryNodes = MemoryNodes(machine)
	}
}

// seenHome returns the home that a cpuset shows, or nil.
func seenHome(s *placement.State, cpus, memoryNodes idset.Set) *placement.Home {
	nodes := s.Machine().NodesOf(cpus)
	if nodes.Len() != 1 || cpus.Equal(Joint.SharedPool(s, nil)) && !memoryNodes.Equal(nodes) {
		return nil
	}
	return &placement.Home{Node: nodes.Min(), MemoryBound: memoryNodes.Equal(nodes)}
}

// seenHomes lets a pod that is adopted keep the home that it had, if the ledger has lost that.
func seenHomes(s *placement.State, pod Observed) map[placement.PodUID]*placement.Home {
	if s.Home(pod.Request.UID) != nil || !WantsHome(s.Policy(), pod.Request) {
		return nil
	}
	for _, c := range pod.Containers {
		if home := seenHome(s, c.CPUs, c.MemoryNodes); home != nil && c.Running {
			return map[placement.PodUID]*placement.Home{pod.Request.UID: home}
		}
	}
	return nil
}
