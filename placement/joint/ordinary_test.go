package joint

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

var servers = flag.Int("servers", 40, "on how many seeded servers ordinary pods come and go")

// server returns a machine of up to 16 equal nodes, under any mix of options. Some or all nodes have devices.
func (d dice) server(tb testing.TB) *bench {
	nodes := oneOf(d, 4, 8, 8, 12, 16, 16, 16, 16)
	m := machineOf(tb, fmt.Sprintf("sockets=%d,nodes=%d,cores=%d,threads=2,memory=%dGi,hugepages-1Gi=%d",
		oneOf(d, 1, 2, 2, 2, 4), nodes, nodes*oneOf(d, 4, 8, 8, 16), nodes*oneOf(d, 32, 64, 128), nodes*8))
	policy := d.policy(m)
	policy.SeparateWideMemory, policy.CPUOptions.AlignBySocket = d.chance(50), d.chance(50) && policy.Topology != placement.TopologySingleNode
	policy.CPUOptions.StrictReservation, policy.CPUOptions.AlignByUncoreCache = d.chance(20), d.chance(20)
	if d.chance(30) {
		policy.ReservedCPUs = setOf(nil)
	}
	var devices []placement.Device
	for _, resource := range []placement.Resource{gpu, nic} {
		pattern := oneOf(d, []int{0, 1}, []int{0, 2}, []int{1, 1}, []int{2, 2}, []int{0, 0, 0, 4})
		devices = append(devices, devicesOn(resource, slices.Repeat(pattern, nodes/len(pattern))...)...)
	}
	switch oneOf(d, "unknown", "unknown", "switches", "switches", "nodeless") {
	case "switches":
		for i := range devices {
			node, address := devices[i].Nodes.Min(), func(bus, slot int) topology.PCIAddress {
				return topology.PCIAddress(fmt.Sprintf("0000:%02x:%02x.0", bus, slot))
			}
			devices[i].PCI = address(64+i, 0)
			m.PCI = append(m.PCI, topology.PCIDevice{
				Address: devices[i].PCI, Node: &node, Bridges: []topology.PCIAddress{address(node, 0), address(16+node, i%2), address(32+node, i%32)},
			})
		}
	case "nodeless":
		devices[len(devices)-1].Nodes, devices[len(devices)-2].Nodes = setOf(nil), setOf([]int{0, 1})
	}
	return newBench(tb, m, policy, devices...)
}

// ordinaryPod has up to four apps, two small sidecars and two init containers.
func (d dice) ordinaryPod(b *bench) placement.Request {
	var containers []placement.Container
	add := func(role placement.Role, cpus, memory int64) amounts {
		if b.state.Policy().CPUOptions.FullPCPUsOnly {
			cpus += cpus % 2
		}
		c := as(role, container(fmt.Sprint("c", len(containers)), cpus, amounts{placement.Memory: memory * gi}))
		containers = append(containers, c)
		return c.Requests
	}
	for range oneOf(d, 0, 0, 0, 1, 1, 2) {
		add(placement.Sidecar, 1+d.Int64N(2), 1)
	}
	for range oneOf(d, 0, 0, 0, 1, 1, 2) {
		add(placement.Init, oneOf[int64](d, 1, 1, 2, 4, 12), oneOf[int64](d, 1, 2, 16))
	}
	d.Shuffle(len(containers), func(i, j int) { containers[i], containers[j] = containers[j], containers[i] })
	for range oneOf(d, 1, 1, 2, 2, 3, 3, 4) {
		requests := add(placement.App, oneOf[int64](d, 1, 2, 2, 4, 4, 6, 8, 12, 12, 20, 32), oneOf[int64](d, 1, 2, 4, 8, 16, 32, 32, 96))
		for _, resource := range []placement.Resource{gpu, nic, huge} {
			if d.chance(15) {
				requests[resource] = oneOf[int64](d, 1, 1, 2, 2, 4) * max(resource.PageBytes(), 1)
			}
		}
	}
	r := b.pod(containers...)
	if d.chance(20) {
		r.Intent = oneOf(d, placement.Intent{PCIe: placement.PCIeSwitch}, placement.Intent{PCIe: placement.PCIeRootPort},
			placement.Intent{Cores: placement.RoundUpCores}, placement.Intent{Cores: placement.IdleSiblings},
			placement.Intent{Near: setOf([]int{d.IntN(4)})}, placement.Intent{Topology: placement.TopologyRestricted})
	}
	return r
}

func TestOrdinaryPodsNeverReachTheSearchLimit(t *testing.T) {
	pods, unproven := 0, 0
	eachHistory(t, *servers, func(t *testing.T, d dice) {
		b := d.server(t)
		for range 100 {
			r := d.ordinaryPod(b)
			change, err := b.placer.Place(b.state, r)
			if pods++; err != nil && b.refusal(change, err).Reason == placement.SearchLimit {
				t.Fatalf("%v\npolicy %+v\nrequest %+v", err, b.state.Policy(), r)
			}
			if err == nil {
				unproven += oneIf(change.Grant.Unproven)
				b.commit(change, nil)
				for _, c := range r.Containers {
					b.commit(b.placer.Finish(b.state, r.UID, c.Name), nil)
				}
			}
			if grants := b.state.Grants(); len(grants) > 0 && d.chance(25+50*oneIf(err != nil)) {
				b.commit(b.placer.Release(b.state, oneOf(d, grants...).Request.UID), nil)
			}
		}
	})
	if t.Logf("%d of %d pods have an unproven width", unproven, pods); 1000*unproven > pods {
		t.Error("that is more than one in 1,000")
	}
}
