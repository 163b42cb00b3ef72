// Package topology describes the hardware of one machine, and reads that
// description from sysfs and from the forms in which people save it.
package topology

import (
	"slices"

	"github.com/berth/berth/idset"
)

// The largest machine that berth handles. CPU and node ids lie below these too.
const (
	MaxCPUs  = idset.Limit
	MaxNodes = 1024
)

// Machine is an inert description of the hardware. Do not change one after
// handing it to another package.
//
// Every group holds online CPUs only, and each list of groups is sorted by
// lowest CPU. Sockets, Cores and the nodes' CPUs each partition CPUs, and a
// core lies within one socket and one node.
type Machine struct {
	CPUs    idset.Set `json:"cpus"`
	Offline idset.Set `json:"offlineCPUs,omitzero"`
	// Isolated is what the isolcpus boot parameter keeps from the scheduler.
	Isolated idset.Set   `json:"isolatedCPUs,omitzero"`
	Sockets  []idset.Set `json:"sockets"`
	Cores    []idset.Set `json:"cores"`
	// L3 need not cover every CPU, and one cache can span nodes.
	L3 []idset.Set `json:"l3"`
	// CoreKinds partitions CPUs by speed, fastest first. It is empty when all
	// cores are alike.
	CoreKinds []idset.Set `json:"coreKinds,omitempty"`
	// Nodes is sorted by id and never empty.
	Nodes []Node `json:"numaNodes"`

	// MemoryBytes is the kernel's total, hugepages included. It can differ from
	// the sum over the nodes, and is nil where the source does not give it.
	MemoryBytes *int64 `json:"memoryBytes,omitempty"`

	// SocketIDs gives the kernel's id of each socket, by which the kubelet breaks
	// ties. When it is empty a socket's id is its index.
	SocketIDs []int `json:"socketIds,omitempty"`
	// L3IDs gives the id under which the kubelet knows each L3 cache, or -1 for
	// one that cAdvisor lists on a node and the kubelet therefore does not see.
	// When it is empty a cache's id is its index.
	L3IDs []int `json:"l3Ids,omitempty"`

	// PCI is sorted by address.
	PCI []PCIDevice `json:"pci,omitempty"`
}

// Node is a NUMA node.
type Node struct {
	ID   int       `json:"id"`
	CPUs idset.Set `json:"cpus"`
	// MemoryBytes includes hugepages. It is nil when unknown, which is not zero.
	MemoryBytes *int64 `json:"memoryBytes,omitempty"`
	// MemoryKind is empty where the source does not tell; see Node.Kind.
	MemoryKind MemoryKind `json:"memoryKind,omitempty"`
	// HugePages is sorted by page size, and lists sizes with no pages too.
	HugePages []HugePages `json:"hugepages,omitempty"`
	// Distances has one entry for each of Machine.Nodes, in that order, or is
	// empty when unknown.
	Distances []int `json:"distances,omitempty"`
}

// HugePages is a node's pool of pages of one size.
type HugePages struct {
	PageBytes int64 `json:"pageBytes"`
	Count     int64 `json:"count"`
}

// MemoryKind is the technology of a node's memory.
type MemoryKind string

// The kinds of memory.
const (
	DRAM MemoryKind = "dram"
	HBM  MemoryKind = "hbm"
	PMEM MemoryKind = "pmem"
	CXL  MemoryKind = "cxl"
	GPU  MemoryKind = "gpu"
	// CPULess is the memory of a node without CPUs, of which no more is known.
	// Asked for, it stands for any node without CPUs.
	CPULess MemoryKind = "cpuless"
)

// MemoryKinds lists the valid kinds.
func MemoryKinds() []MemoryKind { return []MemoryKind{DRAM, HBM, PMEM, CXL, GPU, CPULess} }

// Kind returns the node's kind of memory, stated or implied.
func (n *Node) Kind() MemoryKind {
	switch {
	case n.MemoryKind != "":
		return n.MemoryKind
	case n.CPUs.IsZero():
		return CPULess
	}
	return DRAM
}

// HasMemory reports whether the node has memory or, for all we know, may have.
func (n *Node) HasMemory() bool { return n.MemoryBytes == nil || *n.MemoryBytes > 0 }

// NodeIndex returns the position in Nodes of the node with this id.
func (m *Machine) NodeIndex(id int) (int, bool) {
	if id >= 0 && id < len(m.Nodes) && m.Nodes[id].ID == id {
		return id, true
	}
	return slices.BinarySearchFunc(m.Nodes, id, func(n Node, id int) int { return n.ID - id })
}

// NodesOf returns the ids of the nodes that have any of the CPUs.
func (m *Machine) NodesOf(cpus idset.Set) idset.Set {
	var ids []int
	for i := range m.Nodes {
		if m.Nodes[i].CPUs.Overlaps(cpus) {
			ids = append(ids, m.Nodes[i].ID)
		}
	}
	return idset.Of(ids...)
}

// Distance returns the distance between two positions in Nodes. Where none is
// known it follows the kernel's defaults: 10 within a node and 20 between nodes.
func (m *Machine) Distance(from, to int) int {
	switch {
	case len(m.Nodes[from].Distances) > 0:
		return m.Nodes[from].Distances[to]
	case from == to:
		return 10
	}
	return 20
}
