package render

import (
	"io"

	"github.com/berth/berth/internal/text/printable"
)

// Prose writes text after a head. Lines that are too long for the terminal go on below
// the text's start; where there is no terminal they stay whole, for grep.
func Prose(w io.Writer, t Terminal, head, text string) {
	p := newPage(t)
	if text = printable.Line(text); t.Columns == 0 {
		p.line(plainSpan(head + text))
	} else {
		p.wrap(plainSpan(head), text)
	}
	_, _ = io.WriteString(w, p.text.String()) // Callers buffer, and see an error as they flush.
}
