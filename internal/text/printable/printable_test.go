package printable

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                   "",
		`a "b" c:\d é 数据 🚀`:  `a "b" c:\d é 数据 🚀`,
		"\x1b[31mred":        `\x1b[31mred`,
		"a\r\nb\tc\x00\x7f":  `a\r\nb\tc\x00\x7f`,
		"\u202eevil\u200b":   `\u202eevil\u200b`,
		"\u009b\u2028":       `\u009b\u2028`,
		"bad\xff\xc3 \ufffd": `bad\xff\xc3 ` + "\ufffd",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestLinesKeepsOnlyLineFeeds(t *testing.T) {
	if got, want := Lines("a\r\n\nb\a\n"), "a\\r\n\nb\\a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnyBytesBecomeSafeOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		safe := Line(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + rapid.String().Draw(t, "text"))
		acts := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }
		if !utf8.ValidString(safe) || strings.ContainsFunc(safe, acts) || Line(safe) != safe {
			t.Fatalf("got %q", safe)
		}
	})
}
