// Package fewest finds the fewest pods that must go to make room for another.
package fewest

import "slices"

// Search looks among items, of which the earlier ones are the better to take.
type Search[T any] struct {
	Items []T
	// Enough reports whether taking a set makes room. It must not keep the slice.
	Enough func(set []T) bool
	// Allowed reports whether a set may be taken, and then so may its subsets. Nil allows all.
	Allowed func(set []T) bool
	// Looks bounds the sets that are tried to beat a greedy choice.
	Looks int
}

// Find returns a smallest set that is allowed and enough, in the items' order. It is
// empty if none was found, and proven unless the looks ran out. The empty set is not tried.
func (s Search[T]) Find() (best []T, proven bool) {
	if len(s.Items) == 0 || !s.Enough(s.Items) {
		return nil, true
	}
	largest := len(s.Items)
	if best = s.greedy(); best != nil {
		largest = len(best)
	}
	for size := 1; size <= largest; size++ {
		var found []T
		anyAllowed := false
		complete := EachSubset(s.Items, size, func(set []T) bool {
			allowed := s.allows(set)
			if anyAllowed = anyAllowed || allowed; allowed && s.Enough(set) {
				found = slices.Clone(set)
			}
			s.Looks--
			return found == nil && s.Looks > 0
		})
		switch {
		case found != nil:
			return found, true
		case !complete:
			return best, size == len(best)
		case !anyAllowed:
			return nil, true
		}
	}
	return best, true
}

func (s Search[T]) allows(set []T) bool { return s.Allowed == nil || s.Allowed(set) }

// greedy takes all that it may, and then spares what it can, the last first.
func (s Search[T]) greedy() (set []T) {
	for _, item := range s.Items {
		if more := append(set, item); s.allows(more) {
			set = more
		}
	}
	if len(set) < len(s.Items) && !s.Enough(set) {
		return nil
	}
	return Spare(set, s.Enough)
}

// Spare takes out of a set that is enough what it can do without, the last first.
func Spare[T any](set []T, enough func([]T) bool) []T {
	for i := len(set) - 1; i >= 0 && len(set) > 1; i-- {
		if rest := slices.Delete(slices.Clone(set), i, i+1); enough(rest) {
			set = rest
		}
	}
	return set
}

// EachSubset visits the subsets of a size until visit returns false, and reports whether
// it never did. A set comes before any whose last item is a later one.
func EachSubset[T any](items []T, size int, visit func([]T) bool) bool {
	set := make([]T, size)
	var fill func(missing, below int) bool
	fill = func(missing, below int) bool {
		if missing == 0 {
			return visit(set)
		}
		for i := missing - 1; i < below; i++ {
			if set[missing-1] = items[i]; !fill(missing-1, i) {
				return false
			}
		}
		return true
	}
	return fill(size, len(items))
}
