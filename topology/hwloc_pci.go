package topology

import (
	"slices"
	"strings"
)

func (h *hwloc) readPCIDevice(e *element) {
	address, err := ParsePCIAddress(e.attribute("pci_busid"))
	if err != nil {
		h.failf("pci_busid: %w", err)
		return
	}
	// The attribute starts as in "0200 [8086:1521]".
	class, rest, _ := strings.Cut(e.attribute("pci_type"), " [")
	ids, _, _ := strings.Cut(rest, "]")
	vendor, model, _ := strings.Cut(ids, ":")
	if isBridgeClass(class) {
		return
	}
	device := PCIDevice{Address: address, Class: class, Vendor: vendor, Model: model}
	for i := range h.open[:len(h.open)-1] {
		// A host bridge has no address, and is not on the way from a root port.
		if bridge, ok := pciAddress(h.open[i].attribute("pci_busid")); ok {
			device.Bridges = append(device.Bridges, bridge)
		}
	}
	h.PCI, h.devicesNear = append(h.PCI, device), append(h.devicesNear, e.near)
}

// readDeviceName gives the last PCI device a name that the kernel offers it under.
func (h *hwloc) readDeviceName(e *element) {
	if len(h.PCI) == 0 {
		return
	}
	device := &h.PCI[len(h.PCI)-1]
	if !slices.ContainsFunc(h.open, func(above element) bool {
		address, _ := pciAddress(above.attribute("pci_busid"))
		return address == device.Address
	}) {
		return
	}
	kind := h.number(e, "osdev_type", -1)
	isBlock, isNet, isRDMA := kind == 0, kind == 2, kind == 3
	if strings.HasPrefix(h.version, "3") {
		// From version 3 on the type is a set of bits.
		const storage, network, openFabrics = 1 << 0, 1 << 4, 1 << 5
		kind = max(kind, 0)
		isBlock, isNet, isRDMA = kind&storage != 0, kind&network != 0, kind&openFabrics != 0
	}
	switch name := e.attribute("name"); {
	case isRDMA:
		device.RDMA = append(device.RDMA, name)
	case isNet:
		device.Net = append(device.Net, name)
	case isBlock:
		device.Block = append(device.Block, name)
	}
}
