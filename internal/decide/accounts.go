package decide

import (
	"slices"

	"github.com/berth/berth/placement"
)

// The kubelet placement keeps its own account of each node's memory, and the
// joint placement keeps none. This file rebuilds those accounts from the grants
// when grants have come from elsewhere.

// TakeOver returns the accounts that need mending if the other placement made the state.
func (d *Decider) TakeOver(s *placement.State) []placement.NodeMemory {
	foreign := d.placement != Kubelet
	for i := range s.Machine().Nodes {
		narrow, wide := s.MemoryGrants(i)
		_, assignments := s.KubeletGroup(i)
		foreign = foreign || narrow+wide > 0 && assignments == 0
	}
	if !foreign {
		return nil
	}
	return d.Accounts(s)
}

// Leaks reports whether an account has memory in use on a node where nothing is
// assigned. The kubelet frees from the lowest node, which goes wrong where adopted
// containers have nodes that overlap.
func (d *Decider) Leaks(s *placement.State) bool {
	if d.placement != Kubelet {
		return false
	}
	_, used := s.MemoryByNode(placement.Memory)
	for i, bytes := range used {
		if _, assignments := s.KubeletGroup(i); assignments == 0 && bytes > 0 {
			return true
		}
	}
	return false
}

// Accounts returns the accounts that follow from the grants, for the nodes
// where the state has another.
func (d *Decider) Accounts(s *placement.State) []placement.NodeMemory {
	accounts := make([]placement.NodeMemory, len(s.Machine().Nodes))
	for i := range accounts {
		accounts[i] = placement.NodeMemory{Node: s.Machine().Nodes[i].ID, Used: placement.Amounts{}}
	}
	for _, g := range s.Grants() {
		for _, block := range g.AppendMemory(nil) {
			if i, ok := s.Machine().NodeIndex(block.Node); ok {
				accounts[i].Used[block.Resource] += block.Bytes
			}
		}
		for i := range g.Containers {
			if d.placement == Kubelet && !g.Containers[i].Returned {
				joinGroup(s, accounts, &g.Containers[i])
			}
		}
	}
	return slices.DeleteFunc(accounts, func(account placement.NodeMemory) bool { return isBooked(s, account) })
}

// joinGroup counts one assignment for each kind of a container's memory.
func joinGroup(s *placement.State, accounts []placement.NodeMemory, c *placement.ContainerGrant) {
	kinds := map[placement.Resource]bool{}
	for _, block := range c.Memory {
		kinds[block.Resource] = true
	}
	for node := range c.MemoryNodes.All() {
		if i, ok := s.Machine().NodeIndex(node); ok {
			accounts[i].Group = c.MemoryNodes
			accounts[i].Assignments += len(kinds)
		}
	}
}

func isBooked(s *placement.State, account placement.NodeMemory) bool {
	i, _ := s.Machine().NodeIndex(account.Node)
	group, assignments := s.KubeletGroup(i)
	if assignments != account.Assignments || assignments > 0 && !group.Equal(account.Group) {
		return false
	}
	return !slices.ContainsFunc(s.Resources(), func(resource placement.Resource) bool {
		_, used := s.MemoryByNode(resource)
		return used != nil && used[i] != account.Used[resource]
	})
}
