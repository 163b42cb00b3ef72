package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// Decode fills in a type that has JSON tags, and passes over the fields that it lacks.
func Decode[T any](v *Value, into *T) error { return decode(v, into, false) }

// DecodeStrict is Decode, but such a field is an error.
func DecodeStrict[T any](v *Value, into *T) error { return decode(v, into, true) }

func decode[T any](v *Value, into *T, strict bool) error {
	if v.Is(Null) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(v.appendJSON(nil)))
	if strict {
		decoder.DisallowUnknownFields()
	}
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return v.Errorf("%s", strings.TrimPrefix(mismatch.Field+": ", ": ")+"unexpected "+mismatch.Value+"; check its quotes and indentation")
	} else if err != nil {
		return v.Errorf("%s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

func (v *Value) appendJSON(text []byte) []byte {
	switch v.kind {
	case String:
		return appendString(text, v.text)
	case Number:
		if numeral, _ := v.Numeral(); json.Valid([]byte(numeral)) {
			return append(text, numeral...)
		}
		return appendString(text, v.text)
	case Bool:
		on, _ := v.Bool() // Its kind says that it is one.
		return strconv.AppendBool(text, on)
	case Object:
		return append(v.appendChildren(append(text, '{')), '}')
	case Array:
		return append(v.appendChildren(append(text, '[')), ']')
	}
	return append(text, "null"...)
}

func (v *Value) appendChildren(text []byte) []byte {
	for i, child := range v.children {
		if i > 0 {
			text = append(text, ',')
		}
		if v.kind == Object {
			text = append(appendString(text, child.key), ':')
		}
		text = child.appendJSON(text)
	}
	return text
}

func appendString(text []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // A string cannot fail.
	return append(text, quoted...)
}
