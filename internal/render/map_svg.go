package render

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Sizes in pixels. A picture is as wide as a page shows it without scaling much.
const (
	pictureWidth  = 1000
	pictureMargin = 16
	panelPadding  = 10
	panelGap      = 10
	blockPadding  = 6
	cellWidth     = 23
	cellHeight    = 24
	cellGap       = 2
	rowHeight     = 18
)

const (
	darkInk    = "#0f172a"
	softInk    = "#526077"
	faintLine  = "#cbd5e1"
	socketFill = "#e8edf4"
	blockFill  = "#f1f5f9"
)

var (
	titlePen = pen{size: 14, colour: darkInk, bold: true}
	namePen  = pen{size: 12, colour: darkInk, bold: true}
	notePen  = pen{size: 11, colour: softInk}
)

// MapSVG draws what Map does as a picture, which refers to nothing outside itself.
func MapSVG(w io.Writer, s *placement.State) error {
	c := newChart(s, true)
	const width = pictureWidth - 2*pictureMargin
	headline := figure{width: width, height: 16}
	headline.write(0, 13, titlePen, c.headline)
	parts := []figure{headline, c.drawSockets(width)}
	if len(c.strays) > 0 {
		parts = append(parts, panel(width, "#fff", "on no node", "", stacked(blockPadding, drawDevices(c.strays, width-2*panelPadding)...)))
	}
	content := stacked(panelGap+4, append(parts, drawLegend(slices.Concat(c.holders, c.others), width))...)
	var picture figure
	picture.tip(c.headline)
	height := content.height + 2*pictureMargin
	picture.box(0, pictureWidth, height, 10, "#fff", "none")
	picture.put(pictureMargin, pictureMargin, content)
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%.0f" viewBox="0 0 %[1]d %.0[2]f" `+
		`font-family="Menlo, 'DejaVu Sans Mono', Consolas, monospace">`+"\n%s</svg>\n", pictureWidth, height, picture.svg)
	return err
}

// panel frames a figure, under a title and a note.
func panel(width float64, fill, title, note string, content figure) figure {
	const heading = 28
	f := figure{width: width, height: heading + content.height + panelPadding}
	f.box(0, width, f.height, 8, fill, faintLine)
	title = namePen.fit(title, width-2*panelPadding)
	f.write(panelPadding, 19, namePen, title)
	if note != "" {
		f.write(width-panelPadding, 19, notePen.anchored("end"), notePen.fit(note, width-3*panelPadding-namePen.measure(title)))
	}
	f.put(panelPadding, heading, content)
	return f
}

// drawSockets uses two columns: of sockets where there are several, else of nodes.
func (c *chart) drawSockets(width float64) figure {
	half := func(width float64) float64 { return (width - panelGap) / 2 }
	withCPUs := 0
	for _, socket := range c.sockets {
		if !socket.nodes[0].cpus.IsZero() {
			withCPUs++
		}
	}
	var sockets []figure
	for i, socket := range c.sockets {
		outer, inner := width, width-2*panelPadding
		nodeWidth := inner
		if withCPUs > 1 && i < withCPUs {
			outer, inner = half(width), half(width)-2*panelPadding
			nodeWidth = inner
		} else if len(socket.nodes) > 1 {
			nodeWidth = half(inner)
		}
		var nodes []figure
		for _, node := range socket.nodes {
			nodes = append(nodes, c.drawNode(node, nodeWidth))
		}
		sockets = append(sockets, panel(outer, socketFill, socket.title, "", flowed(inner, panelGap, nodes)))
	}
	return flowed(width, panelGap, sockets)
}

func (c *chart) drawNode(node *chartNode, width float64) figure {
	inner := width - 2*panelPadding
	var blocks, rows []figure
	for _, block := range node.blocks {
		blocks = append(blocks, c.drawBlock(block, inner))
	}
	if len(blocks) > 0 {
		rows = append(rows, flowed(inner, blockPadding, blocks))
	}
	for _, bar := range node.bars {
		rows = append(rows, drawBar(bar, inner))
	}
	return panel(width, "#fff", node.title, node.note, stacked(blockPadding, append(rows, drawDevices(node.devices, inner)...)...))
}

// drawBlock wraps cores into rows of equal length.
func (c *chart) drawBlock(block chartBlock, width float64) figure {
	var cores []figure
	for _, core := range block.cores {
		cores = append(cores, c.drawCore(core))
	}
	const pitch, heading = cellWidth + cellGap, 20
	most := int((width - 2*blockPadding + cellGap) / pitch)
	rows := (len(cores) + most - 1) / most
	grid := flowed(float64((len(cores)+rows-1)/rows*pitch), cellGap, cores)
	f := figure{width: max(grid.width, notePen.measure(block.title)) + 2*blockPadding, height: heading + grid.height + blockPadding}
	f.box(0, f.width, f.height, 5, blockFill, "none")
	f.write(blockPadding, 14, notePen, block.title)
	f.put(blockPadding, heading, grid)
	return f
}

// drawCore stacks the threads, which touch, while cores stand apart.
func (c *chart) drawCore(core idset.Set) figure {
	var cells []figure
	for cpu := range core.All() {
		mark := c.byCPU[cpu]
		cell := swatch(mark, cellWidth, cellHeight, fmt.Sprintf("CPU %d: %s", cpu, mark.name))
		number := pen{size: 9, colour: mark.colour.ink, anchor: "middle"}
		if mark == freeMark {
			cell.write(cellWidth/2.0, 15.5, number, strconv.Itoa(cpu))
		} else {
			cell.write(cellWidth/2.0, 11, symbolPen(mark), mark.symbol)
			cell.write(cellWidth/2.0, 21, number, strconv.Itoa(cpu))
		}
		cells = append(cells, cell)
	}
	f := stacked(0, cells...)
	f.height += cellGap
	return f
}

func symbolPen(mark chartMark) pen {
	return pen{size: 10, colour: mark.colour.ink, bold: true, anchor: "middle"}
}

func swatch(mark chartMark, width, height float64, tip string) figure {
	f, outline := figure{width: width, height: height}, faintLine
	if mark.colour.index256 != 0 {
		outline = "#fff"
	}
	f.tip(tip)
	f.box(0, width, height, 3, mark.colour.fill, outline)
	return f
}

// labelledSwatch has the mark's symbol in it, if that fits and tells anything.
func labelledSwatch(mark chartMark, width float64, tip string) figure {
	f := swatch(mark, width, rowHeight, tip)
	if p := symbolPen(mark); mark != freeMark && p.measure(mark.symbol)+2 <= width {
		f.write(width/2, 12.5, p, mark.symbol)
	}
	return f
}

// titledRow leaves room for a title of this many columns.
func titledRow(title string, columns int) (f figure, indent float64) {
	f = figure{height: rowHeight}
	f.write(0, 13, notePen, shortened(title, columns))
	return f, notePen.measure(strings.Repeat(" ", columns+1))
}

const usualTitleColumns = len("example.com/gpu")

func drawBar(bar chartBar, width float64) figure {
	f, indent := titledRow(bar.title, usualTitleColumns)
	f.width = width
	f.write(width, 13, notePen.anchored("end"), bar.note)
	if bar.total == 0 {
		return f
	}
	length := width - indent - max(notePen.measure(" "+bar.note), notePen.measure(" 123.45Gi of 123.45Gi free"))
	f.put(indent, 0, swatch(freeMark, length, rowHeight, bar.note))
	start := 0.0
	for i, end := range bar.ends(length) {
		part := bar.parts[i]
		// However little is held, it stays visible.
		end = min(max(end, start+3), length)
		f.put(indent+start, 0, labelledSwatch(part.mark, end-start, part.mark.name+": "+placement.Memory.Format(part.bytes)))
		start = end
	}
	return f
}

func drawDevices(rows []chartDevices, width float64) []figure {
	columns := usualTitleColumns
	for _, row := range rows {
		columns = min(max(columns, columnsOf(row.title)), 28)
	}
	var figures []figure
	for _, row := range rows {
		f, indent := titledRow(row.title, columns)
		var chips []figure
		for _, device := range row.devices {
			if row.named() {
				chips = append(chips, drawDevice(device, width-indent))
			} else {
				chips = append(chips, labelledSwatch(device.mark, rowHeight, device.name+": "+device.mark.name))
			}
		}
		f.put(indent, 0, flowed(width-indent, 3, chips))
		figures = append(figures, f)
	}
	return figures
}

func drawDevice(device chartDevice, width float64) figure {
	mark, text, tip := device.mark, device.name, device.name+": "+device.mark.name
	switch mark {
	case chartMark{}:
		mark.colour, tip = chartColour{fill: blockFill, ink: softInk}, device.name
	case freeMark:
	default:
		text = mark.symbol + " " + text
	}
	p := pen{size: 10, colour: mark.colour.ink}
	text = p.fit(text, width-2*blockPadding)
	f := swatch(mark, p.measure(text)+2*blockPadding, rowHeight, tip)
	f.write(blockPadding, 12.5, p, text)
	return f
}

// drawLegend gives a holder a line, with what it holds; the other marks share one.
func drawLegend(entries []chartEntry, width float64) figure {
	const indent, maxNameColumns = cellWidth + 8, 44
	nameWidth := 0.0
	for _, entry := range entries {
		if entry.grant != nil {
			nameWidth = max(nameWidth, namePen.measure(shortened(entry.mark.name, maxNameColumns)))
		}
	}
	var items []figure
	for _, entry := range entries {
		var f figure
		name, p := shortened(entry.mark.name, maxNameColumns), namePen
		f.put(0, 0, labelledSwatch(entry.mark, cellWidth, entry.mark.name))
		start := indent + nameWidth + 2*panelGap
		if entry.grant == nil {
			p.bold = false
			start = indent + p.measure(name+" ")
		}
		f.write(indent, 13.5, p, name)
		detail := notePen.fit(entry.detail(), width-start)
		f.write(start, 13.5, notePen, detail)
		if f.width = width; entry.grant == nil {
			f.width = start + notePen.measure(detail) + 2*panelGap
		}
		items = append(items, f)
	}
	return flowed(width, 4, items)
}
