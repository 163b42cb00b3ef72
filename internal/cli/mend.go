package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/plan"
)

func newMendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mend [NAME...]",
		Short: "Move running jobs and pods that conflict with the config or the machine, or lie too wide",
		Long: `Move running jobs and pods off CPUs that have become reserved or gone offline: those
named, or all for which "berth status" shows a conflict. Each keeps the CPUs that it
may still have, and one that cannot be moved stays as it is.

A pod for which it shows a shortfall gets its memory bound beside its CPUs, and fewer
nodes if there is room by now. The kernel then moves its pages, which stalls it for a
moment. The containers of a pod are moved by "berth serve".`,
		Example: "  berth mend\n  berth mend db --config new.yaml",
	}
	state, output := addStateFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		runner, err := state.openExisting(cmd)
		if err != nil {
			return err
		}
		defer runner.Close()
		grants, mendErr := runner.Mend(cmd.Context(), names)
		view, err := runner.Look()
		switch {
		case err != nil:
		case len(grants) == 0 && *output == plan.Text:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "Nothing was moved.")
		default:
			err = writeGrants(cmd, *output, view, grants...)
		}
		return errors.Join(mendErr, err)
	}
	return cmd
}
