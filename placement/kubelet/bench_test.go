package kubelet_test

import (
	"fmt"
	"testing"

	"github.com/berth/berth/placement"
)

// halfUsed has 16 CPUs, 64Gi and two devices of two kinds on each node, and half
// of each is held.
func halfUsed(b *testing.B, nodes int, policy placement.Policy) *rig {
	var homes []int
	for node := range nodes {
		homes = append(homes, node, node)
	}
	m := describe(b, fmt.Sprintf("sockets=2,nodes=%d,cores=%d,threads=2,memory=%dGi", nodes, 8*nodes, 64*nodes))
	devices := append(devicesOn(gpu, homes...), devicesOn(nic, homes...)...)
	r := newRig(b, m, policyOf(placement.TopologySingleNode), devices...)
	for node := range nodes {
		c := app(8, 32)
		id := []placement.DeviceID{placement.DeviceID(fmt.Sprint("d", 2*node))}
		c.FixedDevices = map[placement.Resource][]placement.DeviceID{gpu: id, nic: id}
		r.admit(pod(fmt.Sprint("held", node), c))
	}
	var err error
	if r.state, err = r.state.With(m, policy, devices); err != nil {
		b.Fatal(err)
	}
	return r
}

func benchmarkPlace(b *testing.B, r *rig, request placement.Request) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := r.placer.Place(r.state, request); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkPlace(b *testing.B) {
	for _, nodes := range []int{2, 8, 16} {
		for _, alignment := range placement.TopologyPolicies() {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, alignment), func(b *testing.B) {
				benchmarkPlace(b, halfUsed(b, nodes, policyOf(alignment)), pod("p", app(4, 8, gpu, nic)))
			})
		}
	}
}

// BenchmarkHardest has no preferred hint in common, and CPUs to spread unevenly
// over half the machine.
func BenchmarkHardest(b *testing.B) {
	for _, nodes := range []int{8, 16} {
		for _, spread := range []bool{false, true} {
			b.Run(fmt.Sprintf("nodes=%d/distribute=%t", nodes, spread), func(b *testing.B) {
				policy := policyOf(placement.TopologyBestEffort)
				policy.PreferClosestNodes, policy.CPUOptions.DistributeAcrossNUMA = true, spread
				benchmarkPlace(b, halfUsed(b, nodes, policy), pod("p", app(int64(4*nodes+3), 8, gpu, gpu, nic)))
			})
		}
	}
}
