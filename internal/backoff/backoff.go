// Package backoff spaces out attempts to reach something that is away.
package backoff

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"
)

const (
	first          = 50 * time.Millisecond
	defaultLongest = 3 * time.Second
)

// Pause doubles with each wait. The zero value is ready to use.
type Pause struct {
	// Longest bounds the pause. The default suits a socket on this machine.
	Longest time.Duration
	last    time.Duration
}

// After begins the next pause. It is cut by up to a half, so that a cluster's machines
// do not all come back at once.
func (p *Pause) After() <-chan time.Time {
	p.last = min(max(2*p.last, first), cmp.Or(p.Longest, defaultLongest))
	return time.After(p.last - rand.N(p.last/2))
}

// Wait returns after the next pause, or when ctx ends.
func (p *Pause) Wait(ctx context.Context) {
	select {
	case <-p.After():
	case <-ctx.Done():
	}
}

// Reset makes the next pause the shortest.
func (p *Pause) Reset() { p.last = 0 }
