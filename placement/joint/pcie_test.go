package joint

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/twin"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// plugIn gives each node two root ports with two switches each, and puts GPUs
// and NICs under switches at random.
func (d dice) plugIn(m *topology.Machine) (devices []placement.Device) {
	for i := range 8 + d.IntN(4) {
		node, port := d.IntN(len(m.Nodes)), d.IntN(2)
		address := func(bus, slot int) topology.PCIAddress {
			return topology.PCIAddress(fmt.Sprintf("0000:%02x:%02x.0", bus, slot))
		}
		bridges := []topology.PCIAddress{address(node, port), address(16+2*node+port, d.IntN(2)), address(32, i)}
		m.PCI = append(m.PCI, topology.PCIDevice{Address: address(64, i), Node: &node, Bridges: bridges})
		devices = append(devices, placement.Device{
			Resource: []placement.Resource{gpu, nic}[i%2], ID: placement.DeviceID(fmt.Sprint(i)), Nodes: idset.Of(node), PCI: address(64, i),
		})
	}
	return devices
}

// closeness counts the GPU and NIC pairs under one switch and under one root
// port, and reports whether all the devices are under one of either.
func closeness(m *topology.Machine, devices []placement.Device) (pairs [2]int, together [2]bool) {
	for level, depth := range []int{1, 0} {
		counts := map[topology.PCIAddress][2]int{}
		for _, device := range devices {
			i := slices.IndexFunc(m.PCI, func(p topology.PCIDevice) bool { return p.Address == device.PCI })
			count := counts[m.PCI[i].Bridges[depth]]
			count[oneIf(device.Resource == nic)]++
			counts[m.PCI[i].Bridges[depth]] = count
		}
		for _, count := range counts {
			pairs[level] += min(count[0], count[1])
		}
		together[level] = len(counts) == 1
	}
	return pairs, together
}

// closestPick tries every set of free devices with every set of nodes.
func closestPick(s *placement.State, r *placement.Request) (width int, pairs [2]int) {
	naive := twin.New(s, r, gi)
	sets := naive.Sets(naive.Peak())
	free := slices.DeleteFunc(slices.Concat(s.Devices(gpu), s.Devices(nic)), func(s placement.Stock) bool { return !s.Free() })
	for pick := range 1 << len(free) {
		var devices []placement.Device
		count, on := amounts{}, uint(0)
		for i := 0; int64(bits.OnesCount(uint(pick))) == r.Effective(gpu)+r.Effective(nic) && i < len(free); i++ {
			if pick>>i&1 == 1 {
				devices, on = append(devices, free[i].Device), on|twin.Mask(free[i].Nodes)
				count[free[i].Resource]++
			}
		}
		mine, together := closeness(s.Machine(), devices)
		if level := slices.Index(placement.PCIeLevels(), r.Intent.PCIe); count[gpu] != r.Effective(gpu) || level >= 0 && !together[level] {
			continue
		}
		for _, nodes := range sets {
			if w := bits.OnesCount(nodes); on&^nodes == 0 && (width == 0 || w < width || w == width && slices.Compare(mine[:], pairs[:]) > 0) {
				width, pairs = w, mine
			}
		}
	}
	return width, pairs
}

func TestPCIePreferenceMatchesTheTwin(t *testing.T) {
	eachHistory(t, *histories/4, func(t *testing.T, d dice) {
		m := d.machine(2+d.IntN(2), 2)
		devices := d.plugIn(m)
		b := newBench(t, m, policyOf(oneOf(d, placement.TopologyBestEffort, placement.TopologySingleNode)), devices...)
		churn(b, d, func() placement.Request {
			r := b.pod(app(1+d.Int64N(4), amounts{gpu: 1 + d.Int64N(2), nic: 1 + d.Int64N(2)}))
			r.Intent.PCIe = oneOf(d, "", "", placement.PCIeSwitch, placement.PCIeRootPort)
			return r
		}, func(r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
			wantWidth, wantPairs := closestPick(b.state, r)
			if g == nil {
				if wantWidth > 0 {
					t.Fatalf("%+v fits on %d nodes, but got %v", r, wantWidth, refusal)
				}
				return
			}
			pairs, together := closeness(m, slices.DeleteFunc(slices.Clone(devices), func(device placement.Device) bool {
				return !slices.Contains(g.Containers[0].Devices[device.Resource], device.ID)
			}))
			level := slices.Index(placement.PCIeLevels(), r.Intent.PCIe)
			if width := verdictOf(b.state, g).Union; width != wantWidth || pairs != wantPairs || level >= 0 && !together[level] {
				t.Fatalf("got width %d and pairs %v, want %d and %v: %+v", width, pairs, wantWidth, wantPairs, g)
			}
		})
	})
}
