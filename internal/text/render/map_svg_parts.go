package render

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// drawBlock wraps cores into rows of equal length.
func (m *svgMap) drawBlock(block chartBlock, width float64) figure {
	var cores []figure
	for _, core := range block.cores {
		cores = append(cores, m.drawCore(core))
	}
	const heading = 20
	pitch := m.cellWidth + cellGap
	most := int((width - 2*blockPadding + cellGap) / pitch)
	rows := (len(cores) + most - 1) / most
	grid := flowed(float64((len(cores)+rows-1)/rows)*pitch, cellGap, cores)
	f := figure{width: max(grid.width, notePen.measure(block.title)) + 2*blockPadding, height: heading + grid.height + blockPadding}
	f.box(0, f.width, f.height, 5, blockFill, "none")
	f.write(blockPadding, 14, notePen, block.title)
	f.put(blockPadding, heading, grid)
	return f
}

// drawCore stacks the threads, which touch, while cores stand apart.
func (m *svgMap) drawCore(core idset.Set) figure {
	var cells []figure
	for cpu := range core.All() {
		mark := m.byCPU[cpu]
		cell := swatch(mark, m.cellWidth, cellHeight, fmt.Sprintf("CPU %d: %s", cpu, mark.name))
		number := pen{size: 9, colour: mark.colour.ink, anchor: "middle"}
		if mark == freeMark {
			cell.write(m.cellWidth/2, 15.5, number, strconv.Itoa(cpu))
		} else {
			cell.write(m.cellWidth/2, 11, symbolPen(mark), mark.symbol)
			cell.write(m.cellWidth/2, 21, number, strconv.Itoa(cpu))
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

func (m *svgMap) drawBar(bar chartBar, width float64) figure {
	f, indent := titledRow(bar.title, usualTitleColumns)
	f.width = width
	f.write(width, 13, notePen.anchored("end"), bar.note)
	if bar.total == 0 {
		return f
	}
	length := width - indent - m.barNoteWidth
	f.put(indent, 0, swatch(trackMark, length, rowHeight, bar.note))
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

// drawSwitches sets them in lines of equal length, as few as leave every row of devices whole.
func drawSwitches(switches []chartSwitch, width float64) figure {
	const heading = 20
	needed := 0.0
	for _, pcie := range switches {
		needed = max(needed, notePen.measure(pcie.title), stacked(0, drawDevices(pcie.devices, 0, width)...).width)
	}
	most := max(int((width+panelGap)/(needed+2*blockPadding+panelGap)), 1)
	lines := (len(switches) + most - 1) / most
	return sideBySide(width, len(switches), (len(switches)+lines-1)/lines, func(i int, width, height float64) figure {
		rows := stacked(3, drawDevices(switches[i].devices, 0, width-2*blockPadding)...)
		f := figure{width: width, height: max(height, heading+rows.height+blockPadding)}
		f.box(0, width, f.height, 5, switchFill, faintLine)
		f.write(blockPadding, 14, notePen, switches[i].title)
		f.put(blockPadding, heading, rows)
		return f
	})
}

// drawDevices leaves at least some columns for the rows' titles.
func drawDevices(rows []chartDevices, columns int, width float64) []figure {
	for _, row := range rows {
		if title := columnsOf(row.title); title <= 28 {
			columns = max(columns, title)
		}
	}
	var figures []figure
	for _, row := range rows {
		title := row.title
		if columnsOf(title) > columns {
			// Users have to type it whole, so it gets a line.
			above := figure{width: min(notePen.measure(title), width), height: rowHeight}
			above.write(0, 13, notePen, notePen.fit(title, width))
			figures, title = append(figures, above), ""
		}
		f, indent := titledRow(title, columns)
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
		mark, tip = trackMark, device.name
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
	const indent, maxNameColumns = minCellWidth + 8, 44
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
		f.put(0, 0, labelledSwatch(entry.mark, minCellWidth, entry.mark.name))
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
