package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// maxNamedDevices is how many devices of a kind a node shows by name. Network
// cards can have hundreds of virtual functions.
const maxNamedDevices = 12

// chartDevices is the devices of one kind on one node.
type chartDevices struct {
	title   string
	devices []chartDevice
	// omitted counts the PCI devices for which the row has no room.
	omitted int
}

// chartDevice has no mark if it cannot be granted.
type chartDevice struct {
	mark chartMark
	name string
}

func (d *chartDevices) named() bool { return len(d.devices) <= maxNamedDevices }

// deviceRow finds or adds a row on a node, which is -1 for none.
func (c *chart) deviceRow(nodes []*chartNode, node int, title string) *chartDevices {
	rows := &c.strays
	if i, ok := c.machine.NodeIndex(node); ok {
		rows = &nodes[i].devices
	} else if len(nodes) == 1 {
		rows = &nodes[0].devices
	}
	at := slices.IndexFunc(*rows, func(row chartDevices) bool { return row.title == title })
	if at < 0 {
		at, *rows = len(*rows), append(*rows, chartDevices{title: title})
	}
	return &(*rows)[at]
}

func (c *chart) addDevices(nodes []*chartNode) {
	for _, resource := range c.state.Resources() {
		for _, stock := range c.state.Devices(resource) {
			row := c.deviceRow(nodes, stock.Nodes.Min(), printable.Line(string(resource)))
			row.devices = append(row.devices, c.stockDevice(stock))
		}
	}
}

// addPCI shows the PCI devices that are not among those that can be granted.
func (c *chart) addPCI(nodes []*chartNode) {
	listed := map[topology.PCIAddress]bool{}
	for _, device := range c.state.AllDevices() {
		listed[device.PCI] = true
	}
	for _, device := range c.machine.PCI {
		kind, node := pciKind(device), -1
		if kind == "" || listed[device.Address] {
			continue
		}
		if device.Node != nil {
			node = *device.Node
		}
		if row := c.deviceRow(nodes, node, kind); len(row.devices) < maxNamedDevices {
			name := append(pciNames(device), string(device.Address))[0]
			row.devices = append(row.devices, chartDevice{name: printable.Line(name)})
		} else {
			row.omitted++
			row.devices[maxNamedDevices-1].name = fmt.Sprintf("+%d more", row.omitted+1)
		}
	}
}

func (c *chart) stockDevice(stock placement.Stock) chartDevice {
	device := chartDevice{freeMark, printable.Line(string(stock.ID))}
	if stock.Nodes.Len() > 1 {
		device.name += " (nodes " + stock.Nodes.String() + ")"
	}
	switch {
	case stock.Holder != "":
		if device.mark = c.byPod[stock.Holder]; stock.Unhealthy {
			device.name += " (unhealthy)"
		}
		return device
	case stock.Unhealthy:
		device.mark = unhealthyMark
	}
	c.explain(device.mark)
	return device
}

// pciKind names the classes of device that workloads want to be near, and is
// empty for the rest.
func pciKind(device topology.PCIDevice) string {
	switch class := device.Class; {
	case strings.HasPrefix(class, "02"), class == "0c06", len(device.Net)+len(device.RDMA) > 0:
		return "network"
	// The display controllers of Matrox and ASPEED only serve a server's console.
	case strings.HasPrefix(class, "03") && device.Vendor != "102b" && device.Vendor != "1a03":
		return "GPU"
	case strings.HasPrefix(class, "12"), class == "0b40":
		return "accelerator"
	case slices.Contains([]string{"0104", "0107", "0108", "0c04"}, class), len(device.Block) > 0:
		return "storage"
	}
	return ""
}

func pciNames(device topology.PCIDevice) []string {
	return slices.Concat(device.Net, device.RDMA, device.Block)
}
