package decide_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

const gpuKind, nicKind placement.Resource = scenario.GPU, "example.com/nic"

// pairedHost has four nodes with 8 CPUs and 16Gi, and two switches each. A switch has a GPU and two NICs.
func pairedHost(t *testing.T, unhealthy ...placement.DeviceID) (_ *placement.State, switchOf map[placement.DeviceID]int) {
	t.Helper()
	m, _, err := topology.Load("sockets=2,nodes=4,cores=32,threads=1,memory=64Gi")
	if err != nil {
		t.Fatal(err)
	}
	address := func(bus, slot int) topology.PCIAddress {
		return topology.PCIAddress(fmt.Sprintf("0000:%02x:%02x.0", bus, slot))
	}
	var devices []placement.Device
	switchOf = map[placement.DeviceID]int{}
	for i := range 24 {
		at, node, id := i/3, i/6, placement.DeviceID(fmt.Sprintf("d%02d", i))
		bridges := []topology.PCIAddress{address(0, at), address(1, at), address(2, i)}
		m.PCI = append(m.PCI, topology.PCIDevice{Address: address(3, i), Node: &node, Bridges: bridges})
		devices = append(devices, placement.Device{
			Resource: []placement.Resource{gpuKind, nicKind, nicKind}[i%3], ID: id, Nodes: idset.Of(node), PCI: address(3, i),
			Unhealthy: slices.Contains(unhealthy, id),
		})
		switchOf[id] = at
	}
	s, err := placement.NewState(m, placement.DefaultPolicy(), devices)
	if err != nil {
		t.Fatal(err)
	}
	return s, switchOf
}

// pairsOf is a job whose ranks each want some GPUs, and a NIC for each.
func pairsOf(ranks int, pairs, cpus, bytes int64) placement.Request {
	r := placement.Request{UID: "job", QoS: placement.Guaranteed, Intent: placement.Intent{Topology: placement.TopologyBestEffort}}
	for rank := range ranks {
		r.Containers = append(r.Containers, placement.Container{
			Name:     fmt.Sprint("rank-", rank),
			Requests: placement.Amounts{gpuKind: pairs, nicKind: pairs, placement.CPU: 1000 * cpus, placement.Memory: bytes},
		})
	}
	return r
}

func placeJob(t *testing.T, s *placement.State, r placement.Request, cpusNamed bool) *placement.Grant {
	t.Helper()
	change, err := decide.JobPlacer{Placer: joint.New(), CPUsNamed: cpusNamed}.Place(s, r)
	if err != nil {
		t.Fatalf("%+v: %v", r, err)
	}
	return change.Grant
}

func TestAJobsPairsStayTogetherAndBesideItsCPUs(t *testing.T) {
	s, switchOf := pairedHost(t)
	random := rand.New(rand.NewPCG(5, 6))
	for range 400 {
		ranks, pairs := 1+random.IntN(6), 1
		if ranks == 1 {
			pairs += random.IntN(6)
		}
		cpus, nodes := random.Int64N(2), idset.Of(random.IntN(4))
		if random.IntN(2) == 0 {
			nodes = nodes.Union(idset.Of(random.IntN(4)))
		}
		// Much memory makes ranks wide, so that a far device costs them no further node.
		r := pairsOf(ranks, int64(pairs), cpus, cpus*random.Int64N(3)*(20<<30)/int64(ranks))
		r.Intent.AllowedCPUs = decide.CPUsOn(s.Machine(), nodes)
		if pairs == 1 && ranks <= 2*nodes.Len() && random.IntN(2) == 0 {
			r.Intent.PCIe = placement.PCIeSwitch
		}
		near, grant := 0, placeJob(t, s, r, true)
		for _, c := range grant.Containers {
			for i, id := range c.Devices[gpuKind] {
				if switchOf[id] != switchOf[c.Devices[nicKind][i]] {
					t.Fatalf("%+v: GPUs and NICs lie apart: %v", r, c.Devices)
				}
				if nodes.Has(switchOf[id] / 2) {
					near++
				}
			}
		}
		want := min(ranks*pairs, 2*nodes.Len())
		// Shared ranks that overflow several nodes may fill the further one first.
		if cpus == 0 && nodes.Len() > 1 && ranks > want {
			want = ranks - 2
		}
		if near < want {
			t.Fatalf("%+v: %d GPUs are beside the CPUs, want %d: %+v", r, near, want, grant.Containers)
		}
	}
}

func TestANICFollowsTheNamedGPUAwayFromTheCPUs(t *testing.T) {
	s, switchOf := pairedHost(t)
	for _, nodes := range []idset.Set{idset.Of(3), idset.Of(2, 3)} {
		for cpus := range int64(2) {
			r := pairsOf(1, 1, cpus, 0)
			r.Intent.AllowedCPUs, r.Containers[0].FixedDevices = decide.CPUsOn(s.Machine(), nodes), decide.Devices{gpuKind: {"d03"}}
			if got := placeJob(t, s, r, true).Containers[0].Devices; got[gpuKind][0] != "d03" || switchOf[got[nicKind][0]] != 1 {
				t.Errorf("%d CPUs on nodes %s: %v", cpus, nodes, got)
			}
		}
	}
}

func TestWhichDevicesASharedJobGets(t *testing.T) {
	for name, c := range map[string]struct {
		nodes        idset.Set
		named        bool
		policy       placement.TopologyPolicy
		ranks        int
		unhealthy    []placement.DeviceID
		wantSwitches []int
	}{
		"a bounded caller gets the near ones": {nodes: idset.Of(3), ranks: 2, wantSwitches: []int{6, 7}},
		"and is not refused for its bounds, but goes to the nearest node": {
			nodes: idset.Of(3), policy: placement.TopologySingleNode, ranks: 4, wantSwitches: []int{4, 5, 6, 7},
		},
		"a far pair beats a near one that is parted": {
			nodes: idset.Of(2, 3), named: true, ranks: 1, unhealthy: []placement.DeviceID{"d12", "d15", "d19", "d20", "d22", "d23"}, wantSwitches: []int{0},
		},
	} {
		s, switchOf := pairedHost(t, c.unhealthy...)
		r := pairsOf(c.ranks, 1, 0, 0)
		r.Intent.AllowedCPUs, r.Intent.Topology = decide.CPUsOn(s.Machine(), c.nodes), cmp.Or(c.policy, r.Intent.Topology)
		var got []int
		for _, rank := range placeJob(t, s, r, c.named).Containers {
			got = append(got, switchOf[rank.Devices[gpuKind][0]], switchOf[rank.Devices[nicKind][0]])
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), c.wantSwitches) {
			t.Errorf("%s: switches %v", name, got)
		}
	}
}

// tally counts what a user would miss if nearer devices cost it: narrowness, GPUs beside a NIC, and GPUs beside the CPUs.
func tally(s *placement.State, g *placement.Grant) (width, lonely, far int) {
	for _, c := range g.Containers {
		nodeOf := func(resource placement.Resource, id placement.DeviceID) idset.Set {
			stock, _ := s.Device(resource, id)
			return stock.Nodes
		}
		for kind, other := range map[placement.Resource]placement.Resource{gpuKind: nicKind, nicKind: gpuKind} {
			for _, id := range c.Devices[kind] {
				if !slices.ContainsFunc(c.Devices[other], func(mate placement.DeviceID) bool { return nodeOf(other, mate).Equal(nodeOf(kind, id)) }) {
					lonely++
				}
				if !c.CPUs.IsZero() && !s.Machine().NodesOf(c.CPUs).Overlaps(nodeOf(kind, id)) {
					far++
				}
			}
		}
		if !c.CPUs.IsZero() || g.Request.Intent.Topology.Strict() {
			width += decide.Touched(s, &c).Len()
		}
	}
	return width, lonely, far
}

func TestNearerDevicesCostAJobNothing(t *testing.T) {
	random, changed := rand.New(rand.NewPCG(7, 8)), 0
	for range 7000 {
		var unhealthy []placement.DeviceID
		for range random.IntN(16) {
			unhealthy = append(unhealthy, placement.DeviceID(fmt.Sprintf("d%02d", random.IntN(24))))
		}
		s, _ := pairedHost(t, unhealthy...)
		cpus, nodes := random.Int64N(2), idset.Of(random.IntN(4), random.IntN(4), random.IntN(4))
		r := pairsOf(1, 1+random.Int64N(3), cpus, cpus*random.Int64N(2)<<30)
		r.Intent.AllowedCPUs = decide.CPUsOn(s.Machine(), nodes)
		r.Intent.Topology = []placement.TopologyPolicy{placement.TopologyBestEffort, placement.TopologyRestricted}[random.IntN(2)]
		r.Containers[0].Requests[nicKind] *= random.Int64N(2)
		plain, err := joint.New().Place(s, r)
		if err != nil {
			continue
		}
		was := &plain.Grant.Containers[0]
		placer := decide.JobPlacer{Placer: joint.New(), Local: was.MemoryNodes.SubsetOf(s.Machine().NodesOf(was.CPUs))}
		change, err := placer.Place(s, r)
		if err != nil {
			t.Fatalf("%+v without %v: %v", r, unhealthy, err)
		}
		width, lonely, far := tally(s, change.Grant)
		if hadWidth, hadLonely, hadFar := tally(s, plain.Grant); width > hadWidth || lonely > hadLonely || far > hadFar {
			t.Fatalf("%+v without %v: %+v became %+v", r, unhealthy, was, change.Grant.Containers[0])
		}
		if !decide.Same(was, &change.Grant.Containers[0]) {
			changed++
		}
	}
	if changed < 100 {
		t.Errorf("only %d jobs got other devices", changed)
	}
}

func TestAJobGetsItsFarDeviceThoughItsKindIsAlsoACount(t *testing.T) {
	s, _ := pairedHost(t)
	policy := *s.Policy()
	policy.Counts = placement.Amounts{gpuKind: 8}
	s, err := s.With(s.Machine(), policy, s.AllDevices()[:1])
	if err != nil {
		t.Fatal(err)
	}
	r := pairsOf(1, 1, 1, 0)
	r.Intent.AllowedCPUs = decide.CPUsOn(s.Machine(), idset.Of(3))
	delete(r.Containers[0].Requests, nicKind)
	if got := placeJob(t, s, r, true).Containers[0].Devices; len(got[gpuKind]) != 1 {
		t.Errorf("it got %v", got)
	}
}
