package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// lock takes the folder's lock. A reader that finds no lock file goes without,
// as it may create nothing and no writer has been there.
func (s *store) lock(exclusive bool) error {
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
	return s.awaitLock(exclusive)
}

// queueable is a File on which the kernel can queue a process. The others are
// polled, which in a crowd would take the CPU from the lock's holder.
type queueable interface {
	// queueForLock reports once the lock is taken. Closing the file withdraws the request.
	queueForLock(exclusive bool) <-chan error
}

// awaitLock waits for as long as the ledger moves on, and gives up on a holder that does not.
func (s *store) awaitLock(exclusive bool) error {
	var taken <-chan error
	var poll <-chan time.Time
	if file, ok := s.lockFile.(queueable); ok {
		taken = file.queueForLock(exclusive)
	} else {
		poll = time.Tick(time.Millisecond)
	}
	for seen, review := s.readMark(), time.Tick(s.patience); ; {
		select {
		case err := <-taken:
			return err
		case <-poll:
			if taken, err := s.lockFile.TryLock(exclusive); taken || err != nil {
				return err
			}
		case <-review:
			now := s.readMark()
			if now == seen {
				closeFile(&s.lockFile)
				return fmt.Errorf("another process has held its lock for %s; it may be stopped or hung", s.patience)
			}
			seen = now
		}
	}
}

func (s *store) openLock() error {
	err := s.folder.Prepare(!s.readOnly)
	if err == nil {
		s.lockFile, err = s.open(lockName, os.O_CREATE)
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
func (s *store) relockIfRemoved(exclusive bool) (removed bool, err error) {
	if s.lockFile == nil {
		return false, nil
	}
	if _, err := s.lockFile.Size(); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	closeFile(&s.lockFile)
	return true, s.lock(exclusive)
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
	if writeLine(&s.buffer, &mark{s.at.head.ID, s.at.offset}, (*encoder).mark) == nil {
		_, _ = s.lockFile.WriteAt(s.buffer.Bytes(), 0)
	}
}
