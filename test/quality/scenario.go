package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// loadCap is the percentage of each resource that the pods on offer may add up
// to. It puts the mean load of the scarcest resource near 80%.
const loadCap = 90

// scenario is one row of the table.
type scenario struct {
	mix    *mix
	nodes  int
	policy placement.TopologyPolicy
	scope  placement.Scope
}

// arrival is a pod, and the pods that leave just before it comes.
type arrival struct {
	leaving []placement.PodUID
	pod     placement.Request
	// load is the share of the scarcest resource that is on offer with the pod.
	load float64
}

// emptyState reserves one core and 2 GiB, as a small Kubernetes node would.
func (s scenario) emptyState() (*placement.State, error) {
	description := fmt.Sprintf("sockets=2,nodes=%d,l3=%d,cores=%d,threads=2,memory=%dGi,hugepages-1Gi=%d",
		s.nodes, 2*s.nodes, 16*s.nodes, 128*s.nodes, s.mix.hugeGi*s.nodes)
	machine, _, err := topology.Load(description)
	if err != nil {
		return nil, err
	}
	var devices []placement.Device
	for resource, count := range map[placement.Resource]int{gpu: s.mix.gpus, nic: s.mix.nics} {
		for i := range count * s.nodes {
			id := placement.DeviceID(fmt.Sprintf("%02d", i))
			devices = append(devices, placement.Device{Resource: resource, ID: id, Nodes: idset.Of(i / count)})
		}
	}
	policy := placement.DefaultPolicy()
	policy.Topology, policy.Scope, policy.ReservedCPUs = s.policy, s.scope, machine.Cores[0]
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Bytes: 2 * gi}}
	return placement.NewState(machine, policy, devices)
}

// history returns arrivals that depend on no placement's answers: before each,
// pods on offer leave at random until all of them fit under the cap in total.
func (s scenario) history(empty *placement.State, seed uint64, length int) []arrival {
	d := dice{rand.New(rand.NewPCG(seed, uint64(s.nodes)))}
	var history []arrival
	var present []*placement.Request
	offered := placement.Amounts{}
	book := func(r *placement.Request, sign int64) (load float64) {
		for _, resource := range empty.Resources() {
			offered[resource] += sign * r.Effective(resource)
			load = max(load, float64(offered[resource])/float64(max(empty.Allocatable(resource), 1)))
		}
		return load
	}
	for number := range length {
		next := arrival{pod: s.mix.pod(d, number, s.policy != placement.TopologySingleNode)}
		for next.load = book(&next.pod, 1); next.load > loadCap/100.0 && len(present) > 0; {
			i := d.IntN(len(present))
			next.leaving, next.load = append(next.leaving, present[i].UID), book(present[i], -1)
			present = slices.Delete(present, i, i+1)
		}
		history, present = append(history, next), append(present, &next.pod)
	}
	return history
}
