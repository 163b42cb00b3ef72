package decide_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// fourNodes has 4 CPUs and 8Gi on each, and CPU 0 reserved.
func fourNodes(t *testing.T, how placement.TopologyPolicy) *placement.State {
	t.Helper()
	machine, _, err := topology.Load("sockets=4,cores=16,threads=1,memory=32Gi")
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs, policy.Topology = idset.Of(0), how
	s, err := placement.NewState(machine, policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func orderOf(uid placement.PodUID, claimed decide.Claimed, cpus ...int64) decide.Order {
	r := placement.Request{UID: uid, Name: string(uid), QoS: placement.Guaranteed}
	for i, count := range cpus {
		r.Containers = append(r.Containers, placement.Container{
			Name: fmt.Sprint("c", i), Requests: placement.Amounts{placement.CPU: 1000 * count, placement.Memory: 2 << 30},
		})
	}
	return decide.Order{Request: r, Starting: "c0", MayRefuse: true, Claimed: claimed}
}

func mustFill(t *testing.T, s *placement.State, order decide.Order) *placement.Grant {
	t.Helper()
	change, err := decide.New(decide.Joint, nil).Fill(s, order)
	if err != nil {
		t.Fatal(err)
	}
	g := cmp.Or(change.Grant, s.Grant(order.Request.UID))
	apply(t, s, order.Request.UID, g)
	return g
}

func TestContainersLieBesideTheirClaims(t *testing.T) {
	const loose, strict = placement.TopologyBestEffort, placement.TopologySingleNode
	on := idset.Of
	for name, c := range map[string]struct {
		policy  placement.TopologyPolicy
		claimed decide.Claimed
		cpus    []int64
		want    string
		away    string
	}{
		"one node":            {strict, decide.Claimed{"c0": on(2)}, []int64{2}, "2", ""},
		"each its own":        {strict, decide.Claimed{"c0": on(3), "c1": on(2)}, []int64{2, 2}, "3 2", ""},
		"two nodes":           {loose, decide.Claimed{"c0": on(2, 3)}, []int64{2}, "2-3", ""},
		"two, and restricted": {placement.TopologyRestricted, decide.Claimed{"c0": on(2, 3)}, []int64{2}, "2-3", ""},
		"one of two":          {strict, decide.Claimed{"c0": on(1, 3)}, []int64{2}, "3", ""},
		"a node that is gone": {strict, decide.Claimed{"c0": on(2, 9)}, []int64{2}, "2", ""},
		"a full node":         {strict, decide.Claimed{"c0": on(1)}, []int64{2}, "0", "full holds 4"},
		"one of them full":    {strict, decide.Claimed{"c0": on(3), "c1": on(1)}, []int64{4, 3}, "3 0", "container c1 lies on node 0"},
		"larger than a node":  {loose, decide.Claimed{"c0": on(3)}, []int64{8}, "2-3", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := fourNodes(t, c.policy)
			mustFill(t, s, orderOf("full", decide.Claimed{"c0": on(1)}, 4))
			order := orderOf("pod", c.claimed, c.cpus...)
			planned, err := decide.New(decide.Joint, nil).PlaceClaimed(s, order.Request, c.claimed)
			g := mustFill(t, s, order)
			var got []string
			for _, held := range g.Containers {
				got = append(got, s.Machine().NodesOf(held.CPUs).Union(held.MemoryNodes).String())
			}
			if strings.Join(got, " ") != c.want || err != nil || !decide.Same(&planned.Grant.Containers, &g.Containers) {
				t.Errorf("it lies on %q, want %s; planned: %+v, %v", got, c.want, planned.Grant, err)
			}
			// The verdict outlasts later decisions, whether or not the claims are still known.
			for _, order.Claimed = range []decide.Claimed{c.claimed, nil} {
				switch shortfall := decide.Shortfall(s, mustFill(t, s, order)); {
				case c.away == "" && shortfall == nil:
				case c.away == "" || decide.Reason(shortfall) != decide.AwayFromClaim || !strings.Contains(shortfall.Message, c.away):
					t.Errorf("its shortfall is %v, want %q", shortfall, c.away)
				}
			}
		})
	}
}

func TestAPromiseComesBeforeAClaim(t *testing.T) {
	s := fourNodes(t, placement.TopologySingleNode)
	order := orderOf("pod", decide.Claimed{"c0": idset.Of(3)}, 2)
	order.Promise = decide.Promise{{CPUs: idset.Of(8, 9), MemoryNodes: idset.Of(2), Memory: []placement.Block{{Resource: placement.Memory, Node: 2, Bytes: 2 << 30}}}}
	inUse := s.WithUse([]placement.Block{{Resource: placement.Memory, Node: 2, Bytes: 7 << 30}})
	if g := mustFill(t, s, order); g.CPUs().String() != "8-9" || decide.Reason(g.Shortfall) != decide.AwayFromClaim {
		t.Errorf("it has %s and %v", g.CPUs(), g.Shortfall)
	}
	if g := mustFill(t, inUse, order); g.Containers[0].MemoryNodes.String() != "3" || g.Shortfall != nil {
		t.Errorf("with the promised memory in use it has %+v", g)
	}
}

func TestAClaimCostsAPodNothing(t *testing.T) {
	s, random, placer := fourNodes(t, placement.TopologyBestEffort), rand.New(rand.NewPCG(3, 4)), decide.New(decide.Joint, nil)
	moved := 0
	for range 600 {
		uid := placement.PodUID(fmt.Sprint("p", random.IntN(4)))
		apply(t, s, uid, nil)
		order := decide.Order{Request: randomRequest(random, uid), Starting: "c0", MayRefuse: true, Claimed: decide.Claimed{}}
		plain, plainErr := placer.Fill(s, order)
		for _, c := range order.Request.Containers {
			order.Claimed[c.Name] = idset.Of(random.IntN(5), random.IntN(5))
		}
		change, err := placer.Fill(s, order)
		if err != nil {
			if plainErr == nil {
				t.Fatalf("%+v: %v", order, err)
			}
			continue
		}
		g := change.Grant
		if plainErr == nil && plain.Grant.Shortfall == nil && decide.Owed(s.Policy(), g) || !decide.Same(&g.Request, &order.Request) ||
			strings.Contains(decide.Promise(g.Containers).String(), "devices") {
			t.Fatalf("%+v has %+v", order, g)
		}
		if !decide.Same(plain.Grant, g) {
			moved++
		}
		apply(t, s, uid, g)
	}
	if moved < 100 {
		t.Errorf("claims moved only %d pods", moved)
	}
}
