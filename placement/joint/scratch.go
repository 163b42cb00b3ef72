package joint

// arena hands out zeroed slices from one buffer that outlives the decision, so
// that a decision allocates little more than its answer.
type arena[T any] struct {
	buffer []T
	used   int
}

func (a *arena[T]) take(n int) []T {
	if a.used+n > len(a.buffer) {
		// Slices taken earlier keep the old buffer alive and stay valid.
		a.buffer = make([]T, 2*(a.used+n))
	}
	slice := a.buffer[a.used : a.used+n : a.used+n]
	a.used += n
	clear(slice)
	return slice
}

// room returns an empty slice that can grow to n without allocating.
func (a *arena[T]) room(n int) []T { return a.take(n)[:0] }

func (a *arena[T]) clone(slice []T) []T { return append(a.room(len(slice)), slice...) }

// scratch is the working memory of one decision.
type scratch struct {
	ints    arena[int]
	amounts arena[int64]
	rows    arena[[]int64]
	flags   arena[bool]
	floats  arena[float64]
	cores   arena[freeCore]

	supplies []supply
	items    []item
	phases   []phase
	moves    []move
	lp       relaxation
}

// mark is a point to which the arenas can be rewound.
type mark struct{ ints, amounts, rows, flags, floats, cores int }

func (s *scratch) mark() mark {
	return mark{s.ints.used, s.amounts.used, s.rows.used, s.flags.used, s.floats.used, s.cores.used}
}

// release ends the life of every slice taken since the mark.
func (s *scratch) release(m mark) {
	s.ints.used, s.amounts.used, s.rows.used = m.ints, m.amounts, m.rows
	s.flags.used, s.floats.used, s.cores.used = m.flags, m.floats, m.cores
}
