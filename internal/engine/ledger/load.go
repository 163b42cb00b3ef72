package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/berth/berth/placement"
)

// The files of a state folder.
const (
	ledgerName = "ledger"
	lockName   = "lock"
	nextName   = "ledger.new"
	// damagedPrefix is followed by the checksum of the damaged content.
	damagedPrefix = "ledger.damaged-"
)

// maxFileBytes bounds what is read into memory. Real ledgers stay below a
// hundredth of it.
const maxFileBytes = 1 << 30

// store keeps books and a file in step. Except for current, its methods need
// the folder's lock.
type store struct {
	folder   Folder
	lockName string
	readOnly bool
	timeout  time.Duration
	minLog   int
	warn     func(string)

	lockFile, file File
	// unwritable is why the files could be opened only for reading.
	unwritable error
	at         position
	// size is the file's length when it was last seen.
	size int64
	// sound is false while the file must be rewritten before anything is appended.
	sound bool
	// damaged is the content to set aside before that.
	damaged []byte
	// durable is false while the books hold what another process may have died
	// before syncing.
	durable bool
	// retryAt is the line before which a failed compaction is not tried again.
	retryAt int
	buffer  bytes.Buffer
}

// open falls back on reading, so that grants stand on a read-only disk.
func (s *store) open(name string, flag int) (File, error) {
	if s.readOnly {
		return s.folder.Open(name, os.O_RDONLY)
	}
	file, err := s.folder.Open(name, os.O_RDWR|flag)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	file, readErr := s.folder.Open(name, os.O_RDONLY)
	if readErr != nil && flag&os.O_CREATE != 0 {
		return nil, err
	} else if readErr != nil {
		return nil, readErr
	}
	s.unwritable = err
	return file, nil
}

func closeFile(file *File) {
	if *file != nil {
		_ = (*file).Close() // All that matters has been synced.
		*file = nil
	}
}

// current reports whether the file is as it was last seen. That needs no lock:
// a sound file only grows, and any other is replaced instead of amended.
func (s *store) current() bool {
	if s.file == nil {
		return false
	}
	size, err := s.file.Size()
	return err == nil && size == s.size
}

// catchUp returns books that include what other processes have written: b
// itself if they only appended. b is nil the first time.
func (s *store) catchUp(ctx context.Context, b *Books, empty *placement.State, exclusive bool) (*Books, error) {
	// A lock on a file that has lost its name keeps out nobody who comes later.
	removed, err := s.relockIfRemoved(ctx, exclusive)
	if err != nil {
		return nil, err
	}
	if s.file != nil {
		size, err := s.file.Size()
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case err == nil && size == s.size:
			return b, nil
		case err == nil && size > s.size && s.sound && s.readTail(b, size):
			return b, nil
		}
	}
	loaded, err := s.load(b, empty)
	if err == nil && removed && b != nil {
		s.noteForgotten(b, loaded)
	}
	return loaded, err
}

// noteForgotten marks a loss if the folder was made anew by a process that could
// not know of all that was held.
func (s *store) noteForgotten(known, loaded *Books) {
	for uid := range known.pods {
		if loaded.pods[uid] == nil {
			loaded.lost, s.sound = Loss{Jobs: true, Containers: true}, false
			s.warn("the folder has been made anew, and lacks grants; they are rebuilt from what is running")
			return
		}
	}
}

// readTail applies what was appended. It leaves any fault for load to judge.
func (s *store) readTail(b *Books, size int64) bool {
	data, err := readRange(s.file, s.at.offset, size)
	if err != nil {
		return false
	}
	s.durable = false
	s.sound = s.at.replay(b, data) == nil
	if s.sound {
		s.size = size
	}
	return s.sound
}

func readRange(file File, from, to int64) ([]byte, error) {
	if to > maxFileBytes {
		return nil, fmt.Errorf("the ledger has %d bytes, above the limit of %d", to, maxFileBytes)
	}
	data := make([]byte, to-from)
	if n, err := file.ReadAt(data, from); n < len(data) {
		return nil, err
	}
	return data, nil
}

// load reads the file from its start.
func (s *store) load(known *Books, empty *placement.State) (*Books, error) {
	file, err := s.open(ledgerName, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return s.loadNothing(known, empty), nil
	} else if err != nil {
		return nil, err
	}
	data, err := readAll(file)
	if err != nil {
		closeFile(&file)
		return nil, err
	}
	b, at, fault := parse(data, s.readMark(), empty)
	if s.file != nil && (at.next == 0 || at.head.ID == s.at.head.ID) && at.offset < s.at.offset {
		// This process read further before the file was spoilt.
		b = known
		if fault == nil || errors.Is(fault, errTorn) {
			fault = errors.New("it has become shorter")
		}
	}
	closeFile(&s.file)
	s.file, s.at, s.size = file, at, int64(len(data))
	s.sound, s.damaged, s.durable, s.retryAt = fault == nil, nil, false, 0
	if fault != nil {
		s.noteFault(b, fault, data)
	}
	return b, nil
}

func readAll(file File) ([]byte, error) {
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data, err := readRange(file, 0, size)
	if err != nil {
		return nil, err
	}
	return data, checkVersion(data)
}

func (s *store) noteFault(b *Books, fault error, data []byte) {
	// A tail that looks torn may be an acknowledged line that was cut.
	b.lost = Loss{Jobs: true, Containers: true}
	if errors.Is(fault, errTorn) {
		s.warn("the ledger's last line is unfinished, as after a crash, and is ignored")
		return
	}
	s.damaged = data
	s.warn(fmt.Sprintf("the ledger is damaged (%v); grants saved: %d; the rest is rebuilt from what is running", fault, len(b.pods)))
}

// loadNothing handles a folder without a ledger. What this process knows stands.
func (s *store) loadNothing(known *Books, empty *placement.State) *Books {
	b := known
	if b == nil {
		b = newBooks(empty)
		b.fresh = true
	}
	if s.file != nil || known == nil && s.readMark() != (mark{}) {
		b.lost = Loss{Jobs: true, Containers: true}
		s.warn("the ledger has been removed; it is rebuilt from what is running")
	}
	closeFile(&s.file)
	s.at, s.size, s.sound, s.damaged, s.durable = position{}, 0, false, nil, true
	return b
}
