package joint

import (
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Node n has CPUs 8n to 8n+7, and siblings are neighbours.
const (
	twoNodes  = "sockets=2,nodes=2,cores=8,threads=2,siblings=adjacent,memory=32Gi"
	fourNodes = "sockets=2,nodes=4,cores=16,threads=2,siblings=adjacent,memory=64Gi"
	twoCaches = "sockets=1,nodes=1,l3=2,cores=8,threads=2,siblings=adjacent,memory=32Gi"
)

// hybrid has two-thread fast cores 0-7 and one-thread efficient cores 8-15.
func hybrid() *topology.Machine {
	all := idset.Range(0, 15)
	m := &topology.Machine{
		CPUs: all, Sockets: []idset.Set{all}, CoreKinds: []idset.Set{idset.Range(0, 7), idset.Range(8, 15)},
		Nodes: []topology.Node{{CPUs: all, MemoryBytes: new(int64(32 * gi))}},
	}
	for cpu := 0; cpu < 16; cpu += 1 + oneIf(cpu < 8) {
		m.Cores = append(m.Cores, idset.Range(cpu, cpu+oneIf(cpu < 8)))
	}
	return m
}

func TestPicks(t *testing.T) {
	isolating := machineOf(t, twoNodes)
	isolating.Isolated = set(t, "12-15")
	for _, test := range []struct {
		name       string
		machine    *topology.Machine
		options    placement.CPUOptions
		held       string
		intent     placement.Intent
		cpus       int64
		want, idle string
	}{
		{name: "fills the used node", machine: machineOf(t, twoNodes), held: "8-11", cpus: 2, want: "12-13"},
		{name: "a lone thread fills a broken core", machine: machineOf(t, twoNodes), cpus: 1, want: "1"},
		{name: "whole cores before loose threads", machine: machineOf(t, twoNodes), held: "2,8-15", cpus: 2, want: "4-5"},
		{name: "an odd count breaks no further core", machine: machineOf(t, twoNodes), cpus: 3, want: "1-3"},
		{name: "the tightest cache", machine: machineOf(t, twoCaches), held: "8-11", cpus: 4, want: "12-15"},
		{name: "one cache though lower ids are free", machine: machineOf(t, twoCaches), cpus: 8, want: "8-15"},
		{name: "whole cores before one cache", machine: machineOf(t, twoCaches), held: "2,4,10-15", cpus: 4, want: "6-9"},
		{name: "nodes of one socket", machine: machineOf(t, fourNodes), held: "1-5", cpus: 12, want: "16-27"},
		{name: "a wide grant keeps to cores", machine: machineOf(t, twoNodes), held: "8", cpus: 10, want: "2-7,10-13"},
		{name: "fast cores", machine: hybrid(), cpus: 4, want: "2-5"},
		{name: "one kind of core", machine: hybrid(), cpus: 8, want: "8-15"},
		{name: "both kinds, the fast first", machine: hybrid(), cpus: 9, want: "2-10"},
		{name: "efficient cores", machine: hybrid(), intent: placement.Intent{CoreKind: placement.EfficientCores}, cpus: 2, want: "8-9"},
		{name: "whole cores of two sizes", machine: hybrid(), held: "9-15", options: placement.CPUOptions{FullPCPUsOnly: true}, cpus: 5, want: "2-5,8"},
		{name: "rounding up", machine: machineOf(t, twoNodes), intent: placement.Intent{Cores: placement.RoundUpCores}, cpus: 3, want: "2-5"},
		{name: "idle siblings", machine: machineOf(t, twoNodes), intent: placement.Intent{Cores: placement.IdleSiblings}, cpus: 4, want: "8,10,12,14", idle: "9,11,13,15"},
		{name: "across cores", machine: machineOf(t, twoNodes), held: "8-15", options: placement.CPUOptions{DistributeAcrossCores: true}, cpus: 5, want: "1-4,6"},
		{name: "evenly across nodes", machine: machineOf(t, twoNodes), options: placement.CPUOptions{DistributeAcrossNUMA: true}, cpus: 12, want: "2-13"},
		{name: "evenly only if it must", machine: machineOf(t, twoNodes), options: placement.CPUOptions{DistributeAcrossNUMA: true}, cpus: 6, want: "2-7"},
		{name: "near a node", machine: machineOf(t, twoNodes), intent: placement.Intent{Near: idset.Of(1)}, cpus: 2, want: "8-9"},
		{name: "within the caller's CPUs", machine: machineOf(t, twoNodes), intent: placement.Intent{AllowedCPUs: idset.Of(5, 10, 11)}, cpus: 2, want: "10-11"},
		{name: "isolated CPUs to those who ask", machine: isolating, intent: placement.Intent{Isolated: true}, cpus: 2, want: "12-13"},
		{name: "isolated CPUs to nobody else", machine: isolating, held: "1-5", cpus: 6, want: "6-11"},
	} {
		t.Run(test.name, func(t *testing.T) {
			policy := policyOf(placement.TopologyBestEffort)
			policy.CPUOptions = test.options
			b := newBench(t, test.machine, policy)
			b.hold(test.held)
			r := b.pod(app(test.cpus, nil))
			r.Intent = test.intent
			got := b.admit(r).Containers[0]
			b.want("CPUs", got.CPUs, test.want)
			b.want("idle CPUs", got.IdleCPUs, test.idle)
		})
	}
}

func TestLowestCoreIsGrantedLast(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), placement.DefaultPolicy())
	b.want("a whole node", b.admit(b.pod(app(8, nil))).CPUs(), "8-15")
	b.want("the rest", b.admit(b.pod(app(6, nil))).CPUs(), "2-7")
	b.want("half of the last core", b.admit(b.pod(app(1, nil))).CPUs(), "0")
	if refusal := b.refuse(b.pod(app(1, nil))); refusal.Reason != placement.OutOf(placement.CPU) {
		t.Errorf("the last CPU: %v", refusal)
	}
	wide := newBench(t, machineOf(t, fourNodes), placement.DefaultPolicy())
	wide.want("two whole nodes", wide.admit(wide.pod(app(16, nil))).CPUs(), "16-31")
}

func TestCPUsAndMemoryFollowDevices(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyRestricted), devicesOn(gpu, 1, 3)...)
	got := b.admit(b.pod(app(8, amounts{gpu: 4, placement.Memory: 8 * gi}))).Containers[0]
	b.want("CPUs", got.CPUs, "2-3,8-13")
	want := []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 2 * gi}, {Resource: placement.Memory, Node: 1, Bytes: 6 * gi}}
	if !slices.Equal(got.Memory, want) {
		t.Errorf("memory %v, want %v", got.Memory, want)
	}
}

func TestDevicesOfAWidePodLieWhereItCanHaveCPUs(t *testing.T) {
	for full, near := range map[string]string{"1-7": "gpu-1-0", "8-15": "gpu-0-0"} {
		b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyRestricted), devicesOn(gpu, 1, 1)...)
		b.hold(full)
		got := b.admit(b.pod(app(2, amounts{gpu: 1, placement.Memory: b.state.Allocatable(placement.Memory) * 3 / 4}))).Containers[0]
		if id := got.Devices[gpu][0]; string(id) != near {
			t.Errorf("with CPUs %s held it got %s beside CPUs %s", full, id, got.CPUs)
		}
	}
}

func TestADeviceStaysBesideAFixedOneThatHasNoCPUs(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort), slices.Concat(devicesOn(gpu, 1, 1), devicesOn(nic, 1, 1))...)
	b.hold("1-7")
	c := app(2, amounts{gpu: 1, nic: 1})
	c.FixedDevices = map[placement.Resource][]placement.DeviceID{gpu: {"gpu-0-0"}}
	if got := b.admit(b.pod(c)).Containers[0].Devices[nic][0]; got != "nic-0-0" {
		t.Errorf("it got %s", got)
	}
}

func TestAnAddedDeviceLiesBesideTheCPUsThatAreKept(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort), devicesOn(gpu, 1, 1)...)
	b.hold("1-7")
	wide := b.state.Allocatable(placement.Memory) * 3 / 4
	r := b.admit(b.pod(app(2, amounts{placement.Memory: wide}))).Request
	r.Containers = []placement.Container{app(2, amounts{placement.Memory: wide, gpu: 1})}
	if got := b.commit(b.placer.Revise(b.state, r)).Containers[0].Devices[gpu][0]; got != "gpu-1-0" {
		t.Errorf("it got %s", got)
	}
}

func TestPodWithoutDevicesLeavesThemUsable(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 2, 0)...)
	b.want("CPUs", b.admit(b.pod(app(6, nil))).CPUs(), "8-13")
}

func TestInitContainerReusesAndGivesBack(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 0, 3)...)
	r := b.pod(
		as(placement.Sidecar, container("proxy", 2, nil)),
		as(placement.Init, container("setup", 6, amounts{gpu: 2, placement.Memory: 5 * gi})),
		app(2, amounts{gpu: 1}))
	g := b.admit(r)
	b.want("pod", g.CPUs(), "8-15")
	if !g.Containers[2].CPUs.SubsetOf(g.Containers[1].CPUs) || !slices.Contains(g.Containers[1].Devices[gpu], g.Containers[2].Devices[gpu][0]) {
		t.Errorf("the init container does not reuse the app's: %+v", g.Containers)
	}
	b.commit(b.placer.Finish(b.state, r.UID, "setup"), nil)
	// Two GPUs are free, but as in Kubernetes the pod's peak still counts in the general fit.
	want := []Room{{Node: 0, CPUs: 7, MemoryBytes: 16 * gi}, {Node: 1, CPUs: 4, MemoryBytes: 14 * gi, Others: amounts{gpu: 1}}}
	if got := b.placer.Largest(b.state); !slices.EqualFunc(got, want, sameRoom) {
		t.Errorf("room %+v, want %+v", got, want)
	}
	for _, name := range []string{"setup", "proxy", "app", "absent"} {
		if change := b.placer.Finish(b.state, r.UID, name); !change.IsZero() {
			t.Errorf("finishing %s changes something", name)
		}
	}
}

func sameRoom(a, b Room) bool {
	return a.Node == b.Node && a.CPUs == b.CPUs && a.MemoryBytes == b.MemoryBytes && a.Others[gpu] == b.Others[gpu]
}

func TestInitContainerLeavesASharedCPU(t *testing.T) {
	policy := policyOf(placement.TopologySingleNode)
	policy.ReservedCPUs, policy.CPUOptions.StrictReservation = idset.Range(0, 3), true
	b := newBench(t, machineOf(t, twoNodes), policy, slices.Concat(devicesOn(gpu, 1, 0), devicesOn(nic, 0, 1))...)
	b.hold("8-11")
	setup := as(placement.Init, container("setup", 4, amounts{gpu: 1}))
	if refusal := b.refuse(b.pod(setup, app(4, amounts{nic: 1}))); refusal.Reason != placement.OutOf(placement.CPU) {
		t.Errorf("got %v", refusal)
	}
	b.admit(b.pod(setup, app(3, amounts{nic: 1})))
	b.want("shared pool", b.state.SharedCPUs(), "15")
}

func TestPinningOverrides(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort))
	exclusive, mixed, plain := container("exclusive", 2, nil), container("mixed", 0, amounts{placement.CPU: 2500}), container("plain", 2, nil)
	exclusive.Pinning, mixed.Pinning = placement.PinExclusive, placement.PinMixed
	r := b.pod(exclusive, mixed, plain)
	r.QoS = placement.Burstable
	got := b.admit(r).Containers
	if got[0].CPUs.Len() != 2 || got[0].AlsoShared || got[1].CPUs.Len() != 2 || !got[1].AlsoShared || !got[2].CPUs.IsZero() || !got[2].MemoryNodes.IsZero() {
		t.Errorf("got %+v", got)
	}
	plain.Pinning = placement.PinNone
	b.want("opted out", b.admit(b.pod(plain)).CPUs(), "")
}

func TestNodesWithoutMemoryOrCPUs(t *testing.T) {
	// Node 1 has no memory and is nearest to node 0; node 3 has no CPUs.
	m := machineOf(t, "sockets=3,nodes=3,cores=12,threads=1,memory=8Gi:0:8Gi")
	m.Nodes = append(m.Nodes, topology.Node{ID: 3, MemoryBytes: new(int64(64 * gi)), MemoryKind: topology.CXL})
	m.MemoryBytes = nil
	for i, distances := range [][]int{{10, 12, 30, 40}, {12, 10, 30, 40}, {30, 30, 10, 20}, {40, 40, 20, 10}} {
		m.Nodes[i].Distances = distances
	}
	b := newBench(t, m, policyOf(placement.TopologyRestricted))
	if refusal := b.refuse(b.pod(app(1, amounts{placement.Memory: 20 * gi}))); refusal.Reason != placement.OutOf(placement.Memory) {
		t.Errorf("far memory went to a pod that did not ask: %v", refusal)
	}
	far := b.pod(app(1, amounts{placement.Memory: 20 * gi}))
	far.Intent.MemoryKind = topology.CXL
	got := b.admit(far).Containers[0]
	b.want("far memory", got.MemoryNodes, "3")
	b.want("the CPU nearest to it", got.CPUs, "8")
	pair := b.pod(app(7, nil))
	pair.Intent.Topology = placement.TopologySingleNode
	got = b.admit(pair).Containers[0]
	b.want("the pair's CPUs", got.CPUs, "1-7")
	b.want("the pair's memory", got.MemoryNodes, "0")
}

func TestMemoryOfOneKind(t *testing.T) {
	m := machineOf(t, "cores=8,threads=1,memory=8Gi")
	m.Nodes = append(m.Nodes, topology.Node{ID: 1, MemoryBytes: new(int64(4 * gi)), MemoryKind: topology.HBM, Distances: []int{13, 10}})
	m.Nodes[0].Distances, m.MemoryBytes = []int{10, 13}, nil
	policy := policyOf(placement.TopologyBestEffort)
	policy.SeparateWideMemory = true
	b := newBench(t, m, policy)
	pod := func(kind topology.MemoryKind, bytes int64) placement.Request {
		r := b.pod(app(1, amounts{placement.Memory: bytes}))
		r.Intent.MemoryKind = kind
		return r
	}
	b.want("fast memory", b.admit(pod(topology.HBM, 2*gi)).Containers[0].MemoryNodes, "1")
	b.want("ordinary memory", b.admit(pod("", gi)).Containers[0].MemoryNodes, "0")
	b.want("more fast memory", b.admit(pod(topology.HBM, gi)).Containers[0].MemoryNodes, "1")

	isolated := b.pod(app(2, nil))
	isolated.Intent.Isolated = true
	for want, r := range map[string]placement.Request{
		"needs 2Gi of memory of kind hbm; node 1 has 1Gi free (ns/p1 holds 2Gi, ns/p3 holds 1Gi)": pod(topology.HBM, 2*gi),
		"needs 1Gi of memory of kind cxl, and the machine has none":                               pod(topology.CXL, gi),
		"needs 2 CPUs set aside by isolcpus, and the machine has none":                            isolated,
	} {
		if got := b.refuse(r).Message; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAlignBySocketAdmitsWithinTheSocket(t *testing.T) {
	for _, scope := range []placement.Scope{placement.ContainerScope, placement.PodScope} {
		for _, bySocket := range []bool{false, true} {
			policy := policyOf(placement.TopologyRestricted)
			policy.Scope, policy.CPUOptions.AlignBySocket = scope, bySocket
			b := newBench(t, machineOf(t, fourNodes), policy)
			b.hold("1-3,8-15,16-19,24-27")
			if !bySocket {
				_ = b.refuse(b.pod(app(6, nil)))
				continue
			}
			b.want("CPUs", b.admit(b.pod(app(6, nil))).CPUs(), "20-23,28-29")
			_ = b.refuse(b.pod(app(6, nil)))
		}
	}
}

func TestPlacingAndReleasingTwiceChangeNothing(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort))
	r := b.pod(app(2, nil))
	if first := b.admit(r); b.admit(r) != first || b.state.HeldCPUs().Len() != 2 {
		t.Errorf("the second grant differs; CPUs %s are held", b.state.HeldCPUs())
	}
	release := b.placer.Release(b.state, r.UID)
	b.commit(release, nil)
	b.commit(release, nil)
	if !b.placer.Release(b.state, r.UID).IsZero() || b.state.Requested(placement.CPU) != 0 {
		t.Error("something is left")
	}
}

func TestNarrowest(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort), devicesOn(gpu, 0, 2)...)
	r := b.pod(app(6, amounts{gpu: 1}), container("other", 6, amounts{gpu: 2}))
	for name, want := range map[string][2]string{"app": {"0", "1"}, "": {"0-1", ""}} {
		sets, err := b.placer.Narrowest(b.state, r, name)
		if err != nil {
			t.Fatal(err)
		}
		b.want("CPUs of "+name, sets[placement.CPU], want[0])
		b.want("GPUs of "+name, sets[gpu], want[1])
	}
}
