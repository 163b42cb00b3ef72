package topology

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
)

// maxNodeBytes (1 PiB) keeps sums over all nodes inside an int64.
const maxNodeBytes = 1 << 50

// maxDistance is far above the 255 that firmware can state.
const maxDistance = 1 << 20

// Validate checks all that the documentation of Machine and Node promises.
func (m *Machine) Validate() error {
	switch {
	case m.CPUs.IsZero():
		return errors.New("cpus: the machine has no online CPU")
	case m.CPUs.Max() >= MaxCPUs:
		return fmt.Errorf("cpus: CPU %d is above the limit of %d", m.CPUs.Max(), MaxCPUs-1)
	case m.CPUs.Overlaps(m.Offline):
		return fmt.Errorf("offlineCPUs: CPUs %s are online too", m.CPUs.Intersect(m.Offline))
	case len(m.SocketIDs) != 0 && len(m.SocketIDs) != len(m.Sockets):
		return fmt.Errorf("socketIds: %d ids for %d sockets", len(m.SocketIDs), len(m.Sockets))
	case len(m.L3IDs) != 0 && len(m.L3IDs) != len(m.L3):
		return fmt.Errorf("l3Ids: %d ids for %d caches", len(m.L3IDs), len(m.L3))
	case m.MemoryBytes != nil && (*m.MemoryBytes < 0 || *m.MemoryBytes > maxNodeBytes*MaxNodes):
		return fmt.Errorf("memoryBytes: %d is out of range", *m.MemoryBytes)
	}
	if err := m.validateNodes(); err != nil {
		return err
	}
	return m.validateGroups()
}

func (m *Machine) validateGroups() error {
	nodeCPUs := slices.DeleteFunc(m.nodeCPUs(), idset.Set.IsZero)
	for _, list := range []struct {
		name                         string
		groups                       []idset.Set
		covers, sorted, keepsToCores bool
	}{
		{"cores", m.Cores, true, true, false},
		{"sockets", m.Sockets, true, true, true},
		{"numaNodes", nodeCPUs, true, false, true},
		{"l3", m.L3, false, true, false},
		{"coreKinds", m.CoreKinds, len(m.CoreKinds) > 0, false, false},
	} {
		groupOf, err := m.indexGroups(list.groups, list.covers, list.sorted)
		if err == nil && list.keepsToCores {
			err = m.checkCoresWithin(groupOf)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", list.name, err)
		}
	}
	return nil
}

// indexGroups returns, by CPU, one more than the index of its group.
func (m *Machine) indexGroups(groups []idset.Set, covers, sorted bool) ([]int, error) {
	groupOf := make([]int, m.CPUs.Max()+1)
	for i, group := range groups {
		switch {
		case group.IsZero():
			return nil, fmt.Errorf("group %d is empty", i)
		case !group.SubsetOf(m.CPUs):
			return nil, fmt.Errorf("CPUs %s are not online", group.Minus(m.CPUs))
		case sorted && i > 0 && group.Min() < groups[i-1].Min():
			return nil, fmt.Errorf("%s must come before %s", group, groups[i-1])
		}
		for cpu := range group.All() {
			if groupOf[cpu] != 0 {
				return nil, fmt.Errorf("CPU %d is listed twice", cpu)
			}
			groupOf[cpu] = i + 1
		}
	}
	for cpu := range m.CPUs.All() {
		if covers && groupOf[cpu] == 0 {
			return nil, fmt.Errorf("CPU %d is missing", cpu)
		}
	}
	return groupOf, nil
}

func (m *Machine) checkCoresWithin(groupOf []int) error {
	for _, core := range m.Cores {
		first := groupOf[core.Min()]
		for cpu := range core.All() {
			if groupOf[cpu] != first {
				return fmt.Errorf("the core with CPUs %s is split", core)
			}
		}
	}
	return nil
}

func (m *Machine) validateNodes() error {
	previous := -1
	for i := range m.Nodes {
		node := &m.Nodes[i]
		switch {
		case node.ID < 0 || node.ID >= MaxNodes:
			return fmt.Errorf("numaNodes: node id %d is outside 0-%d", node.ID, MaxNodes-1)
		case node.ID <= previous:
			return fmt.Errorf("numaNodes: node %d is repeated or out of order", node.ID)
		}
		if err := node.validate(len(m.Nodes)); err != nil {
			return fmt.Errorf("numaNodes: node %d: %w", node.ID, err)
		}
		previous = node.ID
	}
	return nil
}

func (n *Node) validate(nodeCount int) error {
	if n.MemoryBytes != nil && (*n.MemoryBytes < 0 || *n.MemoryBytes > maxNodeBytes) {
		return fmt.Errorf("memoryBytes %d is outside 0 to 1 PiB", *n.MemoryBytes)
	}
	if len(n.Distances) != 0 && len(n.Distances) != nodeCount {
		return fmt.Errorf("%d distances for %d nodes", len(n.Distances), nodeCount)
	}
	for _, distance := range n.Distances {
		if distance < 0 || distance > maxDistance {
			return fmt.Errorf("distance %d is out of range", distance)
		}
	}
	var previous, total int64
	for _, pages := range n.HugePages {
		if pages.PageBytes <= previous {
			return fmt.Errorf("hugepages: page size %d is not positive, repeated or out of order", pages.PageBytes)
		}
		if pages.Count < 0 || pages.Count > (maxNodeBytes-total)/pages.PageBytes {
			return fmt.Errorf("hugepages: %d pages of %d bytes is out of range", pages.Count, pages.PageBytes)
		}
		previous, total = pages.PageBytes, total+pages.Count*pages.PageBytes
	}
	return suggest.OneOf("memory kind", n.Kind(), MemoryKinds()...)
}
