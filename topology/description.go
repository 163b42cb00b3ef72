package topology

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
)

const (
	exampleDescription  = "sockets=2,nodes=4,cores=24,threads=2,memory=512Gi"
	maxDescriptionBytes = 64 << 10
)

// Distances of an imagined machine, as firmware commonly states them.
const (
	localDistance       = 10
	sameSocketDistance  = 12
	otherSocketDistance = 21
)

// setting is one key=value of a description.
type setting struct{ key, value string }

// shape is an imagined machine. All counts but threads are totals.
type shape struct {
	sockets, nodes, l3, cores, threads int
	adjacentSiblings                   bool
}

// parseDescriptionFile allows comments, from # to the end of a line.
func parseDescriptionFile(text []byte) (*draft, error) {
	return parseDescription(regexp.MustCompile(`#.*`).ReplaceAllString(string(text), ""))
}

func parseDescription(text string) (*draft, error) {
	settings, err := parseSettings(text)
	if err != nil {
		return nil, err
	}
	var s shape
	var memory []setting
	pci := map[string]string{}
	for _, item := range settings {
		if item.isMemory() {
			memory = append(memory, item)
		} else if slices.Contains(pciKeys, item.key) {
			pci[item.key] = item.value
		} else if err := s.set(item); err != nil {
			return nil, err
		}
	}
	if err := s.fillIn(); err != nil {
		return nil, err
	}
	d := s.build()
	return d, cmp.Or(d.setMemory(memory), d.setPCI(pci))
}

func parseSettings(text string) ([]setting, error) {
	if len(text) > maxDescriptionBytes {
		return nil, fmt.Errorf("the description is longer than the limit of %d KiB", maxDescriptionBytes>>10)
	}
	var settings []setting
	seen := map[string]bool{}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		key, value, _ := strings.Cut(item, "=")
		if key == "" || value == "" {
			return nil, fmt.Errorf("%.40q is not key=value, as in %s", item, exampleDescription)
		}
		if seen[key] {
			return nil, fmt.Errorf("%.40s is given twice", key)
		}
		seen[key] = true
		settings = append(settings, setting{key, value})
	}
	return settings, nil
}

func (s *shape) set(item setting) error {
	if item.key == "siblings" {
		s.adjacentSiblings = item.value == "adjacent"
		return suggest.OneOf("numbering of siblings", item.value, "spread", "adjacent")
	}
	count := map[string]*int{"sockets": &s.sockets, "nodes": &s.nodes, "l3": &s.l3, "cores": &s.cores, "threads": &s.threads}[item.key]
	if count == nil {
		return suggest.OneOf("key", item.key,
			append([]string{"sockets", "nodes", "l3", "cores", "threads", "siblings", "memory", "hugepages-2Mi", "hugepages-1Gi"}, pciKeys...)...)
	}
	var err error
	if *count, err = strconv.Atoi(item.value); err != nil || *count < 1 || *count > MaxCPUs {
		return fmt.Errorf("%s=%.40s: want a whole number from 1 to the limit of %d", item.key, item.value, MaxCPUs)
	}
	return nil
}

func (s *shape) fillIn() error {
	s.sockets, s.threads = cmp.Or(s.sockets, 1), cmp.Or(s.threads, 1)
	s.nodes = cmp.Or(s.nodes, s.sockets)
	s.l3 = cmp.Or(s.l3, max(s.nodes, s.sockets))
	switch {
	case s.cores == 0:
		return fmt.Errorf("cores is missing: give the machine's total, as in %s", exampleDescription)
	case s.cores*s.threads > MaxCPUs:
		return fmt.Errorf("%d CPUs are above the limit of %d", s.cores*s.threads, MaxCPUs)
	case s.nodes > MaxNodes:
		return fmt.Errorf("%d nodes are above the limit of %d", s.nodes, MaxNodes)
	case s.nodes%s.sockets != 0 && s.sockets%s.nodes != 0:
		return fmt.Errorf("%d nodes do not divide evenly among %d sockets", s.nodes, s.sockets)
	case s.l3%s.sockets != 0:
		return fmt.Errorf("%d L3 caches do not divide evenly among %d sockets; l3 is the machine's total", s.l3, s.sockets)
	}
	for i, count := range []int{s.sockets, s.nodes, s.l3} {
		if s.cores%count != 0 {
			return fmt.Errorf("%d cores do not divide evenly among %d %s; cores is the machine's total",
				s.cores, count, [...]string{"sockets", "nodes", "L3 caches"}[i])
		}
	}
	return nil
}

func (s *shape) build() *draft {
	d := &draft{kernelL3IDs: true}
	d.CPUs = idset.Range(0, s.cores*s.threads-1)
	d.Cores = pairSiblings(d.CPUs.Slice(), s.threads, s.adjacentSiblings)
	d.Sockets, d.L3 = joinEvenly(d.Cores, s.sockets), joinEvenly(d.Cores, s.l3)
	d.L3IDs = idset.Range(0, s.l3-1).Slice()
	for id, cpus := range joinEvenly(d.Cores, s.nodes) {
		distances := make([]int, s.nodes)
		for other := range distances {
			switch {
			case other == id:
				distances[other] = localDistance
			case other*s.sockets/s.nodes == id*s.sockets/s.nodes:
				distances[other] = sameSocketDistance
			default:
				distances[other] = otherSocketDistance
			}
		}
		d.Nodes = append(d.Nodes, Node{ID: id, CPUs: cpus, Distances: distances})
	}
	return d
}

// pairSiblings makes cores of CPUs that are next to each other, or else as far
// apart as can be, which is how x86 firmware numbers them.
func pairSiblings(cpus []int, threads int, adjacent bool) []idset.Set {
	cores := (len(cpus) + threads - 1) / threads
	var siblings grouper[int]
	for i, cpu := range cpus {
		if adjacent {
			siblings.add(i/threads, cpu)
		} else {
			siblings.add(i%cores, cpu)
		}
	}
	return siblings.sets()
}

// joinEvenly merges runs of neighbouring parts into count groups.
func joinEvenly(parts []idset.Set, count int) []idset.Set {
	groups := make([]idset.Set, count)
	for i := range groups {
		groups[i] = unionOf(parts[i*len(parts)/count : (i+1)*len(parts)/count])
	}
	return groups
}
