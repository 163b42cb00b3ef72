package ledger

import (
	"strings"

	"github.com/berth/berth/placement"
)

// Format 1 may state a shortfall only in a grant's notes, in either of these ways.
const (
	shortfallPrefix = "shortfall: "
	adoptedShort    = "adopted while there was no room for all that it is due"
)

// upgrade gives a valid entry that has just been read its present form.
func (e *Entry) upgrade() {
	if e.Pod == nil || e.Pod.Grant.Shortfall != nil {
		return
	}
	g := e.Pod.Grant
	for _, note := range g.Notes {
		if text, ok := strings.CutPrefix(note, shortfallPrefix); ok {
			reason, message, _ := strings.Cut(text, ": ")
			g.Shortfall = &placement.Refusal{Reason: placement.Reason(reason), Message: message}
		} else if note == adoptedShort {
			g.Shortfall = &placement.Refusal{Reason: placement.OutOf(placement.CPU), Message: note}
		}
	}
}
