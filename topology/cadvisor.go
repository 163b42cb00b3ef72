package topology

import (
	"errors"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
)

// cadvisorMachine is the part of cAdvisor's MachineInfo that describes the layout.
type cadvisorMachine struct {
	MemoryCapacity int64          `json:"memory_capacity"`
	Topology       []cadvisorNode `json:"topology"`
}

type cadvisorNode struct {
	ID        int   `json:"node_id"`
	Memory    int64 `json:"memory"`
	HugePages []struct {
		PageKiB uint32 `json:"page_size"`
		Count   int64  `json:"num_pages"`
	} `json:"hugepages"`
	Cores     []cadvisorCore  `json:"cores"`
	Caches    []cadvisorCache `json:"caches"`
	Distances []int           `json:"distances"`
}

type cadvisorCore struct {
	Threads []int           `json:"thread_ids"`
	Socket  *int            `json:"socket_id"`
	Caches  []cadvisorCache `json:"caches"`
	Uncore  []cadvisorCache `json:"uncore_caches"`
}

type cadvisorCache struct {
	ID    int `json:"id"`
	Level int `json:"level"`
}

// cadvisorL3 identifies a cache. One that is listed on a node or a core has the
// id unseenL3, and is told from its like by that place.
type cadvisorL3 struct{ id, socket, node, core int }

func parseCadvisor(text []byte) (*draft, error) {
	var info cadvisorMachine
	if err := decodeJSON(text, &info); err != nil {
		return nil, err
	}
	if err := info.check(); err != nil {
		return nil, err
	}
	d := &draft{}
	if info.MemoryCapacity > 0 {
		d.MemoryBytes = &info.MemoryCapacity
	}
	// cAdvisor writes 0 for memory that it could not read.
	knowsMemory := slices.ContainsFunc(info.Topology, func(n cadvisorNode) bool { return n.Memory != 0 })
	var sockets grouper[int]
	var caches grouper[cadvisorL3]
	for _, listed := range info.Topology {
		node := Node{ID: listed.ID, Distances: listed.Distances}
		if knowsMemory {
			node.MemoryBytes = &listed.Memory
		}
		for _, pages := range listed.HugePages {
			node.HugePages = append(node.HugePages, HugePages{int64(pages.PageKiB) << 10, pages.Count})
		}
		for i, core := range listed.Cores {
			// Versions that have no socket_id list sockets as nodes.
			socket := listed.ID
			if core.Socket != nil {
				socket = *core.Socket
			}
			sockets.add(socket, core.Threads...)
			if cache, ok := listed.l3Of(i, socket); ok {
				caches.add(cache, core.Threads...)
			}
			threads := idset.Of(core.Threads...)
			d.Cores, node.CPUs = append(d.Cores, threads), node.CPUs.Union(threads)
		}
		d.Nodes, d.CPUs = append(d.Nodes, node), d.CPUs.Union(node.CPUs)
	}
	d.Sockets, d.SocketIDs, d.L3 = sockets.sets(), sockets.keys, caches.sets()
	for _, cache := range caches.keys {
		d.L3IDs = append(d.L3IDs, cache.id)
	}
	sortDistancesByID(d.Nodes)
	d.warnOfNoDistances()
	return d, nil
}

func (m *cadvisorMachine) check() error {
	if len(m.Topology) == 0 {
		return errors.New("topology: cAdvisor lists no node")
	}
	cores := 0
	for i, node := range m.Topology {
		if cores += len(node.Cores); cores > MaxCPUs || i >= MaxNodes {
			return fmt.Errorf("topology: more than the limit of %d cores or %d nodes", MaxCPUs, MaxNodes)
		}
		for j, core := range node.Cores {
			for _, cpu := range core.Threads {
				if cpu < 0 || cpu >= MaxCPUs {
					return fmt.Errorf("topology[%d].cores[%d].thread_ids: CPU %d is outside the limit of 0-%d", i, j, cpu, MaxCPUs-1)
				}
			}
		}
	}
	return nil
}

func (n *cadvisorNode) l3Of(core, socket int) (cadvisorL3, bool) {
	isL3 := func(c cadvisorCache) bool { return c.Level == 3 }
	uncore := n.Cores[core].Uncore
	switch at := slices.IndexFunc(uncore, isL3); {
	case at >= 0:
		return cadvisorL3{id: uncore[at].ID, socket: socket}, true
	case slices.ContainsFunc(n.Cores[core].Caches, isL3):
		return cadvisorL3{id: unseenL3, node: n.ID, core: core}, true
	}
	return cadvisorL3{id: unseenL3, node: n.ID, core: -1}, slices.ContainsFunc(n.Caches, isL3)
}
