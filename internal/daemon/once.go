package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const (
	// quietSpell is how long a warning must have stayed away to be news again.
	quietSpell    = 15 * time.Minute
	maxRemembered = 4096
)

// onceHandler drops a warning that repeats an earlier one.
type onceHandler struct {
	slog.Handler
	// context stands for the attributes that the handler adds.
	context string
	seen    *sightings
}

type sightings struct {
	mu   sync.Mutex
	last map[string]time.Time
}

func newOnceHandler(next slog.Handler) onceHandler {
	return onceHandler{Handler: next, seen: &sightings{last: map[string]time.Time{}}}
}

func (h onceHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level == slog.LevelWarn {
		key := h.context + record.Message
		for attr := range record.Attrs {
			key += " " + attr.String()
		}
		if h.seen.repeats(key, record.Time) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}

func (h onceHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return onceHandler{h.Handler.WithAttrs(attrs), fmt.Sprint(h.context, attrs), h.seen}
}

func (h onceHandler) WithGroup(name string) slog.Handler {
	return onceHandler{h.Handler.WithGroup(name), h.context + name, h.seen}
}

func (s *sightings) repeats(key string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, seen := s.last[key]
	if !seen && len(s.last) >= maxRemembered {
		clear(s.last)
	}
	s.last[key] = now
	return seen && now.Sub(last) < quietSpell
}
