package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

var newline = []byte{'\n'}

func newJSONDecoder(r io.Reader) *jsontext.Decoder {
	// Value.Fields finds duplicates where they matter.
	return jsontext.NewDecoder(r, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// form is what the start of a stream says about its syntax.
type form struct {
	isJSON bool
	// The comments and blank lines before the first value.
	commentBytes, commentLines int
	// jsonFault is why text that starts like JSON is not. It may yet be YAML.
	jsonFault error
	faultLine int
}

// sniff takes a stream for JSON if its first value is, and what follows that is
// not YAML. YAML cannot read a run of JSON values, and is many times slower.
func sniff(start []byte) (f form) {
	for line := range bytes.Lines(start) {
		if text := bytes.TrimSpace(line); len(text) > 0 && text[0] != '#' || !bytes.HasSuffix(line, newline) {
			break
		}
		f.commentBytes += len(line)
		f.commentLines++
	}
	text := start[f.commentBytes:]
	if !startsWithAny(text, "{[") {
		return f
	}
	decoder := newJSONDecoder(bytes.NewReader(text))
	_, err := decoder.ReadValue()
	syntax, _ := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case err == nil:
		f.isJSON = !startsWithAny(text[decoder.InputOffset():], "-.#")
	case syntax == nil || errors.Is(err, io.ErrUnexpectedEOF):
		f.isJSON = true
	case startsWithAny(bytes.TrimLeft(text, "{[ \t\r\n"), `"`):
		before := text[:min(int(syntax.ByteOffset), len(text))]
		f.jsonFault, f.faultLine = err, f.commentLines+bytes.Count(before, newline)+1
	}
	return f
}

func startsWithAny(text []byte, characters string) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && bytes.ContainsAny(text[:1], characters)
}

var (
	errJSONSize   = fmt.Errorf("one object is larger than the limit of %d MiB", maxJSONBytes>>20)
	errValueCount = fmt.Errorf("one object has more than the limit of %d values", maxValues)
)

// meter counts the lines that the decoder has fetched, and bounds one object.
type meter struct {
	r      io.Reader
	lines  int
	budget int
}

func (m *meter) Read(p []byte) (int, error) {
	if m.budget <= 0 {
		return 0, errJSONSize
	}
	// Small reads keep the decoder's look-ahead short, which jsonReader.line scans.
	n, err := m.r.Read(p[:min(len(p), 2048)])
	m.budget -= n
	m.lines += bytes.Count(p[:n], newline)
	return n, err
}

type jsonReader struct {
	*source
	meter   meter
	decoder *jsontext.Decoder
	values  int
	// keys holds one copy of each field name, up to maxKeys of them.
	keys map[string]string
}

const maxKeys, maxKeyBytes = 4096, 128

func (s *source) readJSON(r io.Reader, linesBefore int) error {
	j := &jsonReader{source: s, meter: meter{r: r, lines: linesBefore}, keys: map[string]string{}}
	j.decoder = newJSONDecoder(&j.meter)
	for {
		j.startObject()
		root := &Value{source: s}
		isList, err := j.read(root, s.shape, true)
		if err == nil && !isList {
			err = s.visitUnlessNull(root)
		}
		if errors.Is(err, errEndOfJSON) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

var errEndOfJSON = errors.New("end of the stream")

func (j *jsonReader) startObject() { j.meter.budget, j.values = maxJSONBytes, 0 }

func (j *jsonReader) line() int {
	return j.meter.lines - bytes.Count(j.decoder.UnreadBuffer(), newline) + 1
}

// read fills v. If v may be a list and is one, it visits the elements instead.
func (j *jsonReader) read(v *Value, shape Shape, mayBeList bool) (isList bool, err error) {
	token, err := j.decoder.ReadToken()
	if err != nil {
		return false, j.fault(err)
	}
	if v.line == 0 {
		v.line = j.line()
	}
	switch token.Kind() {
	case '{':
		v.kind = Object
		return j.readFields(v, shape, mayBeList)
	case '[':
		v.kind = Array
		return mayBeList, j.readElements(v, shape, mayBeList)
	case '"':
		v.kind, v.text = String, token.String()
	case '0':
		v.kind, v.text = Number, token.String()
	case 't', 'f':
		v.kind, v.text = Bool, token.String()
	}
	return false, nil
}

func (j *jsonReader) readFields(object *Value, shape Shape, mayBeList bool) (isList bool, err error) {
	for j.decoder.PeekKind() != '}' {
		key, err := j.readKey()
		if err != nil {
			return false, err
		}
		field := object.add(key, j.line())
		inner, wanted := shape.field(key)
		switch {
		case mayBeList && key == itemsKey && j.decoder.PeekKind() == '[':
			isList, err = j.read(field, shape, true)
		case wanted:
			_, err = j.read(field, inner, false)
		default:
			field.kind = skipped
			if _, err = j.decoder.ReadValue(); err != nil {
				err = j.fault(err)
			}
		}
		if err != nil {
			return false, err
		}
	}
	return isList, j.readEnd()
}

func (j *jsonReader) readKey() (string, error) {
	if j.values++; j.values > maxValues {
		return "", j.fault(errValueCount)
	}
	quoted, err := j.decoder.ReadValue()
	if err != nil {
		return "", j.fault(err)
	}
	if key, ok := j.keys[string(quoted)]; ok {
		return key, nil
	}
	// The only fault left is invalid UTF-8, which it replaces.
	unquoted, _ := jsontext.AppendUnquote(nil, quoted)
	key := string(unquoted)
	if len(j.keys) < maxKeys && len(key) <= maxKeyBytes {
		j.keys[string(quoted)] = key
	}
	return key, nil
}

func (j *jsonReader) readElements(array *Value, shape Shape, isList bool) error {
	for index := 0; j.decoder.PeekKind() != ']'; index++ {
		element := array.element(index)
		if isList {
			j.startObject()
		} else if j.values++; j.values > maxValues {
			return j.fault(errValueCount)
		}
		if _, err := j.read(element, shape, false); err != nil {
			return err
		}
		if !isList {
			array.children = append(array.children, element)
		} else if err := j.visitUnlessNull(element); err != nil {
			return err
		}
	}
	return j.readEnd()
}

func (j *jsonReader) readEnd() error {
	if _, err := j.decoder.ReadToken(); err != nil {
		return j.fault(err)
	}
	return nil
}

func (j *jsonReader) fault(err error) error {
	if errors.Is(err, io.EOF) && j.decoder.StackDepth() == 0 {
		return errEndOfJSON
	}
	line := j.line()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		unread := j.decoder.UnreadBuffer()
		ahead := min(max(syntax.ByteOffset-j.decoder.InputOffset(), 0), int64(len(unread)))
		line += bytes.Count(unread[:ahead], newline)
	}
	return j.errorf(line, "%s", jsonCause(err))
}

func jsonCause(err error) string {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, errJSONSize):
		return errJSONSize.Error()
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "the JSON ends in the middle of a value; the file may have been cut short"
	case ok:
		return "not valid JSON: " + syntax.Err.Error()
	}
	return err.Error()
}
