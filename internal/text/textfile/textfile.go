// Package textfile turns text as editors and shells save it into plain UTF-8
// with line feeds.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader streams r without its byte-order mark, decoded if it is UTF-16, and
// with every CRLF or lone CR turned into LF. Bytes that are not valid UTF-8 pass
// through, for the parser to judge.
func NewReader(r io.Reader) io.Reader {
	return &reader{source: r}
}

// ReadAll returns the cleaned text, or an error once it grows past limit bytes.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(NewReader(r), limit+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(text)) <= limit:
		return text, nil
	case limit%(1<<20) == 0:
		return nil, fmt.Errorf("the text is longer than the limit of %d MiB", limit>>20)
	}
	return nil, fmt.Errorf("the text is longer than the limit of %d bytes", limit)
}

type reader struct {
	source  io.Reader
	decoded bool
	afterCR bool
}

func (r *reader) Read(p []byte) (int, error) {
	if !r.decoded {
		source, err := decode(r.source)
		if err != nil {
			return 0, err
		}
		r.source, r.decoded = source, true
	}
	for {
		read, err := r.source.Read(p)
		if kept := r.unifyLineEnds(p[:read]); kept > 0 || read == 0 || err != nil {
			return kept, err
		}
	}
}

// unifyLineEnds rewrites text in place and returns its new length.
func (r *reader) unifyLineEnds(text []byte) int {
	if !r.afterCR && bytes.IndexByte(text, '\r') < 0 {
		return len(text)
	}
	kept := 0
	for _, b := range text {
		skip := b == '\n' && r.afterCR
		if r.afterCR = b == '\r'; r.afterCR {
			b = '\n'
		}
		if !skip {
			text[kept] = b
			kept++
		}
	}
	return kept
}

// decode tells the encoding from the first bytes. UTF-16 without a mark shows
// in the zero halves of the ASCII characters with which all our formats start.
func decode(source io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(source)
	head, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	asciiAt := func(i int) bool {
		return len(head) == 4 && head[i] != 0 && head[i+2] != 0 && head[1-i] == 0 && head[3-i] == 0
	}
	utf16 := func(order unicode.Endianness) io.Reader {
		return transform.NewReader(buffered, unicode.UTF16(order, unicode.UseBOM).NewDecoder())
	}
	switch {
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return nil, errors.New("the text is in UTF-32; save it as UTF-8")
	case starts("\xff\xfe"), asciiAt(0):
		return utf16(unicode.LittleEndian), nil
	case starts("\xfe\xff"), asciiAt(1):
		return utf16(unicode.BigEndian), nil
	case starts("\xef\xbb\xbf"):
		_, err := buffered.Discard(3)
		return buffered, err
	}
	return buffered, nil
}
