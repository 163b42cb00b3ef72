package render

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Machine describes the hardware: the map, the distances between nodes, and
// the PCI devices that workloads want to be near.
func Machine(w io.Writer, s *placement.State, t Terminal) error {
	p := newPage(t)
	c, m := newChart(s), s.Machine()
	newTextMap(p, c).write()
	p.writeDistances(m, c.empty)
	p.writePCI(m)
	_, err := io.WriteString(w, p.text.String())
	return err
}

// writeDistances leaves out the empty nodes, and cuts a wide table into strips that fit.
func (p *page) writeDistances(m *topology.Machine, empty idset.Set) {
	const title = "distances"
	var shown []int
	for i, node := range m.Nodes {
		if !empty.Has(node.ID) {
			shown = append(shown, i)
		}
	}
	if len(shown) == 1 || !slices.ContainsFunc(m.Nodes, func(n topology.Node) bool { return len(n.Distances) > 0 }) {
		return
	}
	widest := m.Nodes[len(m.Nodes)-1].ID
	for _, node := range m.Nodes {
		widest = slices.Max(append([]int{widest}, node.Distances...))
	}
	cell := len(strconv.Itoa(widest)) + 2
	head := len("  node 1023")
	perStrip := (p.Columns - head) / cell
	for strip := range slices.Chunk(shown, perStrip) {
		row := func(name span, value func(to int) int) {
			var cells strings.Builder
			for _, to := range strip {
				fmt.Fprintf(&cells, "%*d", cell, value(to))
			}
			p.line(name.paddedTo(head).then(span{text: cells.String()}))
		}
		p.line(span{})
		row(p.bold(title), func(to int) int { return m.Nodes[to].ID })
		for _, from := range shown {
			row(plainSpan("  node "+strconv.Itoa(m.Nodes[from].ID)), func(to int) int { return m.Distance(from, to) })
		}
	}
}

func (p *page) writePCI(m *topology.Machine) {
	near := slices.DeleteFunc(slices.Clone(m.PCI), func(d topology.PCIDevice) bool { return devices.KindOf(&d) == "" })
	if len(near) == 0 {
		return
	}
	const columns = "%-14s %-4s %-11s %-9s %-12s "
	p.line(span{})
	p.line(p.bold(fmt.Sprintf(columns+"names", "PCI device", "node", "kind", "id", "root port")))
	for _, device := range near {
		node, id, port := "-", "-", "-"
		if device.Node != nil {
			node = strconv.Itoa(*device.Node)
		}
		if device.Vendor != "" {
			id = shortened(printable.Line(device.Vendor+":"+device.Model), 9)
		}
		if len(device.Bridges) > 0 {
			port = string(device.Bridges[0])
		}
		var names []span
		for _, name := range pciNames(device) {
			names = append(names, plainSpan(printable.Line(name)))
		}
		p.flow(plainSpan(fmt.Sprintf(columns, "  "+device.Address, node, devices.KindOf(&device), id, port)), " ", names...)
	}
	if others := len(m.PCI) - len(near); others > 0 {
		p.line(plainSpan(fmt.Sprintf("  and %s of other kinds; -o json lists all", phrase.Count(others, "device"))))
	}
}
