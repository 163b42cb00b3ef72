package topology

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/text/textfile"
)

const (
	maxXMLBytes   = 64 << 20
	maxJSONBytes  = 32 << 20
	maxLscpuBytes = 4 << 20
	// headBytes is how much of a file is looked at to tell its form.
	headBytes = 8 << 10
)

var errUnknownForm = errors.New("it is in no form that berth knows: an archive of sysfs, hwloc XML, the output of lscpu " +
	"(run it with LC_ALL=C), cAdvisor's or berth's JSON, or a description such as " + exampleDescription)

func (o Options) parseStream(r io.Reader) (*draft, error) {
	content, head, err := peek(r)
	if err != nil {
		return nil, err
	}
	var expanded io.Reader
	switch {
	case strings.HasPrefix(head, "\x1f\x8b"):
		if expanded, err = gzip.NewReader(content); err != nil {
			return nil, damaged(err)
		}
	case strings.HasPrefix(head, "BZh"):
		expanded = bzip2.NewReader(content)
	}
	if expanded != nil {
		if content, head, err = peek(expanded); err != nil {
			return nil, damaged(err)
		}
	}
	if err := refuseOtherPacking(head); err != nil {
		return nil, err
	}
	if !isTar(head) {
		return parseText(content)
	}
	return parseArchive(content, !o.SkipPCI)
}

// peek returns the start of a stream, and a reader of all of it.
func peek(r io.Reader) (io.Reader, string, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, err := buffered.Peek(headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, "", textfile.WithoutPath(err)
	}
	return buffered, string(head), nil
}

func refuseOtherPacking(head string) error {
	for magic, name := range map[string]string{
		"\xfd7zXZ": "xz", "\x28\xb5\x2f\xfd": "zstd", "PK\x03\x04": "zip", "7z\xbc\xaf": "7-Zip",
		"\x1f\x8b": "gzip a second time", "BZh": "bzip2 a second time",
	} {
		if strings.HasPrefix(head, magic) {
			return fmt.Errorf("it is packed with %s; berth reads one layer of gzip or bzip2, so unpack it first", name)
		}
	}
	return nil
}

// textForm is a parser, and the most text that it is given.
type textForm struct {
	parse func([]byte) (*draft, error)
	limit int64
}

// parseText picks the parser before it reads on, so that a large file of another
// kind is refused at once.
func parseText(r io.Reader) (*draft, error) {
	content, head, err := peek(textfile.NewReader(r))
	if err != nil {
		return nil, err
	}
	form, err := textFormOf(string(bytes.TrimSpace(withoutDecoration([]byte(head)))))
	if err != nil {
		return nil, err
	}
	text, err := textfile.ReadAll(content, form.limit)
	if err != nil {
		return nil, err
	}
	return form.parse(withoutDecoration(text))
}

// withoutDecoration drops the code fence of text copied from a chat or a ticket,
// and the colours of a captured terminal. Lines keep their numbers.
func withoutDecoration(text []byte) []byte {
	const fence = "```"
	if inside, ok := bytes.CutPrefix(bytes.TrimSpace(text), []byte(fence)); ok {
		text = bytes.TrimSuffix(bytes.TrimLeftFunc(inside, unicode.IsLetter), []byte(fence))
	}
	if len(text) <= maxLscpuBytes && bytes.IndexByte(text, '\x1b') >= 0 {
		text = regexp.MustCompile(`\x1b\[[0-9;]*m`).ReplaceAll(text, nil)
	}
	return text
}

func textFormOf(head string) (textForm, error) {
	has := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(head) }
	switch {
	case head == "":
		return textForm{}, errors.New("it is empty")
	case head[0] == '{':
		return textForm{parseJSON, maxJSONBytes}, nil
	case head[0] == '<':
		return textForm{parseHwloc, maxXMLBytes}, nil
	case has(`(?m)^\s*CPU\(s\):`):
		return textForm{parseLscpuSummary, maxLscpuBytes}, nil
	case hasLscpuHeader(head), has(`^\d+,\d+,\d*,\d*(,|\n|$)`):
		return textForm{parseLscpuTable, maxLscpuBytes}, nil
	case has(`^(#.*\n\s*)*[\w-]+=`):
		return textForm{parseDescriptionFile, maxDescriptionBytes}, nil
	case has(`(?m)^\s*\{\s*"`):
		return textForm{}, errors.New("other text stands before its JSON, which can have no comments; remove that text")
	case has(`(?m)^processor\s*:`):
		return textForm{}, errors.New("it is /proc/cpuinfo, which says nothing of NUMA nodes; save the output of lscpu -p")
	case has(`(?m)^Machine \(.*total`):
		return textForm{}, errors.New("it is lstopo's text; save its XML, with lstopo --disallowed machine.xml")
	}
	return textForm{}, errUnknownForm
}
