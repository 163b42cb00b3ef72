package render

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/topology"
)

// PairTable writes each container as the two placements have it, within the terminal.
type PairTable struct {
	table
	terminal Terminal
}

// NewPairTable is like NewPodTable.
func NewPairTable(w io.Writer, m *topology.Machine, terminal Terminal) *PairTable {
	return &PairTable{table{w: w, machine: m}, terminal}
}

// Add adds both answers for one pod, with any further lines to go below them.
func (t *PairTable) Add(kubelet, joint *Pod, below ...string) error {
	t.start(podRow{cells: []string{"POD", "CONTAINER", "KUBELET", "NODES", "JOINT", "NODES"}})
	containers := kubelet.Containers
	if containers == nil {
		containers = joint.Containers
	}
	for i := range max(len(containers), 1) {
		name, container := "", "-"
		if i == 0 {
			name = kubelet.String()
		}
		if i < len(containers) {
			container = containerCell(&containers[i])
		}
		kubeletCPUs, kubeletNodes := t.cells(kubelet, i)
		jointCPUs, jointNodes := t.cells(joint, i)
		t.rows = append(t.rows, podRow{cells: []string{name, container, kubeletCPUs, kubeletNodes, jointCPUs, jointNodes}})
	}
	for i, pod := range []*Pod{kubelet, joint} {
		side := [...]string{"kubelet: ", "joint: "}[i]
		if pod.Refusal != nil {
			t.rows = append(t.rows, podRow{rest: side + pod.Error()})
		}
		for _, note := range pod.Notes {
			t.rows = append(t.rows, podRow{rest: side + note})
		}
	}
	for _, line := range below {
		t.rows = append(t.rows, podRow{rest: line})
	}
	if len(t.rows) < tableBatch {
		return nil
	}
	return t.Flush()
}

func (t *PairTable) cells(pod *Pod, container int) (cpus, nodes string) {
	if container >= len(pod.Containers) {
		return "refused", "-"
	}
	c := &pod.Containers[container]
	if cpus = cpusCell(c); len(c.Devices) > 0 {
		cpus += " + " + devicesCell(c)
	}
	return cpus, t.nodesCell(c)
}

// Flush writes the rows that are waiting. A cell that is too wide goes on below itself.
func (t *PairTable) Flush() error {
	p := newPage(t.terminal)
	t.measure(p.Columns)
	for _, row := range t.rows {
		if row.cells == nil {
			Prose(&p.text, t.terminal, "  ", row.rest)
			continue
		}
		// A name stays whole, to be found and copied.
		if name := row.cells[0]; columnsOf(name) > t.widths[0] {
			p.line(plainSpan(name))
			row.cells[0] = ""
		}
		var lines []span
		indent := 0
		for column, cell := range row.cells {
			for i, text := range folded(cell, t.widths[column]) {
				if i == len(lines) {
					lines = append(lines, span{})
				}
				lines[i] = lines[i].paddedTo(indent).then(plainSpan(text))
			}
			indent += t.widths[column] + 2
		}
		for _, line := range lines {
			p.line(line)
		}
	}
	t.rows = t.rows[:0]
	_, err := io.WriteString(t.w, p.text.String())
	return err
}

// measure narrows the widest columns until all fit.
func (t *PairTable) measure(columns int) {
	for _, row := range t.rows {
		for i := range row.cells {
			row.cells[i] = printable.Line(row.cells[i])
			t.widths[i] = max(t.widths[i], min(columnsOf(row.cells[i]), columns))
		}
	}
	for {
		widest, total := 0, 2*(len(t.widths)-1)
		for i, width := range t.widths {
			if total += width; width > t.widths[widest] {
				widest = i
			}
		}
		if total <= columns {
			return
		}
		t.widths[widest]--
	}
}

// folded breaks text after its spaces and commas, and within a word only if that is too long for a line.
func folded(text string, columns int) (lines []string) {
	for columnsOf(text) > columns {
		end, used := 0, 0
		for at, r := range text {
			if used += runeColumns(r); used > columns && at > 0 {
				break
			}
			end = at + utf8.RuneLen(r)
		}
		if at := strings.LastIndexAny(text[:end], " ,"); at > 0 {
			end = at + 1
		}
		lines, text = append(lines, text[:end]), strings.TrimLeft(text[end:], " ")
	}
	return append(lines, text)
}
