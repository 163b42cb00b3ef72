package decide_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Pods come, go, grow, crash and are mended on a machine that is too small for them.
func TestAPodKeepsWhatItHas(t *testing.T) {
	machine, _, err := topology.Load("sockets=2,nodes=4,cores=16,threads=2,memory=96Gi")
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs = idset.Of(0)
	s, err := placement.NewState(machine, policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	random, d, narrowed := rand.New(rand.NewPCG(3, 4)), decide.New(decide.Joint, nil), 0
	for range 2000 {
		uid := placement.PodUID(fmt.Sprint("p", random.IntN(9)))
		old, event := s.Grant(uid), random.IntN(5)
		var order decide.Order
		switch {
		case old == nil:
			order = decide.Order{Request: randomRequest(random, uid), Starting: "c0", MayRefuse: true}
			order.Request.Containers = order.Request.Containers[:1]
			order.Request.Containers[0].Role = placement.App
		case event == 0:
			apply(t, s, uid, nil)
			continue
		case event == 1:
			if change := d.Narrow(s, old); !change.IsZero() {
				narrowed++
				apply(t, s, uid, change.Grant)
				if change.Grant.CPUs().Len() < old.CPUs().Len() || !d.Narrow(s, change.Grant).IsZero() {
					t.Fatalf("%+v was narrowed to %+v, which has less or could be narrower", old, change.Grant)
				}
			}
			continue
		case event == 2:
			order = decide.Order{Request: decide.CloneRequest(old.Request), Starting: "c0", MayRefuse: true}
			order.Request.Containers[0].Requests[placement.CPU] += 1000 * random.Int64N(3)
		default:
			order = decide.Order{Request: decide.CloneRequest(old.Request), Running: []string{"c0"}}
			order.Request.Containers[0].Requests[placement.CPU] += 500 * random.Int64N(2) * int64(event-3)
		}
		change, err := d.Fill(s, order)
		if err != nil && old != nil {
			t.Fatalf("%+v holds %+v, and is refused: %v", order, old, err)
		}
		if change.IsZero() {
			continue
		}
		apply(t, s, uid, change.Grant)
		if order.Request.Containers[0].Requests[placement.CPU]%1000 == 0 {
			judge(t, &policy, old, change.Grant)
		}
		judgeMemory(t, s, change.Grant, order.Starting != "")
		if old != nil && slices.Contains(order.Running, "c0") && !change.Grant.Containers[0].MemoryNodes.IsZero() &&
			!old.Containers[0].MemoryNodes.SubsetOf(change.Grant.Containers[0].MemoryNodes) {
			t.Fatalf("running pages would move: %+v became %+v", old, change.Grant)
		}
	}
	if narrowed == 0 {
		t.Error("no grant was narrowed")
	}
}

// judgeMemory lets a container that starts without its CPUs have every node, and wants memory
// elsewhere than beside its CPUs to be told of.
func judgeMemory(t *testing.T, s *placement.State, g *placement.Grant, starts bool) {
	t.Helper()
	c, all := &g.Containers[0], decide.MemoryNodes(s.Machine())
	homes := s.Machine().NodesOf(c.CPUs)
	switch {
	case c.MemoryNodes.IsZero() || s.Policy().ExclusiveCPUs(&g.Request, &g.Request.Containers[0]) == 0:
	case starts && c.CPUs.IsZero() && !c.MemoryNodes.Equal(all):
		t.Fatalf("%+v has no CPUs, and is bound to some nodes", g)
	case !c.CPUs.IsZero() && !c.MemoryNodes.Overlaps(homes):
		t.Fatalf("%+v can have no memory beside its CPUs", g)
	case !c.MemoryNodes.SubsetOf(homes) && decide.Shortfall(s, g) == nil:
		t.Fatalf("%+v can have memory away from its CPUs, and nobody is told", g)
	}
}
