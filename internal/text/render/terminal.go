package render

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

const (
	defaultColumns = 80
	minColumns     = 40
)

// Terminal is what text is laid out for. The zero value is 80 columns without colour.
type Terminal struct {
	Columns int
	Colour  bool
}

// TerminalOf measures w if it is a terminal, and honours NO_COLOR.
func TerminalOf(w io.Writer) Terminal {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return Terminal{}
	}
	columns, _, _ := term.GetSize(int(file.Fd()))
	// The old Windows console would print the escape sequences.
	isPlain := os.Getenv("TERM") == "dumb" || runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == ""
	return Terminal{columns, os.Getenv("NO_COLOR") == "" && !isPlain}
}

// page is text being laid out for a terminal.
type page struct {
	Terminal
	text strings.Builder
}

func newPage(t Terminal) *page {
	if t.Columns <= 0 {
		t.Columns = defaultColumns
	}
	t.Columns = max(t.Columns, minColumns)
	return &page{Terminal: t}
}

// span is text that may have colour, and the columns that it takes.
type span struct {
	text    string
	columns int
}

func plainSpan(text string) span { return span{text, columnsOf(text)} }

func (s span) then(next span) span { return span{s.text + next.text, s.columns + next.columns} }

func (s span) paddedTo(columns int) span {
	return s.then(plainSpan(strings.Repeat(" ", max(columns-s.columns, 0))))
}

func (p *page) coloured(text string, colour chartColour) span {
	if !p.Colour || colour.index256 == 0 {
		return plainSpan(text)
	}
	return span{fmt.Sprintf("\x1b[97;48;5;%dm%s\x1b[0m", colour.index256, text), columnsOf(text)}
}

func (p *page) bold(text string) span {
	if !p.Colour {
		return plainSpan(text)
	}
	return span{"\x1b[1m" + text + "\x1b[0m", columnsOf(text)}
}

func (p *page) line(s span) {
	p.text.WriteString(strings.TrimRight(s.text, " "))
	p.text.WriteByte('\n')
}

// flow writes items after a head, on as many lines as it takes, aligned under the first.
func (p *page) flow(head span, gap string, items ...span) {
	line := head
	for i, item := range items {
		switch {
		case i == 0:
		case line.columns+len(gap)+item.columns > p.Columns:
			p.line(line)
			line = span{}.paddedTo(head.columns)
		default:
			line = line.then(plainSpan(gap))
		}
		line = line.then(item)
	}
	p.line(line)
}

// wrap is flow for prose and for lists of ids, which break after a comma.
func (p *page) wrap(head span, text string) {
	p.flow(head, "", breakUp(text, p.Columns-head.columns)...)
}

// wrapList joins phrases with commas, and breaks only those too long for a line.
func (p *page) wrapList(head span, phrases []string) {
	var pieces []span
	for i, phrase := range phrases {
		if i < len(phrases)-1 {
			phrase += ", "
		}
		if room := p.Columns - head.columns; columnsOf(phrase) > room {
			pieces = append(pieces, breakUp(phrase, room)...)
		} else {
			pieces = append(pieces, plainSpan(phrase))
		}
	}
	p.flow(head, "", pieces...)
}

func breakUp(text string, columns int) []span {
	var pieces []span
	for word := range strings.SplitAfterSeq(text, " ") {
		for piece := range strings.SplitAfterSeq(word, ",") {
			if piece == " " && len(pieces) > 0 {
				pieces[len(pieces)-1] = pieces[len(pieces)-1].then(plainSpan(piece))
			} else {
				pieces = append(pieces, plainSpan(shortened(piece, columns)))
			}
		}
	}
	return pieces
}

func columnsOf(text string) int {
	columns := 0
	for _, r := range text {
		columns += runeColumns(r)
	}
	return columns
}

func runeColumns(r rune) int {
	switch kind := width.LookupRune(r).Kind(); {
	case unicode.In(r, unicode.Mn, unicode.Me):
		return 0
	case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
		return 2
	}
	return 1
}

// shortened cuts out the middle, as names of pods and devices differ at their ends.
func shortened(text string, columns int) string {
	if columnsOf(text) <= columns {
		return text
	}
	runes, room := []rune(text), columns-1
	head, tail := 0, len(runes)
	for ; head < tail && room-runeColumns(runes[head]) >= columns/2; head++ {
		room -= runeColumns(runes[head])
	}
	for ; tail > head && room >= runeColumns(runes[tail-1]); tail-- {
		room -= runeColumns(runes[tail-1])
	}
	return string(runes[:head]) + "…" + string(runes[tail:])
}
