package joint

import (
	"fmt"
	"math"
	"slices"
	"testing"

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

// everyday are the pods that a half-full machine is offered.
var everyday = []struct {
	name       string
	containers []placement.Container
}{
	{"narrow", []placement.Container{app(4, amounts{placement.Memory: 8 * gi, gpu: 1, nic: 1})}},
	{"wide", []placement.Container{app(18, amounts{placement.Memory: 8 * gi, gpu: 2, nic: 1})}},
	{"sidecar", []placement.Container{
		as(placement.Init, container("setup", 2, nil)), as(placement.Sidecar, container("proxy", 1, nil)), app(4, amounts{gpu: 1, nic: 1}),
	}},
}

func halfFull(tb testing.TB, nodes int) *bench {
	s := uniformBench(tb, nodes, 2, placement.TopologyBestEffort)
	for range nodes - 1 {
		s.admitAnywhere(app(8, amounts{placement.Memory: 32 * gi, gpu: 1, nic: 1}))
	}
	return s
}

func BenchmarkHalfFull(b *testing.B) {
	for _, nodes := range []int{2, 4, 8, 64} {
		for _, pod := range everyday {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, pod.name), func(b *testing.B) {
				s := halfFull(b, nodes)
				r := s.pod(pod.containers...)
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

func TestEverydayDecisionsAllocateLittle(t *testing.T) {
	for _, pod := range everyday {
		s := halfFull(t, 8)
		r := s.pod(pod.containers...)
		// The least of several, as the pool may drop its scratch space at any time.
		least := math.Inf(1)
		for range 20 {
			least = min(least, testing.AllocsPerRun(1, func() { _, _ = s.placer.Place(s.state, r) }))
		}
		if least >= 30 {
			t.Errorf("%s: %v allocations", pod.name, least)
		}
	}
}

// admitAnywhere puts a pod on a node of its own, so that no node stays empty.
func (b *bench) admitAnywhere(c placement.Container) {
	r := b.pod(c)
	r.Intent.Near = setOf([]int{b.pods - 1})
	b.admit(r)
}
