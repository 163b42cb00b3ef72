package document

import "bytes"

// prune blanks the values that a shape does not want, which spares the parser
// most of a long list. It goes by indentation alone, keeps line numbers, and
// returns text as it is on meeting anything but plain keys in block style.
func prune(text []byte, shape Shape) []byte {
	if bytes.Contains(text, []byte(": &")) || bytes.Contains(text, []byte("- &")) {
		return text // A wanted value may be an alias of an unwanted one.
	}
	type level struct {
		column int
		shape  Shape
	}
	open := []level{{-1, shape}}
	pruned := make([]byte, 0, len(text))
	// The value of the key at column settled is copied or blanked whole.
	settled, keep := -1, true
	for line := range bytes.Lines(text) {
		if isBlank(line) || settled >= 0 && continuesValue(line, settled) {
			if !keep {
				line = newline
			}
			pruned = append(pruned, line...)
			continue
		}
		column, end, ok := findKey(line)
		if !ok {
			return text
		}
		for open[len(open)-1].column >= column {
			open = open[:len(open)-1]
		}
		var inner Shape
		inner, keep = open[len(open)-1].shape.field(string(line[column:end]))
		if settled = column; !keep {
			pruned = append(append(pruned, line[:end+1]...), '\n')
			continue
		}
		if pruned = append(pruned, line...); inner != nil && isBlank(line[end+1:]) {
			open, settled = append(open, level{column, inner}), -1
		}
	}
	return pruned
}

// continuesValue reports whether a line is part of the value of a key at this column.
func continuesValue(line []byte, column int) bool {
	indent := indentOf(line)
	return indent > column || indent == column && startsWithWord(line[indent:], "-")
}

// findKey returns where the plain key that starts a line, after any dash, lies.
func findKey(line []byte) (start, end int, ok bool) {
	start = indentOf(line)
	if bytes.HasPrefix(line[start:], []byte("- ")) {
		start += 1 + indentOf(line[start+1:])
	}
	end = start
	for end < len(line) && isKeyByte(line[end]) {
		end++
	}
	return start, end, end > start && startsWithWord(line[end:], ":")
}

func isKeyByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '.' || b == '/' || b == '_' || b == '-'
}
