package decide

import (
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Installed returns the CPUs, memory or hugepages of the node at a position in
// Machine.Nodes, reserved or not. As in the kubelet, memory includes hugepages.
func Installed(machine *topology.Machine, position int, r placement.Resource) int64 {
	node := &machine.Nodes[position]
	switch {
	case r == placement.CPU:
		return 1000 * int64(node.CPUs.Len())
	case r == placement.Memory && node.MemoryBytes != nil:
		return *node.MemoryBytes
	}
	for _, pages := range node.HugePages {
		if pages.PageBytes == r.PageBytes() {
			return pages.PageBytes * pages.Count
		}
	}
	return 0
}
