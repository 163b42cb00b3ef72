package fewest

import (
	"math/rand/v2"
	"testing"
)

// The items are amounts on two nodes, of which either must give a need, within a budget on the odd ones.
func TestFindMatchesBruteForce(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		items, amounts := make([]int, 1+random.IntN(9)), make([]int, 9)
		for i := range items {
			items[i], amounts[i] = i, 1+random.IntN(8)
		}
		need, budget := 1+random.IntN(16), random.IntN(4)
		search := Search[int]{Items: items, Looks: 1000}
		search.Enough = func(set []int) bool {
			var freed [2]int
			for _, i := range set {
				freed[i/5] += amounts[i]
			}
			return max(freed[0], freed[1]) >= need
		}
		search.Allowed = func(set []int) bool {
			odd := 0
			for _, i := range set {
				odd += i % 2
			}
			return odd <= budget
		}
		works := func(set []int) bool { return search.Allowed(set) && search.Enough(set) }
		want := leastSize(len(items), works)
		if got, proven := search.Find(); len(got) != want || !proven || want > 0 && !works(got) {
			t.Fatalf("seed %d: got %v (proven: %v), want %d items", seed, got, proven, want)
		}
		search.Looks = 1
		if got, proven := search.Find(); proven && len(got) != want || got != nil && !works(got) {
			t.Fatalf("seed %d, with one look: got %v (proven: %v), want %d items", seed, got, proven, want)
		}
	}
}

func leastSize(items int, works func([]int) bool) (least int) {
	for mask := uint(1); mask < 1<<items; mask++ {
		var set []int
		for i := range items {
			if mask>>i&1 == 1 {
				set = append(set, i)
			}
		}
		if works(set) && (least == 0 || len(set) < least) {
			least = len(set)
		}
	}
	return least
}
