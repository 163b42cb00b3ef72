package kubelet

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// randomOffer has arbitrary hints, none narrower than its idle width.
func randomOffer(r *rand.Rand, all mask) *offer {
	o := &offer{needs: make([]need, 1+r.IntN(2)), nodes: cmp.Or(mask(r.Uint64()|r.Uint64())&all, all)}
	width, density := 1+r.IntN(o.nodes.width()), r.Float64()
	hints := map[mask]bool{}
	for nodes := mask(1); nodes <= all; nodes++ {
		if o.nodes.covers(nodes) && nodes.width() >= width && r.Float64() < density {
			hints[nodes], o.possible = true, true
		}
	}
	o.fits = func(nodes mask) bool { return hints[nodes] }
	o.fitsIdle = func(nodes mask) bool { return nodes.width() >= width }
	return o
}

// multiplyOut is merge under best-effort, the slow way.
func multiplyOut(m merger, offers []*offer) affinity {
	all := everyNode(m.machine)
	results, target, first := []affinity{{all, true}}, 0, true
	for _, o := range offers {
		if !o.possible {
			for i := range results {
				results[i].preferred = false
			}
			continue
		}
		target = max(target, m.budget.narrowest(o.nodes, o.fits).width())
		for range o.needs {
			var next []affinity
			for _, so := range results {
				for hint := mask(1); hint <= all; hint++ {
					merged := affinity{so.nodes & hint, so.preferred && o.prefers(m.budget, hint) && (first || hint == so.nodes)}
					if o.isHint(hint) && merged.nodes != 0 && !slices.Contains(next, merged) {
						next = append(next, merged)
					}
				}
			}
			results, first = next, false
		}
	}
	if len(results) == 0 {
		return affinity{nodes: all}
	}
	rank := func(a affinity) []int {
		distance := 0
		if m.policy.PreferClosestNodes {
			distance = m.distance(a.nodes)
		}
		switch width := a.nodes.width(); {
		case a.preferred:
			return []int{0, width, distance, int(a.nodes)}
		case width <= target:
			return []int{1, -width, distance, int(a.nodes)}
		default:
			return []int{2, width, distance, int(a.nodes)}
		}
	}
	return slices.MinFunc(results, func(a, b affinity) int { return slices.Compare(rank(a), rank(b)) })
}

func TestMergeFindsWhatMultiplyingOutFinds(t *testing.T) {
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		machine := &topology.Machine{Nodes: make([]topology.Node, 1+r.IntN(5))}
		for i := range machine.Nodes {
			for range machine.Nodes {
				machine.Nodes[i].Distances = append(machine.Nodes[i].Distances, 10+r.IntN(3))
			}
		}
		m := merger{machine, &placement.Policy{Topology: placement.TopologyBestEffort, PreferClosestNodes: r.IntN(2) == 0}, &budget{}}
		offers := make([]*offer, r.IntN(4))
		for i := range offers {
			offers[i] = randomOffer(r, everyNode(machine))
		}
		if got, _ := m.merge(offers); got != multiplyOut(m, offers) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, multiplyOut(m, offers))
		}
	}
}

func TestOverwrittenFollowsAppend(t *testing.T) {
	const n = 11
	for size := 1; size <= n; size++ {
		var saved, copies [][]int
		var grow func(chosen []int, next int)
		grow = func(chosen []int, next int) {
			if len(chosen) == size {
				saved, copies = append(saved, chosen), append(copies, slices.Clone(chosen))
				return
			}
			for i := next; i <= n-size+len(chosen); i++ {
				grow(append(chosen, i), i+1)
			}
		}
		grow(nil, 0)
		for i, chosen := range copies {
			if got, want := overwritten(chosen, n), !slices.Equal(chosen, saved[i]); got != want {
				t.Fatalf("overwritten(%v) = %t, but it became %v", chosen, got, saved[i])
			}
		}
	}
}
