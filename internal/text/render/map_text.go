package render

import (
	"io"
	"math"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

const (
	mapIndent     = "    "
	maxBarColumns = 32
	// fewBlocks is how many blocks of a node get a line each in any case.
	fewBlocks = 2
)

// Map draws the machine for a terminal: a symbol for each CPU with the threads
// of a core side by side, bars for memory, the devices, and a legend.
func Map(w io.Writer, s *placement.State, t Terminal) error {
	p := newPage(t)
	newTextMap(p, newChart(s)).write()
	_, err := io.WriteString(w, p.text.String())
	return err
}

type textMap struct {
	*page
	*chart
	// Titles are padded to these, so that what follows them lines up.
	blockTitle, rowTitle int
	barNote              int
}

func newTextMap(p *page, c *chart) *textMap {
	t := &textMap{page: p, chart: c, barNote: len("1023.99Gi of 1023.99Gi free")}
	widestTitle := p.Columns * 3 / 10
	nodes := []*chartNode{{bars: c.totals, chartPlace: c.strays}}
	for _, socket := range c.sockets {
		nodes = append(nodes, socket.nodes...)
	}
	for _, node := range nodes {
		for _, block := range node.blocks {
			t.blockTitle = max(t.blockTitle, columnsOf(block.title))
		}
		for _, bar := range node.bars {
			t.rowTitle, t.barNote = max(t.rowTitle, columnsOf(bar.title)), max(t.barNote, len(bar.note))
		}
		for _, row := range node.devices {
			if width := columnsOf(row.title); width <= widestTitle {
				t.rowTitle = max(t.rowTitle, width)
			}
		}
		for _, pcie := range node.switches {
			t.rowTitle = max(t.rowTitle, columnsOf(pcie.title))
		}
	}
	t.rowTitle = min(max(t.rowTitle, t.blockTitle), widestTitle)
	return t
}

func (t *textMap) write() {
	t.wrap(span{}, t.headline)
	for _, socket := range t.sockets {
		t.line(span{})
		t.line(t.bold(shortened(socket.title, t.Columns)))
		for _, node := range socket.nodes {
			t.writeNode(node)
		}
	}
	if !t.strays.isEmpty() {
		t.line(span{})
		t.line(t.bold("on no node"))
		t.writeDevices(&t.strays)
	}
	if len(t.totals) > 0 {
		t.line(span{})
		t.line(t.bold(totalsTitle))
		for _, bar := range t.totals {
			t.writeBar(bar)
		}
	}
	if !t.empty.IsZero() {
		t.line(span{})
		t.wrap(span{}, t.emptyNote())
	}
	t.line(span{})
	t.writeHolders()
	for _, entry := range t.others {
		t.wrap(t.symbol(entry.mark).then(plainSpan(" ")), strings.TrimSuffix(entry.mark.name+": "+entry.detail(), ": "))
	}
	t.writeHomes()
	if first := t.machine.Cores[0]; first.Len() > 1 {
		t.wrap(span{}, "The threads of a core stand together; the first core has "+phrase.CPUs(first)+".")
	}
}

func (t *textMap) writeNode(node *chartNode) {
	note := node.note
	if !node.cpus.IsZero() {
		note += "; " + phrase.CPUs(node.cpus)
	}
	t.wrap(plainSpan("  ").then(t.bold(node.title)).then(plainSpan("  ")), note)
	t.writeBlocks(node.blocks)
	for _, bar := range node.bars {
		t.writeBar(bar)
	}
	t.writeDevices(&node.chartPlace)
}

func (t *textMap) rowHead(title string) span {
	return plainSpan(mapIndent + shortened(title, t.rowTitle)).paddedTo(len(mapIndent) + t.rowTitle + 2)
}

// symbol repeats the one character of a mark that is no holder's to the common width.
func (t *textMap) symbol(mark chartMark) span {
	return t.coloured(strings.Repeat(mark.symbol, t.symbolWidth/len(mark.symbol)), mark.colour)
}

// writeBlocks puts several blocks on a line if at least two fit.
func (t *textMap) writeBlocks(blocks []chartBlock) {
	cores, whole, widest := make([][]span, len(blocks)), make([]span, len(blocks)), 0
	for i, block := range blocks {
		whole[i] = plainSpan(block.title).paddedTo(t.blockTitle + 1)
		for _, core := range block.cores {
			var threads span
			for cpu := range core.All() {
				threads = threads.then(t.symbol(t.byCPU[cpu]))
			}
			cores[i] = append(cores[i], threads)
			if whole[i].columns < t.Columns {
				whole[i] = whole[i].then(plainSpan(" ")).then(threads)
			}
		}
		widest = max(widest, whole[i].columns)
	}
	const gap = "   "
	if len(blocks) > fewBlocks && len(mapIndent)+2*widest+len(gap) <= t.Columns {
		for i := range whole {
			whole[i] = whole[i].paddedTo(widest)
		}
		t.flow(plainSpan(mapIndent), gap, whole...)
		return
	}
	for i, block := range blocks {
		t.flow(t.rowHead(block.title), " ", cores[i]...)
	}
}

func (t *textMap) writeBar(bar chartBar) {
	head := t.rowHead(bar.title)
	length := min(t.Columns-head.columns-len("[] ")-t.barNote, maxBarColumns) / t.symbolWidth
	if bar.total == 0 || length < 4 {
		t.wrap(head, bar.note)
		return
	}
	cells, drawn := plainSpan("["), 0
	for i, end := range bar.ends(float64(length)) {
		// However little is held, a bar is not left looking unused.
		for ; drawn < max(int(math.Round(end)), 1); drawn++ {
			cells = cells.then(t.symbol(bar.parts[i].mark))
		}
	}
	t.line(head.then(cells).then(plainSpan(strings.Repeat(freeMark.symbol, (length-drawn)*t.symbolWidth) + "] " + bar.note)))
}

// writeDevices puts as many of a switch's rows on a line as fit whole.
func (t *textMap) writeDevices(place *chartPlace) {
	for _, pcie := range place.switches {
		head := t.rowHead(pcie.title)
		var wholes []span
		for _, row := range pcie.devices {
			whole := plainSpan(row.title + " ")
			items, gap := t.deviceItems(row, t.Columns)
			for i := 0; i < len(items) && whole.columns <= t.Columns; i++ {
				if i > 0 {
					whole = whole.then(plainSpan(gap))
				}
				whole = whole.then(items[i])
			}
			wholes = append(wholes, whole)
		}
		if !slices.ContainsFunc(wholes, func(whole span) bool { return head.columns+whole.columns > t.Columns }) {
			t.flow(head, "   ", wholes...)
			continue
		}
		for _, row := range pcie.devices {
			if room := t.Columns - head.columns; columnsOf(row.title) <= room/2 {
				t.writeRow(head.then(plainSpan(row.title+" ")), row)
			} else {
				t.writeTitledAbove(head, row)
			}
			head = t.rowHead("")
		}
	}
	for _, row := range place.devices {
		if columnsOf(row.title) <= t.rowTitle {
			t.writeRow(t.rowHead(row.title), row)
		} else {
			t.writeTitledAbove(plainSpan(mapIndent), row)
		}
	}
}

// writeTitledAbove gives a long resource a line, as users have to type it whole.
func (t *textMap) writeTitledAbove(head span, row chartDevices) {
	if head.columns+columnsOf(row.title) > t.Columns && head.columns > len(mapIndent) {
		t.line(head)
		head = plainSpan(mapIndent)
	}
	t.line(head.then(plainSpan(shortened(row.title, t.Columns-head.columns))))
	t.writeRow(t.rowHead(""), row)
}

func (t *textMap) writeRow(head span, row chartDevices) {
	items, gap := t.deviceItems(row, t.Columns-head.columns)
	t.flow(head, gap, items...)
}

// deviceItems returns a row's devices, each within some columns, and what goes between them.
func (t *textMap) deviceItems(row chartDevices, columns int) (items []span, gap string) {
	items, gap = make([]span, len(row.devices)), " "
	for i, device := range row.devices {
		if device.mark.symbol != "" {
			items[i] = t.symbol(device.mark)
		}
		if row.named() {
			if gap = "  "; device.mark.symbol != "" {
				items[i] = plainSpan("[").then(items[i]).then(plainSpan("] "))
			}
			items[i] = items[i].then(plainSpan(shortened(device.name, columns-items[i].columns)))
		}
	}
	return items, gap
}

func (t *textMap) writeHolders() {
	longest := 0
	for _, entry := range t.holders {
		longest = min(max(longest, columnsOf(entry.mark.name)), t.Columns*2/5)
	}
	for _, entry := range t.holders {
		name := plainSpan(" " + shortened(entry.mark.name, longest)).paddedTo(longest + 3)
		t.wrapList(t.symbol(entry.mark).then(name), entry.facts)
	}
}
