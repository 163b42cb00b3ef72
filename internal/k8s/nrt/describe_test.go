package nrt

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/attribute"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

const (
	gi                         = 1 << 30
	nic     placement.Resource = "example.com/nic"
	licence placement.Resource = "example.com/licence"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// machineOf has two-thread cores, four CPUs and 8Gi on each of the nodes.
func machineOf(ids ...int) *topology.Machine {
	m := &topology.Machine{}
	for i, id := range ids {
		first := 4 * i
		cpus := idset.Of(first, first+1, first+2, first+3)
		m.CPUs, m.Sockets = m.CPUs.Union(cpus), append(m.Sockets, cpus)
		m.Cores = append(m.Cores, idset.Of(first, first+1), idset.Of(first+2, first+3))
		m.Nodes = append(m.Nodes, topology.Node{ID: id, CPUs: cpus, MemoryBytes: new(int64(8 * gi))})
	}
	return m
}

func singleNode() placement.Policy {
	policy := placement.DefaultPolicy()
	policy.Topology, policy.ReservedCPUs = placement.TopologySingleNode, idset.Of(0)
	return policy
}

func pod(name string, qos placement.QoS, requests placement.Amounts) placement.Request {
	return placement.Request{UID: placement.PodUID(name), Namespace: "ns", Name: name, QoS: qos,
		Containers: []placement.Container{{Name: "app", Requests: requests}}}
}

func guaranteed(name string, cpus int64) placement.Request {
	return pod(name, placement.Guaranteed, placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: gi})
}

func stateOf(t *testing.T, m *topology.Machine, policy placement.Policy, devices []placement.Device, pods ...placement.Request) *placement.State {
	t.Helper()
	s := must(placement.NewState(m, policy, devices))
	for _, r := range pods {
		if err := s.Apply(must(joint.New().Place(s, r))); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

// summary gives each zone's resources as available/allocatable/capacity.
func summary(zones v1alpha2.ZoneList) (lines []string) {
	for _, zone := range zones {
		words := []string{zone.Type, zone.Name}
		for _, a := range zone.Attributes {
			words = append(words, "("+a.Value+")")
		}
		for _, r := range zone.Resources {
			words = append(words, fmt.Sprintf("%s=%s/%s/%s", r.Name, &r.Available, &r.Allocatable, &r.Capacity))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return lines
}

func TestZones(t *testing.T) {
	type setup struct {
		machine *topology.Machine
		policy  placement.Policy
		devices []placement.Device
		pods    []placement.Request
	}
	for name, c := range map[string]struct {
		edit func(*setup)
		want []string
	}{
		"held and reserved": {func(s *setup) {
			s.policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Node: 0, Bytes: 2 * gi}}
			s.pods = append(s.pods, guaranteed("db", 4))
		}, []string{"Node node-0 cpu=3/3/4 memory=6Gi/6Gi/8Gi", "Node node-1 cpu=0/4/4 memory=7Gi/8Gi/8Gi"}},
		"the shared pool's requests are the scheduler's own business": {func(s *setup) {
			s.pods = append(s.pods, pod("web", placement.Burstable, placement.Amounts{placement.CPU: 6500, placement.Memory: 15 * gi}))
		}, []string{"Node node-0 cpu=3/3/4 memory=8Gi/8Gi/8Gi", "Node node-1 cpu=4/4/4 memory=8Gi/8Gi/8Gi"}},
		"whole cores only": {func(s *setup) { s.policy.CPUOptions.FullPCPUsOnly = true },
			[]string{"Node node-0 cpu=2/2/4 memory=8Gi/8Gi/8Gi", "Node node-1 cpu=4/4/4 memory=8Gi/8Gi/8Gi"}},
		"the last CPU stays shared": {func(s *setup) { s.machine, s.policy.ReservedCPUs = machineOf(0), idset.Set{} },
			[]string{"Node node-0 cpu=3/4/4 memory=8Gi/8Gi/8Gi"}},
		"memory that is not pinned": {func(s *setup) { s.policy.Memory = placement.MemoryNone },
			[]string{"Node node-0 cpu=3/3/4 memory=16Gi/16Gi/16Gi", "Node node-1 cpu=4/4/4 memory=16Gi/16Gi/16Gi"}},
		"CPUs that are not pinned": {func(s *setup) { s.policy.CPU = placement.CPUNone },
			[]string{"Node node-0 cpu=7/7/8 memory=8Gi/8Gi/8Gi", "Node node-1 cpu=7/7/8 memory=8Gi/8Gi/8Gi"}},
		"hugepages on one node": {func(s *setup) { s.machine.Nodes[1].HugePages = []topology.HugePages{{PageBytes: gi, Count: 2}} },
			[]string{"Node node-0 cpu=3/3/4 memory=8Gi/8Gi/8Gi hugepages-1Gi=0/0/0", "Node node-1 cpu=4/4/4 memory=6Gi/6Gi/8Gi hugepages-1Gi=2Gi/2Gi/2Gi"}},
		"devices": {func(s *setup) {
			s.devices = []placement.Device{
				{Resource: nic, ID: "sick", Nodes: idset.Of(0), Unhealthy: true}, {Resource: nic, ID: "near", Nodes: idset.Of(1)},
				{Resource: nic, ID: "both", Nodes: idset.Of(0, 1)}, {Resource: licence, ID: "anywhere"},
			}
		}, []string{"Node node-0 cpu=3/3/4 memory=8Gi/8Gi/8Gi example.com/nic=1/1/2", "Node node-1 cpu=4/4/4 memory=8Gi/8Gi/8Gi example.com/nic=2/2/2"}},
		"a node without memory, and one without CPUs": {func(s *setup) {
			s.machine.Nodes[0].MemoryBytes = new(int64)
			s.machine.Nodes = append(s.machine.Nodes, topology.Node{ID: 2, MemoryBytes: new(int64(64 * gi))})
		}, []string{"Node node-1 (0-1) cpu=7/7/8 memory=8Gi/8Gi/8Gi"}},
		"sparse ids": {func(s *setup) { s.machine = machineOf(0, 63) },
			[]string{"Node node-0 cpu=3/3/4 memory=8Gi/8Gi/8Gi", "Node node-63 cpu=4/4/4 memory=8Gi/8Gi/8Gi"}},
		"an id that would crash the scheduler": {func(s *setup) { s.machine = machineOf(0, 64) },
			[]string{"Node node-0 cpu=3/3/4 memory=8Gi/8Gi/8Gi", "Node node-1 (64) cpu=4/4/4 memory=8Gi/8Gi/8Gi"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := setup{machine: machineOf(0, 1), policy: singleNode()}
			c.edit(&s)
			got := describe(joint.New(), stateOf(t, s.machine, s.policy, s.devices, s.pods...), nil)
			if diff := cmp.Diff(c.want, summary(got.zones)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAttributesAndCosts(t *testing.T) {
	ids := make([]int, 70)
	for i := range ids {
		ids[i] = i
	}
	policy := singleNode()
	policy.Scope = placement.PodScope
	got := describe(joint.New(), stateOf(t, machineOf(ids...), policy, nil), nil)
	want := v1alpha2.AttributeList{
		{Name: "topologyManagerPolicy", Value: "single-numa-node"}, {Name: "topologyManagerScope", Value: "pod"},
		{Name: "topologyManagerMaxNUMANodes", Value: "64"},
		// The hash of no pods is xxhash64's of no bytes.
		{Name: "nodeTopologyPodsFingerprint", Value: "pfp0v001ef46db3751d8e999"},
		{Name: "nodeTopologyPodsFingerprintMethod", Value: "with-exclusive-resources"},
	}
	if diff := cmp.Diff(want, got.attributes); diff != "" {
		t.Error(diff)
	}
	if costs := got.zones[1].Costs; len(got.zones) != 64 || !slices.Equal(costs[:2], v1alpha2.CostList{{Name: "node-0", Value: 20}, {Name: "node-1", Value: 10}}) {
		t.Errorf("%d zones, and the second has the costs %v", len(got.zones), costs)
	}
}

func TestFingerprintHasTheSchedulersPods(t *testing.T) {
	pinned := pod("pinned-by-annotation", placement.Burstable, placement.Amounts{placement.CPU: 1000})
	pinned.Containers[0].Pinning = placement.PinExclusive
	optedOut := guaranteed("opted-out", 1)
	optedOut.Containers[0].Pinning = placement.PinNone
	job := guaranteed("job", 1)
	job.Namespace = ""
	early := pod("device-for-init", placement.Burstable, nil)
	early.Containers = slices.Insert(early.Containers, 0, placement.Container{Name: "init", Role: placement.Init, Requests: placement.Amounts{nic: 1}})
	fixed := pod("kubelets-device", placement.BestEffort, nil)
	fixed.Containers[0].FixedDevices = map[placement.Resource][]placement.DeviceID{nic: {"a"}}
	podLevel := pod("pod-level", placement.Guaranteed, nil)
	podLevel.PodLevel = placement.Amounts{placement.CPU: 100, placement.Memory: gi}

	devices := []placement.Device{{Resource: nic, ID: "a", Nodes: idset.Of(0)}, {Resource: nic, ID: "b", Nodes: idset.Of(1)}, {Resource: licence, ID: "c"}}
	agreed := []placement.Request{
		guaranteed("db", 2), pinned, optedOut, job, fixed, podLevel,
		pod("fraction", placement.Guaranteed, placement.Amounts{placement.CPU: 500, placement.Memory: gi}),
	}
	exclusive := []string{"db", "opted-out", "kubelets-device", "fraction"}
	wantFingerprint(t, describe(joint.New(), stateOf(t, machineOf(0, 1), singleNode(), devices, agreed...), nil), "with-exclusive-resources", exclusive...)

	// The scheduler counts these as exclusive before v0.36, and not since.
	for _, disputed := range []placement.Request{early, pod("licensed", placement.Burstable, placement.Amounts{licence: 1})} {
		s := stateOf(t, machineOf(0, 1), singleNode(), devices, append(agreed, disputed)...)
		wantFingerprint(t, describe(joint.New(), s, nil), "all", append(exclusive, "pinned-by-annotation", "pod-level", disputed.Name)...)
	}
}

func TestFingerprintHasTheRunningPods(t *testing.T) {
	const list = `{"apiVersion": "v1", "kind": "PodList", "items": [
		{"metadata": {"uid": "1", "namespace": "ns", "name": "db"}, "status": {"phase": "Running"}, "spec": {"containers": [%[1]s]}},
		{"metadata": {"uid": "2", "namespace": "ns", "name": "stuck"}, "status": {"phase": "Pending"}, "spec": {"containers": [%[1]s]}},
		{"metadata": {"uid": "3", "namespace": "ns", "name": "older"}, "status": {"phase": "Running", "qosClass": "Burstable"},
			"spec": {"resources": {"requests": {"cpu": "2", "memory": "1Gi"}}, "containers": [%[1]s]}}]}`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			return
		}
		fmt.Fprintf(w, list, `{"name": "app", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}}`)
	}))
	t.Cleanup(server.Close)
	pods := must(apiserver.New(&rest.Config{Host: server.URL}, "worker")).Pods(func() {})
	news := pods.News()
	go pods.Run(t.Context(), slog.New(slog.DiscardHandler))
	<-news
	s := stateOf(t, machineOf(0, 1), singleNode(), nil, guaranteed("db", 2), guaranteed("stuck", 2))
	wantFingerprint(t, describe(joint.New(), s, pods), "with-exclusive-resources", "db")
}

func wantFingerprint(t *testing.T, c content, method string, names ...string) {
	t.Helper()
	want := podfingerprint.NewFingerprint(0)
	for _, name := range names {
		_ = want.Add("ns", name)
	}
	got, _ := attribute.Get(c.attributes, podfingerprint.Attribute)
	gotMethod, _ := attribute.Get(c.attributes, podfingerprint.AttributeMethod)
	if err := want.Check(got.Value); err != nil || gotMethod.Value != method {
		t.Errorf("by the method %s: %v; want %q by %s", gotMethod.Value, err, names, method)
	}
}

// fitsAZone is what the scheduler asks for a Guaranteed pod of one container.
func fitsAZone(zones v1alpha2.ZoneList, requests placement.Amounts) bool {
	return slices.ContainsFunc(zones, func(zone v1alpha2.Zone) bool {
		return !slices.ContainsFunc(zone.Resources, func(r v1alpha2.ResourceInfo) bool {
			name := placement.Resource(r.Name)
			return r.Available.Cmp(quantity(name, requests[name])) < 0
		})
	})
}

func TestTheFilterPassesWhatBerthAdmits(t *testing.T) {
	placer, verdicts := joint.New(), map[bool]int{}
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		machine, policy, step := machineOf(0, 1, 2, 5), singleNode(), int64(1)
		if seed%2 == 0 {
			policy.ReservedCPUs = idset.Set{}
		}
		if seed%3 == 0 {
			policy.CPUOptions.FullPCPUsOnly, step = true, 2
		}
		if seed%5 == 0 {
			machine.Nodes[1].MemoryBytes = new(int64)
		}
		machine.Nodes[0].HugePages = []topology.HugePages{{PageBytes: gi, Count: 2}}
		s := stateOf(t, machine, policy, []placement.Device{
			{Resource: nic, ID: "a", Nodes: idset.Of(1)}, {Resource: nic, ID: "b", Nodes: idset.Of(2, 5)}, {Resource: nic, ID: "c"}})
		for i := range 40 {
			requests := placement.Amounts{placement.CPU: 1000 * step * (1 + random.Int64N(3)), placement.Memory: gi * (1 + random.Int64N(5)),
				placement.HugePages(gi): gi * (random.Int64N(5) / 4), nic: random.Int64N(6) / 2 * random.Int64N(2)}
			change, refusal := placer.Place(s, pod(fmt.Sprint(i), placement.Guaranteed, requests))
			zones := describe(placer, s, nil).zones
			if verdicts[refusal == nil]++; fitsAZone(zones, requests) != (refusal == nil) {
				t.Fatalf("seed %d: berth says %v of %v, but the zones are %q", seed, refusal, requests, summary(zones))
			}
			if grants := s.Grants(); refusal != nil && len(grants) > 0 {
				change, refusal = placer.Release(s, grants[random.IntN(len(grants))].Request.UID), nil
			}
			if refusal == nil {
				if err := s.Apply(change); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	if verdicts[true] < 500 || verdicts[false] < 500 {
		t.Errorf("too one-sided to show anything: %v", verdicts)
	}
}
