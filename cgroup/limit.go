package cgroup

import (
	"math"
	"strconv"
)

// Limit is a bound, no bound, or no statement: the zero value is unset, and
// leaves a cgroup as it is.
type Limit struct {
	value int64
	set   bool
}

// AtMost returns a bound, which may be 0. A negative value means no bound.
func AtMost(value int64) Limit { return Limit{max(value, -1), true} }

// Unlimited returns the limit that lifts a bound.
func Unlimited() Limit { return AtMost(-1) }

// IsZero reports whether the limit is unset.
func (l Limit) IsZero() bool { return !l.set }

// Bound returns the bound, if there is one.
func (l Limit) Bound() (value int64, bounded bool) { return l.value, l.set && l.value >= 0 }

// String returns the limit as cgroup v2 spells it, and "" if it is unset.
func (l Limit) String() string {
	switch {
	case !l.set:
		return ""
	case l.value < 0:
		return "max"
	}
	return strconv.FormatInt(l.value, 10)
}

func (l Limit) spell(version Version) string {
	if version == V1 {
		return strconv.FormatInt(l.value, 10)
	}
	return l.String()
}

func parseLimit(text string) (Limit, error) {
	if text == "max" {
		return Unlimited(), nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	// Some files show no bound as the largest whole number of pages.
	if value > math.MaxInt64/2 {
		value = -1
	}
	return AtMost(value), err
}
