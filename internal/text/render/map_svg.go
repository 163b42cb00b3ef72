package render

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/berth/berth/placement"
)

// Sizes in pixels. A picture is as wide as a page shows it without scaling much.
const (
	pictureWidth  = 1000
	pictureMargin = 16
	panelPadding  = 10
	panelGap      = 10
	blockPadding  = 6
	minCellWidth  = 23
	maxCellWidth  = 48
	panelHeading  = 28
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
	switchFill = "#f8fafc"
)

var (
	titlePen = pen{size: 14, colour: darkInk, bold: true}
	namePen  = pen{size: 12, colour: darkInk, bold: true}
	notePen  = pen{size: 11, colour: softInk}

	// trackMark is the ground of a bar, and of a device that cannot be granted.
	trackMark = chartMark{colour: chartColour{fill: blockFill, ink: softInk}}
)

// MapSVG draws what Map does as a picture, which refers to nothing outside itself.
func MapSVG(w io.Writer, s *placement.State) error {
	c := newChart(s)
	const width = pictureWidth - 2*pictureMargin
	headline := figure{width: width, height: 16}
	headline.write(0, 13, titlePen, c.headline)
	parts := []figure{headline}
	m := newSVGMap(c)
	parts = append(parts, m.drawSockets(width)...)
	if !c.strays.isEmpty() {
		parts = append(parts, m.drawNode(&chartNode{title: "on no node", chartPlace: c.strays}, width, 0))
	}
	if len(c.totals) > 0 {
		parts = append(parts, m.drawNode(&chartNode{title: totalsTitle, bars: c.totals}, width, 0))
	}
	if !c.empty.IsZero() {
		note := figure{width: width, height: 12}
		note.write(0, 10, notePen, notePen.fit(c.emptyNote(), width))
		parts = append(parts, note)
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

// panel frames a figure, under a title and a note. It is at least as high as height.
func panel(width, height float64, fill, title, note string, content figure) figure {
	f := figure{width: width, height: max(height, panelHeading+content.height+panelPadding)}
	f.box(0, width, f.height, 8, fill, faintLine)
	title = namePen.fit(title, width-2*panelPadding)
	f.write(panelPadding, 19, namePen, title)
	if note != "" {
		f.write(width-panelPadding, 19, notePen.anchored("end"), notePen.fit(note, width-3*panelPadding-namePen.measure(title)))
	}
	f.put(panelPadding, panelHeading, content)
	return f
}

// svgMap is a chart with the sizes that all its nodes share.
type svgMap struct {
	*chart
	cellWidth, barNoteWidth float64
}

// newSVGMap widens the cells of a small machine, until its fullest node fills a row.
func newSVGMap(c *chart) *svgMap {
	const row = (pictureWidth-2*pictureMargin-panelGap)/2 - 4*panelPadding
	m := &svgMap{chart: c, cellWidth: maxCellWidth}
	for _, bar := range c.totals {
		m.barNoteWidth = max(m.barNoteWidth, notePen.measure(" "+bar.note))
	}
	for _, socket := range c.sockets {
		for _, node := range socket.nodes {
			cores := 0
			for _, block := range node.blocks {
				cores += len(block.cores)
			}
			if cores > 0 {
				m.cellWidth = min(m.cellWidth, float64(row+blockPadding-len(node.blocks)*(3*blockPadding-cellGap))/float64(cores)-cellGap)
			}
			for _, bar := range node.bars {
				m.barNoteWidth = max(m.barNoteWidth, notePen.measure(" "+bar.note))
			}
		}
	}
	m.cellWidth = max(math.Floor(m.cellWidth), minCellWidth)
	return m
}

// sideBySide sets count figures in rows, each drawn as high as the highest of its row.
func sideBySide(width float64, count, perRow int, draw func(i int, width, height float64) figure) figure {
	each := (width+panelGap)/float64(perRow) - panelGap
	figures := make([]figure, count)
	for first := 0; first < count; first += perRow {
		row, highest := figures[first:min(first+perRow, count)], 0.0
		for i := range row {
			row[i] = draw(first+i, each, 0)
			highest = max(highest, row[i].height)
		}
		for i := range row {
			if row[i].height < highest {
				row[i] = draw(first+i, each, highest)
			}
		}
	}
	return flowed(width, panelGap, figures)
}

// drawSockets uses two columns: of sockets where there are several, else of nodes.
func (m *svgMap) drawSockets(width float64) []figure {
	paired := 0
	for _, socket := range m.sockets {
		if !socket.nodes[0].cpus.IsZero() {
			paired++
		}
	}
	var rows []figure
	if paired > 1 {
		rows = append(rows, sideBySide(width, paired, 2, func(i int, width, height float64) figure {
			return m.drawSocket(m.sockets[i], width, height, 1)
		}))
	} else {
		paired = 0
	}
	for _, socket := range m.sockets[paired:] {
		rows = append(rows, m.drawSocket(socket, width, 0, min(len(socket.nodes), 2)))
	}
	return rows
}

func (m *svgMap) drawSocket(socket *chartSocket, width, height float64, perRow int) figure {
	nodes := sideBySide(width-2*panelPadding, len(socket.nodes), perRow, func(i int, width, nodeHeight float64) figure {
		if len(socket.nodes) == 1 {
			nodeHeight = height - panelHeading - panelPadding
		}
		return m.drawNode(socket.nodes[i], width, nodeHeight)
	})
	return panel(width, height, socketFill, socket.title, "", nodes)
}

func (m *svgMap) drawNode(node *chartNode, width, height float64) figure {
	inner := width - 2*panelPadding
	var blocks, rows []figure
	for _, block := range node.blocks {
		blocks = append(blocks, m.drawBlock(block, inner))
	}
	if len(blocks) > 0 {
		rows = append(rows, flowed(inner, blockPadding, blocks))
	}
	for _, bar := range node.bars {
		rows = append(rows, m.drawBar(bar, inner))
	}
	if len(node.switches) > 0 {
		rows = append(rows, drawSwitches(node.switches, inner))
	}
	return panel(width, height, "#fff", node.title, node.note, stacked(blockPadding, append(rows, drawDevices(node.devices, usualTitleColumns, inner)...)...))
}
