package audit

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// strayBytes is how much may lie on other nodes unreported: a process inherits a few pages from before it was bound.
const strayBytes = 1 << 20

// place is one kind of memory on one node.
type place struct {
	resource placement.Resource
	node     int
}

// pageCount adds up the memory of some processes. A mapping that several of them
// share counts once, at the most that any one has touched.
type pageCount map[mapping]map[place]int64

// mapping is known by its address, which forked processes share, or by its file.
type mapping struct {
	address, file string
}

func (c pageCount) total() map[place]int64 {
	total := map[place]int64{}
	for _, places := range c {
		for place, bytes := range places {
			total[place] += bytes
		}
	}
	return total
}

// countPages returns the anonymous, shared and huge pages of processes. Pages of
// ordinary files are left out: they lie wherever their first reader ran.
func (a *auditor) countPages(subject string, processes []*process) map[place]int64 {
	count := pageCount{}
	for _, p := range processes {
		a.gaps.add("the pages of "+subject, a.addPages(count, p))
	}
	return count.total()
}

func (a *auditor) addPages(count pageCount, p *process) error {
	// By a live thread, as a process whose first thread has ended shows no memory.
	file, err := a.Root.Open(fmt.Sprintf("proc/%d/task/%d/numa_maps", p.pid, p.threads[0].PID))
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		key, places := parseMapping(lines.Text())
		if len(places) == 0 {
			continue
		}
		for place, bytes := range count[key] {
			places[place] = max(places[place], bytes)
		}
		count[key] = places
	}
	return lines.Err()
}

// sharedMemory starts the names under which numa_maps shows memory that is no disk's cache.
var sharedMemory = []string{"/dev/shm/", "/dev/zero", "/SYSV", "/memfd:"}

// parseMapping reads a line of numa_maps. It returns no places for an ordinary file.
func parseMapping(line string) (mapping, map[place]int64) {
	address, rest, _ := strings.Cut(line, " ")
	var file string
	var pageBytes int64
	huge, pages := false, map[int]int64{}
	for field := range strings.FieldsSeq(rest) {
		name, value, _ := strings.Cut(field, "=")
		number, _ := strconv.ParseInt(value, 10, 64) // Only numeric fields use it.
		switch node, err := strconv.Atoi(strings.TrimPrefix(name, "N")); {
		case err == nil && name[0] == 'N':
			pages[node] = number
		case name == "file":
			file = value
		case name == "huge":
			huge = true
		case name == "kernelpagesize_kB":
			pageBytes = number << 10
		}
	}
	resource := placement.Memory
	if huge && pageBytes > 0 {
		resource = placement.HugePages(pageBytes)
	} else if file != "" && !slices.ContainsFunc(sharedMemory, func(prefix string) bool { return strings.HasPrefix(file, prefix) }) {
		return mapping{}, nil
	}
	places := map[place]int64{}
	for node, count := range pages {
		places[place{resource, node}] = count * pageBytes
	}
	// Unlinked files and anonymous mappings have names that are not theirs alone.
	if file != "" && !strings.HasSuffix(file, "(deleted)") {
		address = ""
	}
	return mapping{address, file}, places
}

func (a *auditor) checkPages(h *holder) {
	// The page tables are not walked where no page can be astray.
	if h.MemoryNodes.IsZero() || decide.MemoryNodes(a.State.Machine()).SubsetOf(h.MemoryNodes) {
		return
	}
	all, stray := placement.Amounts{}, placement.Amounts{}
	strayNodes := map[placement.Resource]idset.Set{}
	for place, bytes := range a.countPages(h.String(), h.processes) {
		all[place.resource] += bytes
		if !h.MemoryNodes.Has(place.node) {
			stray[place.resource] += bytes
			strayNodes[place.resource] = strayNodes[place.resource].Union(idset.Of(place.node))
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(stray)) {
		if resource != placement.Memory || stray[resource] > strayBytes {
			a.find(h, Finding{Kind: MisplacedPages, Nodes: strayNodes[resource]}, "%s holds memory on %s, but has %s on %s, of %s in all",
				h, phrase.Nodes(h.MemoryNodes), resource.Phrase(stray[resource]),
				phrase.Nodes(strayNodes[resource]), resource.Format(all[resource]))
		}
	}
}
