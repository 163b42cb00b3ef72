package render

import (
	"fmt"
	"html"
	"strings"
)

// letterWidth is the width of a character in the fixed-width fonts that a
// viewer may pick, as a share of the font's size.
const letterWidth = 0.61

// figure is a piece of SVG that starts at 0,0, and its size.
type figure struct {
	svg           []byte
	width, height float64
}

func (f *figure) printf(format string, args ...any) { f.svg = fmt.Appendf(f.svg, format, args...) }

// put draws another figure inside this one, which grows to hold it.
func (f *figure) put(x, y float64, part figure) {
	f.printf("<g transform=\"translate(%.1f %.1f)\">%s</g>\n", x, y, part.svg)
	f.width, f.height = max(f.width, x+part.width), max(f.height, y+part.height)
}

func (f *figure) box(x, width, height, radius float64, fill, stroke string) {
	f.printf(`<rect x="%.1f" width="%.1f" height="%.1f" rx="%g" fill="%s" stroke="%s"/>`, x, width, height, radius, fill, stroke)
}

// tip names the whole figure for a pointer that rests on it.
func (f *figure) tip(text string) { f.printf("<title>%s</title>", html.EscapeString(text)) }

// pen is a style of text.
type pen struct {
	size   float64
	colour string
	bold   bool
	// anchor is "middle", "end", or empty for the start.
	anchor string
}

func (p pen) anchored(anchor string) pen {
	p.anchor = anchor
	return p
}

func (p pen) measure(text string) float64 { return float64(columnsOf(text)) * p.size * letterWidth }

func (p pen) columnsIn(width float64) int { return int(width/(p.size*letterWidth) + 0.01) }

func (p pen) fit(text string, width float64) string { return shortened(text, p.columnsIn(width)) }

// write is the only way in which text gets into a picture, beside tip.
func (f *figure) write(x, baseline float64, p pen, text string) {
	var style strings.Builder
	if p.bold {
		style.WriteString(` font-weight="bold"`)
	}
	if p.anchor != "" {
		fmt.Fprintf(&style, ` text-anchor="%s"`, p.anchor)
	}
	f.printf(`<text x="%.1f" y="%.1f" font-size="%g" fill="%s"%s>%s</text>`, x, baseline, p.size, p.colour, &style, html.EscapeString(text))
}

// flowed sets figures side by side, in as many rows as it takes.
func flowed(width, gap float64, parts []figure) figure {
	var all figure
	var x, y float64
	for _, part := range parts {
		if x > 0 && x+part.width > width+0.5 {
			x, y = 0, all.height+gap
		}
		all.put(x, y, part)
		x += part.width + gap
	}
	return all
}

// stacked sets figures one below the other.
func stacked(gap float64, parts ...figure) figure { return flowed(0, gap, parts) }
