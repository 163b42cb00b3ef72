// Package document reads YAML and JSON, one object at a time, into values that
// know where in the file they stand.
//
// A stream holds any number of documents. A document that is an array, or an
// object with an "items" array, stands for its elements; these are handed over
// as they are read, so memory does not grow with the length of a list.
package document

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/berth/berth/internal/text/textfile"
)

// Limits on one document, or on one element of a list.
const (
	maxYAMLBytes = 4 << 20
	maxJSONBytes = 16 << 20
	maxValues    = 500_000
	// maxDepth is also the limit of both parsers.
	maxDepth = 10_000
)

const (
	itemsKey   = "items"
	sniffBytes = 64 << 10
)

// Shape names the fields whose values are wanted, each with its own shape. The
// other fields keep only their names. A nil Shape wants everything, and an
// array's elements have the array's shape.
type Shape map[string]Shape

// AllBut is a key that makes a Shape want the whole of every field that it does not name,
// except those that are named in this key's own shape.
const AllBut = "\x00"

func (s Shape) field(key string) (inner Shape, wanted bool) {
	if inner, wanted = s[key]; wanted {
		return inner, true
	}
	except, open := s[AllBut]
	_, excepted := except[key]
	return nil, s == nil || open && !excepted
}

// source is one stream and what to do with its objects.
type source struct {
	name  string
	shape Shape
	visit func(*Value) error
}

// Read calls visit for each object in r and stops at the first error. name
// stands for r in errors.
func Read(r io.Reader, name string, shape Shape, visit func(*Value) error) error {
	s := &source{name, shape, visit}
	text := bufio.NewReaderSize(textfile.NewReader(r), sniffBytes)
	start, err := text.Peek(sniffBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return FileError(name, err)
	}
	form := sniff(start)
	if form.isJSON {
		_, _ = text.Discard(form.commentBytes) // They have been peeked at.
		return s.readJSON(text, form.commentLines)
	}
	err = s.readYAML(text)
	if syntax, ok := errors.AsType[*syntaxError](err); ok && form.jsonFault != nil && syntax.inFirstDocument {
		return s.errorf(form.faultLine, "%s", jsonCause(form.jsonFault))
	}
	return err
}

// ReadFile is Read for a path.
func ReadFile(path string, shape Shape, visit func(*Value) error) error {
	file, err := os.Open(path)
	if err != nil {
		return FileError(path, err)
	}
	defer file.Close()
	return Read(file, path, shape, visit)
}

// FileError words a failure to read a file as "name: cause".
func FileError(name string, err error) error {
	return fmt.Errorf("%s: %w", name, textfile.WithoutPath(err))
}

func (s *source) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", s.name, line, fmt.Errorf(format, args...))
}

func (s *source) visitUnlessNull(v *Value) error {
	if v.kind == Null {
		return nil
	}
	return s.visit(v)
}
