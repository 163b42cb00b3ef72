package topology

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
)

// savedMachine is a Machine in JSON. Its id lists stay text until their number
// has been checked, and so that an error can name their place.
type savedMachine struct {
	Machine
	CPUs      string      `json:"cpus"`
	Offline   string      `json:"offlineCPUs"`
	Isolated  string      `json:"isolatedCPUs"`
	Sockets   []string    `json:"sockets"`
	Cores     []string    `json:"cores"`
	L3        []string    `json:"l3"`
	CoreKinds []string    `json:"coreKinds"`
	Nodes     []savedNode `json:"numaNodes"`
}

type savedNode struct {
	Node
	CPUs string `json:"cpus"`
}

// parseSaved reads berth's own JSON. People edit it, so order does not matter;
// but groups that contradict each other are a slip, and are refused.
func parseSaved(text []byte) (*draft, error) {
	var saved savedMachine
	err := decodeStrictJSON(text, &saved)
	if err != nil {
		return nil, err
	}
	d := &draft{Machine: saved.Machine}
	for _, list := range []struct {
		name, text string
		into       *idset.Set
	}{{"cpus", saved.CPUs, &d.CPUs}, {"offlineCPUs", saved.Offline, &d.Offline}, {"isolatedCPUs", saved.Isolated, &d.Isolated}} {
		if *list.into, err = idset.Parse(list.text); err != nil {
			return nil, fmt.Errorf("%s: %w", list.name, err)
		}
	}
	switch {
	case d.CPUs.IsZero():
		return nil, fmt.Errorf(`cpus: want the online CPUs, such as "0-7"`)
	case d.CPUs.Overlaps(d.Offline):
		return nil, fmt.Errorf("offlineCPUs: CPUs %s are in cpus too", d.CPUs.Intersect(d.Offline))
	}
	if err := saved.readGroups(d); err != nil {
		return nil, err
	}
	if err := saved.readNodes(d); err != nil {
		return nil, err
	}
	return d, respellPCI(d.PCI)
}

func (s *savedMachine) readGroups(d *draft) error {
	for _, list := range []struct {
		name   string
		texts  []string
		ids    []int
		covers bool
		into   *[]idset.Set
	}{
		{"sockets", s.Sockets, s.SocketIDs, true, &d.Sockets},
		{"cores", s.Cores, nil, true, &d.Cores},
		{"l3", s.L3, s.L3IDs, false, &d.L3},
		{"coreKinds", s.CoreKinds, nil, true, &d.CoreKinds},
	} {
		if len(list.texts) > MaxCPUs {
			return fmt.Errorf("%s: more than the limit of %d groups", list.name, MaxCPUs)
		}
		if len(list.ids) > 0 && len(list.ids) != len(list.texts) {
			return fmt.Errorf("%s: %d groups, but %d ids for them", list.name, len(list.texts), len(list.ids))
		}
		var online []idset.Set
		for i, text := range list.texts {
			group, err := idset.Parse(text)
			if err != nil {
				return fmt.Errorf("%s[%d]: %w", list.name, i, err)
			}
			*list.into = append(*list.into, group)
			if group = group.Minus(d.Offline); !group.IsZero() {
				online = append(online, group)
			}
		}
		if _, err := d.indexGroups(online, list.covers && len(online) > 0, false); err != nil {
			return fmt.Errorf("%s: %w", list.name, err)
		}
	}
	return nil
}

func (s *savedMachine) readNodes(d *draft) error {
	if len(s.Nodes) > MaxNodes {
		return fmt.Errorf("numaNodes: more than the limit of %d nodes", MaxNodes)
	}
	for i, saved := range s.Nodes {
		node := saved.Node
		var err error
		if node.CPUs, err = idset.Parse(saved.CPUs); err != nil {
			return fmt.Errorf("numaNodes[%d].cpus: %w", i, err)
		}
		if strangers := node.CPUs.Minus(d.CPUs).Minus(d.Offline); !strangers.IsZero() {
			d.warnf("node %d lists CPUs %s, which the machine does not have; left them out", node.ID, strangers)
		}
		d.Nodes = append(d.Nodes, node)
	}
	sortDistancesByID(d.Nodes)
	return nil
}

// sortDistancesByID reorders rows that follow the order in which the nodes are
// listed. Such rows show by each node being nearest to itself.
func sortDistancesByID(nodes []Node) {
	order := make([]int, len(nodes))
	for i, node := range nodes {
		if len(node.Distances) != len(nodes) || node.Distances[i] != slices.Min(node.Distances) {
			return
		}
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(nodes[a].ID, nodes[b].ID) })
	for _, node := range nodes {
		listed := slices.Clone(node.Distances)
		for to, from := range order {
			node.Distances[to] = listed[from]
		}
	}
}

func respellPCI(devices []PCIDevice) error {
	for i := range devices {
		device := &devices[i]
		var err error
		if device.Address, err = ParsePCIAddress(string(device.Address)); err != nil {
			return fmt.Errorf("pci[%d].address: %w", i, err)
		}
		for j, bridge := range device.Bridges {
			if device.Bridges[j], err = ParsePCIAddress(string(bridge)); err != nil {
				return fmt.Errorf("pci[%d].bridges: %w", i, err)
			}
		}
	}
	return nil
}
