package idset_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/idset"
)

// ids favours the edges of words, where bit arithmetic goes wrong.
var ids = rapid.SliceOfN(rapid.OneOf(
	rapid.IntRange(0, 3), rapid.IntRange(61, 66), rapid.IntRange(126, 129), rapid.IntRange(0, idset.Limit-1),
), 0, 12)

// want checks a set against the plain list of its ids, and that equal sets have
// equal representations.
func want(t *rapid.T, what string, got idset.Set, list []int) {
	list = slices.Compact(slices.Sorted(slices.Values(list)))
	low, high := -1, -1
	if len(list) > 0 {
		low, high = list[0], list[len(list)-1]
	}
	if !slices.Equal(got.Slice(), list) || got.Len() != len(list) || got.IsZero() != (len(list) == 0) ||
		got.Min() != low || got.Max() != high || !reflect.DeepEqual(got, idset.Of(list...)) {
		t.Fatalf("%s = %#v, want %v", what, got, list)
	}
}

func TestAgreesWithLists(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, second := ids.Draw(t, "first"), ids.Draw(t, "second")
		a, b := idset.Of(first...), idset.Of(second...)
		common, rest := map[int]bool{}, []int(nil)
		for _, id := range first {
			if b.Has(id) != slices.Contains(second, id) {
				t.Fatalf("Has(%d) = %t", id, b.Has(id))
			}
			if b.Has(id) {
				common[id] = true
			} else {
				rest = append(rest, id)
			}
		}
		want(t, "Union", a.Union(b), slices.Concat(first, second))
		want(t, "Intersect", a.Intersect(b), slices.Collect(maps.Keys(common)))
		want(t, "Minus", a.Minus(b), rest)
		if a.CountIn(b) != len(common) || a.Overlaps(b) != (len(common) > 0) || a.SubsetOf(b) != (len(rest) == 0) ||
			a.Equal(b) != slices.Equal(a.Slice(), b.Slice()) {
			t.Fatalf("%v and %v compare wrongly", a, b)
		}
		words := append(a.AppendWords(nil), 0)
		copied := idset.FromWords(words)
		clear(words)
		want(t, "FromWords", copied, first)
		want(t, "the first operand", a, first)
		want(t, "the second operand", b, second)
	})
}

func TestRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first, last := rapid.IntRange(-2, 200).Draw(t, "first"), rapid.IntRange(-2, 200).Draw(t, "last")
		var list []int
		for id := max(first, 0); id <= last; id++ {
			list = append(list, id)
		}
		want(t, "Range", idset.Range(first, last), list)
	})
}

func TestHasOutsideTheSet(t *testing.T) {
	if set := idset.Range(0, 63); set.Has(-1) || set.Has(64) || set.Has(1<<30) {
		t.Error("Has is true outside the set")
	}
}

func TestAllStopsWhenAsked(t *testing.T) {
	var seen []int
	for id := range idset.Of(1, 2, 70).All() {
		if seen = append(seen, id); id == 2 {
			break
		}
	}
	if !slices.Equal(seen, []int{1, 2}) {
		t.Errorf("visited %v", seen)
	}
}
