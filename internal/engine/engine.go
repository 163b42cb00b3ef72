// Package engine is the only code that commits. Each change takes the ledger's
// lock, asks package decide, and stores the answer. The library's Manager, the
// daemon and the jobs of `berth run` all go through it.
//
// Nothing outside is called under the lock, and a function that a caller passes in
// must keep to that too. A context bounds the waits for the lock and for device
// plugins; a lock that is free is taken even after it has ended.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/placement"
)

// What is stored, for reading. Only this package imports the ledger.
//
//nolint:revive // The ledger documents each.
type (
	Books   = ledger.Books
	Record  = ledger.Pod
	Undo    = ledger.Undo
	Write   = ledger.Write
	Version = ledger.Version
	Loss    = ledger.Loss
)

// Errors to test for with errors.Is.
var (
	ErrNotAllocated = errors.New("nothing is allocated")
	ErrClosed       = ledger.ErrClosed
	ErrReadOnly     = ledger.ErrReadOnly
	ErrNewerFormat  = ledger.ErrNewerFormat
	// ErrBusy means that the context ended during the wait for the ledger's lock.
	ErrBusy   = ledger.ErrBusy
	ErrServed = ledger.ErrServed
)

// Checks and claims of a state folder that open no ledger.
var (
	CheckFolder   = ledger.CheckFolder
	CheckUnserved = ledger.CheckUnserved
	Serve         = ledger.Serve
)

// Options configures an Engine.
type Options struct {
	Config
	// Placement is decide.Joint when empty.
	Placement decide.Placement
	// Discreet is as for decide.NewDiscreet.
	Discreet bool
	// StateDir is empty for a ledger in memory.
	StateDir string
	ReadOnly bool
	// DeviceSource adds the devices of plugins and CDI specs, and Allocator prepares the others.
	DeviceSource devices.Opener
	Allocator    Allocator
	// Meter, if set, reads the machine of Config, and the joint placement then grants only memory that is there.
	Meter *memuse.Meter
	// MoveMemory is as in decide.AdoptOptions.
	MoveMemory bool
	// JobsOnly leaves the homes of pods to their daemon or Manager, whose config may be another.
	JobsOnly bool
	// Log is slog.Default when nil. Warn, if set, hears of damage and repairs in its place.
	Log  *slog.Logger
	Warn func(message string)
	// PollEvery, if set, is how often Watch looks for the changes of other processes.
	// Any call that finds one wakes it too.
	PollEvery time.Duration
	// Storage lets tests replace the disk.
	Storage ledger.Options
}

// Engine is safe for concurrent use.
type Engine struct {
	ledger     *ledger.Ledger
	decider    *decide.Decider
	readOnly   bool
	moveMemory bool
	jobsOnly   bool
	log        *slog.Logger
	// allocator is nil where no device needs preparing.
	allocator Allocator
	turns     turns
	sources   sourcing
	// meter is nil where nothing is measured. warn is called under the ledger's lock too.
	meter       *memuse.Meter
	meterFailed atomic.Bool
	leaving     atomic.Pointer[[]placement.PodUID]
	warn        func(message string)

	// configuring guards the rest, and is taken before the ledger's lock.
	configuring sync.Mutex
	config      Config
	// everOn has, by node, every CPU that has been seen online.
	everOn map[int]idset.Set
}

// Open loads the stored state. It changes no grant.
func Open(options Options) (*Engine, error) {
	newDecider := decide.New
	if options.Discreet {
		newDecider = decide.NewDiscreet
	}
	e := &Engine{
		decider:  newDecider(cmp.Or(options.Placement, decide.Joint), nil),
		readOnly: options.ReadOnly, moveMemory: options.MoveMemory, jobsOnly: options.JobsOnly, allocator: options.Allocator,
		log: cmp.Or(options.Log, slog.Default()),
	}
	empty, err := e.emptyState(options.Config)
	if err != nil {
		return nil, err
	}
	e.setConfigLocked(options.Config)
	storage := options.Storage
	storage.Dir = options.StateDir
	storage.ReadOnly = options.ReadOnly
	storage.PollEvery = options.PollEvery
	storage.Warn = options.Warn
	if storage.Warn == nil {
		storage.Warn = func(message string) { e.log.Warn(message) }
	}
	if e.warn = storage.Warn; e.Placement() == decide.Joint {
		e.meter = options.Meter
	}
	e.ledger, err = ledger.Open(storage, empty)
	if err != nil {
		return nil, err
	}
	if err := e.startSources(options.DeviceSource, options.StateDir); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Close may be called twice. Grants stay in the state folder.
func (e *Engine) Close() {
	e.sources.stop()
	e.ledger.Close()
}

// Placement returns the way in which the engine decides.
func (e *Engine) Placement() decide.Placement { return e.decider.Placement() }

// Decider returns the rules that the engine asks, for questions that commit nothing.
func (e *Engine) Decider() *decide.Decider { return e.decider }

// View calls read with up-to-date books. read must not call the engine, except for Idle.
func (e *Engine) View(ctx context.Context, read func(*Books) error) error {
	return e.ledger.View(ctx, read)
}

// Read is View with a result.
func Read[T any](ctx context.Context, e *Engine, read func(*Books) (T, error)) (result T, err error) {
	err = e.View(ctx, func(b *Books) error {
		result, err = read(b)
		return err
	})
	return result, err
}

// Snapshot returns a copy of the whole state.
func (e *Engine) Snapshot(ctx context.Context) (*placement.State, error) {
	return Read(ctx, e, func(b *Books) (*placement.State, error) { return b.State().Clone(), nil })
}

// Watch returns a channel that receives soon after the state has changed. Changes
// that pile up arrive as one. It is closed when ctx ends or the engine is closed.
func (e *Engine) Watch(ctx context.Context) <-chan struct{} {
	changes := make(chan struct{}, 1)
	// If the books cannot be read now, the first version that can be is news.
	seen, _ := Read(ctx, e, func(b *Books) (Version, error) { return b.Version(), nil })
	go func() {
		defer close(changes)
		for {
			version, err := e.ledger.Wait(ctx, seen)
			if err != nil {
				return
			}
			seen = version
			select {
			case changes <- struct{}{}:
			default:
			}
		}
	}()
	return changes
}
