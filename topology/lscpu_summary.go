package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
)

// lscpuSummary is the output of plain lscpu. It counts cores, sockets and caches
// without saying which CPUs they have, so those are inferred.
type lscpuSummary struct {
	draft
	architecture, l3 string
	isVirtual        bool
	// hasMasks is set by lscpu -x, whose online CPUs come before all other sets.
	hasMasks bool
	total    int
	// A machine with several models of core has a set of counts for each.
	models []lscpuModel
}

type lscpuModel struct{ threads, coresPerSocket, sockets, books, drawers int }

func parseLscpuSummary(text []byte) (*draft, error) {
	s := &lscpuSummary{}
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		field, value, _ := strings.Cut(line, ":")
		if err := s.set(field, value); err != nil {
			return nil, fmt.Errorf("line %d: %.40s: %w", number, strings.TrimSpace(field), err)
		}
	}
	return s.build()
}

// lscpuField is an entry of `lscpu -J`.
type lscpuField struct {
	Field    string       `json:"field"`
	Data     string       `json:"data"`
	Children []lscpuField `json:"children"`
}

func parseLscpuSummaryJSON(text []byte) (*draft, error) {
	var listing struct {
		Fields []lscpuField `json:"lscpu"`
	}
	if err := decodeJSON(text, &listing); err != nil {
		return nil, err
	}
	s := &lscpuSummary{}
	if err := s.setAll(listing.Fields); err != nil {
		return nil, err
	}
	return s.build()
}

func (s *lscpuSummary) setAll(fields []lscpuField) error {
	for _, f := range fields {
		if err := s.set(strings.TrimSuffix(f.Field, ":"), f.Data); err != nil {
			return fmt.Errorf("%.40s %w", f.Field, err)
		}
		if err := s.setAll(f.Children); err != nil {
			return err
		}
	}
	return nil
}

func (s *lscpuSummary) set(field, value string) (err error) {
	field, value = strings.TrimSpace(field), strings.TrimSpace(value)
	switch field {
	case "Architecture":
		s.architecture = value
	case "Hypervisor vendor":
		s.isVirtual = true
	case "L3", "L3 cache":
		s.l3 = value
	case "CPU(s)":
		s.total, err = parseCount(value)
	case "On-line CPU(s) list", "On-line CPU(s) mask":
		s.hasMasks = strings.HasSuffix(field, "mask")
		s.CPUs, err = s.parseCPUs(value)
	case "Off-line CPU(s) list", "Off-line CPU(s) mask":
		s.Offline, err = s.parseCPUs(value)
	case "Thread(s) per core":
		if len(s.models) == MaxCPUs {
			return fmt.Errorf("there are more models of core than the limit of %d", MaxCPUs)
		}
		s.models = append(s.models, lscpuModel{})
		s.models[len(s.models)-1].threads, err = parseCount(value)
	default:
		if id, ok := strings.CutPrefix(field, "NUMA node"); ok && strings.HasSuffix(id, " CPU(s)") {
			return s.addNode(strings.TrimSuffix(id, " CPU(s)"), value)
		}
		if len(s.models) > 0 {
			return s.models[len(s.models)-1].set(field, value)
		}
	}
	return err
}

func (m *lscpuModel) set(field, value string) (err error) {
	switch field {
	case "Core(s) per socket", "Core(s) per cluster":
		m.coresPerSocket, err = parseCount(value)
	case "Socket(s)", "CPU socket(s)", "Socket(s) per book":
		m.sockets, err = parseCount(value)
	case "Cluster(s)":
		if m.sockets == 0 {
			m.sockets, err = parseCount(value)
		}
	case "Book(s)", "Book(s) per drawer":
		m.books, err = parseCount(value)
	case "Drawer(s)":
		m.drawers, err = parseCount(value)
	}
	return err
}

func (s *lscpuSummary) addNode(id, cpus string) (err error) {
	var node Node
	if node.ID, err = strconv.Atoi(id); err != nil || len(s.Nodes) == MaxNodes {
		return fmt.Errorf("want one of at most %d numbered nodes", MaxNodes)
	}
	node.CPUs, err = s.parseCPUs(cpus)
	s.Nodes = append(s.Nodes, node)
	return err
}

func parseCount(text string) (int, error) {
	if text == "-" {
		return 0, nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 || count > MaxCPUs {
		return 0, fmt.Errorf("%.40q is not a number from 0 to the limit of %d", text, MaxCPUs)
	}
	return count, nil
}

// parseCPUs also reads what lscpu -x prints: one long hexadecimal number.
func (s *lscpuSummary) parseCPUs(text string) (idset.Set, error) {
	digits := strings.TrimPrefix(text, "0x")
	if !s.hasMasks || digits == "" || len(digits) > maxLscpuLineBytes {
		return idset.Parse(text)
	}
	var groups []string
	for digits = strings.ReplaceAll(digits, ",", ""); digits != ""; digits = digits[:max(len(digits)-8, 0)] {
		groups = append(groups, digits[max(len(digits)-8, 0):])
	}
	slices.Reverse(groups)
	return idset.ParseMask(strings.Join(groups, ","))
}

func (s *lscpuSummary) build() (*draft, error) {
	if s.CPUs.IsZero() {
		s.CPUs = idset.Range(0, s.total-1).Minus(s.Offline)
	}
	if s.CPUs.IsZero() || len(s.models) == 0 {
		return nil, errors.New(`the lines "CPU(s)" and "Thread(s) per core" of lscpu are needed; run it with LC_ALL=C`)
	}
	s.warnOfNoDistances()
	if err := s.repairNodes(); err != nil {
		return nil, err
	}
	sockets, cores := s.counts()
	siblings := s.inferCores(cores)
	s.inferSockets(sockets)
	s.inferL3()
	if len(s.Cores) < s.CPUs.Len() || len(s.Sockets) > 1 || len(s.L3) > 1 {
		s.warnf("plain lscpu does not say which CPUs share a core, cache or socket; assumed %sthat CPUs %s share a socket (lscpu -p is exact)",
			siblings, s.Sockets[0])
	}
	return &s.draft, nil
}

func (s *lscpuSummary) counts() (sockets, cores int) {
	for _, m := range s.models {
		count := min(max(m.sockets, 1)*max(m.books, 1)*max(m.drawers, 1), MaxCPUs)
		sockets, cores = max(sockets, count), cores+count*m.coresPerSocket
	}
	return sockets, cores
}

// inferCores returns the words for what it assumed of siblings.
func (s *lscpuSummary) inferCores(cores int) string {
	cpus, threads := s.CPUs.Slice(), max(s.models[0].threads, 1)
	if paired := 2 * (len(cpus) - cores); threads == 2 && paired > 0 && cores*2 > len(cpus) && s.Offline.IsZero() {
		// Intel's hybrid processors list the cores with two threads first.
		s.Cores = append(pairSiblings(cpus[:paired], 2, true), pairSiblings(cpus[paired:], 1, true)...)
		s.CoreKinds = []idset.Set{idset.Of(cpus[:paired]...), idset.Of(cpus[paired:]...)}
	} else {
		spread, adjacent := pairSiblings(cpus, threads, false), pairSiblings(cpus, threads, true)
		isX86 := strings.Contains(s.architecture, "86")
		// Several nodes can rule a numbering out. If both fit, hypervisors and
		// processors other than x86 put siblings side by side.
		if s.Cores = adjacent; s.liesWithinNodes(spread) && (!s.liesWithinNodes(adjacent) || isX86 && (!s.isVirtual || len(s.Nodes) > 1)) {
			s.Cores = spread
		}
	}
	if threads == 1 {
		return ""
	}
	return fmt.Sprintf("that CPUs %s are siblings and ", s.Cores[0])
}

func (s *lscpuSummary) liesWithinNodes(cores []idset.Set) bool {
	trial := Machine{CPUs: s.CPUs, Cores: cores}
	return trial.checkCoresWithin(s.groupOf(s.nodeCPUs())) == nil
}

// inferSockets gives each socket an equal run of the cores, node after node.
func (s *lscpuSummary) inferSockets(sockets int) {
	nodes := slices.DeleteFunc(s.nodeCPUs(), idset.Set.IsZero)
	if len(nodes) > sockets && len(nodes)%sockets == 0 && nodes[0].Has(0) && nodes[1].Has(1) {
		// Firmware that deals CPUs out to the nodes in turn deals nodes out to the sockets too.
		var dealt []idset.Set
		for first := range sockets {
			for i := first; i < len(nodes); i += sockets {
				dealt = append(dealt, nodes[i])
			}
		}
		nodes = dealt
	}
	rank := s.groupOf(nodes)
	slices.SortStableFunc(s.Cores, func(a, b idset.Set) int { return cmp.Compare(rank[a.Min()], rank[b.Min()]) })
	if len(nodes)%sockets == 0 {
		s.Sockets = joinEvenly(nodes, sockets)
	} else {
		s.Sockets = joinEvenly(s.Cores, min(sockets, len(s.Cores)))
	}
}

// inferL3 reads "64 MiB (2 instances)". Old versions give no count.
func (s *lscpuSummary) inferL3() {
	if s.l3 == "" {
		return
	}
	s.L3 = s.Sockets
	var instances int
	_, count, _ := strings.Cut(s.l3, "(")
	if _, err := fmt.Sscan(count, &instances); err == nil && instances > 0 && instances != len(s.Sockets) {
		s.L3 = joinEvenly(s.Cores, min(instances, len(s.Cores)))
	}
	s.L3IDs, s.kernelL3IDs = idset.Range(0, len(s.L3)-1).Slice(), true
}
