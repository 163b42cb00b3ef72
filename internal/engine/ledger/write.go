package ledger

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
)

// append makes the entries durable, or fails and leaves the file as it was.
func (s *store) append(b *Books, entries []Entry) error {
	if s.unwritable != nil {
		return s.unwritable
	}
	if format := formatFor(b, entries...); !s.sound || format > s.at.format {
		if err := s.rewrite(b, format); err != nil {
			return err
		}
	}
	s.buffer.Reset()
	if err := writeEntries(&s.buffer, s.at.next, entries); err != nil {
		return err
	}
	_, err := s.file.WriteAt(s.buffer.Bytes(), s.at.offset)
	if err == nil {
		err = s.sync()
	}
	if err != nil {
		s.takeBack()
		return err
	}
	s.at.offset += int64(s.buffer.Len())
	s.at.next += len(entries)
	s.size = s.at.offset
	s.writeMark()
	return nil
}

func writeEntries(buffer *bytes.Buffer, seq int, entries []Entry) error {
	var l line
	for i := range entries {
		l.Seq, l.Entry = seq+i, entries[i]
		if err := writeLine(buffer, &l); err != nil {
			return err
		}
	}
	return nil
}

// sync makes the file durable, and its name if another process gave it that.
func (s *store) sync() error {
	if err := s.file.Sync(); err != nil {
		// The kernel may now treat pages as clean that never reached the disk.
		s.sound = false
		return err
	}
	if !s.durable {
		if err := s.folder.Sync(); err != nil {
			return err
		}
		s.durable = true
	}
	return nil
}

// takeBack removes a failed append. If it cannot, the next write replaces the file.
func (s *store) takeBack() {
	if s.file.Truncate(s.at.offset) == nil && s.file.Sync() == nil {
		return
	}
	s.sound = false
	if size, err := s.file.Size(); err == nil {
		s.size = size
	}
}

// compactIfDue rewrites the file once it has several times the lines that a
// snapshot would, so each append pays a fixed share whatever is held. It also does
// once a lower format will do.
func (s *store) compactIfDue(b *Books) {
	const linesPerRecord = 4
	format := formatFor(b)
	if s.at.next < s.retryAt || s.at.next < linesPerRecord*b.size()+s.minLog && format == s.at.format {
		return
	}
	if err := s.rewrite(b, format); err != nil {
		s.retryAt = 2 * s.at.next
		s.warn(fmt.Sprintf("cannot compact the ledger, and goes on appending: %v", err))
	}
}

// rewrite replaces the file by a snapshot of the books, in one rename.
func (s *store) rewrite(b *Books, format int) error {
	if err := s.setAside(); err != nil {
		return err
	}
	entries := b.snapshot()
	first := line{Head: &head{ID: rand.Text(), Snapshot: len(entries), Lost: b.lost}}
	content := bytes.NewBufferString(title(format))
	if err := errors.Join(writeLine(content, &first), writeEntries(content, 1, entries)); err != nil {
		return err
	}
	if err := s.replace(ledgerName, content.Bytes()); err != nil {
		return err
	}
	// If this fails, the next call finds a file that it does not know, and loads it.
	file, err := s.folder.Open(ledgerName, os.O_RDWR)
	if err != nil {
		s.sound = false
		return err
	}
	closeFile(&s.file)
	s.file, s.size = file, int64(content.Len())
	s.at = position{format, *first.Head, s.size, len(entries) + 1}
	s.sound, s.retryAt = true, 0
	if err := s.folder.Sync(); err != nil {
		s.durable = false
		return err
	}
	s.durable = true
	s.writeMark()
	return nil
}

// setAside copies damaged content instead of renaming the file, so that no
// crash leaves the folder without a ledger.
func (s *store) setAside() error {
	if s.damaged == nil {
		return nil
	}
	name := damagedPrefix + checksum(s.damaged)
	if err := s.replace(name, s.damaged); err != nil {
		return err
	}
	if err := s.folder.Sync(); err != nil {
		return err
	}
	s.damaged = nil
	s.warn("the damaged ledger is kept as " + name)
	return nil
}

func (s *store) replace(name string, content []byte) error {
	file, err := s.folder.Open(nextName, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(content, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = s.folder.Rename(nextName, name)
	}
	if err != nil {
		_ = s.folder.Remove(nextName) // It only takes room, and is overwritten next time.
	}
	return err
}
