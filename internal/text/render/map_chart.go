package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// chart is what a map shows, whether in a terminal or as a picture. All its
// text is safe to print.
type chart struct {
	state    *placement.State
	machine  *topology.Machine
	headline string
	sockets  []*chartSocket
	// strays are the devices that are on no node.
	strays []chartDevices
	*chartKey
}

// chartSocket is a socket, several that share a node, or the nodes without CPUs.
type chartSocket struct {
	title string
	nodes []*chartNode
}

type chartNode struct {
	title string
	// note counts the free CPUs, or names the memory of a node that has none.
	note    string
	cpus    idset.Set
	blocks  []chartBlock
	bars    []chartBar
	devices []chartDevices
}

// chartBlock is the cores of a node that share a socket, an L3 cache and a kind.
type chartBlock struct {
	title string
	cores []idset.Set
}

// chartBar is one kind of memory on one node. Its total is 0 when unknown.
type chartBar struct {
	title, note string
	total       int64
	parts       []chartPart
}

type chartPart struct {
	mark  chartMark
	bytes int64
}

func newChart(s *placement.State, withPCI bool) *chart {
	m := s.Machine()
	c := &chart{state: s, machine: m, headline: machineHeadline(m), chartKey: newChartKey(s)}
	nodes := make([]*chartNode, len(m.Nodes))
	socketOf := indexByCPU(m, m.Sockets)
	byTitle := map[string]*chartSocket{}
	for i := range m.Nodes {
		nodes[i] = c.newNode(&m.Nodes[i])
		title := socketTitle(socketOf, m.Nodes[i].CPUs)
		if byTitle[title] == nil {
			byTitle[title] = &chartSocket{title: title}
			c.sockets = append(c.sockets, byTitle[title])
		}
		byTitle[title].nodes = append(byTitle[title].nodes, nodes[i])
	}
	firstSocket := func(s *chartSocket) int {
		if cpus := s.nodes[0].cpus; !cpus.IsZero() {
			return socketOf[cpus.Min()]
		}
		return len(m.Sockets)
	}
	slices.SortStableFunc(c.sockets, func(a, b *chartSocket) int { return cmp.Compare(firstSocket(a), firstSocket(b)) })
	c.addBlocks(nodes, socketOf)
	c.addBars(nodes)
	c.addDevices(nodes)
	if withPCI {
		c.addPCI(nodes)
	}
	return c
}

func (c *chart) newNode(node *topology.Node) *chartNode {
	n := &chartNode{title: fmt.Sprintf("node %d", node.ID), cpus: node.CPUs}
	switch {
	case !node.CPUs.IsZero():
		n.note = fmt.Sprintf("%d of %s free", node.CPUs.CountIn(c.state.FreeCPUs()), phrase.Count(node.CPUs.Len(), "CPU"))
		if !node.HasMemory() {
			n.note += ", no memory"
		}
		n.note += homeNote(c.state, node.ID)
	case !node.HasMemory():
		n.note = "no memory"
	case node.Kind() != topology.CPULess:
		n.note = string(node.Kind()) + " memory"
	}
	return n
}

func socketTitle(socketOf []int, cpus idset.Set) string {
	var indexes []int
	for cpu := range cpus.All() {
		indexes = append(indexes, socketOf[cpu])
	}
	switch sockets := idset.Of(indexes...); sockets.Len() {
	case 0:
		return "without CPUs"
	case 1:
		return "socket " + sockets.String()
	default:
		return "sockets " + sockets.String()
	}
}

// indexByCPU returns the index of each CPU's group, or -1.
func indexByCPU(m *topology.Machine, groups []idset.Set) []int {
	index := slices.Repeat([]int{-1}, m.CPUs.Max()+1)
	for i, group := range groups {
		for cpu := range group.All() {
			index[cpu] = i
		}
	}
	return index
}

func (c *chart) addBlocks(nodes []*chartNode, socketOf []int) {
	m := c.machine
	nodeCPUs := make([]idset.Set, len(nodes))
	for i, node := range nodes {
		nodeCPUs[i] = node.cpus
	}
	nodeOf, cacheOf, kindOf := indexByCPU(m, nodeCPUs), indexByCPU(m, m.L3), indexByCPU(m, m.CoreKinds)
	positions := map[[4]int]int{}
	for _, core := range m.Cores {
		cpu := core.Min()
		node, place := nodes[nodeOf[cpu]], [4]int{nodeOf[cpu], socketOf[cpu], cacheOf[cpu], kindOf[cpu]}
		if _, known := positions[place]; !known {
			var title []string
			if !node.cpus.SubsetOf(m.Sockets[socketOf[cpu]]) {
				title = append(title, fmt.Sprintf("socket %d", socketOf[cpu]))
			}
			if cacheOf[cpu] >= 0 {
				title = append(title, fmt.Sprintf("L3[%d]", cacheOf[cpu]))
			}
			if kindOf[cpu] >= 0 {
				title = append(title, coreKindName(kindOf[cpu], len(m.CoreKinds)))
			}
			positions[place] = len(node.blocks)
			node.blocks = append(node.blocks, chartBlock{title: cmp.Or(strings.Join(title, " "), "cores")})
		}
		block := &node.blocks[positions[place]]
		block.cores = append(block.cores, core)
	}
}

func coreKindName(index, kinds int) string {
	switch index {
	case 0:
		return "fast"
	case kinds - 1:
		return "efficient"
	}
	return "middle"
}

func (c *chart) addBars(nodes []*chartNode) {
	type place struct {
		resource placement.Resource
		node     int
	}
	parts := map[place][]chartPart{}
	for _, holder := range c.holders {
		for _, block := range holder.grant.AppendMemory(nil) {
			at := place{block.Resource, block.Node}
			parts[at] = append(parts[at], chartPart{holder.mark, block.Bytes})
		}
	}
	for _, resource := range c.state.Resources() {
		allocatable, used := c.state.MemoryByNode(resource)
		for i, total := range allocatable {
			bar := chartBar{title: string(resource), total: total, parts: parts[place{resource, c.machine.Nodes[i].ID}]}
			switch {
			case total == 0 && used[i] == 0:
				continue
			case total > placement.UnknownBytes/2:
				if bar.total, bar.note = 0, "size unknown"; used[i] > 0 {
					bar.note = resource.Format(used[i]) + " held, size unknown"
				}
			default:
				bar.note = resource.Format(max(total-used[i]-c.state.InUse(resource, i), 0)) + " of " + resource.Format(total) + " free"
			}
			nodes[i].bars = append(nodes[i].bars, bar)
		}
	}
}

// ends returns where each part ends on a bar of this length. Parts that hold
// more than there is are cut off.
func (b *chartBar) ends(length float64) []float64 {
	ends := make([]float64, len(b.parts))
	var bytes float64
	for i, part := range b.parts {
		bytes += float64(part.bytes)
		ends[i] = min(bytes/float64(b.total), 1) * length
	}
	return ends
}

func machineHeadline(m *topology.Machine) string {
	facts := []string{phrase.Count(len(m.Sockets), "socket"), phrase.Count(len(m.Nodes), "node")}
	if len(m.L3) > 0 {
		facts = append(facts, phrase.Count(len(m.L3), "L3 cache"))
	}
	facts = append(facts, phrase.Count(len(m.Cores), "core"), phrase.Count(m.CPUs.Len(), "CPU"))
	var bytes int64
	for _, node := range m.Nodes {
		if node.MemoryBytes == nil {
			return strings.Join(facts, ", ")
		}
		bytes += *node.MemoryBytes
	}
	return strings.Join(append(facts, placement.Memory.Phrase(bytes)), ", ")
}
