package memuse

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// readPool goes by what is free, and not by the kernel's totals: the machine may have been read
// before a pool was shrunk, or while it had surplus pages, which go back to ordinary memory.
func (m *Meter) readPool(machine *topology.Machine, resource placement.Resource) (*pool, error) {
	p, pageBytes := &pool{resource: resource, taken: make([]int64, len(machine.Nodes))}, resource.PageBytes()
	pages, exists := fmt.Sprintf("hugepages/hugepages-%dkB/", pageBytes>>10), false
	for i := range machine.Nodes {
		node := &machine.Nodes[i]
		size := sizeOf(node, pageBytes)
		if size <= 0 {
			continue
		}
		exists = true
		var free int64
		var err error
		if pageBytes == 0 {
			free, err = parseAvailable(m.readOfNode(machine, node, "meminfo", "proc/"))
		} else {
			free, err = parseCount(m.readOfNode(machine, node, pages+"free_hugepages", "sys/kernel/mm/"))
			free *= pageBytes
		}
		if err != nil {
			return nil, fmt.Errorf("%s of node %d: %w", resource, node.ID, err)
		}
		p.taken[i] = max(size-free, 0)
	}
	if pageBytes == 0 || !exists {
		return p, nil
	}
	mapped, err := parseCount(os.ReadFile(filepath.Join(m.Root, "sys/kernel/mm", pages, "resv_hugepages")))
	p.mapped = mapped * pageBytes
	return p, err
}

// discountIdlePages takes off the free pages that each CPU keeps at hand, which MemFree leaves out.
// From Linux 6.7 they can be an eighth of a node. Only zoneinfo has them, and it is long.
func (m *Meter) discountIdlePages(machine *topology.Machine, memory *pool) {
	zoneinfo, _ := os.ReadFile(filepath.Join(m.Root, "proc/zoneinfo")) // Without it they count as in use.
	position, exists := 0, false
	for line := range strings.Lines(string(zoneinfo)) {
		if rest, isHead := strings.CutPrefix(line, "Node "); isHead {
			id, _, _ := strings.Cut(rest, ",")
			node, err := strconv.Atoi(id)
			position, exists = machine.NodeIndex(node)
			exists = exists && err == nil
		} else if count, isCount := strings.CutPrefix(strings.TrimSpace(line), "count:"); isCount && exists {
			pages, _ := strconv.ParseUint(strings.TrimSpace(count), 10, 32) // What is no number is no page.
			memory.taken[position] = max(memory.taken[position]-int64(pages)*int64(os.Getpagesize()), 0)
		}
	}
}

// sizeOf returns a node's bytes in hugepages of a size or, for 0, outside all hugepages.
func sizeOf(node *topology.Node, pageBytes int64) (bytes int64) {
	if pageBytes == 0 && node.MemoryBytes != nil {
		bytes = *node.MemoryBytes
	}
	for _, pages := range node.HugePages {
		switch pageBytes {
		case 0:
			bytes -= pages.PageBytes * pages.Count
		case pages.PageBytes:
			bytes = pages.PageBytes * pages.Count
		}
	}
	return bytes
}

// readOfNode reads a file in a node's folder. A kernel without NUMA has it elsewhere.
func (m *Meter) readOfNode(machine *topology.Machine, node *topology.Node, file, elsewhere string) ([]byte, error) {
	text, err := os.ReadFile(filepath.Join(m.Root, "sys/devices/system/node/node"+strconv.Itoa(node.ID), file))
	if errors.Is(err, fs.ErrNotExist) && len(machine.Nodes) == 1 {
		return os.ReadFile(filepath.Join(m.Root, elsewhere, file))
	}
	return text, err
}

func parseCount(text []byte, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

// parseAvailable adds up what is free and what the kernel can drop. FilePages would not do, as it
// has shared memory, tmpfs and locked pages. KReclaimable, from Linux 4.20, includes SReclaimable.
func parseAvailable(meminfo []byte, err error) (int64, error) {
	kib := func(name string) int64 {
		_, rest, found := strings.Cut(string(meminfo), name+":")
		digits, _, _ := strings.Cut(rest, "kB")
		number, fault := strconv.ParseInt(strings.TrimSpace(digits), 10, 54)
		if err == nil && fault != nil && (found || name == "MemFree") {
			err = fmt.Errorf("meminfo has no number of kB for %s", name)
		}
		return number
	}
	free := kib("MemFree") + kib("Active(file)") + kib("Inactive(file)") + max(kib("KReclaimable"), kib("SReclaimable"))
	return free << 10, err
}
