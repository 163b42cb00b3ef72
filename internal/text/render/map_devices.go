package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// maxNamedDevices is how many devices a row shows by name. Network cards can have
// hundreds of virtual functions.
const maxNamedDevices = 24

// chartPlace is the devices on one node, or on none.
type chartPlace struct {
	switches []chartSwitch
	// devices has those that share no switch.
	devices []chartDevices
}

func (p *chartPlace) isEmpty() bool { return len(p.switches)+len(p.devices) == 0 }

// chartSwitch is the topmost PCIe switch above some devices, as berth/pcie understands one.
type chartSwitch struct {
	title   string
	devices []chartDevices
}

// chartDevices is a row of devices of one kind.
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

// spot is where a device is shown. Its switch may be empty, and its node -1.
type spot struct {
	node       int
	pcieSwitch topology.PCIAddress
}

type spottedDevice struct {
	chartDevice
	spot
	row string
	// port is the bridge that all functions of its card share.
	port topology.PCIAddress
}

func (c *chart) spotted(device chartDevice, row string, node int, function *topology.PCIDevice) spottedDevice {
	d := spottedDevice{chartDevice: device, spot: spot{node: node}, row: printable.Line(row)}
	if len(c.machine.Nodes) == 1 {
		d.node = c.machine.Nodes[0].ID
	}
	if function != nil && len(function.Bridges) > 1 {
		d.pcieSwitch, d.port = function.Bridges[1], function.Bridges[len(function.Bridges)-1]
	}
	return d
}

// listDevices returns those that can be granted, and then the other PCI devices that workloads want to be near.
func (c *chart) listDevices() (all []spottedDevice) {
	listed := map[topology.PCIAddress]bool{}
	for _, resource := range c.state.Resources() {
		byID := func(a, b placement.Stock) int { return compareNames(a.ID, b.ID) }
		for _, stock := range slices.SortedFunc(slices.Values(c.state.Devices(resource)), byID) {
			all = append(all, c.spotted(c.stockDevice(stock), string(resource), stock.Nodes.Min(), devices.FindPCI(c.machine, stock.PCI)))
			listed[stock.PCI] = true
		}
	}
	for _, kind := range []devices.Kind{devices.GPU, devices.Accelerator, devices.Network, devices.Storage} {
		for i := range c.machine.PCI {
			if function := &c.machine.PCI[i]; devices.KindOf(function) == kind && !listed[function.Address] {
				name := append(pciNames(*function), shortAddress(function.Address))[0]
				all = append(all, c.spotted(chartDevice{name: printable.Line(name)}, string(kind), *cmp.Or(function.Node, new(-1)), function))
			}
		}
	}
	return all
}

func shortAddress(address topology.PCIAddress) string {
	return strings.TrimPrefix(string(address), "0000:")
}

func (c *chart) addDevices(nodes []*chartNode) {
	// A switch with one card under it tells nothing.
	all, lastPort, shared := c.listDevices(), map[spot]topology.PCIAddress{}, map[spot]bool{}
	for _, d := range all {
		shared[d.spot] = shared[d.spot] || cmp.Or(lastPort[d.spot], d.port) != d.port
		lastPort[d.spot] = d.port
	}
	for i, d := range all {
		if !shared[d.spot] {
			all[i].pcieSwitch = ""
		}
	}
	slices.SortStableFunc(all, func(a, b spottedDevice) int { return cmp.Compare(a.pcieSwitch, b.pcieSwitch) })
	for _, d := range all {
		place := &c.strays
		if i, ok := c.machine.NodeIndex(d.node); ok {
			place = &nodes[i].chartPlace
		}
		rows := &place.devices
		if title := "switch " + shortAddress(d.pcieSwitch); d.pcieSwitch != "" {
			if last := len(place.switches) - 1; last < 0 || place.switches[last].title != title {
				place.switches = append(place.switches, chartSwitch{title: title})
			}
			rows = &place.switches[len(place.switches)-1].devices
		}
		if len(*rows) == 0 || (*rows)[len(*rows)-1].title != d.row {
			*rows = append(*rows, chartDevices{title: d.row})
		}
		(*rows)[len(*rows)-1].add(d.chartDevice)
	}
}

func (d *chartDevices) add(device chartDevice) {
	if device.mark != (chartMark{}) || len(d.devices) < maxNamedDevices {
		d.devices = append(d.devices, device)
		return
	}
	d.omitted++
	d.devices[maxNamedDevices-1].name = fmt.Sprintf("+%d more", d.omitted+1)
}

func (c *chart) stockDevice(stock placement.Stock) chartDevice {
	device := chartDevice{freeMark, printable.Line(string(stock.ID))}
	if function := devices.FindPCI(c.machine, stock.PCI); function != nil && string(stock.ID) == string(stock.PCI) {
		names := slices.Concat(function.RDMA, function.Net, function.Block)
		device.name = printable.Line(strings.Join(append([]string{shortAddress(stock.PCI)}, names[:min(len(names), 1)]...), " "))
	}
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

func pciNames(device topology.PCIDevice) []string {
	return slices.Concat(device.Net, device.RDMA, device.Block)
}
