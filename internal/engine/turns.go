package engine

import (
	"context"
	"sync"

	"github.com/berth/berth/placement"
)

// turns lets one call at a time work on a pod, and keeps no other pod waiting.
type turns struct {
	mu   sync.Mutex
	busy map[placement.PodUID]chan struct{}
}

func (t *turns) isTaken(pod placement.PodUID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.busy[pod] != nil
}

func (t *turns) take(ctx context.Context, pod placement.PodUID) (done func(), err error) {
	for {
		t.mu.Lock()
		over, busy := t.busy[pod]
		if !busy {
			break
		}
		t.mu.Unlock()
		select {
		case <-over:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.busy == nil {
		t.busy = map[placement.PodUID]chan struct{}{}
	}
	over := make(chan struct{})
	t.busy[pod] = over
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.busy, pod)
		close(over)
	}, nil
}
