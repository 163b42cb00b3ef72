package devices

import (
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Kind is a class of PCI device that workloads want to be near.
type Kind string

// The kinds.
const (
	GPU         Kind = "GPU"
	Accelerator Kind = "accelerator"
	Network     Kind = "network"
	Storage     Kind = "storage"
)

// PCI vendors.
const (
	amazon   = "1d0f"
	amd      = "1002"
	broadcom = "14e4"
	google   = "1ae0"
	habana   = "1da3"
	intel    = "8086"
	mellanox = "15b3"
	nvidia   = "10de"
)

// usualName is the resource under which a vendor's device plugin offers a kind of device, or only some models.
type usualName struct {
	kind     Kind
	vendor   string
	models   []string
	resource placement.Resource
}

// The SR-IOV plugin's prefix is intel.com whoever made the card.
const virtualFunction = "intel.com/sriov_netdevice"

var usualNames = []usualName{
	{GPU, nvidia, nil, "nvidia.com/gpu"},
	{GPU, amd, nil, "amd.com/gpu"},
	{GPU, intel, nil, "gpu.intel.com/i915"},
	{Accelerator, habana, nil, "habana.ai/gaudi"},
	{Accelerator, amazon, []string{"7064", "7065", "7066", "7067", "7164", "7264", "7364"}, "aws.amazon.com/neuron"},
	{Accelerator, google, []string{"0027", "005e", "0062", "0063", "006f"}, "google.com/tpu"},
	{Network, amazon, []string{"efa0", "efa1", "efa2", "efa3"}, "vpc.amazonaws.com/efa"},
	{Network, intel, []string{"10ed", "1520", "154c", "1565", "15a8", "1889", "37cd"}, virtualFunction},
	{Network, mellanox, []string{"1014", "1016", "1018", "101a", "101c", "101e"}, virtualFunction},
	{Network, broadcom, []string{"16c1", "16dc", "1806"}, virtualFunction},
}

// KindOf is empty for a device of no such kind.
func KindOf(d *topology.PCIDevice) Kind {
	// Some accelerators have the class of any peripheral.
	for _, name := range usualNames {
		if name.vendor == d.Vendor && slices.Contains(name.models, d.Model) {
			return name.kind
		}
	}
	switch class := d.Class; {
	case strings.HasPrefix(class, "02"), class == "0c06", len(d.Net)+len(d.RDMA) > 0:
		return Network
	case class == "0302", strings.HasPrefix(class, "03") && !isConsole(d), class == "1200" && d.Vendor == amd:
		return GPU
	case strings.HasPrefix(class, "12"), class == "0b40":
		return Accelerator
	case slices.Contains([]string{"0104", "0107", "0108", "0c04"}, class), len(d.Block) > 0:
		return Storage
	}
	return ""
}

// isConsole tells the display of a server's management controller, or of a virtual
// machine, from a GPU. Many make those, and few make GPUs.
func isConsole(d *topology.PCIDevice) bool {
	const es1000, rageXL = "515e", "4752"
	return !slices.Contains([]string{nvidia, amd, intel}, d.Vendor) || d.Vendor == amd && (d.Model == es1000 || d.Model == rageXL)
}

// usualResource is empty for a device that is not granted unless the user names it.
func usualResource(d *topology.PCIDevice, kind Kind) placement.Resource {
	for _, name := range usualNames {
		if name.kind == kind && name.vendor == d.Vendor && (name.models == nil || slices.Contains(name.models, d.Model)) {
			return name.resource
		}
	}
	if kind == Network && (len(d.RDMA) > 0 || d.Class == "0207" || d.Class == "0c06") {
		return "rdma/hca"
	}
	return map[Kind]placement.Resource{GPU: "berth/gpu", Accelerator: "berth/accelerator", Network: "berth/nic"}[kind]
}

// Found returns a device for each of the machine's PCI functions, in their order, under its usual
// resource, if it has one. Ids are unique among a vendor's GPUs and among all else, and are those that
// programs take: a GPU's index in the order of the bus, or else a name from the kernel, or the address.
func Found(m *topology.Machine) []placement.Device {
	found := make([]placement.Device, len(m.PCI))
	indexes, uses := map[string]int{}, map[string]int{}
	for i := range m.PCI {
		uses[kernelName(&m.PCI[i])]++
	}
	for i := range m.PCI {
		function, d := &m.PCI[i], &found[i]
		kind, name := KindOf(function), kernelName(function)
		*d = placement.Device{Resource: usualResource(function, kind), ID: placement.DeviceID(function.Address), PCI: function.Address}
		if function.Node != nil {
			d.Nodes = idset.Of(*function.Node)
		}
		switch {
		case kind == GPU && isPartOfGPU(m, i):
			d.Resource = ""
		case kind == GPU:
			d.ID = placement.DeviceID(strconv.Itoa(indexes[function.Vendor]))
			indexes[function.Vendor]++
		case name != "" && uses[name] == 1:
			d.ID = placement.DeviceID(name)
		}
	}
	return found
}

func kernelName(d *topology.PCIDevice) string {
	return append(slices.Concat(d.RDMA, d.Net, d.Block), "")[0]
}

// isPartOfGPU reports whether the GPU at a position in Machine.PCI is a virtual function of an
// earlier one. It would pass for a card of its own, but cards that share a bus have only function 0.
func isPartOfGPU(m *topology.Machine, at int) bool {
	gpu := &m.PCI[at]
	bus := string(gpu.Address[:strings.LastIndexByte(string(gpu.Address), ':')+1])
	for i := at - 1; i >= 0 && len(gpu.Bridges) > 0 && strings.HasPrefix(string(m.PCI[i].Address), bus); i-- {
		other := &m.PCI[i]
		if KindOf(other) == GPU && other.Vendor == gpu.Vendor && (!isFirstFunction(gpu) || !isFirstFunction(other)) {
			return true
		}
	}
	return false
}

func isFirstFunction(d *topology.PCIDevice) bool { return strings.HasSuffix(string(d.Address), ".0") }
