package render

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/placement"
)

// chartMark is how a map shows who has a CPU, some memory or a device. The
// symbol alone tells marks apart; colours repeat.
type chartMark struct {
	symbol string
	name   string
	colour chartColour
}

// chartColour is one colour for pictures and terminals. Terminals leave an index of 0 plain.
type chartColour struct {
	fill, ink string
	index256  int
}

var holderColours = [...]chartColour{
	{"#2563eb", "#fff", 26}, {"#d9590b", "#fff", 166}, {"#15803d", "#fff", 28}, {"#9333ea", "#fff", 92},
	{"#be123c", "#fff", 124}, {"#0e8598", "#fff", 30}, {"#8a6508", "#fff", 94}, {"#d6349a", "#fff", 162},
	{"#3730a3", "#fff", 18}, {"#5f820e", "#fff", 64},
}

var (
	freeMark      = chartMark{".", "free", chartColour{"#fff", "#64748b", 0}}
	isolatedMark  = chartMark{":", "isolated and free", chartColour{"#fef3c7", "#78590b", 0}}
	reservedMark  = chartMark{"#", "reserved", chartColour{"#64748b", "#fff", 241}}
	offlineMark   = chartMark{"_", "offline", chartColour{"#cbd5e1", "#475569", 0}}
	unhealthyMark = chartMark{"!", "unhealthy", chartColour{"#fecaca", "#991b1b", 0}}
	unpinnedMark  = chartMark{"~", "memory that is not pinned", chartColour{"#a8b3c4", "#0f172a", 0}}
	idleMark      = chartMark{"-", "kept idle by its core's holder", freeMark.colour}
)

// chartKey says which mark stands for what.
type chartKey struct {
	holders []chartEntry
	// others explains the marks in use that stand for no holder.
	others []chartEntry
	byPod  map[placement.PodUID]chartMark
	byCPU  map[int]chartMark
	// symbolWidth is the length of every holder's symbol.
	symbolWidth int
}

// chartEntry is a line of the legend.
type chartEntry struct {
	mark  chartMark
	grant *placement.Grant
	facts []string
}

func newChartKey(s *placement.State) *chartKey {
	k := &chartKey{byPod: map[placement.PodUID]chartMark{}, byCPU: map[int]chartMark{}, symbolWidth: 1}
	for _, grant := range s.Grants() {
		if facts := holdings(grant); len(facts) > 0 {
			k.holders = append(k.holders, chartEntry{grant: grant, facts: facts})
		}
	}
	slices.SortStableFunc(k.holders, func(a, b chartEntry) int {
		first, second := &a.grant.Request, &b.grant.Request
		return cmp.Or(compareNames(first.Namespace, second.Namespace), compareNames(first.Name, second.Name))
	})
	for room := len(holderLetters); room < len(k.holders); room *= 26 {
		k.symbolWidth++
	}
	m := s.Machine()
	k.markCPUs(freeMark, s.FreeCPUs().Minus(m.Isolated), false)
	k.markCPUs(isolatedMark, s.FreeCPUs().Intersect(m.Isolated), true)
	k.markCPUs(reservedMark, m.CPUs.Minus(s.GrantableCPUs()).Minus(s.HeldCPUs()), true)
	k.markCPUs(offlineMark, m.Offline, true)
	for i := range k.holders {
		holder := &k.holders[i]
		holder.mark = chartMark{holderSymbol(i, k.symbolWidth), printable.Line(holder.grant.Request.String()), holderColours[i%len(holderColours)]}
		k.markHolder(holder)
	}
	return k
}

// compareNames puts svc-2 before svc-10.
func compareNames[T ~string](first, second T) int {
	const digits = "0123456789"
	a, b := string(first), string(second)
	for a != "" && b != "" {
		// Each step compares two numbers, of which the longer is the greater, or else two bytes.
		inA, inB := len(a)-len(strings.TrimLeft(a, digits)), len(b)-len(strings.TrimLeft(b, digits))
		if inA == 0 || inB == 0 {
			inA, inB = 1, 1
		}
		if order := cmp.Or(inA-inB, cmp.Compare(a[:inA], b[:inB])); order != 0 {
			return order
		}
		a, b = a[inA:], b[inB:]
	}
	return len(a) - len(b)
}

const holderLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

func holderSymbol(index, width int) string {
	symbol := make([]byte, width)
	for at := width - 1; at > 0; at-- {
		symbol[at], index = byte('a'+index%26), index/26
	}
	symbol[0] = holderLetters[index]
	return string(symbol)
}

func (k *chartKey) markCPUs(mark chartMark, cpus idset.Set, listed bool) {
	for cpu := range cpus.All() {
		k.byCPU[cpu] = mark
	}
	switch {
	case cpus.IsZero():
	case listed:
		k.explain(mark, phrase.CPUs(cpus))
	default:
		k.explain(mark)
	}
}

func (k *chartKey) explain(mark chartMark, facts ...string) {
	if !slices.ContainsFunc(k.others, func(e chartEntry) bool { return e.mark == mark }) {
		k.others = append(k.others, chartEntry{mark: mark, facts: facts})
	}
}

func (k *chartKey) markHolder(holder *chartEntry) {
	k.byPod[holder.grant.Request.UID] = holder.mark
	idle := holder.grant.CPUs()
	for cpu := range idle.All() {
		k.byCPU[cpu] = holder.mark
	}
	for _, container := range holder.grant.Containers {
		if !container.Returned {
			idle = idle.Minus(container.CPUs)
		}
	}
	for cpu := range idle.All() {
		k.byCPU[cpu] = chartMark{idleMark.symbol, holder.mark.name + ", kept idle", holder.mark.colour}
		k.explain(idleMark)
	}
}

// holdings words what a pod has to itself; nothing for one in the shared pool.
func holdings(g *placement.Grant) []string {
	var facts []string
	if cpus := g.CPUs(); !cpus.IsZero() {
		facts = append(facts, phrase.CPUs(cpus))
	}
	memory, devices := placement.Amounts{}, map[placement.Resource][]placement.DeviceID{}
	for _, block := range g.AppendMemory(nil) {
		memory[block.Resource] += block.Bytes
	}
	for _, container := range g.Containers {
		for resource, ids := range container.Devices {
			if !container.Returned && len(ids) > 0 {
				devices[resource] = append(devices[resource], ids...)
			}
		}
	}
	// Backwards, memory comes before hugepages.
	for _, resource := range slices.Backward(slices.Sorted(maps.Keys(memory))) {
		facts = append(facts, printable.Line(resource.Phrase(memory[resource])))
	}
	for _, resource := range slices.Sorted(maps.Keys(devices)) {
		slices.Sort(devices[resource])
		facts = append(facts, printable.Line(resource.Phrase(int64(len(slices.Compact(devices[resource]))))))
	}
	return facts
}

func (e *chartEntry) detail() string { return strings.Join(e.facts, ", ") }
