package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/berth/berth/placement"
)

const (
	gi   = 1 << 30
	gpu  = placement.Resource("example.com/gpu")
	nic  = placement.Resource("example.com/nic")
	huge = placement.Resource("hugepages-1Gi")
)

// mix is a kind of workload and the hardware that is bought for it. Every node
// has 32 CPUs on 16 cores in two L3 caches, and 128 GiB.
type mix struct {
	name string
	// nodes has an entry for each cluster, and says how many its machines have.
	nodes []int
	// gpus, nics and hugeGi are by node. gpusOn and nicsOn, if set, pick the nodes that have those.
	gpus, nics, hugeGi int
	gpusOn, nicsOn     func(node, nodes int) bool
	// main returns the requests of a pod's main container. One that is wide needs two nodes.
	main func(d dice, wide bool) placement.Amounts
	// These are the chances, in percent, of a wide pod and of the other containers.
	wide, init, sidecar, second int
}

var mixes = []mix{
	{name: "database", nodes: []int{2, 4}, wide: 4, main: database, init: 30, sidecar: 40, second: 10},
	{name: "telco", nodes: []int{2, 4}, wide: 4, nics: 4, hugeGi: 32, main: telco, init: 20, sidecar: 20, second: 30},
	{name: "SR-IOV", nodes: []int{2, 4}, wide: 4, nics: 8, hugeGi: 32, main: sriov, init: 20, sidecar: 20},
	{name: "training", nodes: []int{2, 4}, wide: 4, gpus: 4, nics: 2, main: training, init: 40, sidecar: 15},
	{name: "NPS4, 4 GPUs", nodes: []int{8}, wide: 50, gpus: 1, nics: 1, gpusOn: odd, nicsOn: odd, main: ranks(1), init: 40, sidecar: 15},
	{name: "NPS4, 8 GPUs", nodes: []int{8}, wide: 50, gpus: 2, nics: 2, gpusOn: odd, nicsOn: odd, main: ranks(2), init: 40, sidecar: 15},
	{name: "NICs on one socket", nodes: []int{2, 4}, nics: 1, nicsOn: firstSocket, main: wholeNodes},
	{name: "NICs apart from GPUs", nodes: []int{4}, wide: 4, gpus: 2, nics: 2, gpusOn: odd, nicsOn: even, main: apart, init: 40, sidecar: 15},
}

func odd(node, _ int) bool             { return node%2 == 1 }
func even(node, _ int) bool            { return node%2 == 0 }
func firstSocket(node, nodes int) bool { return node < nodes/2 }

type dice struct{ *rand.Rand }

func (d dice) oneOf(choices ...int64) int64 { return choices[d.IntN(len(choices))] }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func compute(cpus, memoryGi int64) placement.Amounts {
	return placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: memoryGi * gi}
}

func database(d dice, wide bool) placement.Amounts {
	if wide {
		return compute(d.oneOf(16, 24, 40), 160)
	}
	cpus := d.oneOf(2, 2, 4, 4, 4, 8, 8, 12, 16, 24)
	return compute(cpus, min(cpus*d.oneOf(2, 4, 4, 8), 96))
}

func telco(d dice, wide bool) placement.Amounts {
	if !wide && d.chance(35) {
		return compute(d.oneOf(1, 2, 2, 4), d.oneOf(2, 4, 8))
	}
	requests := compute(d.oneOf(4, 4, 6, 8, 8, 12, 16, 20), d.oneOf(4, 8, 16))
	requests[huge], requests[nic] = gi*d.oneOf(2, 4, 8, 16), d.oneOf(1, 1, 2)
	if wide {
		requests[placement.CPU] = 36000
	}
	return requests
}

// sriov has a NIC for every pod, and more NICs on a node than it has CPUs for.
func sriov(d dice, _ bool) placement.Amounts {
	requests := compute(d.oneOf(2, 4, 4, 6, 8, 12), d.oneOf(4, 8, 16))
	requests[huge], requests[nic] = gi*d.oneOf(1, 2, 4), 1
	return requests
}

func training(d dice, wide bool) placement.Amounts {
	if !wide && d.chance(30) {
		return compute(d.oneOf(2, 4, 8), d.oneOf(4, 8, 16))
	}
	gpus := d.oneOf(1, 1, 1, 1, 2, 2, 4)
	if wide {
		gpus = 6
	}
	requests := compute(gpus*d.oneOf(4, 6), gpus*d.oneOf(16, 24))
	if requests[gpu] = gpus; gpus > 1 {
		requests[nic] = gpus / 2
	}
	return requests
}

// ranks is for a host with its GPUs on every other node, as a DGX A100 has them. A wide
// pod asks for one node's GPUs, and for most of their share of the host.
func ranks(gpusOfNode int64) func(dice, bool) placement.Amounts {
	return func(d dice, wide bool) placement.Amounts {
		requests, gpus := compute(d.oneOf(40, 48, 56), d.oneOf(96, 160, 224)), gpusOfNode
		if !wide {
			requests, gpus = compute(d.oneOf(4, 8, 12, 16), d.oneOf(16, 32, 64)), d.oneOf(0, 1, 1)
		}
		if gpus > 0 {
			requests[gpu], requests[nic] = gpus, gpus
		}
		return requests
	}
}

// wholeNodes has small pods, some with a NIC, among pods that leave nothing of a node.
func wholeNodes(d dice, _ bool) placement.Amounts {
	if d.chance(15) {
		return compute(32, 64)
	}
	requests := compute(d.oneOf(2, 2, 4, 8), d.oneOf(4, 8, 16))
	if d.chance(15) {
		requests[nic] = 1
	}
	return requests
}

// apart has pods with a GPU, pods with neither kind of device, and a few with a NIC.
func apart(d dice, wide bool) placement.Amounts {
	requests := compute(d.oneOf(4, 8, 12, 16), d.oneOf(16, 32, 48))
	switch {
	case wide:
		return compute(40, 96)
	case d.chance(45):
		requests[gpu] = 1
	case d.chance(10):
		requests[nic] = 1
	}
	return requests
}

// pod returns a Guaranteed pod. Unless mayBeWide, it fits on any one idle node.
func (m *mix) pod(d dice, number int, mayBeWide bool) placement.Request {
	name := fmt.Sprint("p", number)
	r := placement.Request{UID: placement.PodUID(name), Name: name, QoS: placement.Guaranteed}
	add := func(chance int, name string, role placement.Role, requests placement.Amounts) {
		if d.chance(chance) {
			r.Containers = append(r.Containers, placement.Container{Name: name, Role: role, Requests: requests})
		}
	}
	add(m.init, "setup", placement.Init, compute(d.oneOf(1, 2), 1))
	add(m.sidecar, "sidecar", placement.Sidecar, compute(1, 1))
	add(100, "main", placement.App, m.main(d, d.chance(m.wide) && mayBeWide))
	add(m.second, "second", placement.App, compute(d.oneOf(2, 4), d.oneOf(2, 8)))
	return r
}
