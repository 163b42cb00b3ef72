package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Free every grant, and restore all that berth has changed",
		Long: `Free every grant, and restore each cpuset, quota, affinity and interrupt that berth
has changed, as before uninstalling it. No process is ended.`,
		Example: "  sudo berth reset",
		Args:    cobra.NoArgs,
	}
	state := addJobFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		books, err := state.open(cmd, false)
		if err != nil {
			return err
		}
		defer books.Close()
		grants, settings, err := books.Reset()
		fmt.Fprintf(cmd.OutOrStdout(), "Grants freed: %d. Other settings restored: %d.\n", grants, settings)
		return err
	}
	return cmd
}
