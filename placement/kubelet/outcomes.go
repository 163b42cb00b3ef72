package kubelet

import (
	"iter"
	"slices"

	"github.com/berth/berth/placement"
)

// Outcomes yields what Place returns and then, where the kubelet picks at random among
// devices on different nodes, the outcome of each way in which it can spread them.
func (p *Placer) Outcomes(s *placement.State, r placement.Request) iter.Seq2[placement.Change, error] {
	return func(yield func(placement.Change, error) bool) {
		var d dice
		if !yield(p.place(s, r, &d)) || !d.needed {
			return
		}
		d.rolled = true
		for more := true; more; {
			more = yield(p.place(s, r, &d)) && d.advance()
		}
	}
}

// dice counts through the random choices of one admission after another.
type dice struct {
	// needed is set once there has been a choice. Until rolled is, the lowest ids are taken.
	needed, rolled bool
	throws         []throw
	next           int
}

type throw struct{ value, sides int }

func (d *dice) throw(sides int) int {
	if d.next == len(d.throws) {
		d.throws = append(d.throws, throw{0, sides})
	}
	d.next++
	return d.throws[d.next-1].value
}

// advance moves on to the next series of throws, if there is one.
func (d *dice) advance() bool {
	d.next = 0
	for i := len(d.throws) - 1; i >= 0; i-- {
		if t := &d.throws[i]; t.value+1 < t.sides {
			t.value++
			d.throws = d.throws[:i+1]
			return true
		}
	}
	return false
}

// pick takes some of more devices, which are not all on the same nodes. d may be nil.
func (d *dice) pick(devices []*pooled, count int) (picked []*pooled) {
	if d != nil {
		d.needed = true
	}
	if d == nil || !d.rolled {
		return devices[:count]
	}
	for len(picked) < count {
		site := devices[0].nodes
		here := slices.DeleteFunc(slices.Clone(devices), func(device *pooled) bool { return device.nodes != site })
		devices = slices.DeleteFunc(devices, func(device *pooled) bool { return device.nodes == site })
		missing := count - len(picked)
		least, most := max(missing-len(devices), 0), min(missing, len(here))
		picked = append(picked, here[:least+d.throw(most-least+1)]...)
	}
	return picked
}
