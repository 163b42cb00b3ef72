package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
)

const maxPCIDevices = 65536

var errTooManyPCIDevices = fmt.Errorf("it lists more than the limit of %d PCI devices", maxPCIDevices)

// ParsePCIAddress reads an address in either case, with or without its domain,
// and returns the kernel's spelling.
func ParsePCIAddress(text string) (PCIAddress, error) {
	address, ok := pciAddress(text)
	if !ok {
		return "", fmt.Errorf("%.40q is not a PCI address such as 0000:3b:00.0", text)
	}
	return address, nil
}

func pciAddress(text string) (PCIAddress, bool) {
	slot, function, _ := strings.Cut(text, ".")
	parts := strings.SplitN(slot, ":", 4)
	if len(parts) == 2 {
		parts = []string{"0", parts[0], parts[1]}
	}
	if len(parts) != 3 {
		return "", false
	}
	var values [4]uint64
	for i, part := range append(parts, function) {
		var err error
		if values[i], err = strconv.ParseUint(part, 16, [...]int{32, 8, 5, 3}[i]); err != nil {
			return "", false
		}
	}
	return PCIAddress(fmt.Sprintf("%04x:%02x:%02x.%x", values[0], values[1], values[2], values[3])), true
}

func isBridgeClass(class string) bool { return strings.HasPrefix(class, "06") }

func (d *draft) repairPCI() error {
	if len(d.PCI) > maxPCIDevices {
		return errTooManyPCIDevices
	}
	slices.SortFunc(d.PCI, func(a, b PCIDevice) int { return cmp.Compare(a.Address, b.Address) })
	lost := 0
	for i := range d.PCI {
		device := &d.PCI[i]
		if i > 0 && device.Address == d.PCI[i-1].Address {
			return fmt.Errorf("PCI device %s is listed twice", device.Address)
		}
		if device.Node != nil {
			if _, ok := d.NodeIndex(*device.Node); !ok {
				device.Node = nil
				lost++
			}
		}
		for _, names := range []*[]string{&device.Net, &device.RDMA, &device.Block} {
			slices.Sort(*names)
			*names = slices.Compact(*names)
		}
	}
	if lost > 0 {
		d.warnf("%d of the PCI devices name a node that does not exist; assumed that they are near none", lost)
	}
	return nil
}

// onlyNodeOf returns the node of a device that is near these CPUs, if they are all in one.
func (d *draft) onlyNodeOf(cpus idset.Set) *int {
	if nodes := d.NodesOf(cpus); nodes.Len() == 1 {
		return new(nodes.Min())
	}
	return nil
}
