package decide_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func randomRequest(random *rand.Rand, uid placement.PodUID) placement.Request {
	r := placement.Request{UID: uid, Name: string(uid), QoS: placement.Guaranteed}
	for i, count := 0, 1+random.IntN(3); i < count; i++ {
		spec := placement.Container{Name: fmt.Sprint("c", i), Requests: placement.Amounts{
			placement.CPU: 500 * (1 + random.Int64N(12)), placement.Memory: (1 + random.Int64N(5)) << 30,
		}}
		if i < count-1 && (i == 0 || r.Containers[0].Role != placement.App) {
			spec.Role = []placement.Role{placement.App, placement.Init, placement.Sidecar}[random.IntN(3)]
		}
		r.Containers = append(r.Containers, spec)
	}
	r.Intent.Topology = []placement.TopologyPolicy{"", "", placement.TopologyRestricted, placement.TopologySingleNode}[random.IntN(4)]
	r.Intent.Cores = []placement.CoreUse{"", "", placement.WholeCores, placement.IdleSiblings}[random.IntN(4)]
	return r
}

// The machine is overfilled, which a kubelet does when its reservations are smaller than berth's.
func TestOnlyAStrictPolicyRefuses(t *testing.T) {
	machine, _, err := topology.Load("sockets=2,cores=8,threads=2,memory=24Gi")
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs = idset.Of(0)
	s, err := placement.NewState(machine, policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	random, placer, outcomes := rand.New(rand.NewPCG(1, 2)), decide.New(decide.Joint, nil), map[string]int{}
	for range 1500 {
		uid := placement.PodUID(fmt.Sprint("p", random.IntN(6)))
		old, order := s.Grant(uid), decide.Order{Request: randomRequest(random, uid), Starting: "c0", MayRefuse: true}
		if old != nil && random.IntN(2) == 0 {
			apply(t, s, uid, nil)
			continue
		} else if old != nil {
			order = decide.Order{Request: old.Request}
		}
		change, err := placer.Fill(s, order)
		g := cmp.Or(change.Grant, old)
		if _, refused := errors.AsType[*placement.Refusal](err); refused && order.MayRefuse && decide.Strict(&policy, &order.Request) {
			outcomes["refused"]++
			continue
		} else if err != nil {
			t.Fatalf("%+v: %v", order, err)
		}
		apply(t, s, uid, g)
		outcomes[judge(t, &policy, old, g)]++
	}
	for _, outcome := range []string{"refused", "whole", "short", "made up"} {
		if outcomes[outcome] == 0 {
			t.Errorf("no pod was %s: %v", outcome, outcomes)
		}
	}
}

func apply(t *testing.T, s *placement.State, uid placement.PodUID, g *placement.Grant) {
	t.Helper()
	if err := errors.Join(s.Apply(placement.Change{Pod: uid, Grant: g}), s.Verify()); err != nil || s.SharedCPUs().IsZero() {
		t.Fatalf("%+v leaves the pool %q: %v", g, s.SharedCPUs(), err)
	}
}

func judge(t *testing.T, policy *placement.Policy, old, g *placement.Grant) (outcome string) {
	t.Helper()
	outcome = "whole"
	for i := range g.Containers {
		if old != nil && g.Request.Containers[i].Role != placement.Init && !old.Containers[i].CPUs.SubsetOf(g.Containers[i].CPUs) {
			t.Fatalf("a container lost CPUs: %+v became %+v", old, g)
		}
		switch lacks := decide.Lacks(policy, g, i); {
		case lacks && g.Shortfall == nil:
			t.Fatalf("%+v is short, and does not say so", g)
		case lacks:
			outcome = "short"
		case old != nil && decide.Lacks(policy, old, i):
			return "made up"
		}
	}
	return outcome
}
