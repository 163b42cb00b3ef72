package document

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Kind is the type of a value.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	String
	Number
	Bool
	Object
	Array
	// skipped is a field that the Shape did not want.
	skipped
)

func (k Kind) String() string {
	return [...]string{"nothing", "text", "a number", "true or false", "an object", "a list", "a value"}[k]
}

// Value is a value and its place in a file. A nil *Value is a field that is
// absent or null, and reads as the zero of whatever type is asked for.
type Value struct {
	source   *source
	parent   *Value
	children []*Value
	key      string
	text     string
	index    int
	line     int
	kind     Kind
}

func (v *Value) add(key string, line int) *Value {
	field := &Value{source: v.source, parent: v, key: key, line: line}
	if v.children == nil {
		v.children = make([]*Value, 0, 4)
	}
	v.children = append(v.children, field)
	return field
}

func (v *Value) element(index int) *Value { return &Value{source: v.source, parent: v, index: index} }

// Is reports whether the value is of this kind.
func (v *Value) Is(kind Kind) bool {
	if v == nil {
		return kind == Null
	}
	return v.kind == kind
}

// Key returns the name of a field.
func (v *Value) Key() string { return v.key }

// Get follows a path of field names. It returns nil if that leads to nothing.
func (v *Value) Get(path ...string) *Value {
	for _, key := range path {
		if !v.Is(Object) {
			return nil
		}
		object := v
		v = nil
		for _, field := range object.children {
			if field.key == key && field.kind != Null {
				v = field
			}
		}
	}
	return v
}

// List returns the list that Read took the value from, or nil. Of a list that is
// an object, only the fields before its items are sure to be there.
func (v *Value) List() *Value {
	if v.parent != nil && v.parent.parent != nil {
		return v.parent.parent
	}
	return v.parent
}

// Fields returns an object's fields in order, null ones included.
func (v *Value) Fields() ([]*Value, error) {
	if v.Is(Null) {
		return nil, nil
	}
	if v.kind != Object {
		return nil, v.notA(Object.String())
	}
	lines := make(map[string]int, 8)
	for _, field := range v.children {
		if line, seen := lines[field.key]; seen {
			hint := ""
			if v.parent == nil {
				hint = "; is a --- missing between two documents?"
			}
			return nil, field.Errorf("the field is given twice, first on line %d%s", line, hint)
		}
		lines[field.key] = field.line
	}
	return v.children, nil
}

// Elements returns an array's elements.
func (v *Value) Elements() ([]*Value, error) {
	if v.Is(Null) {
		return nil, nil
	}
	if v.kind != Array {
		return nil, v.notA(Array.String())
	}
	return v.children, nil
}

// Text returns a string, or a number or boolean as it was written.
func (v *Value) Text() (string, error) {
	if v.Is(Null) {
		return "", nil
	}
	if v.kind >= Object {
		return "", v.notA(String.String())
	}
	return v.text, nil
}

// Hint is Text for a value that only guides the reader: it is empty on error.
func (v *Value) Hint() string {
	text, _ := v.Text()
	return text
}

// Numeral is Text, but writes YAML's other forms of integer (0x10, 010, 1_000)
// in decimal, as Kubernetes reads them.
func (v *Value) Numeral() (string, error) {
	if v.Is(Number) {
		if number, err := strconv.ParseInt(v.text, 0, 64); err == nil {
			return strconv.FormatInt(number, 10), nil
		}
	}
	return v.Text()
}

// Count returns a whole number from 0 to the largest int32.
func (v *Value) Count() (int, error) {
	if v.Is(Null) {
		return 0, nil
	}
	text, _ := v.Numeral()
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || number != math.Trunc(number) || number < 0 || number > math.MaxInt32 {
		return 0, v.notA(fmt.Sprint("a whole number from 0 to ", math.MaxInt32))
	}
	return int(number), nil
}

// Bool returns a boolean in any spelling that Kubernetes' YAML has.
func (v *Value) Bool() (bool, error) {
	switch strings.ToLower(v.Hint()) {
	case "true", "yes", "y", "on":
		return true, nil
	case "false", "no", "n", "off":
		return false, nil
	}
	if v.Is(Null) {
		return false, nil
	}
	return false, v.notA(Bool.String())
}

func (v *Value) notA(want string) error {
	if v.kind >= Object {
		return v.Errorf("want %s, found %s", want, v.kind)
	}
	return v.Errorf("want %s, found %.60q", want, v.text)
}

// Position returns "file:line".
func (v *Value) Position() string { return v.source.name + ":" + strconv.Itoa(v.line) }

// Place returns "file:line: path".
func (v *Value) Place() string {
	if v.parent == nil {
		return v.Position()
	}
	return v.Position() + ": " + strings.TrimPrefix(v.path(), ".")
}

func (v *Value) path() string {
	switch {
	case v.parent == nil:
		return ""
	case v.parent.kind == Array:
		return fmt.Sprintf("%s[%d]", v.parent.path(), v.index)
	case v.key == "" || strings.ContainsAny(v.key, "./ "):
		return fmt.Sprintf("%s[%.80q]", v.parent.path(), v.key)
	}
	return fmt.Sprintf("%s.%.80s", v.parent.path(), v.key)
}

// Errorf returns an error that starts with the value's place.
func (v *Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", v.Place(), fmt.Errorf(format, args...))
}

// Wrap puts the value's place before an error, and leaves nil as it is.
func (v *Value) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return v.Errorf("%w", err)
}

// Nearest follows a path of field names and indexes as far as it leads.
func (v *Value) Nearest(path []string) (reached *Value, rest []string) {
	for i, step := range path {
		next := v.Get(step)
		if index, err := strconv.Atoi(step); err == nil && v.kind == Array && index >= 0 && index < len(v.children) {
			next = v.children[index]
		}
		if next == nil {
			return v, path[i:]
		}
		v = next
	}
	return v, nil
}
