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
	// gpus, nics and hugeGi are by node.
	gpus, nics, hugeGi int
	// main returns the requests of a pod's main container. One that is wide needs two nodes.
	main func(d dice, wide bool) placement.Amounts
	// These are the chances, in percent, of the other containers.
	init, sidecar, second int
}

var mixes = []mix{
	{name: "database", main: database, init: 30, sidecar: 40, second: 10},
	{name: "telco", nics: 4, hugeGi: 32, main: telco, init: 20, sidecar: 20, second: 30},
	{name: "SR-IOV", nics: 8, hugeGi: 32, main: sriov, init: 20, sidecar: 20},
	{name: "training", gpus: 4, nics: 2, main: training, init: 40, sidecar: 15},
}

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
	add(100, "main", placement.App, m.main(d, d.chance(4) && mayBeWide))
	add(m.second, "second", placement.App, compute(d.oneOf(2, 4), d.oneOf(2, 8)))
	return r
}
