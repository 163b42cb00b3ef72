package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

// load is the share of the cluster's scarcest resource that the wanted pods add up to.
const load = 0.8

// scenario is a cluster of equal machines, and what is run on it.
type scenario struct {
	mix    *mix
	nodes  int
	policy placement.TopologyPolicy
	scope  placement.Scope
}

func (s scenario) String() string {
	return fmt.Sprintf("%s, %s scope, %s, %d nodes", s.policy, s.scope, s.mix.name, s.nodes)
}

// workload is a controller that wants one pod.
type workload struct {
	pod placement.Request
	// totals are what the scheduler sees, by position in State.Resources.
	totals []int64
	// leastWidth is the pod's on an idle machine.
	leastWidth int
}

// step is a workload that is created, and those that are deleted just before.
type step struct {
	leaving  []*workload
	arriving *workload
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
	add := func(resource placement.Resource, count int, on func(node, nodes int) bool) {
		for i := range count * s.nodes {
			id := placement.DeviceID(fmt.Sprintf("%02d", i))
			if node := i / count; on == nil || on(node, s.nodes) {
				devices = append(devices, placement.Device{Resource: resource, ID: id, Nodes: idset.Of(node)})
			}
		}
	}
	add(gpu, s.mix.gpus, s.mix.gpusOn)
	add(nic, s.mix.nics, s.mix.nicsOn)
	policy := placement.DefaultPolicy()
	policy.Topology, policy.Scope, policy.ReservedCPUs = s.policy, s.scope, machine.Cores[0]
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Bytes: 2 * gi}}
	return placement.NewState(machine, policy, devices)
}

// history returns steps that depend on no machine's answers: before each arrival,
// workloads leave at random until all of them are within the load.
func (s scenario) history(empty *placement.State, r run) ([]step, error) {
	d := dice{rand.New(rand.NewPCG(r.seed, uint64(s.nodes)))}
	var history []step
	var present []*workload
	wanted := make([]int64, len(empty.Resources()))
	book := func(w *workload, sign int64) (overloaded bool) {
		for i, resource := range empty.Resources() {
			wanted[i] += sign * w.totals[i]
			overloaded = overloaded || float64(wanted[i]) > load*float64(int64(r.machines)*empty.Allocatable(resource))
		}
		return overloaded
	}
	for number := range r.pods {
		w, err := newWorkload(empty, s.mix.pod(d, number, s.policy != placement.TopologySingleNode))
		if err != nil {
			return nil, err
		}
		next := step{arriving: w}
		for overloaded := book(w, 1); overloaded && len(present) > 0; {
			i := d.IntN(len(present))
			next.leaving = append(next.leaving, present[i])
			overloaded = book(present[i], -1)
			present = slices.Delete(present, i, i+1)
		}
		history = append(history, next)
		present = append(present, w)
	}
	return history, nil
}

var witness = joint.New()

func newWorkload(empty *placement.State, pod placement.Request) (*workload, error) {
	alone, err := witness.Place(empty, pod)
	if err != nil {
		return nil, fmt.Errorf("pod %s fits no machine: %w", pod.Name, err)
	}
	w := &workload{pod: pod, leastWidth: width(empty, alone.Grant)}
	for _, resource := range empty.Resources() {
		w.totals = append(w.totals, pod.Effective(resource))
	}
	return w, nil
}
