package topology

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	pciFolder = "sys/bus/pci/devices/"
	// maxBridges is far above the depth of any real tree of PCIe switches.
	maxBridges = 32
)

func (s *sysfs) readPCI() {
	defer s.makeNamesText()
	names := s.list(pciFolder)
	for _, name := range names {
		s.readPCIDevice(pciFolder+name, path.Dir(s.target(pciFolder+name)))
	}
	if len(names) == 0 {
		for _, name := range s.list("sys/devices/") {
			if strings.HasPrefix(name, "pci") {
				s.walkPCI("sys/devices/"+name, 0)
			}
		}
	}
	devices := map[PCIAddress]*PCIDevice{}
	for i := range s.PCI {
		devices[s.PCI[i].Address] = &s.PCI[i]
	}
	s.readNames("sys/class/net/", devices, func(d *PCIDevice, name string) { d.Net = append(d.Net, name) })
	s.readNames("sys/class/infiniband/", devices, func(d *PCIDevice, name string) { d.RDMA = append(d.RDMA, name) })
	for _, folder := range []string{"sys/block/", "sys/class/block/"} {
		s.readNames(folder, devices, func(d *PCIDevice, name string) { d.Block = append(d.Block, name) })
	}
}

// walkPCI finds devices in a snapshot that lacks the kernel's list of them.
func (s *sysfs) walkPCI(folder string, depth int) {
	for _, name := range s.list(folder) {
		if _, ok := pciAddress(name); ok && depth <= maxBridges && s.target(folder+"/"+name) == "" {
			s.readPCIDevice(folder+"/"+name, folder)
			s.walkPCI(folder+"/"+name, depth+1)
		}
	}
}

// readPCIDevice reads the device in a folder; parents is its path in the device tree.
func (s *sysfs) readPCIDevice(folder, parents string) {
	address, ok := pciAddress(path.Base(folder))
	if !ok || len(s.PCI) > maxPCIDevices {
		return
	}
	hex := func(file string) string {
		digits := strings.TrimPrefix(s.hint(folder+"/"+file), "0x")
		if strings.Trim(digits, "0123456789abcdefABCDEF") != "" {
			return "" // These only describe a device, so one that is garbled is unknown.
		}
		return digits[:min(len(digits), 4)]
	}
	device := PCIDevice{Address: address, Class: hex("class"), Bridges: addressesIn(parents)}
	if isBridgeClass(device.Class) {
		return
	}
	device.Vendor, device.Model, device.Node = hex("vendor"), hex("device"), s.pciNode(folder+"/")
	switch {
	case device.Class == "0108":
		device.Block = s.namespaces(folder + "/nvme/")
	case strings.HasPrefix(device.Class, "02"), device.Class == "0c06":
		device.Net, device.RDMA = s.list(folder+"/net"), s.list(folder+"/infiniband")
	}
	s.PCI = append(s.PCI, device)
}

func (s *sysfs) pciNode(folder string) *int {
	if id, err := strconv.Atoi(s.hint(folder + "numa_node")); err == nil {
		if id < 0 {
			return nil
		}
		return &id
	}
	near, _ := s.ids(folder, "local_cpus", "local_cpulist")
	return s.onlyNodeOf(near)
}

// namespaces finds the disks of an NVMe controller. With multipathing the disk
// nvme0n1 is virtual, and the controller has only its path nvme0c0n1.
func (s *sysfs) namespaces(folder string) []string {
	var disks []string
	for _, controller := range s.list(folder) {
		for _, name := range s.list(folder + controller) {
			numbers, isNVMe := strings.CutPrefix(name, "nvme")
			if subsystem, namespace, ok := strings.Cut(numbers, "n"); ok && isNVMe {
				subsystem, _, _ = strings.Cut(subsystem, "c")
				disks = append(disks, "nvme"+subsystem+"n"+namespace)
			}
		}
	}
	return disks
}

// readNames follows the links of a class of device up to their PCI functions,
// which may be several levels up, as with virtio and SCSI.
func (s *sysfs) readNames(folder string, devices map[PCIAddress]*PCIDevice, add func(*PCIDevice, string)) {
	names := s.list(folder)
	for _, name := range names {
		target := s.target(folder + name)
		_, isPartition := slices.BinarySearch(names, path.Base(path.Dir(target)))
		isNVMePath := strings.HasPrefix(name, "nvme") && strings.Contains(name, "c")
		if addresses := addressesIn(target); len(addresses) > 0 && !isPartition && !isNVMePath {
			if device := devices[addresses[len(addresses)-1]]; device != nil {
				add(device, name)
			}
		}
	}
}

func addressesIn(devicePath string) []PCIAddress {
	var addresses []PCIAddress
	for element := range strings.SplitSeq(devicePath, "/") {
		// USB ports such as 1:1.0 would pass for short addresses.
		if address, ok := pciAddress(element); ok && string(address) == element {
			addresses = append(addresses, address)
		}
	}
	return slices.Clip(addresses)
}

// makeNamesText replaces the stray bytes that a name may have, as saving it would.
func (s *sysfs) makeNamesText() {
	for _, device := range s.PCI {
		for _, names := range [][]string{device.Net, device.RDMA, device.Block} {
			for i, name := range names {
				names[i] = strings.ToValidUTF8(name, "\uFFFD")
			}
		}
	}
}
