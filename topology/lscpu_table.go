package topology

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxLscpuLineBytes leaves room for the longest list of CPUs.
const maxLscpuLineBytes = 64 << 10

var errLongLine = fmt.Errorf("it is longer than the limit of %d KiB", maxLscpuLineBytes>>10)

// lscpuHeader is the line of `lscpu -p` or `lscpu -e` that names the columns.
type lscpuHeader struct {
	columns []string
	// separator is empty where spaces align the columns.
	separator string
}

func (h *lscpuHeader) split(line string) []string {
	if h.separator == "" {
		return strings.Fields(line)
	}
	cells := strings.Split(line, h.separator)
	for i, cell := range cells {
		cells[i] = strings.Trim(cell, "# \t\"")
	}
	return cells
}

// parseLscpuHeader accepts a line of column names, most of which are known.
func parseLscpuHeader(line string) (*lscpuHeader, bool) {
	line = strings.ToLower(strings.Trim(line, "#\" \t\n"))
	header := &lscpuHeader{}
	if at := strings.IndexAny(line, ",;"); at >= 0 {
		header.separator = line[at : at+1]
	}
	header.columns = header.split(line)
	known := 0
	for _, name := range header.columns {
		if name == "" || strings.HasPrefix(name, "l1") || slices.Contains([]string{
			"cpu", "core", "socket", "node", "cluster", "book", "drawer", "l2", "l3", "online", "configured",
			"polarization", "address", "mhz", "maxmhz", "minmhz", "scalmhz%", "bogomips", "modelname",
		}, name) {
			known++
		}
	}
	return header, line != "" && 2*known > len(header.columns)
}

func hasLscpuHeader(head string) bool {
	for line := range strings.Lines(head) {
		if _, ok := parseLscpuHeader(line); ok {
			return true
		}
	}
	return false
}

// parseLscpuTable reads `lscpu -p` and `lscpu -e`. What stands above the header,
// such as a shell prompt, is skipped.
func parseLscpuTable(text []byte) (*draft, error) {
	table := &lscpuTable{}
	var header *lscpuHeader
	if !hasLscpuHeader(string(text[:min(len(text), headBytes)])) {
		header, _ = parseLscpuHeader("cpu,core,socket,node")
		table.warnf("the table has no header; assumed that its columns start with CPU, Core, Socket and Node, as those of lscpu -p do")
	}
	number, lastCells, doubted := 0, 0, false
	for line := range strings.Lines(string(text)) {
		number++
		ended := strings.HasSuffix(line, "\n")
		var err error
		switch line = strings.TrimSpace(line); {
		case len(line) > maxLscpuLineBytes:
			err = errLongLine
		case header == nil:
			if found, ok := parseLscpuHeader(line); ok {
				header = found
			}
		case strings.HasPrefix(line, "#"):
			if !doubted && looksLikeRow(header, line) {
				doubted = true
				table.warnf("line %d looks like a CPU's row but starts with #; took it, and any like it, for a comment", number)
			}
		case strings.Trim(line, ",;") != "":
			online, cells := len(table.rows), len(header.split(strings.TrimRight(line, ",;")))
			if err = table.addLine(header, line); len(table.rows) == online {
				break
			}
			if !ended && cells < lastCells {
				table.warnf("the table ends in the middle of line %d; if it is cut short, CPUs are missing", number)
			}
			lastCells = cells
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	return table.build(), nil
}

// looksLikeRow reports whether at least half of a line's cells are empty or start with a digit.
func looksLikeRow(header *lscpuHeader, line string) bool {
	cells := header.split(strings.TrimLeft(line, "# "))
	words := slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return cell == "" || '0' <= cell[0] && cell[0] <= '9' })
	return len(cells) >= min(len(header.columns), 3) && 2*len(words) <= len(cells)
}

func (t *lscpuTable) addLine(header *lscpuHeader, line string) error {
	cells, row := header.split(line), lscpuRow{}
	// A model name has spaces in it.
	if at, extra := slices.Index(header.columns, "modelname"), len(cells)-len(header.columns); at >= 0 && extra > 0 {
		cells = slices.Delete(cells, at, at+extra)
	}
	for i, cell := range cells[:min(len(cells), len(header.columns))] {
		row.set(header.columns[i], cell)
	}
	// In lscpu -p a dash is a physical id that the kernel does not know.
	if at := slices.Index(header.columns, "socket"); header.separator != "" && at >= 0 && at < len(cells) && cells[at] == "-" && !row.isOffline() {
		return errors.New("without socket ids, physical core ids do not tell cores apart; run lscpu -p without --physical")
	}
	// Only caches that a CPU lacks may be missing from its row.
	for _, name := range header.columns[min(len(cells), len(header.columns)):] {
		if slices.Contains([]string{"cpu", "core", "socket", "node"}, name) && !row.isOffline() {
			return fmt.Errorf("%.40q has no %s column; is the table cut short?", line, name)
		}
	}
	return t.add(row)
}

// mendLscpuJSON quotes the bare "-" that lscpu 2.38 prints for a missing value.
func mendLscpuJSON(text []byte) []byte {
	return regexp.MustCompile(`(":\s*)-(\s*[,}])`).ReplaceAll(text, []byte(`$1"-"$2`))
}

// parseLscpuJSON reads `lscpu -e -J`, in which old versions quote every value.
func parseLscpuJSON(text []byte) (*draft, error) {
	var listing struct {
		CPUs []json.RawMessage `json:"cpus"`
	}
	if err := decodeJSON(text, &listing); err != nil {
		return nil, err
	}
	table := &lscpuTable{}
	for i, object := range listing.CPUs {
		var cells map[string]json.RawMessage
		if len(object) > maxLscpuLineBytes || json.Unmarshal(object, &cells) != nil {
			return nil, errors.New(`cpus: want a list such as "0-7", or the objects that lscpu -e -J prints`)
		}
		row := lscpuRow{}
		for name, cell := range cells {
			row.set(strings.ToLower(name), strings.Trim(string(cell), `"`))
		}
		if err := table.add(row); err != nil {
			return nil, fmt.Errorf("cpus[%d]: %w", i, err)
		}
	}
	return table.build(), nil
}
