// Package idset holds sets of CPU and NUMA node ids, and reads and writes the
// kernel's list ("0-3,8") and mask ("00000001,000000ff") syntax.
package idset

import (
	"iter"
	"math/bits"
	"slices"
)

// Limit is one more than the highest id that the parsers accept. It is the
// most CPUs that Linux can be built for.
const Limit = 8192

const wordBits = 64

// Set is an immutable set of non-negative ids. The zero value is empty.
type Set struct {
	// The last word is never zero and an empty set is nil, so equal sets have
	// equal representations.
	words []uint64
}

// Of returns the set of the given ids, which must not be negative.
func Of(ids ...int) Set {
	if len(ids) == 0 {
		return Set{}
	}
	words := make([]uint64, slices.Max(ids)/wordBits+1)
	for _, id := range ids {
		words[id/wordBits] |= 1 << (id % wordBits)
	}
	return Set{words}
}

// Range returns the ids from first to last, both included. Negative ids are left out.
func Range(first, last int) Set {
	first = max(first, 0)
	if last < first {
		return Set{}
	}
	words := make([]uint64, last/wordBits+1)
	addRange(words, first, last)
	return Set{words}
}

func addRange(words []uint64, first, last int) {
	for w := first / wordBits; w <= last/wordBits; w++ {
		mask := ^uint64(0)
		if w == first/wordBits {
			mask <<= first % wordBits
		}
		if w == last/wordBits {
			mask &= ^uint64(0) >> (wordBits - 1 - last%wordBits)
		}
		words[w] |= mask
	}
}

// FromWords returns the set in which bit i of words[w] stands for id 64w+i.
// It copies words.
func FromWords(words []uint64) Set {
	return Set{slices.Clone(trimmed(words).words)}
}

// AppendWords appends the set in the form that FromWords takes.
func (s Set) AppendWords(words []uint64) []uint64 {
	return append(words, s.words...)
}

func trimmed(words []uint64) Set {
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return Set{}
	}
	return Set{words}
}

// IsZero reports whether the set is empty. The name lets JSON's omitzero see it.
func (s Set) IsZero() bool { return len(s.words) == 0 }

// Len returns the number of ids.
func (s Set) Len() int {
	n := 0
	for _, w := range s.words {
		n += bits.OnesCount64(w)
	}
	return n
}

// Has reports whether id is in the set.
func (s Set) Has(id int) bool {
	return id >= 0 && id/wordBits < len(s.words) && s.words[id/wordBits]&(1<<(id%wordBits)) != 0
}

// Min returns the lowest id, or -1 for the empty set.
func (s Set) Min() int {
	for i, w := range s.words {
		if w != 0 {
			return i*wordBits + bits.TrailingZeros64(w)
		}
	}
	return -1
}

// Max returns the highest id, or -1 for the empty set.
func (s Set) Max() int {
	if s.IsZero() {
		return -1
	}
	last := len(s.words) - 1
	return last*wordBits + bits.Len64(s.words[last]) - 1
}

// All yields the ids in ascending order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, w := range s.words {
			for ; w != 0; w &= w - 1 {
				if !yield(i*wordBits + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Slice returns the ids in ascending order.
func (s Set) Slice() []int {
	return slices.AppendSeq(make([]int, 0, s.Len()), s.All())
}

// Equal reports whether both sets hold the same ids.
func (s Set) Equal(other Set) bool { return slices.Equal(s.words, other.words) }

// Union returns the ids that are in either set.
func (s Set) Union(other Set) Set {
	if len(s.words) < len(other.words) {
		s, other = other, s
	}
	if other.SubsetOf(s) {
		return s
	}
	words := slices.Clone(s.words)
	for i, w := range other.words {
		words[i] |= w
	}
	return Set{words}
}

// Intersect returns the ids that are in both sets.
func (s Set) Intersect(other Set) Set {
	if s.SubsetOf(other) {
		return s
	}
	if !s.Overlaps(other) {
		return Set{}
	}
	words := make([]uint64, min(len(s.words), len(other.words)))
	for i := range words {
		words[i] = s.words[i] & other.words[i]
	}
	return trimmed(words)
}

// Minus returns the ids that are in s and not in other.
func (s Set) Minus(other Set) Set {
	if !s.Overlaps(other) {
		return s
	}
	words := slices.Clone(s.words)
	for i := range min(len(words), len(other.words)) {
		words[i] &^= other.words[i]
	}
	return trimmed(words)
}

// Overlaps reports whether the sets have an id in common.
func (s Set) Overlaps(other Set) bool {
	for i := range min(len(s.words), len(other.words)) {
		if s.words[i]&other.words[i] != 0 {
			return true
		}
	}
	return false
}

// CountIn returns how many ids the sets have in common, without allocating.
func (s Set) CountIn(other Set) int {
	n := 0
	for i := range min(len(s.words), len(other.words)) {
		n += bits.OnesCount64(s.words[i] & other.words[i])
	}
	return n
}

// SubsetOf reports whether every id of s is in other.
func (s Set) SubsetOf(other Set) bool {
	if len(s.words) > len(other.words) {
		return false
	}
	for i, w := range s.words {
		if w&^other.words[i] != 0 {
			return false
		}
	}
	return true
}
