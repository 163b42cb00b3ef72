package joint

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// hardCase draws a state and a pod that make the search work.
type hardCase struct {
	name string
	draw func(testing.TB, dice) (*bench, placement.Request)
}

// fragmented asks for up to four fifths of what is left of six resources.
var fragmented = []hardCase{
	{"nodes=34", func(tb testing.TB, d dice) (*bench, placement.Request) { return superchip(tb).wide(d, 90, 1) }},
	{"nodes=34/containers=3", func(tb testing.TB, d dice) (*bench, placement.Request) { return superchip(tb).wide(d, 90, 3) }},
	{"nodes=64", func(tb testing.TB, d dice) (*bench, placement.Request) { return large(tb, 64).wide(d, 90, 1) }},
	{"nodes=64/restricted", func(tb testing.TB, d dice) (*bench, placement.Request) {
		return uniformBench(tb, 64, 4, placement.TopologyRestricted).wide(d, 90, 1)
	}},
	{"nodes=64/containers=3/pod-scope", func(tb testing.TB, d dice) (*bench, placement.Request) {
		s := large(tb, 64)
		s.edit(func(p *placement.Policy) { p.Scope = placement.PodScope })
		return s.wide(d, 90, 3)
	}},
}

// constructed are meant to use up the budget, each in another part of the search.
var constructed = []hardCase{
	{"wide-containers=3", func(tb testing.TB, d dice) (*bench, placement.Request) { return large(tb, 64).wide(d, 90, 3) }},
	{"wide-containers=8", func(tb testing.TB, d dice) (*bench, placement.Request) { return large(tb, 64).wide(d, 50, 8) }},
	{"bin-packing", func(tb testing.TB, d dice) (*bench, placement.Request) { return binPacking(tb, d, 64, 190) }},
	{"bin-packing/containers=512", func(tb testing.TB, d dice) (*bench, placement.Request) { return binPacking(tb, d, 172, 512) }},
	{"init-containers=60", func(tb testing.TB, d dice) (*bench, placement.Request) {
		s, r := large(tb, 64).wide(d, 50, 4)
		for i := range 60 {
			role := oneOf(d, placement.Init, placement.Init, placement.Sidecar)
			r.Containers = slices.Insert(r.Containers, 0, as(role, s.shareOfFree(d, fmt.Sprint("i", i), 1+5*int64(oneIf(role == placement.Init)))))
		}
		return s, r
	}},
	{"nodes=512", func(tb testing.TB, d dice) (*bench, placement.Request) { return large(tb, 512).wide(d, 50, 1) }},
	{"nodes=512/wide-containers=8", func(tb testing.TB, d dice) (*bench, placement.Request) { return large(tb, 512).wide(d, 50, 8) }},
}

func large(tb testing.TB, nodes int) *bench {
	return uniformBench(tb, nodes, 4, placement.TopologyBestEffort)
}

// superchip has CPUs and devices on two nodes, and 32 nodes of GPU memory.
func superchip(tb testing.TB) *bench {
	m := machineOf(tb, "sockets=2,nodes=2,cores=144,threads=1,memory=960Gi")
	for id := 2; id < 34; id++ {
		m.Nodes = append(m.Nodes, topology.Node{ID: id, MemoryBytes: new(int64(24 * gi))})
	}
	for i := range m.Nodes {
		m.Nodes[i].Distances = slices.Repeat([]int{80}, len(m.Nodes))
		m.Nodes[i].Distances[i] = 10
	}
	var devices []placement.Device
	for _, kind := range deviceKinds {
		devices = append(devices, devicesOn(kind, 16, 16)...)
	}
	return newBench(tb, m, policyOf(placement.TopologyBestEffort), devices...)
}

func (b *bench) edit(change func(*placement.Policy)) {
	policy := *b.state.Policy()
	change(&policy)
	var devices []placement.Device
	for _, kind := range deviceKinds {
		for _, stock := range b.state.Devices(kind) {
			devices = append(devices, stock.Device)
		}
	}
	*b = *newBench(b.TB, b.state.Machine(), policy, devices...)
}

// wide fills the machine, and returns a pod whose containers each take a share of the rest.
func (b *bench) wide(d dice, percent, containers int) (*bench, placement.Request) {
	b.fill(d, percent)
	share := max((2+d.Int64N(79))/int64(containers), 1)
	var specs []placement.Container
	for i := range containers {
		specs = append(specs, b.shareOfFree(d, fmt.Sprint("c", i), share))
	}
	return b, b.pod(specs...)
}

// binPacking has unequal containers that nearly fill the machine, three to a node.
func binPacking(tb testing.TB, d dice, nodes, containers int) (*bench, placement.Request) {
	s := uniformBench(tb, nodes, 0, placement.TopologySingleNode)
	var specs []placement.Container
	for i := range containers {
		specs = append(specs, container(fmt.Sprint("c", i), 3+d.Int64N(5), amounts{placement.Memory: 17*gi + d.Int64N(8*gi)}))
	}
	return s, s.pod(specs...)
}

// fill holds about this share of each resource, in random amounts on each node.
func (b *bench) fill(d dice, percent int) {
	held := func(of int) (count int) {
		// A node's luck is shared by all of one resource, so the nodes differ widely.
		luck := min(max(percent+d.IntN(2*(100-percent)+1)-(100-percent), 0), 100)
		for range of {
			count += oneIf(d.chance(luck))
		}
		return count
	}
	for _, node := range b.state.Machine().Nodes {
		if node.CPUs.IsZero() {
			continue
		}
		free := node.CPUs.Intersect(b.state.FreeCPUs()).Slice()
		d.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
		bytes := int64(held(int(*node.MemoryBytes>>28))) << 28
		got := placement.ContainerGrant{
			CPUs: setOf(free[:held(len(free))]), MemoryNodes: setOf([]int{node.ID}),
			Memory: []placement.Block{{Resource: placement.Memory, Node: node.ID, Bytes: bytes}},
		}
		for _, kind := range deviceKinds {
			for _, device := range b.state.Devices(kind) {
				if device.Nodes.Has(node.ID) && held(1) == 1 {
					addDevice(&got, kind, device.ID)
				}
			}
		}
		r := b.pod(placement.Container{Name: "app"})
		if err := b.state.Apply(placement.Change{Pod: r.UID, Grant: &placement.Grant{Request: r, Containers: []placement.ContainerGrant{got}}}); err != nil {
			b.Fatal(err)
		}
	}
}

// shareOfFree asks for about this share of what is free of each resource.
func (b *bench) shareOfFree(d dice, name string, percent int64) placement.Container {
	c := placement.Container{Name: name, Requests: amounts{}}
	for _, resource := range b.state.Resources() {
		free := int64(b.state.FreeCPUs().Len())
		if allocatable, used := b.state.MemoryByNode(resource); allocatable != nil {
			free = sum(allocatable) - sum(used)
		} else if resource.IsDevice() {
			free = int64(len(slices.DeleteFunc(slices.Clone(b.state.Devices(resource)), func(s placement.Stock) bool { return !s.Free() })))
		}
		c.Requests[resource] = free * percent * int64(80+d.IntN(41)) / 100 / 100
	}
	c.Requests[placement.CPU] *= 1000
	return c
}

// time reports the slow end of a case's decisions. Each counts as the quickest of
// three tries, which leaves out what else the host was doing.
func (c hardCase) time(b *testing.B) {
	var times []time.Duration
	unproven := 0
	for seed := 0; b.Loop(); seed++ {
		s, r := c.draw(b, newDice(seed))
		var tries [3]time.Duration
		for i := range tries {
			start := time.Now()
			change, err := s.placer.Place(s.state, r)
			tries[i] = time.Since(start)
			unproven += oneIf(i == 0 && gaveUp(change, err))
		}
		times = append(times, slices.Min(tries[:]))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2]), "ns/op")
	b.ReportMetric(float64(times[len(times)*99/100]), "p99-ns")
	b.ReportMetric(float64(times[len(times)-1]), "max-ns")
	b.ReportMetric(100*float64(unproven)/float64(len(times)), "unproven-%")
}

func BenchmarkFragmented(b *testing.B) {
	for _, c := range fragmented {
		b.Run(c.name, c.time)
	}
}

func BenchmarkConstructed(b *testing.B) {
	for _, c := range constructed {
		b.Run(c.name, c.time)
	}
}

func TestFragmentedMachinesStayExact(t *testing.T) {
	for _, c := range fragmented {
		for seed := range 20 {
			s, r := c.draw(t, newDice(seed))
			if gaveUp(s.placer.Place(s.state, r)) {
				t.Errorf("%s, seed %d: the search gave up", c.name, seed)
			}
		}
	}
}

func gaveUp(change placement.Change, err error) bool {
	refusal, refused := errors.AsType[*placement.Refusal](err)
	return refused && refusal.Reason == placement.SearchLimit || err == nil && change.Grant.Unproven
}
