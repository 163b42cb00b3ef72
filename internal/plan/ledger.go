package plan

import (
	"bufio"
	"encoding/json"
	"fmt"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
)

// Ledger is a machine on which a ledger says what is held.
type Ledger struct {
	State *placement.State `json:"-"`
	// Held is the list of pods that `berth status` prints.
	Held      json.RawMessage      `json:"held"`
	Conflicts []placement.Conflict `json:"conflicts"`
	// Mended is what `berth mend` would make of the holders with a conflict.
	Mended []render.Pod `json:"mended"`
}

var _ Source = Ledger{}

func (l Ledger) load(r *run, _ decide.Placement) (*placement.State, error) {
	r.live = &l
	return l.State.Clone(), nil
}

func (l *Ledger) writeText(out *bufio.Writer) {
	held := render.Held(l.State)
	if len(held) == 0 {
		fmt.Fprint(out, "Nothing is held now.\n\n")
		return
	}
	writePods(out, "Held now:", l.State.Machine(), held)
	if len(l.Conflicts) == 0 {
		fmt.Fprint(out, "No conflicts with this config.\n\n")
		return
	}
	fmt.Fprintln(out, "Conflicts with this config (running work stays where it is):")
	for _, conflict := range l.Conflicts {
		fmt.Fprintf(out, "  %s\n", printable.Line(conflict.Message))
	}
	fmt.Fprintln(out)
	writePods(out, "After `berth mend`:", l.State.Machine(), l.Mended)
}
