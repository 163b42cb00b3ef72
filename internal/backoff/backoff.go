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

// Wait returns after the next pause, or when ctx ends. The pause is cut by up to
// a half, so that a cluster's machines do not all come back at once.
func (p *Pause) Wait(ctx context.Context) {
	p.last = min(max(2*p.last, first), cmp.Or(p.Longest, defaultLongest))
	select {
	case <-time.After(p.last - rand.N(p.last/2)):
	case <-ctx.Done():
	}
}

// Reset makes the next pause the shortest.
func (p *Pause) Reset() { p.last = 0 }
