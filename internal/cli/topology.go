package cli

import (
	"github.com/spf13/cobra"
)

func newTopologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topology",
		Short: "Show the sockets, nodes, caches, cores and devices of a machine",
		Args:  cobra.NoArgs,
	}
	source := addMachineFlag(cmd)
	addOutputFlag(cmd, formatJSON)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		machine, err := source.load(cmd)
		if err != nil {
			return err
		}
		return writeJSON(cmd.OutOrStdout(), machine)
	}
	return cmd
}
