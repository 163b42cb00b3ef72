// Package ledger keeps the state, and what is stored beside it, in a folder
// that many processes share without a daemon.
//
// A transaction takes the folder's lock, reads what others have appended,
// decides, appends, syncs, and only then changes the books in memory.
// docs/ledger.md describes the files.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/placement"
)

// Errors of a ledger that cannot be used, or written.
var (
	ErrClosed   = errors.New("the manager is stopped")
	ErrReadOnly = errors.New("the state is open only for reading")
	ErrBusy     = errors.New("gave up waiting for its lock")
)

// pollInterval is how soon Wait notices the change of another process.
const pollInterval = 200 * time.Millisecond

// Options says where the ledger is. The zero value keeps it in memory.
type Options struct {
	Dir string
	// ReadOnly never writes or creates anything. A missing folder reads as empty.
	ReadOnly bool
	// Warn hears of damage and repairs, with no lock held.
	Warn func(message string)
	// PollEvery makes Wait look less often, for an owner that looks by itself: any call
	// that finds a change wakes those who wait.
	PollEvery time.Duration

	// Folder replaces the disk, and Dir is then only a name for messages.
	Folder Folder
	// LockTimeout is how long to wait for the lock while the ledger stands still. The default is a minute.
	LockTimeout time.Duration
	// MinLog is how many lines the file may gain before it is compacted, beyond
	// the allowance for what is held. Each process that starts reads them all.
	MinLog int
}

// Ledger is safe for concurrent use.
type Ledger struct {
	options Options
	// jobsLock is set while this process holds that lock.
	jobsLock atomic.Pointer[store]

	// turn is a mutex, with a wait that can end. It guards the rest.
	turn  chan struct{}
	books *Books
	// empty is the state without grants, from which books are loaded.
	empty atomic.Pointer[placement.State]
	// store is nil for a ledger in memory.
	store    *store
	closed   bool
	warnings []string
	// changed, if anyone waits, is closed when the version leaves announced.
	changed   chan struct{}
	announced Version
}

// Open reads a ledger into a state that holds nothing yet. A writer makes the
// folder if need be, and repairs a damaged file if the disk lets it.
func Open(options Options, empty *placement.State) (*Ledger, error) {
	l := &Ledger{options: options, turn: make(chan struct{}, 1)}
	l.empty.Store(empty)
	if options.Dir == "" && options.Folder == nil {
		l.books = newBooks(empty)
		l.books.fresh = true
		return l, nil
	}
	if options.Folder == nil {
		// The process may change its working folder later.
		path, err := filepath.Abs(options.Dir)
		if err != nil {
			return nil, l.wrap(err)
		}
		options.Folder = diskFolder(path)
	}
	l.store = &store{
		folder:   options.Folder,
		lockName: lockName,
		readOnly: options.ReadOnly,
		timeout:  cmp.Or(options.LockTimeout, time.Minute),
		minLog:   cmp.Or(options.MinLog, 128),
		warn:     func(message string) { l.warnings = append(l.warnings, message) },
	}
	if err := l.transact(context.Background(), !options.ReadOnly, func() error { return nil }); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close may be called twice. All that was committed is already on disk.
func (l *Ledger) Close() {
	l.turn <- struct{}{}
	defer l.leave()
	l.closed = true
	if l.store != nil {
		closeFile(&l.store.file)
		closeFile(&l.store.lockFile)
	}
}

// View calls read with up-to-date books. read must not call the ledger.
// ctx bounds only the wait for the lock, here and in the other calls.
func (l *Ledger) View(ctx context.Context, read func(*Books) error) error {
	return l.transact(ctx, false, func() error { return read(l.books) })
}

// Tx is the books while no other goroutine or process can change them.
type Tx struct {
	*Books
	ledger *Ledger
	// committed implies that all before it is durable too.
	committed bool
}

// Update calls write with the lock held. What it has committed stands even if
// it then fails; once it succeeds, all that it saw is durable. write must not
// call the ledger, or wait on the outside.
func (l *Ledger) Update(ctx context.Context, write func(*Tx) error) error {
	if l.options.ReadOnly {
		return ErrReadOnly
	}
	return l.transact(ctx, true, func() error {
		tx := &Tx{Books: l.books, ledger: l}
		if err := write(tx); err != nil || tx.committed {
			return err
		}
		if s := l.store; s != nil && !s.durable && s.unwritable == nil {
			return l.wrap(s.sync())
		}
		return nil
	})
}

// Commit checks the entries, makes them durable with one sync, and applies them
// in order. If it fails, nothing has changed. A crash may keep the first few.
func (tx *Tx) Commit(entries ...Entry) error {
	if isZero := func(e Entry) bool { return e.IsZero() }; slices.ContainsFunc(entries, isZero) {
		entries = slices.DeleteFunc(slices.Clone(entries), isZero)
	}
	if len(entries) == 0 {
		return nil
	}
	if err := tx.check(entries); err != nil {
		return err
	}
	s := tx.ledger.store
	if s != nil {
		if err := s.append(tx.Books, entries); err != nil {
			return tx.ledger.wrap(fmt.Errorf("cannot store the change: %w", err))
		}
	}
	tx.committed = true
	for i := range entries {
		if err := tx.apply(&entries[i]); err != nil {
			return err
		}
	}
	if s != nil {
		s.compactIfDue(tx.Books)
	}
	return nil
}

// Rebase puts the grants under the machine, policy and devices of a state that
// holds nothing. Those are not stored: each process brings its own.
func (l *Ledger) Rebase(ctx context.Context, empty *placement.State) error {
	return l.transact(ctx, false, func() error {
		next := empty.Clone()
		for _, change := range l.books.state.Snapshot() {
			if err := next.Apply(change); err != nil {
				return err
			}
		}
		l.empty.Store(empty)
		l.books.state = next
		l.books.version++
		return nil
	})
}

// Empty returns the state that the books were last put under.
func (l *Ledger) Empty() *placement.State { return l.empty.Load() }

// Wait returns the books' version once it differs from since. It outlasts
// failures to read them, and ends only with ctx or the ledger.
func (l *Ledger) Wait(ctx context.Context, since Version) (Version, error) {
	poll := time.NewTicker(cmp.Or(l.options.PollEvery, pollInterval))
	defer poll.Stop()
	for {
		var version Version
		var changed <-chan struct{}
		err := l.View(ctx, func(b *Books) error {
			if l.changed == nil {
				l.changed, l.announced = make(chan struct{}), b.version
			}
			version, changed = b.version, l.changed
			return nil
		})
		if errors.Is(err, ErrClosed) || err == nil && version != since {
			return version, err
		}
		select {
		case <-ctx.Done():
			return since, ctx.Err()
		case <-changed:
		case <-poll.C:
		}
	}
}

// transact runs work on up-to-date books. Only a writer keeps the folder's lock
// for as long as that takes.
func (l *Ledger) transact(ctx context.Context, writing bool, work func() error) error {
	if err := l.enter(ctx); err != nil {
		return l.wrap(err)
	}
	defer l.leave()
	s := l.store
	switch {
	case l.closed:
		return ErrClosed
	case s == nil || !writing && s.current():
		return work()
	}
	if writing && s.unwritable != nil {
		// The disk may have been mounted for writing since.
		closeFile(&s.file)
		closeFile(&s.lockFile)
		s.unwritable = nil
	}
	if err := s.lock(ctx, writing); err != nil {
		return l.wrap(err)
	}
	err := l.catchUp(ctx, writing)
	if writing {
		defer s.unlock()
	} else {
		s.unlock()
	}
	if err != nil {
		return l.wrap(err)
	}
	return work()
}

func (l *Ledger) catchUp(ctx context.Context, writing bool) error {
	s := l.store
	books, err := s.catchUp(ctx, l.books, l.Empty(), writing)
	if err != nil {
		return err
	}
	if l.books != nil && books != l.books {
		books.fresh = l.books.fresh
		books.version += l.books.version + 1
	}
	l.books = books
	if writing && !s.sound && s.unwritable == nil && (s.file != nil || books.lost != Loss{}) {
		// Commit tries again, and reports the failure to whoever needs the disk.
		_ = s.rewrite(books, formatFor(books))
	}
	return nil
}

func (l *Ledger) enter(ctx context.Context) error {
	// A free lock is taken even after ctx has ended.
	select {
	case l.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case l.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrBusy, ctx.Err())
	}
}

// leave unlocks, and then tells the outside what has happened.
func (l *Ledger) leave() {
	if l.changed != nil && (l.closed || l.books.version != l.announced) {
		close(l.changed)
		l.changed = nil
	}
	warnings := l.warnings
	l.warnings = nil
	<-l.turn
	for _, warning := range warnings {
		if l.options.Warn != nil {
			l.options.Warn(fmt.Sprintf("state folder %s: %s", l.options.Dir, warning))
		}
	}
}

func (l *Ledger) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("state folder %s: %w", l.options.Dir, err)
}
