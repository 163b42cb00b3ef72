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
	// Polling instead of blocking lets berth report a holder that has been stopped.
	// A long wait means a crowd, whose polling must not starve the holder of CPU.
	var waited time.Duration
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 4*time.Millisecond+waited/8, 100*time.Millisecond) {
		if taken, err := s.lockFile.TryLock(exclusive); taken || err != nil {
			return err
		}
		if waited += pause; waited > s.patience {
			return fmt.Errorf("another process has held its lock for %s; it may be stopped or hung", s.patience)
		}
		time.Sleep(pause)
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
func (s *store) relockIfRemoved(exclusive bool) error {
	if s.lockFile == nil {
		return nil
	}
	if _, err := s.lockFile.Size(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	closeFile(&s.lockFile)
	return s.lock(exclusive)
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
