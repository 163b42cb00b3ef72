package joint

import (
	"fmt"
	"slices"
	"testing"

	"github.com/berth/berth/internal/testutil/twin"
	"github.com/berth/berth/placement"
)

// gpuServer has 16 CPUs and 64 GiB a node, and its devices on some of the nodes of each socket.
func (d dice) gpuServer(tb testing.TB) *bench {
	sockets, each := 1+d.IntN(2), oneOf(d, 1, 1, 2, 2, 4)
	m := machineOf(tb, fmt.Sprintf("sockets=%d,nodes=%d,cores=%d,threads=2,memory=%dGi", sockets, 4*sockets, 32*sockets, 256*sockets))
	pattern := slices.Repeat(oneOf(d, []int{0, each, 0, each}, []int{each, 0, each, 0}, []int{each, each, 0, 0}, []int{0, each, each, 0}), sockets)
	policy := policyOf(placement.TopologyRestricted)
	policy.Scope = oneOf(d, placement.ContainerScope, placement.PodScope)
	policy.SeparateWideMemory, policy.CPUOptions.DistributeAcrossNUMA = d.chance(20), d.chance(20)
	if d.chance(30) {
		policy.ReservedCPUs = setOf(nil)
	}
	return newBench(tb, m, policy, append(devicesOn(gpu, pattern...), devicesOn(nic, pattern...)...)...)
}

// widePod needs two nodes for its CPUs or its memory, and at most one node's devices.
func (d dice) widePod(b *bench) placement.Request {
	cpus, memory := 17+d.Int64N(13), 1+d.Int64N(126)
	if d.chance(30) {
		cpus, memory = 1+d.Int64N(16), 65+d.Int64N(62)
	}
	most := b.state.Allocatable(gpu) / int64(len(b.state.Machine().Nodes)/2)
	requests := amounts{placement.Memory: memory * gi, gpu: 1 + d.Int64N(most)}
	if d.chance(50) {
		requests[nic] = 1 + d.Int64N(most)
	}
	return b.pod(app(cpus, requests))
}

func TestWidePodsLeaveRoomForAsManyAsTheTwinFits(t *testing.T) {
	eachHistory(t, *histories, func(t *testing.T, d dice) {
		b := d.gpuServer(t)
		r := d.widePod(b)
		want, alike := twin.New(b.state, &r, gi).Apart(), d.chance(50)
		// Each of these pods fits on any node with devices and one without.
		if want != len(b.state.Machine().Nodes)/2 {
			t.Fatalf("the twin fits %d of %+v", want, r)
		}
		sidecar := !b.state.Policy().SeparateWideMemory && d.chance(30)
		for got := range want {
			if !alike {
				r = d.widePod(b)
			}
			containers := r.Containers
			if sidecar {
				containers = []placement.Container{as(placement.Sidecar, container("proxy", 1, nil)), containers[0]}
			}
			change, err := b.placer.Place(b.state, b.pod(containers...))
			if err != nil {
				t.Fatalf("only %d of %d pods are admitted: %v", got, want, err)
			}
			b.commit(change, nil)
		}
	})
}

func TestWidePodWithoutDevicesLeavesThemCPUs(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyRestricted), devicesOn(gpu, 0, 1)...)
	b.want("CPUs", b.admit(b.pod(app(11, nil))).CPUs(), "1-11")
	b.want("the GPU's CPUs", b.admit(b.pod(app(4, amounts{gpu: 1}))).CPUs(), "12-15")
}

func TestPodWithoutDevicesLeavesRoomBesideThoseThatAreTaken(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 0, 1)...)
	first := b.admit(b.pod(app(2, amounts{gpu: 1})))
	b.want("CPUs", b.admit(b.pod(app(6, nil))).CPUs(), "2-7")
	b.commit(b.placer.Release(b.state, first.Request.UID), nil)
	b.want("the next GPU pod's CPUs", b.admit(b.pod(app(8, amounts{gpu: 1}))).CPUs(), "8-15")
}
