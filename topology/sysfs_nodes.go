package topology

import (
	"fmt"
	"strconv"
	"strings"
)

func nodePath(id int, below string) string {
	return nodeFolder + "node" + strconv.Itoa(id) + "/" + below
}

func (s *sysfs) readNodes() {
	s.MemoryBytes = s.memTotal("proc/meminfo")
	for id := range s.numbered(nodeFolder, "node", MaxNodes).All() {
		cpus, ok := s.ids(nodePath(id, ""), "cpumap", "cpulist")
		if !ok {
			cpus = s.numbered(nodePath(id, ""), "cpu", MaxCPUs)
		}
		s.Nodes = append(s.Nodes, Node{
			ID:          id,
			CPUs:        cpus.Intersect(s.CPUs),
			MemoryBytes: s.memTotal(nodePath(id, "meminfo")),
			HugePages:   s.pools(nodePath(id, "hugepages/")),
			Distances:   s.distances(nodePath(id, "distance")),
		})
	}
	if len(s.Nodes) == 0 {
		s.hugePages = s.pools("sys/kernel/mm/hugepages/")
	}
	s.readMemoryKinds()
}

func (s *sysfs) memTotal(name string) *int64 {
	_, rest, found := strings.Cut(s.text(name), "MemTotal:")
	if !found {
		return nil
	}
	amount, _, _ := strings.Cut(rest, "kB")
	kib, err := strconv.ParseUint(strings.TrimSpace(amount), 10, 50)
	if err != nil {
		s.fail(name, fmt.Errorf("MemTotal: %.40q is not a number of kB", strings.TrimSpace(amount)))
	}
	return new(int64(kib) << 10)
}

func (s *sysfs) pools(folder string) []HugePages {
	var pools []HugePages
	for _, name := range s.list(folder) {
		kib, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, "hugepages-"), "kB"), 10, 40)
		if err != nil {
			continue
		}
		if count, ok := s.number(folder + name + "/nr_hugepages"); ok {
			pools = append(pools, HugePages{int64(kib) << 10, count})
		}
	}
	return pools
}

func (s *sysfs) distances(name string) []int {
	row, err := appendNumbers(nil, s.text(name), MaxNodes)
	if err != nil {
		s.fail(name, err)
	}
	return row
}

// appendNumbers reads numbers between spaces, until there are limit in all.
func appendNumbers(numbers []int, text string, limit int) ([]int, error) {
	for field := range strings.FieldsSeq(text) {
		number, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("%.40q is not a number", field)
		}
		if len(numbers) == limit {
			return nil, fmt.Errorf("it has more than the limit of %d numbers", limit)
		}
		numbers = append(numbers, number)
	}
	return numbers, nil
}

// readMemoryKinds names the memory of nodes without CPUs by the driver that
// added it, or else by the firmware's word that it is faster than ordinary memory.
func (s *sysfs) readMemoryKinds() {
	var cpuless []*Node
	for i := range s.Nodes {
		if s.Nodes[i].CPUs.IsZero() {
			cpuless = append(cpuless, &s.Nodes[i])
		}
	}
	if len(cpuless) == 0 {
		return
	}
	kinds := s.kindsByDriver()
	for _, node := range cpuless {
		node.MemoryKind = kinds[node.ID]
	}
	s.markHighBandwidth(func(i int) int64 { return s.bandwidth(s.Nodes[i].ID) })
}

func (s *sysfs) bandwidth(node int) int64 {
	if fromCPUs := s.numberHint(nodePath(node, "access1/initiators/read_bandwidth")); fromCPUs > 0 {
		return fromCPUs
	}
	return s.numberHint(nodePath(node, "access0/initiators/read_bandwidth"))
}

func (s *sysfs) kindsByDriver() map[int]MemoryKind {
	const daxFolder, gpuFolder = "sys/bus/dax/devices/", "proc/driver/nvidia/gpus/"
	kinds := map[int]MemoryKind{}
	for _, name := range s.list(daxFolder) {
		node, err := strconv.Atoi(s.hint(daxFolder + name + "/target_node"))
		switch parents := s.target(daxFolder + name); {
		case err != nil:
		case strings.Contains(parents, "/ACPI0017:") || strings.Contains(parents, "/decoder"):
			kinds[node] = CXL
		case strings.Contains(parents, "/ndbus"):
			kinds[node] = PMEM
		}
	}
	for _, name := range s.list(gpuFolder) {
		_, rest, _ := strings.Cut(s.hint(gpuFolder+name+"/numa_status"), "Node:")
		var node int
		if _, err := fmt.Sscan(rest, &node); err == nil {
			kinds[node] = GPU
		}
	}
	return kinds
}
