package devices

import (
	"context"
	"log/slog"

	"github.com/berth/berth/placement"
)

// Feed keeps an engine's Sources up to date.
type Feed interface {
	// Refresh looks again at what sends no news by itself.
	Refresh() error
	// Await returns once a resource's plugin is there, or has had its time to come.
	// If another source has the resource, it waits only for a plugin that it knows.
	Await(ctx context.Context, resource placement.Resource, hasAnother bool) error
	// Err says why no more plugins are taken, or is nil.
	Err() error
	Stop()
}

// Consumer is the engine that a Feed serves.
type Consumer struct {
	StateDir string
	ReadOnly bool
	Logger   *slog.Logger
	// Take gets each new set of sources, one at a time, and the first before Open returns.
	Take func(Sources)
}

// Opener is what berth.DeviceSource is made of. It has no exported field, so that
// the library's API shows nothing of it.
type Opener struct{ open func(Consumer) (Feed, error) }

// NewOpener wraps a function that starts a Feed.
func NewOpener(open func(Consumer) (Feed, error)) Opener { return Opener{open} }

// IsZero reports whether there is nothing to open.
func (o Opener) IsZero() bool { return o.open == nil }

// Open starts the Feed.
func (o Opener) Open(consumer Consumer) (Feed, error) { return o.open(consumer) }
