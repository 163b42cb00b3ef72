package printable

import (
	"bytes"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON escapes what a terminal would act on and encoding/json leaves as it is. The text keeps its meaning.
func JSON(text []byte) []byte {
	raw := func(r rune) bool { return r >= 0x7f && hidden(r) }
	var safe []byte
	for i := bytes.IndexFunc(text, raw); i >= 0; i = bytes.IndexFunc(text, raw) {
		r, size := utf8.DecodeRune(text[i:])
		safe, text = append(safe, text[:i]...), text[i+size:]
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if safe == nil {
		return text
	}
	return append(safe, text...)
}
