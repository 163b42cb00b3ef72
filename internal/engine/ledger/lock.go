package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// lock takes the folder's lock. A reader that finds no lock file goes without,
// as it may create nothing and no writer has been there.
func (s *store) lock(ctx context.Context, exclusive bool) error {
	if s.lockFile == nil {
		err := s.openLock()
		if s.readOnly && errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if taken, err := s.lockFile.TryLock(exclusive); taken || err != nil {
		return err
	}
	return s.awaitLock(ctx, exclusive)
}

// queueable is a File on which the kernel can queue a process. The others are
// polled, which in a crowd would take the CPU from the lock's holder.
type queueable interface {
	// queueForLock reports once the lock is taken. Closing the file withdraws the request.
	queueForLock(exclusive bool) <-chan error
}

// awaitLock waits for as long as the ledger moves on, and gives up on a holder that does not.
func (s *store) awaitLock(ctx context.Context, exclusive bool) error {
	var taken <-chan error
	var poll <-chan time.Time
	// A withdrawn request keeps a thread until the holder lets go, so those that
	// may well give up, again and again, do not queue.
	_, hurried := ctx.Deadline()
	if file, ok := s.lockFile.(queueable); ok && !hurried {
		taken = file.queueForLock(exclusive)
	} else {
		poll = time.Tick(time.Millisecond)
	}
	for seen, review := s.readMark(), time.Tick(s.timeout); ; {
		select {
		case err := <-taken:
			return err
		case <-poll:
			if taken, err := s.lockFile.TryLock(exclusive); taken || err != nil {
				return err
			}
		case <-ctx.Done():
			closeFile(&s.lockFile)
			return fmt.Errorf("%w: %w", ErrBusy, ctx.Err())
		case <-review:
			now := s.readMark()
			if now == seen {
				closeFile(&s.lockFile)
				return fmt.Errorf("another process has held its lock for %s; it may be stopped or hung", s.timeout)
			}
			seen = now
		}
	}
}

func (s *store) openLock() error {
	err := s.folder.Prepare(!s.readOnly)
	if err == nil {
		s.lockFile, err = s.open(s.lockName, os.O_CREATE)
	}
	return err
}

func (s *store) unlock() {
	if s.lockFile != nil && s.lockFile.Unlock() != nil {
		// Closing the file ends the lock too.
		closeFile(&s.lockFile)
	}
}

// relockIfRemoved moves to the present lock file if someone has deleted ours.
func (s *store) relockIfRemoved(ctx context.Context, exclusive bool) (removed bool, err error) {
	if s.lockFile == nil {
		return false, nil
	}
	if _, err := s.lockFile.Size(); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	closeFile(&s.lockFile)
	return true, s.lock(ctx, exclusive)
}

// readMark returns the zero mark if there is no sound one.
func (s *store) readMark() (m mark) {
	if s.lockFile == nil {
		return mark{}
	}
	data := make([]byte, 128)
	n, _ := s.lockFile.ReadAt(data, 0) // It ends early, and the checksum judges the rest.
	if text, _, _ := bytes.Cut(data[:n], []byte("\n")); readLine(text, &m) != nil {
		return mark{}
	}
	return m
}

// writeMark follows a sync of the ledger and needs none itself: a mark that is
// old or lost only claims less than is there.
func (s *store) writeMark() {
	s.buffer.Reset()
	if writeLine(&s.buffer, &mark{s.at.head.ID, s.at.offset}) == nil {
		_, _ = s.lockFile.WriteAt(s.buffer.Bytes(), 0)
	}
}
