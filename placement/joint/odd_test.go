package joint

import (
	"math/bits"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/twin"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// With cores of one and two threads, the twin gives each free core to each
// container in turn.
func TestWholeCoresOfTwoSizesMatchTheTwin(t *testing.T) {
	eachHistory(t, *histories/2, func(t *testing.T, d dice) {
		m := d.machine(2+d.IntN(2), 2)
		m = withOffline(m, setOf(slices.DeleteFunc(m.CPUs.Slice(), func(cpu int) bool { return cpu%2 == 0 || d.chance(60) })))
		policy := policyOf(oneOf(d, placement.TopologyBestEffort, placement.TopologySingleNode))
		policy.Memory, policy.CPUOptions.FullPCPUsOnly = placement.MemoryNone, true
		b := newBench(t, m, policy)
		churn(b, d, func() placement.Request {
			containers := []placement.Container{{Name: "a"}, {Name: "b"}, {Name: "c"}}[:1+d.IntN(3)]
			for i := range containers {
				containers[i].Requests = amounts{placement.CPU: 1000 * (1 + d.Int64N(6))}
			}
			return b.pod(containers...)
		}, func(r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
			got, want := verdictOf(b.state, g), dealCores(b.state, r)
			if unproven := g != nil && g.Unproven; got != want && !unproven || refusal != nil && refusal.Reason == placement.SearchLimit {
				t.Fatalf("got %+v, want %+v\ncores %v\nfree %s\n%+v\n%+v\n%v", got, want, m.Cores, b.state.FreeCPUs(), *r, g, refusal)
			}
		})
	})
}

func dealCores(s *placement.State, r *placement.Request) (best twin.Verdict) {
	cores := slices.DeleteFunc(slices.Clone(s.Machine().Cores), func(core idset.Set) bool { return !core.SubsetOf(s.FreeCPUs()) })
	need, nodes := make([]int, len(r.Containers)), make([]uint, len(r.Containers))
	for i, c := range r.Containers {
		need[i] = int(c.Requests[placement.CPU] / 1000)
	}
	var deal func(cores []idset.Set)
	deal = func(cores []idset.Set) {
		mine, union := twin.Verdict{Admitted: true}, uint(0)
		for _, mask := range nodes {
			if s.Policy().Topology == placement.TopologySingleNode && bits.OnesCount(mask) > 1 {
				return
			}
			mine.Sum, union = mine.Sum+max(bits.OnesCount(mask), 1), union|mask
		}
		if mine.Union = bits.OnesCount(union); best.Admitted && (mine.Sum > best.Sum || mine.Sum == best.Sum && mine.Union >= best.Union) {
			return
		}
		if slices.Max(need) == 0 {
			best = mine
		}
		for i := 0; len(cores) > 0 && i < len(need); i++ {
			if before, size := nodes[i], cores[0].Len(); size <= need[i] {
				need[i], nodes[i] = need[i]-size, before|twin.Mask(s.Machine().NodesOf(cores[0]))
				deal(cores[1:])
				need[i], nodes[i] = need[i]+size, before
			}
		}
		if len(cores) > 0 {
			deal(cores[1:])
		}
	}
	deal(cores)
	return best
}

// inTwoSockets makes the first nodes one socket and the rest another.
func inTwoSockets(m *topology.Machine, first int) {
	m.Sockets = make([]idset.Set, 2)
	for i := range m.Nodes {
		socket := &m.Sockets[oneIf(i >= first)]
		*socket = socket.Union(m.Nodes[i].CPUs)
		for j := range m.Nodes {
			m.Nodes[i].Distances[j] = 10 + 2*oneIf(i != j) + 20*oneIf(i >= first != (j >= first))
		}
	}
}

func TestKindsAndSocketsMatchTheTwin(t *testing.T) {
	eachHistory(t, *histories, func(t *testing.T, d dice) {
		m := d.machine(3+d.IntN(3), 2)
		inTwoSockets(m, len(m.Nodes)-1-d.IntN(2))
		policy := d.policy(m)
		policy.CPUOptions.AlignBySocket = policy.Topology == placement.TopologyRestricted && d.chance(70)
		policy.SeparateWideMemory = !policy.CPUOptions.AlignBySocket || d.chance(50)
		b := newBench(t, m, policy, d.devices(len(m.Nodes), false)...)
		churn(b, d, func() placement.Request { return b.pod(d.containers(3, 2, 1)...) },
			func(r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
				matchTwin(b, false, r, g, refusal)
				after := b.state.Clone()
				if err := after.Apply(placement.Change{Pod: r.UID, Grant: g}); err != nil {
					t.Fatal(err)
				}
				for node := range m.Nodes {
					if narrow, wide := after.MemoryGrants(node); policy.SeparateWideMemory && narrow > 0 && wide > 0 {
						t.Fatalf("node %d has both kinds after %+v", node, g)
					}
				}
			})
	})
}

func TestLargestMachine(t *testing.T) {
	b := newBench(t, machineOf(t, "sockets=256,nodes=1024,cores=4096,threads=2,memory=16Ti"), policyOf(placement.TopologyRestricted))
	for cpus, width := range map[int64]int{8: 1, 4000: 500} {
		g := b.admit(b.pod(app(cpus, nil)))
		if got := b.state.Machine().NodesOf(g.CPUs()).Len(); got != width || g.Unproven {
			t.Errorf("%d CPUs are on %d nodes (unproven: %t), want %d", cpus, got, g.Unproven, width)
		}
	}
}
