package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

func newResizeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resize NAME [--cpus N] [--memory QUANTITY]",
		Short: "Give a running job more or less",
		Long: `Give a running job more or less. A job that grows keeps the CPUs that it has, and
a resize that does not fit changes nothing.`,
		Example: "  berth resize db --cpus 8 --memory 32Gi",
		Args:    cobra.ExactArgs(1),
	}
	state, flags, output := addJobFlags(cmd), addAmountFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		amounts, err := flags.amounts(cmd)
		if err != nil {
			return err
		}
		if len(amounts) == 0 {
			return errors.New("give the new size with --cpus, --memory or --hugepages")
		}
		runner, err := state.openExisting(cmd)
		if err != nil {
			return err
		}
		defer runner.Close()
		grant, err := runner.Resize(cmd.Context(), args[0], amounts)
		if err != nil {
			return err
		}
		view, err := runner.Look()
		if err != nil {
			return err
		}
		return writeGrants(cmd, *output, view, grant)
	}
	return cmd
}
