package kubelet_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

func TestRefusalNamesTheHintsThatDisagree(t *testing.T) {
	r := newRig(t, machineOf(t, 2), policyOf(placement.TopologySingleNode), devicesOn(gpu, 0)...)
	r.admit(pod("db", app(5, 1)))
	refusal := r.refuse(pod("train", app(4, 1, gpu)), placement.TopologyAffinityError,
		"4 CPUs: fits on node 1 (node 0 has 2 free, db holds 5; node 1 has 8 free)", "1 example.com/gpu: fits on node 0")
	want := placement.Shortfall{Resource: placement.CPU, Need: 4000, Free: 10000, Nodes: []placement.NodeRoom{
		{Node: 0, Free: 2000, Holders: []placement.Holder{{UID: "db", Pod: "db", Amount: 5000}}}, {Node: 1, Free: 8000}}}
	if refusal.Container != "c0" || refusal.Width != 1 || len(refusal.Short) != 2 || !reflect.DeepEqual(refusal.Short[0], want) {
		t.Errorf("got %+v", refusal)
	}
}

func TestRefusalsSayWhy(t *testing.T) {
	r := newRig(t, machineOf(t, 2), policyOf(placement.TopologyRestricted))
	r.refuse(pod("reuse", container(placement.Init, 1, 1), app(8, 1)), placement.TopologyAffinityError,
		"must include node 0, where an init container left some for reuse")
	r.refuse(pod("widths", app(10, 1)), placement.TopologyAffinityError, "10 CPUs: prefers nodes 0-1", "1Gi of memory: prefers node 0 or node 1")
	r.admit(pod("small", app(1, 1)))
	r.refuse(pod("group", app(1, 20)), placement.UnexpectedAdmissionError, "small holds 1Gi", "memory groups allow node 0 only alone")

	policy := policyOf(placement.TopologyNone)
	policy.CPUOptions.FullPCPUsOnly = true
	r = newRig(t, machineOf(t, 1), policy)
	r.refuse(pod("odd", app(3, 1)), placement.SMTAlignmentError, "multiples of 2")
	r.refuse(pod("init", container(placement.Init, 6, 1), app(2, 1)), placement.SMTAlignmentError, "does not count CPUs 2-7")
}

func TestFinishFreesMemoryButNotCPUs(t *testing.T) {
	r := newRig(t, machineOf(t, 1), policyOf(placement.TopologySingleNode))
	request := pod("p", container(placement.Init, 4, 8), container(placement.Sidecar, 1, 1), app(1, 2))
	r.admit(request)
	r.wantUsed(8)
	r.apply(r.placer.Finish(r.state, "p", "c0"))
	r.wantUsed(3)
	wantSet(t, "held", r.state.HeldCPUs(), "1-5")
	for _, name := range []string{"c0", "c1", "c2", "other"} {
		if change := r.placer.Finish(r.state, "p", name); !change.IsZero() {
			t.Errorf("finishing %s changes %+v", name, change)
		}
	}
	if again := r.admit(request); again != r.state.Grant("p") {
		t.Error("a second Place made a new grant")
	}
	r.apply(r.placer.Release(r.state, "p"))
	r.wantUsed(0)
	if _, blocks := r.state.KubeletGroup(0); blocks != 0 || !r.placer.Release(r.state, "p").IsZero() {
		t.Errorf("%d blocks, or a grant, remain", blocks)
	}
}

func TestMemoryIsFreedFromTheLowestNode(t *testing.T) {
	r := newRig(t, machineOf(t, 2), policyOf(placement.TopologyNone))
	r.admit(pod("wide", app(1, 20)))
	r.wantUsed(15, 5)
	r.admit(pod("second", app(1, 4)))
	r.apply(r.placer.Release(r.state, "second"))
	r.wantUsed(11, 9)
	// A refused pod is charged 4 and 2, and then freed of 6 on node 0.
	r.refuse(pod("half", app(1, 6), app(99, 1)), placement.UnexpectedAdmissionError, "needs 99 CPUs, but the machine has 13 free")
	r.wantUsed(9, 11)
}

func TestGeneralFit(t *testing.T) {
	r := newRig(t, machineOf(t, 1), policyOf(placement.TopologyNone))
	if notes := r.admit(pod("unlisted", app(1, 1, gpu))).Notes; len(notes) != 1 || !strings.Contains(notes[0], "no example.com/gpu is listed") {
		t.Errorf("notes: %q", notes)
	}
	large := pod("large", app(7, 99))
	large.QoS = placement.Burstable
	r.refuse(large, "OutOfcpu")

	// The kubelet panics on a page size that the machine does not list.
	huge := pod("huge", app(1, 1))
	huge.Containers[0].Requests["hugepages-32Mi"] = 32 << 20
	r.refuse(huge, placement.UnexpectedAdmissionError, "hugepages-32Mi: no node has any")
}

func TestRandomDeviceChoiceIsNoted(t *testing.T) {
	for alignment, noted := range map[placement.TopologyPolicy]bool{placement.TopologyNone: true, placement.TopologyBestEffort: false} {
		r := newRig(t, machineOf(t, 2), policyOf(alignment), devicesOn(gpu, 0, 0, 1)...)
		g := r.admit(pod("p", app(1, 1, gpu)))
		if ids := g.Containers[0].Devices[gpu]; !slices.Equal(ids, []placement.DeviceID{"d0"}) || (len(g.Notes) > 0) != noted {
			t.Errorf("%s: devices %v, notes %q", alignment, ids, g.Notes)
		}
	}
}

func TestFixedDevicesDrawTheRest(t *testing.T) {
	r := newRig(t, machineOf(t, 2), policyOf(placement.TopologySingleNode), devicesOn(gpu, 0, 1)...)
	c := app(2, 1)
	c.FixedDevices = map[placement.Resource][]placement.DeviceID{gpu: {"d1"}}
	wantSet(t, "CPUs", r.admit(pod("p", c)).CPUs(), "8-9")
	r.refuse(pod("q", c), placement.UnexpectedAdmissionError, "d1, which is held")
}

func TestMixedCoresKeepTheReservedCPU(t *testing.T) {
	m := describe(t, "sockets=1,nodes=1,cores=6,threads=1,memory=16Gi")
	m.Cores = []idset.Set{idset.Of(0, 1), idset.Of(2), idset.Of(3), idset.Of(4), idset.Of(5)}
	g := newRig(t, m, policyOf(placement.TopologyNone)).admit(pod("p", app(2, 1)))
	wantSet(t, "CPUs", g.CPUs(), "2-3")
	if len(g.Notes) != 1 {
		t.Errorf("notes: %q", g.Notes)
	}
	// The kubelet makes up the sixth CPU by taking the reserved one.
	newRig(t, m, policyOf(placement.TopologyBestEffort)).refuse(pod("p", app(6, 1)), placement.UnexpectedAdmissionError, "CPUs that are not free")
}

func TestClosestNodesWithSparseIDs(t *testing.T) {
	m := machineOf(t, 3)
	for i, distances := range [][]int{{10, 30, 12}, {30, 10, 30}, {12, 30, 10}} {
		m.Nodes[i].ID, m.Nodes[i].Distances = 8*i, distances
	}
	policy := policyOf(placement.TopologyRestricted)
	policy.PreferClosestNodes = true
	wantSet(t, "nodes", newRig(t, m, policy).admit(pod("p", app(10, 20))).Containers[0].MemoryNodes, "0,16")
}

func TestDistributionKeepsItsChoice(t *testing.T) {
	policy := policyOf(placement.TopologyNone)
	policy.CPUOptions.DistributeAcrossNUMA, policy.ReservedCPUs = true, idset.Range(0, 7)
	m := describe(t, "sockets=1,nodes=8,cores=32,threads=2,siblings=adjacent,memory=128Gi")
	g := newRig(t, m, policy).admit(pod("p", app(28, 1)))
	wantSet(t, "nodes", m.NodesOf(g.CPUs()), "1-4")
	if len(g.Notes) != 1 {
		t.Errorf("notes: %q", g.Notes)
	}
}

func TestManyNodes(t *testing.T) {
	m := machineOf(t, 34)
	r := newRig(t, m, policyOf(placement.TopologyBestEffort))
	wantSet(t, "narrow", r.admit(pod("narrow", app(8, 1))).Containers[0].MemoryNodes, "1")
	r.refuse(pod("unequal", app(12, 1)), placement.SearchLimit, "may well fit")

	// As on a GB200, only two nodes have CPUs.
	m = machineOf(t, 2)
	for _, node := range machineOf(t, 34).Nodes[2:] {
		node.CPUs = idset.Set{}
		m.Nodes = append(m.Nodes, node)
	}
	for i := range m.Nodes {
		m.Nodes[i].Distances = nil
	}
	policy := policyOf(placement.TopologyBestEffort)
	policy.Memory = placement.MemoryNone
	r = newRig(t, m, policy, devicesOn(gpu, 0, 1)...)
	wantSet(t, "wide", r.admit(pod("wide", app(12, 1, gpu))).CPUs(), "2-5,8-15")
}

func TestHints(t *testing.T) {
	r := newRig(t, machineOf(t, 2), policyOf(placement.TopologyBestEffort), devicesOn(gpu, 1)...)
	request := pod("p", app(8, 1, gpu), app(2, 1, gpu))
	on := func(nodes ...int) kubelet.Hint { return kubelet.Hint{Nodes: idset.Of(nodes...), Preferred: true} }
	check := func(request placement.Request, container string, want map[placement.Resource][]kubelet.Hint) {
		t.Helper()
		if got, err := kubelet.Hints(r.state, request, container); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("container %q: got %v, %v; want %v", container, got, err, want)
		}
	}
	check(request, "c0", map[placement.Resource][]kubelet.Hint{placement.CPU: {on(1)}, placement.Memory: {on(0), on(1)}, gpu: {on(1)}})
	check(request, "", map[placement.Resource][]kubelet.Hint{placement.CPU: {on(0, 1)}, placement.Memory: {on(0), on(1)}, gpu: {}})
	held := r.admit(pod("held", app(8, 1))).Request
	check(held, "c0", map[placement.Resource][]kubelet.Hint{placement.CPU: {on(1)}, placement.Memory: {on(1)}})
	if _, err := kubelet.Hints(r.state, request, "absent"); err == nil {
		t.Error("no error for an unknown container")
	}
}

func TestResolve(t *testing.T) {
	type edit = func(*placement.Policy)
	for phrase, change := range map[string]edit{
		"needs a reserved CPU":      func(p *placement.Policy) { p.ReservedCPUs = idset.Set{} },
		"names CPUs 99":             func(p *placement.Policy) { p.ReservedCPUs = idset.Of(99) },
		"99 CPUs are reserved":      func(p *placement.Policy) { p.ReservedCPUs, p.ReservedMilliCPU = idset.Set{}, 99000 },
		"raise max-allowable":       func(p *placement.Policy) { p.MaxNodes = 0 },
		"nothing below 8":           func(p *placement.Policy) { p.MaxNodes = 4 },
		"needs some reservedMemory": func(p *placement.Policy) { p.ReservedMemory, p.ReservedBytes = nil, 0 },
		"must equal":                func(p *placement.Policy) { p.ReservedBytes++ },
		"names node 12":             func(p *placement.Policy) { p.ReservedMemory[0].Node = 12 },
		"only ordinary memory":      func(p *placement.Policy) { p.ReservedMemory[0].Resource = "hugepages-2Mi" },
		"distribute-cpus-across-cores ": func(p *placement.Policy) {
			p.CPUOptions.DistributeAcrossNUMA, p.CPUOptions.DistributeAcrossCores = true, true
		},
	} {
		policy := policyOf(placement.TopologyBestEffort)
		change(&policy)
		if _, err := kubelet.Resolve(machineOf(t, 10), policy); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}

	policy := policyOf(placement.TopologyNone)
	policy.ReservedCPUs, policy.ReservedMilliCPU, policy.CPUOptions.DistributeAcrossCores = idset.Set{}, 1500, true
	m := describe(t, "sockets=1,nodes=1,cores=4,threads=2,memory=16Gi")
	once := *newRig(t, m, policy).state.Policy()
	wantSet(t, "reserved", once.ReservedCPUs, "0-1")
	if twice, err := kubelet.Resolve(m, once); err != nil || !reflect.DeepEqual(once, twice) || once.ReservedMilliCPU != 1500 {
		t.Errorf("resolved once %+v, twice %+v, %v", once, twice, err)
	}
}
