package joint

import (
	"reflect"
	"testing"

	"github.com/berth/berth/placement"
)

func TestRefusals(t *testing.T) {
	burstable := func(r *placement.Request) { r.QoS = placement.Burstable }
	wholeCores := func(r *placement.Request) { r.Intent.Cores = placement.WholeCores }
	fixed := app(1, nil)
	fixed.FixedDevices = map[placement.Resource][]placement.DeviceID{gpu: {"gpu-0-0", "gpu-1-0"}}
	for _, test := range []struct {
		policy     placement.TopologyPolicy
		held       []string
		containers []placement.Container
		adjust     func(*placement.Request)
		want       string
	}{
		{placement.TopologySingleNode, []string{"1-5", "8-13"}, []placement.Container{app(4, nil)}, nil,
			"TopologyAffinityError: needs 4 CPUs on one node; node 0 has 2 free (ns/p1 holds 5), node 1 has 2 (ns/p2 holds 6)"},
		{placement.TopologyRestricted, []string{"1-5", "8-13"}, []placement.Container{app(4, nil)}, nil,
			"TopologyAffinityError: needs 4 CPUs on one node, as on the idle machine; node 0 has 2 free (ns/p1 holds 5), node 1 has 2 (ns/p2 holds 6)"},
		{placement.TopologyBestEffort, []string{"1-5", "8-13"}, []placement.Container{app(5, nil)}, nil,
			"OutOfcpu: needs 5 CPUs; the machine has 4 CPUs free: node 0 has 2 free (ns/p1 holds 5), node 1 has 2 (ns/p2 holds 6)"},
		{placement.TopologySingleNode, []string{"8-13"}, []placement.Container{app(4, amounts{gpu: 2})}, nil,
			"TopologyAffinityError: needs 4 CPUs and 2 example.com/gpu on one node; node 0 has 1 example.com/gpu free, node 1 has 2 CPUs (ns/p1 holds 6)"},
		{placement.TopologySingleNode, []string{"1-4"}, []placement.Container{container("a", 5, nil), container("b", 5, nil)}, nil,
			"TopologyAffinityError: the containers fit one by one, but not together: container a needs 5 CPUs on one node, " +
				"container b needs 5 CPUs on one node; node 0 has 3 free (ns/p1 holds 4), node 1 has 8"},
		{placement.TopologyBestEffort, nil, []placement.Container{app(3, nil)}, wholeCores,
			"SMTAlignmentError: needs 3 CPUs as whole cores, but a core has 2 threads"},
		{placement.TopologyBestEffort, []string{"2,4,6,8-13"}, []placement.Container{app(4, nil)}, wholeCores,
			"SMTAlignmentError: needs 4 CPUs (as whole cores); the machine has 2 CPUs free: node 0 has 0 free (ns/p1 holds 3), node 1 has 2 (ns/p1 holds 6)"},
		{placement.TopologyBestEffort, nil, []placement.Container{app(1, amounts{nic: 1})}, nil,
			"OutOfexample.com/nic: needs 1 example.com/nic, and the machine has none"},
		{placement.TopologyBestEffort, []string{"1-12"}, []placement.Container{app(4, nil)}, burstable,
			"OutOfcpu: requests 4 CPUs, but other pods request 12 of the 15 allocatable"},
		{placement.TopologySingleNode, nil, []placement.Container{fixed}, nil,
			"TopologyAffinityError: needs to be on one node; it is tied to nodes 0 and 1 by what it has or must be near"},
	} {
		b := newBench(t, machineOf(t, twoNodes), policyOf(test.policy), devicesOn(gpu, 1, 2)...)
		for _, cpus := range test.held {
			b.hold(cpus)
		}
		r := b.pod(test.containers...)
		if test.adjust != nil {
			test.adjust(&r)
		}
		if got := b.refuse(r).Error(); got != test.want {
			t.Errorf("\n got %s\nwant %s", got, test.want)
		}
	}
}

func TestRefusalHasTheNumbers(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode))
	b.hold("1-5,8-9")
	got := b.refuse(b.pod(app(7, nil)))
	holds := func(amount int64) []placement.Holder {
		return []placement.Holder{{UID: "p1", Pod: "ns/p1", Amount: amount}}
	}
	want := []placement.Shortfall{{Resource: placement.CPU, Need: 7000, Free: 8000, Nodes: []placement.NodeRoom{
		{Node: 0, Free: 2000, Holders: holds(5000)}, {Node: 1, Free: 6000, Holders: holds(2000)},
	}}}
	if got.Width != 1 || got.Container != "app" || !reflect.DeepEqual(got.Short, want) {
		t.Errorf("got %+v", got)
	}
}

// However few steps there are, a grant that is not the narrowest says so, and a
// pod that fits is never said not to.
func TestRunningOutOfStepsIsAdmitted(t *testing.T) {
	gaveUpOnce := false
	eachHistory(t, *histories/4, func(t *testing.T, d dice) {
		m := d.machine(4, 2)
		policy := d.policy(m)
		policy.CPUOptions.FullPCPUsOnly = false
		b := newBench(t, m, policy, d.devices(len(m.Nodes), false)...)
		churn(b, d, func() placement.Request { return b.pod(d.containers(4, 1, 1)...) },
			func(r *placement.Request, best *placement.Grant, _ *placement.Refusal) {
				grant := &placement.Grant{Request: *r}
				p := b.placer.newProblem(b.state, &grant.Request)
				p.budget = budget(d.IntN(1 << d.IntN(14)))
				change, err := p.decide(b.state, grant, nil)
				gaveUpOnce = gaveUpOnce || gaveUp(change, err)
				if got, want := verdictOf(b.state, change.Grant), verdictOf(b.state, best); got != want && !gaveUp(change, err) {
					t.Fatalf("got %+v (%v) with no word of giving up; want %+v", got, err, want)
				}
				if best != nil && err != nil && !policy.Topology.Strict() {
					t.Fatalf("under %s a pod that fits needs no search, but got %v", policy.Topology, err)
				}
			})
	})
	if !gaveUpOnce {
		t.Error("no search ran out of steps")
	}
}
