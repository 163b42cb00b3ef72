package joint

// budget counts the steps that a search has left. A step is about one visit to
// one count of one cell, so the limit bounds time without reading a clock.
type budget int

const (
	// searchSteps bounds the part of a decision that is exact.
	searchSteps budget = 12_000_000
	// preferenceSteps bounds each search among equally narrow grants.
	preferenceSteps budget = 100_000
)

// spend reports whether the steps were there to spend.
func (b *budget) spend(steps int) bool {
	*b -= budget(steps)
	return !b.exhausted()
}

func (b *budget) exhausted() bool { return *b < 0 }
