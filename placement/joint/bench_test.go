package joint

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/placement"
)

var deviceKinds = []placement.Resource{gpu, nic, "example.com/dpu", "example.com/ssd"}

// uniformBench has 16 CPUs, 64 GiB and two devices of each kind on every node.
func uniformBench(tb testing.TB, nodes, kinds int, policy placement.TopologyPolicy) *bench {
	m := machineOf(tb, fmt.Sprintf("sockets=%d,nodes=%d,cores=%d,threads=2,memory=%dGi", max(nodes/4, 2), nodes, 8*nodes, 64*nodes))
	var devices []placement.Device
	for _, kind := range deviceKinds[:kinds] {
		devices = append(devices, devicesOn(kind, slices.Repeat([]int{2}, nodes)...)...)
	}
	return newBench(tb, m, policyOf(policy), devices...)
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

func BenchmarkHalfFull(b *testing.B) {
	for _, nodes := range []int{2, 4, 8, 64} {
		for _, size := range []struct {
			name  string
			nodes int64
		}{{"narrow", 0}, {"wide", 1}} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, size.name), func(b *testing.B) {
				s := uniformBench(b, nodes, 2, placement.TopologyBestEffort)
				for range nodes - 1 {
					s.admitAnywhere(app(8, amounts{placement.Memory: 32 * gi, gpu: 1, nic: 1}))
				}
				r := s.pod(app(4+14*size.nodes, amounts{placement.Memory: 8 * gi, gpu: 1 + size.nodes, nic: 1}))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := s.placer.Place(s.state, r); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// admitAnywhere puts a pod on a node of its own, so that no node stays empty.
func (b *bench) admitAnywhere(c placement.Container) {
	r := b.pod(c)
	r.Intent.Near = setOf([]int{b.pods - 1})
	b.admit(r)
}

// BenchmarkFragmented asks 64 nodes for up to four fifths of what is left of six resources.
func BenchmarkFragmented(b *testing.B) {
	for _, shape := range []struct{ percent, containers int }{{90, 1}, {50, 1}, {90, 3}, {50, 8}} {
		b.Run(fmt.Sprintf("full=%d/containers=%d", shape.percent, shape.containers), func(b *testing.B) {
			var times []time.Duration
			unproven := 0
			for seed := 0; b.Loop(); seed++ {
				b.StopTimer()
				s, r := fragmentedCase(b, seed, shape.percent, shape.containers)
				b.StartTimer()
				start := time.Now()
				change, err := s.placer.Place(s.state, r)
				times = append(times, time.Since(start))
				unproven += oneIf(gaveUp(change, err))
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)*99/100].Microseconds()), "p99-µs")
			b.ReportMetric(float64(times[len(times)-1].Microseconds()), "max-µs")
			b.ReportMetric(100*float64(unproven)/float64(len(times)), "unproven-%")
		})
	}
}

func fragmentedCase(tb testing.TB, seed, percent, containers int) (*bench, placement.Request) {
	d, s := newDice(seed), uniformBench(tb, 64, 4, placement.TopologyBestEffort)
	s.fill(d, percent)
	s.placer.Largest(s.state)
	share := 2 + d.Int64N(79)
	var specs []placement.Container
	for i := range containers {
		specs = append(specs, s.shareOfFree(d, fmt.Sprint("c", i), max(share/int64(containers*containers), 1)))
	}
	return s, s.pod(specs...)
}

func gaveUp(change placement.Change, err error) bool {
	refusal, refused := errors.AsType[*placement.Refusal](err)
	return refused && refusal.Reason == placement.SearchLimit || err == nil && change.Grant.Unproven
}
