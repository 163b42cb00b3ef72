package ledger

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/berth/berth/idset"
)

func (e *encoder) raw(text string) { e.text = append(e.text, text...) }
func (e *encoder) open()           { e.raw("{") }
func (e *encoder) close()          { e.raw("}") }
func (e *encoder) number(n int64)  { e.text = strconv.AppendInt(e.text, n, 10) }

func (e *encoder) key(name string) *encoder {
	if e.text[len(e.text)-1] != '{' {
		e.raw(",")
	}
	quote(e, name)
	e.raw(":")
	return e
}

func (e *encoder) flag(name string, set bool) {
	if set {
		e.key(name).raw("true")
	}
}

func (e *encoder) set(name string, ids idset.Set) {
	if !ids.IsZero() {
		e.key(name).raw(`"`)
		e.text, _ = ids.AppendText(e.text) // It cannot fail.
		e.raw(`"`)
	}
}

// reflected leaves a rare value to encoding/json.
func reflected[T any](e *encoder, value T) {
	text, err := json.Marshal(value)
	e.text, e.err = append(e.text, text...), errors.Join(e.err, err)
}

func quote[S ~string](e *encoder, text S) {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			reflected(e, string(text))
			return
		}
	}
	e.text = append(append(append(e.text, '"'), text...), '"')
}

func optional[S ~string](e *encoder, name string, text S) {
	if text != "" {
		quote(e.key(name), text)
	}
}

func list[T any](e *encoder, items []T, item func(*encoder, *T)) {
	if items == nil {
		e.raw("null")
		return
	}
	e.raw("[")
	for i := range items {
		if i > 0 {
			e.raw(",")
		}
		item(e, &items[i])
	}
	e.raw("]")
}

// table writes a map under a name, unless it is empty.
func table[K ~string, V any](e *encoder, name string, entries map[K]V, value func(*encoder, V)) {
	if len(entries) == 0 {
		return
	}
	keys := make([]K, 0, 8)
	for key := range entries {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	e.key(name).open()
	for _, key := range keys {
		value(e.key(string(key)), entries[key])
	}
	e.close()
}
