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
	newTextMap(p, newChart(s, true)).write()
	_, err := io.WriteString(w, p.text.String())
	return err
}

type textMap struct {
	*page
	*chart
	// Titles are padded to these, so that what follows them lines up.
	blockTitle, rowTitle int
}

func newTextMap(p *page, c *chart) *textMap {
	t := &textMap{page: p, chart: c}
	rows := slices.Clone(c.strays)
	for _, socket := range c.sockets {
		for _, node := range socket.nodes {
			for _, block := range node.blocks {
				t.blockTitle = max(t.blockTitle, columnsOf(block.title))
			}
			for _, bar := range node.bars {
				t.rowTitle = max(t.rowTitle, columnsOf(bar.title))
			}
			rows = append(rows, node.devices...)
		}
	}
	for _, row := range rows {
		t.rowTitle = max(t.rowTitle, columnsOf(row.title))
	}
	t.rowTitle = min(max(t.rowTitle, t.blockTitle), p.Columns*3/10)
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
	if len(t.strays) > 0 {
		t.line(span{})
		t.line(t.bold("on no node"))
		t.writeDevices(t.strays)
	}
	t.line(span{})
	t.writeHolders()
	for _, entry := range t.others {
		t.wrap(t.symbol(entry.mark).then(plainSpan(" ")), strings.TrimSuffix(entry.mark.name+": "+entry.detail(), ": "))
	}
	if bytes := t.unpinnedMemory(); bytes > 0 {
		t.wrap(span{}, "The bars leave out "+placement.Memory.Phrase(bytes)+" that is requested and not pinned.")
	}
	t.writeHomes()
	if first := t.machine.Cores[0]; first.Len() > 1 {
		t.wrap(span{}, "The threads of a core stand together; the first core has "+phrase.CPUs(first)+".")
	}
}

func (t *textMap) unpinnedMemory() (bytes int64) {
	for _, g := range t.state.Grants() {
		for i, c := range g.Request.Containers {
			if c.Role != placement.Init && g.Containers[i].MemoryNodes.IsZero() {
				bytes += c.Requests[placement.Memory]
			}
		}
	}
	return bytes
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
	t.writeDevices(node.devices)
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
	const longestNote = len("[] 1023.99Gi of 1023.99Gi free")
	length := min(t.Columns-head.columns-longestNote, maxBarColumns) / t.symbolWidth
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

func (t *textMap) writeDevices(rows []chartDevices) {
	for _, row := range rows {
		head, gap := t.rowHead(row.title), " "
		items := make([]span, len(row.devices))
		for i, device := range row.devices {
			if device.mark.symbol != "" {
				items[i] = t.symbol(device.mark)
			}
			if row.named() {
				if gap = "  "; device.mark.symbol != "" {
					items[i] = plainSpan("[").then(items[i]).then(plainSpan("] "))
				}
				items[i] = items[i].then(plainSpan(shortened(device.name, t.Columns-head.columns-items[i].columns)))
			}
		}
		t.flow(head, gap, items...)
	}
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
