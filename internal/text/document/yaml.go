package document

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// lineReader cuts a YAML stream into pieces. The parser builds a whole document
// in memory, at some twenty times its size, so it is given one document at a
// time, and a long list one element at a time.
type lineReader struct {
	*source
	r *bufio.Reader
	// again holds lines that are to be read a second time.
	again []byte
	// line is the current line, or empty at the end; number counts from 1.
	line   []byte
	number int
	parsed int
}

// piece is a run of lines.
type piece struct {
	text      []byte
	firstLine int
}

func (s *source) readYAML(r *bufio.Reader) error {
	l := &lineReader{source: s, r: r}
	err := l.advance()
	for err == nil && len(l.line) > 0 {
		err = l.readDocument()
	}
	return err
}

func (l *lineReader) advance() error {
	l.number++
	l.line = l.line[:0]
	for line := range bytes.Lines(l.again) {
		l.line, l.again = append(l.line, line...), l.again[len(line):]
		return nil
	}
	for {
		part, err := l.r.ReadSlice('\n')
		l.line = append(l.line, part...)
		switch {
		case len(l.line) > maxYAMLBytes:
			return l.tooLarge(l.number)
		case err == nil || errors.Is(err, io.EOF):
			return nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return FileError(l.name, err)
		}
	}
}

func (l *lineReader) tooLarge(line int) error {
	return l.errorf(line, "one YAML object is larger than the limit of %d MiB", maxYAMLBytes>>20)
}

// take returns the current line and those after it, up to the end of the
// document or the first for which stop is true. It gives up past maxYAMLBytes.
func (l *lineReader) take(stop func(line []byte) bool) (p piece, whole bool, err error) {
	p.firstLine = l.number
	for len(p.text) <= maxYAMLBytes {
		p.text = append(p.text, l.line...)
		if err := l.advance(); err != nil {
			return p, false, err
		}
		if l.atDocumentEnd() || stop(l.line) {
			return p, len(p.text) <= maxYAMLBytes, nil
		}
	}
	return p, false, nil
}

// takeWhole is take for a piece that cannot be cut any smaller.
func (l *lineReader) takeWhole(stop func(line []byte) bool) (piece, error) {
	p, whole, err := l.take(stop)
	if err == nil && !whole {
		err = l.tooLarge(p.firstLine)
	}
	return p, err
}

func never([]byte) bool { return false }

func (l *lineReader) atDocumentEnd() bool {
	return len(l.line) == 0 || startsWithWord(l.line, "---") || startsWithWord(l.line, "...")
}

func startsWithWord(line []byte, word string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(word))
	return ok && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\r\n"))
}

func isBlank(line []byte) bool {
	text := bytes.TrimSpace(line)
	return len(text) == 0 || text[0] == '#'
}

// isPreamble reports whether a line before a document's content can be dropped.
func isPreamble(line []byte) bool {
	return isBlank(line) || startsWithWord(line, "%YAML") ||
		(startsWithWord(line, "---") || startsWithWord(line, "...")) && isBlank(line[3:])
}

func (l *lineReader) readDocument() error {
	if isPreamble(l.line) {
		return l.advance()
	}
	p, whole, err := l.take(never)
	if err != nil {
		return err
	}
	if whole {
		return l.parse(p, l.visitDocument)
	}
	l.again, l.number = append(append(p.text, l.line...), l.again...), p.firstLine-1
	if err := l.advance(); err != nil {
		return err
	}
	return l.readLongList()
}

func (l *lineReader) visitDocument(root *Value) error {
	list := root
	if items := root.Get(itemsKey); items.Is(Array) {
		list = items
	}
	if list.kind != Array {
		return l.visitUnlessNull(root)
	}
	for _, element := range list.children {
		if err := l.visitUnlessNull(element); err != nil {
			return err
		}
	}
	return nil
}

// readLongList reads a document that is too large to parse at once. It must be a
// list in block style, as kubectl writes it.
func (l *lineReader) readLongList() error {
	start := l.number
	array, err := l.readListHead()
	if err != nil {
		return err
	}
	indent := indentOf(l.line)
	if !startsWithWord(l.line[indent:], "-") {
		return l.tooLarge(start)
	}
	endsElement := func(line []byte) bool { return indentOf(line) <= indent && !isBlank(line) }
	for index := 0; indentOf(l.line) == indent && startsWithWord(l.line[indent:], "-"); index++ {
		p, err := l.takeWhole(endsElement)
		if err != nil {
			return err
		}
		err = l.parse(p, func(one *Value) error {
			for _, element := range one.children {
				element.parent, element.index = array, index
			}
			return l.visitDocument(one)
		})
		if err != nil {
			return err
		}
	}
	return l.readListTail(array)
}

// readListHead reads up to the first element, and returns the array.
func (l *lineReader) readListHead() (*Value, error) {
	root := &Value{source: l.source, kind: Array, line: l.number}
	if startsWithWord(l.line[indentOf(l.line):], "-") {
		return root, nil
	}
	root.kind = Object
	isItems := func(line []byte) bool { return startsWithWord(line, itemsKey+":") && isBlank(line[len(itemsKey)+1:]) }
	if !isItems(l.line) {
		p, err := l.takeWhole(isItems)
		if err == nil {
			err = l.parse(p, func(head *Value) error { root = head; return nil })
		}
		if err != nil {
			return nil, err
		}
	}
	array := root.add(itemsKey, l.number)
	array.kind = Array
	_, err := l.takeWhole(func(line []byte) bool { return !isBlank(line) })
	return array, err
}

// readListTail reads the fields after the last element.
func (l *lineReader) readListTail(array *Value) error {
	if l.atDocumentEnd() {
		return nil
	}
	p, err := l.takeWhole(never)
	if err != nil {
		return err
	}
	return l.parse(p, func(tail *Value) error {
		if array.parent == nil || !tail.Is(Object) || indentOf(p.text) > 0 || tail.Get(itemsKey) != nil {
			return l.errorf(p.firstLine, "not valid YAML: this does not continue the list above it")
		}
		return nil
	})
}

func indentOf(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " ")) }
