package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/pci"
	"github.com/berth/berth/internal/text/suggest"
)

// maxDescribed bounds each of gpus, nics and switches.
const maxDescribed = 1024

var pciKeys = []string{"gpus", "nics", "switches", "gpu-vendor"}

// setPCI gives an imagined machine its GPUs and RDMA NICs.
func (d *draft) setPCI(settings map[string]string) error {
	vendor := cmp.Or(settings["gpu-vendor"], "nvidia")
	if err := suggest.OneOf("GPU vendor", vendor, "nvidia", "amd", "intel"); err != nil {
		return err
	}
	// Each kind goes to the nodes that have the one before it.
	var counts [3][]int
	beside := make([]int, len(d.Nodes))
	for kind, key := range pciKeys[:len(counts)] {
		var err error
		if counts[kind], err = countByNode(settings[key], beside); err != nil {
			return fmt.Errorf("%s=%.40s: %w", key, settings[key], err)
		}
		for node, count := range counts[kind] {
			beside[node] += count
		}
	}
	tree := &imaginedTree{}
	for node := range d.Nodes {
		gpus, nics, switches := counts[0][node], counts[1][node], counts[2][node]
		if switches > max(gpus, nics) {
			return fmt.Errorf("node %d would have %d switches for %d GPUs and %d NICs, so that one is empty", node, switches, gpus, nics)
		}
		for i := range max(switches, 1) {
			share := func(count int) int { return (count + max(switches, 1) - 1 - i) / max(switches, 1) }
			tree.add(node, switches > 0, slices.Concat(
				slices.Repeat([]PCIDevice{{Class: "0302", Vendor: pci.Vendors[vendor]}}, share(gpus)),
				slices.Repeat([]PCIDevice{{Class: "0207", Vendor: pci.Mellanox}}, share(nics))))
		}
	}
	d.PCI = tree.devices
	return nil
}

// countByNode reads "a:b:c", a count for each node, or one total. That is spread evenly
// over the nodes that have something beside it, or over all if none has.
func countByNode(value string, beside []int) ([]int, error) {
	var given, sharers []int
	total := 0
	for part := range strings.SplitSeq(value, ":") {
		count, err := strconv.ParseUint(part, 10, 16)
		if total += int(count); value != "" && err != nil || total > maxDescribed {
			return nil, fmt.Errorf("want a total, or a count for each node joined by colons, up to the limit of %d", maxDescribed)
		}
		given = append(given, int(count))
	}
	if len(given) == len(beside) {
		return given, nil
	}
	if len(given) > 1 {
		return nil, fmt.Errorf("%d counts for %d nodes", len(given), len(beside))
	}
	for node, most := 0, slices.Max(beside); node < len(beside); node++ {
		if beside[node] > 0 || most == 0 {
			sharers = append(sharers, node)
		}
	}
	counts := make([]int, len(beside))
	for i := range total {
		counts[sharers[i*len(sharers)/total]]++
	}
	return counts, nil
}

// imaginedTree numbers buses and NICs in the order in which they are added.
type imaginedTree struct {
	devices     []PCIDevice
	buses, nics int
}

func (t *imaginedTree) nextAddress() PCIAddress {
	t.buses++
	return PCIAddress(fmt.Sprintf("%04x:%02x:00.0", t.buses>>8, t.buses&0xff))
}

// add puts devices under one switch, or else each under a root port of its own.
func (t *imaginedTree) add(node int, underSwitch bool, devices []PCIDevice) {
	var above []PCIAddress
	if underSwitch {
		above = []PCIAddress{t.nextAddress(), t.nextAddress()}
	}
	for _, device := range devices {
		device.Node, device.Bridges = &node, append(slices.Clone(above), t.nextAddress())
		if device.Address = t.nextAddress(); device.Class == "0207" {
			device.RDMA = []string{fmt.Sprint("mlx5_", t.nics)}
			t.nics++
		}
		t.devices = append(t.devices, device)
	}
}
