package cli

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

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
	books, err := job.Open(job.Options{
		Dir: dir, ReadOnly: true, Warn: f.Console.Warn, Inform: f.Console.Warn,
		Load: func() (*placement.State, error) { return idle.Clone(), nil },
	})
	if err != nil {
		return nil, err
	}
	defer books.Close()
	view, err := books.LookWithPlugins()
	if err != nil {
		return nil, err
	}
	var held bytes.Buffer
	if err := writeJSON(&held, newHeldReport(view, view.State.Grants()).Pods); err != nil {
		return nil, err
	}
	conflicts := append([]placement.Conflict{}, view.Conflicts()...)
	mended, err := previewMend(view.State.Clone(), conflicts)
	return plan.Ledger{State: view.State, Held: held.Bytes(), Conflicts: conflicts, Mended: mended}, err
}

func previewMend(s *placement.State, conflicts []placement.Conflict) ([]render.Pod, error) {
	var holders []placement.PodUID
	for _, conflict := range conflicts {
		if conflict.Pod != "" {
			holders = append(holders, conflict.Pod)
		}
	}
	mended := []render.Pod{}
	placer := joint.New()
	for _, uid := range slices.Compact(holders) {
		change, err := placer.Mend(s, uid)
		if refusal := decide.RefusalIn(err); refusal != nil {
			mended = append(mended, render.Refused(&s.Grant(uid).Request, refusal))
			continue
		}
		if err == nil {
			err = s.Apply(change)
		}
		if err != nil {
			return nil, err
		}
		mended = append(mended, render.Admitted(s.Grant(uid)))
	}
	return mended, nil
}
