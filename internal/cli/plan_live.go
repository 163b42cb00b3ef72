package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

// liveState is what --live found.
type liveState struct {
	Held      []heldPod            `json:"held"`
	Conflicts []placement.Conflict `json:"conflicts"`
	// Mended is what `berth mend` would make of the holders with a conflict.
	Mended []render.Pod `json:"mended"`
}

// startFromLedger makes a copy of what is held the plan's state.
func (p *plan) startFromLedger() error {
	dir, err := p.flags.state.folder(p.console.cmd)
	if err != nil {
		return err
	}
	if absent(dir) && p.flags.state.dir != "" {
		return fmt.Errorf("the state folder %s does not exist", dir)
	} else if absent(dir) {
		p.console.warn(fmt.Sprintf("nothing is held: the state folder %s does not exist", dir))
	}
	books, err := job.Open(job.Options{
		Dir: dir, ReadOnly: true, Warn: p.console.warn, Inform: p.console.warn,
		Load: func() (*placement.State, error) { return p.state.Clone(), nil },
	})
	if err != nil {
		return err
	}
	defer books.Close()
	view, err := books.LookWithPlugins()
	if err != nil {
		return err
	}
	p.state, p.devices = view.State, view.State.AllDevices()
	p.live = &liveState{newHeldReport(view, view.State.Grants()).Pods, append([]placement.Conflict{}, view.Conflicts()...), []render.Pod{}}
	return p.live.previewMend(view.State.Clone())
}

func (l *liveState) previewMend(s *placement.State) error {
	var holders []placement.PodUID
	for _, conflict := range l.Conflicts {
		if conflict.Pod != "" {
			holders = append(holders, conflict.Pod)
		}
	}
	placer := joint.New()
	for _, uid := range slices.Compact(holders) {
		change, err := placer.Mend(s, uid)
		if refusal := refusalIn(err); refusal != nil {
			l.Mended = append(l.Mended, render.Refused(&s.Grant(uid).Request, refusal))
			continue
		}
		if err == nil {
			err = s.Apply(change)
		}
		if err != nil {
			return err
		}
		l.Mended = append(l.Mended, render.Admitted(s.Grant(uid)))
	}
	return nil
}

func (l *liveState) writeText(out io.Writer, machine *topology.Machine) error {
	if len(l.Held) == 0 {
		_, err := fmt.Fprint(out, "Nothing is held now.\n\n")
		return err
	}
	held := make([]render.Pod, len(l.Held))
	for i := range held {
		held[i] = l.Held[i].Pod
	}
	if err := writePods(out, "Held now:", machine, held); err != nil {
		return err
	}
	if len(l.Conflicts) == 0 {
		_, err := fmt.Fprint(out, "No conflicts with this config.\n\n")
		return err
	}
	fmt.Fprintln(out, "Conflicts with this config (running work stays where it is):")
	for _, conflict := range l.Conflicts {
		fmt.Fprintf(out, "  %s\n", printable.Line(conflict.Message))
	}
	fmt.Fprintln(out)
	return writePods(out, "After `berth mend`:", machine, l.Mended)
}
