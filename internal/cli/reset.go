package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/handover"
)

func newResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Free every grant, and restore all that berth has changed",
		Long: `Free every grant, and restore each cpuset, quota, affinity and interrupt that berth
has changed, as before uninstalling it. No process is ended. Stop "berth serve"
first, and name its runtime, which would otherwise pin a container again at its
next resize.`,
		Example: "  sudo berth reset\n  sudo berth reset --runtime containerd",
		Args:    cobra.NoArgs,
	}
	state := addJobFlags(cmd)
	runtime := addCRIFlags(cmd, "also make it forget how its containers were pinned")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := unpinContainers(cmd, state, runtime); err != nil {
			return err
		}
		runner, err := state.open(cmd, false)
		if err != nil {
			return err
		}
		defer runner.Close()
		if view, err := runner.Look(); err == nil && view.Containers.Len() > 0 && *runtime == (criFlags{}) {
			warn(cmd, "without --runtime, the runtime remembers how its containers were pinned, and pins one again if it is resized")
		}
		grants, settings, err := runner.Reset(cmd.Context())
		fmt.Fprintf(cmd.OutOrStdout(), "Grants freed: %d. Other settings restored: %d.\n", grants, settings)
		return err
	}
	return cmd
}

// unpinContainers comes before the ledger is emptied, so that a failure can be tried again.
func unpinContainers(cmd *cobra.Command, state *stateFlags, runtime *criFlags) error {
	dir, err := state.folder(cmd)
	if err != nil {
		return err
	}
	if err := engine.CheckUnserved(dir); errors.Is(err, engine.ErrServed) {
		return fmt.Errorf("%w, and would pin its containers again; stop it first", err)
	}
	socket, err := runtime.socket()
	if socket == "" {
		return err
	}
	empty, err := state.load(cmd)
	if err != nil {
		return err
	}
	unpinned, err := handover.Unpin(cmd.Context(), dir, empty, socket)
	if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "Containers unpinned: %d.\n", unpinned)
	}
	return err
}
