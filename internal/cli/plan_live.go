package cli

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
)

// meter is nil unless the plan is berth's own for this machine, as it is.
func (f *planFlags) meter() *memuse.Meter {
	if machine := f.fleet.only(); machine.source != "" || machine.options.Memory != "" || f.policy.placement != decide.Joint {
		return nil
	}
	return memuse.Local()
}

// measured returns the start of a plan with nothing held, where all that is in use is others'.
func (f *planFlags) measured(idle *placement.State) plan.Idle {
	meter := f.meter()
	if meter == nil {
		return plan.Idle{State: idle}
	}
	use, err := meter.Use(idle, memuse.Holders{})
	if err != nil {
		f.Console.Warn(err.Error())
	}
	return plan.Idle{State: idle.WithUse(use)}
}

// readLedger returns a copy of what is held, under the config that gave idle.
func (f *planFlags) readLedger(cmd *cobra.Command, idle *placement.State) (plan.Source, error) {
	dir, err := f.state.folder(cmd)
	if err != nil {
		return nil, err
	}
	if absent(dir) && f.state.dir != "" {
		return nil, fmt.Errorf("the state folder %s does not exist", dir)
	} else if absent(dir) {
		warn(cmd, fmt.Sprintf("nothing is held: the state folder %s does not exist", dir))
	}
	runner, err := job.Open(job.Options{
		Dir: dir, ReadOnly: true, Warn: f.Console.Warn, Inform: f.Console.Warn, Meter: f.meter(),
		Load: func() (*placement.State, error) { return idle.Clone(), nil },
	})
	if err != nil {
		return nil, err
	}
	defer runner.Close()
	view, err := runner.LookWithPlugins()
	if err != nil {
		return nil, err
	}
	var held bytes.Buffer
	if err := writeJSON(&held, newHeldReport(view, view.State.Grants()).Pods); err != nil {
		return nil, err
	}
	moves, err := view.PreviewMend()
	source := plan.Ledger{State: view.State, Held: held.Bytes(), Conflicts: []placement.Conflict{}, Mended: []render.Pod{}}
	source.Conflicts = append(source.Conflicts, view.Conflicts()...)
	for _, move := range moves {
		source.Mended = append(source.Mended, describeMove(move))
	}
	return source, err
}

// describeMove shows a holder that stays as refused, with the reason.
func describeMove(move job.Move) render.Pod {
	if move.New != nil {
		return render.Admitted(move.New)
	}
	stays := &placement.Refusal{Reason: placement.UnexpectedAdmissionError, Message: move.Err.Error()}
	return render.Refused(&move.Old.Request, cmp.Or(decide.RefusalIn(move.Err), stays))
}
