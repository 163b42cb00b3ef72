package joint

import (
	"fmt"
	"reflect"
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

func TestTakenDeviceSplitsNoWholeNode(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(nic, 1, 0)...)
	b.admit(b.pod(app(2, amounts{nic: 1})))
	b.want("the small pod's CPUs", b.admit(b.pod(app(2, nil))).CPUs(), "4-5")
	b.want("the large pod's CPUs", b.admit(b.pod(app(8, nil))).CPUs(), "8-15")
}

func TestSoughtDevicesKeepTheirNodeWhileTaken(t *testing.T) {
	const fourNodes = "sockets=2,nodes=4,cores=16,threads=2,siblings=adjacent,memory=64Gi"
	b := newBench(t, machineOf(t, fourNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 0, 1, 0, 0)...)
	b.want("the GPU's CPUs", b.admit(b.pod(app(4, amounts{gpu: 1}))).CPUs(), "8-11")
	b.want("the other pod's CPUs", b.admit(b.pod(app(2, nil))).CPUs(), "2-3")
}

func TestSoughtDevicesCostNoLastWholeNode(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 1, 0)...)
	b.admit(b.pod(app(4, amounts{gpu: 1})))
	b.want("the small pod's CPUs", b.admit(b.pod(app(2, nil))).CPUs(), "6-7")
	b.want("the large pod's CPUs", b.admit(b.pod(app(8, nil))).CPUs(), "8-15")
}

func TestFreeDeviceCostsAWidePodNoWholeNode(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyRestricted), devicesOn(nic, 1, 0)...)
	b.want("the wide pod's CPUs", b.admit(b.pod(app(2, amounts{placement.Memory: 20 * gi}))).CPUs(), "2-3")
	b.want("the large pod's CPUs", b.admit(b.pod(app(8, nil))).CPUs(), "8-15")
}

const onboard = placement.Resource("berth/nic")

func TestOnboardNICsCountOnceOneIsHeld(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(onboard, 4, 0)...)
	b.want("CPUs before", b.admit(b.pod(app(1, nil))).CPUs(), "1")
	b.admit(b.pod(app(1, amounts{onboard: 1})))
	b.want("CPUs after", b.admit(b.pod(app(2, nil))).CPUs(), "8-9")
}

// Two machines differ only in devices that a pod without CPUs has taken, or that are onboard and never asked for.
func TestTakenAndUnwantedDevicesChangeNoGrant(t *testing.T) {
	eachHistory(t, *histories, func(t *testing.T, d dice) {
		without := d.gpuServer(t)
		m, devices := without.state.Machine(), without.state.AllDevices()
		const taken = placement.Resource("example.com/qat")
		for _, resource := range []placement.Resource{taken, onboard, "berth/rdma"} {
			counts := make([]int, len(m.Nodes))
			for range 1 + d.IntN(4) {
				counts[d.IntN(len(counts))]++
			}
			devices = append(devices, devicesOn(resource, counts...)...)
		}
		with := newBench(t, m, *without.state.Policy(), devices...)
		holder := placement.ContainerGrant{Devices: map[placement.Resource][]placement.DeviceID{}}
		for _, device := range with.state.Devices(taken) {
			holder.Devices[taken] = append(holder.Devices[taken], device.ID)
		}
		r := placement.Request{UID: "holder", Containers: []placement.Container{{Name: "app", Requests: amounts{taken: int64(len(holder.Devices[taken]))}}}}
		with.commit(placement.Change{Pod: r.UID, Grant: &placement.Grant{Request: r, Containers: []placement.ContainerGrant{holder}}}, nil)
		for range 12 {
			requests := amounts{placement.Memory: oneOf[int64](d, 1, 8, 32, 80) * gi}
			if d.chance(25) {
				requests[gpu] = 1
			}
			r := without.pod(app(oneOf[int64](d, 1, 2, 4, 8, 16, 20), requests))
			want, wantErr := without.placer.Place(without.state, r)
			got, err := with.placer.Place(with.state, r)
			if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got.Grant.Containers, want.Grant.Containers) {
				t.Fatalf("%+v\n got %+v, %v\nwant %+v, %v", r, got.Grant, err, want.Grant, wantErr)
			}
			if err == nil {
				with.commit(got, nil)
				without.commit(want, nil)
			}
		}
	})
}
