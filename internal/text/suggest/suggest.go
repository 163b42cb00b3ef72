// Package suggest words the error for a misspelt name.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/text/phrase"
)

// Names longer than this are cut before they are compared, to bound the work.
const longestName = 128

// OneOf returns nil if name is valid, and otherwise an error that gives the
// valid names and the nearest one. what is the kind of name, such as "CPU policy".
func OneOf[T ~string](what string, name T, valid ...T) error {
	if slices.Contains(valid, name) {
		return nil
	}
	nearest, _ := Nearest(name, valid)
	return fmt.Errorf("unknown %s %.80q (did you mean %q?); valid: %s",
		what, name, nearest, phrase.Join(valid, ", "))
}

// Nearest returns the valid name that the fewest edits turn name into, case
// aside, and the number of edits. The first of equally near names wins.
func Nearest[T ~string](name T, valid []T) (nearest T, edits int) {
	typed := strings.ToLower(string(name[:min(len(name), longestName)]))
	edits = len(typed)
	for i, v := range valid {
		if d := distance(typed, strings.ToLower(string(v))); i == 0 || d < edits {
			nearest, edits = v, d
		}
	}
	return nearest, edits
}

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, above, row = above, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitute := above[j-1]
			if a[i-1] != b[j-1] {
				substitute++
			}
			row[j] = min(substitute, above[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
