package textfile

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestCleanText(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                  "",
		"a":                                 "a",
		"a\r\nb\rc\n\r\n\r":                 "a\nb\nc\n\n\n",
		"\xef\xbb\xbfé\r\n":                 "é\n",
		"\xff\xfea\x00\xe9\x00\r\x00\n\x00": "aé\n",
		"\xfe\xff\x00a\xd8\x3d\xde\x00":     "a😀",
		"# a\x00b":                          "# a\x00b",
		"caf\xe9":                           "caf\xe9",
	} {
		if text, err := ReadAll(strings.NewReader(saved), 100); err != nil || string(text) != want {
			t.Errorf("%q reads as %q, %v; want %q", saved, text, err, want)
		}
	}
}

func TestErrors(t *testing.T) {
	if text, err := ReadAll(strings.NewReader("abc"), 3); err != nil || len(text) != 3 {
		t.Errorf("at the limit: %q, %v", text, err)
	}
	for want, source := range map[string]io.Reader{
		"limit of 3 bytes": strings.NewReader("abcd"),
		"disk on fire":     iotest.ErrReader(errors.New("disk on fire")),
	} {
		if _, err := ReadAll(source, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
}

func TestRefusesWhatIsNotText(t *testing.T) {
	for form, saved := range map[string]string{
		"UTF-32LE":                "\xff\xfe\x00\x00a\x00\x00\x00",
		"UTF-32BE":                "\x00\x00\xfe\xff\x00\x00\x00a",
		"UTF-16LE without a mark": "a\x00b\x00",
		"UTF-16BE without a mark": "\x00a\x00b",
	} {
		if _, err := ReadAll(strings.NewReader(saved), 1<<20); err == nil || !strings.Contains(err.Error(), "save it as UTF-8") {
			t.Errorf("%s: the error is %v", form, err)
		}
	}
}

// How the input is cut into reads must not matter.
func FuzzReader(f *testing.F) {
	f.Add([]byte("a\r\n\r\nb\r"))
	f.Add([]byte("\xff\xfea\x00\r\x00\n\x00"))
	f.Fuzz(func(t *testing.T, saved []byte) {
		whole, err := io.ReadAll(NewReader(bytes.NewReader(saved)))
		if err != nil {
			return
		}
		piecemeal, err := io.ReadAll(iotest.OneByteReader(NewReader(iotest.OneByteReader(bytes.NewReader(saved)))))
		if err != nil || !bytes.Equal(whole, piecemeal) || bytes.Contains(whole, []byte("\r")) {
			t.Errorf("%q at once, %q byte by byte, %v", whole, piecemeal, err)
		}
	})
}
