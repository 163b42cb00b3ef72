package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/topology"
)

const (
	machineUsage       = "`source` of the machine: a saved file or folder, - for standard input, or a description (default: this machine)"
	machineMemoryUsage = "`amounts` of memory and hugepages in place of the source's, such as 512Gi,hugepages-1Gi=16Gi"
)

// machineFlag is --machine, with --machine-memory beside it.
type machineFlag struct {
	// source is empty for this machine and "-" for standard input.
	source  string
	options topology.Options
	// memoryMayFollow leaves it to the caller to warn of memory that is unknown.
	memoryMayFollow bool
}

func addMachineFlag(cmd *cobra.Command) *machineFlag {
	flag := &machineFlag{}
	cmd.Flags().StringVar(&flag.source, "machine", "", machineUsage)
	cmd.Flags().StringVar(&flag.options.Memory, "machine-memory", "", machineMemoryUsage)
	return flag
}

// load reads the machine and prints the warnings about it.
func (f *machineFlag) load(cmd *cobra.Command) (*topology.Machine, error) {
	machine, warnings, err := f.read(cmd)
	for _, warning := range warnings {
		if !f.memoryMayFollow || warning != plan.UnknownMemoryWarning(machine) {
			warn(cmd, warning)
		}
	}
	return machine, err
}

func (f *machineFlag) read(cmd *cobra.Command) (*topology.Machine, []string, error) {
	if f.source != "-" {
		return f.options.Load(f.source)
	}
	machine, warnings, err := f.options.Read(cmd.InOrStdin())
	if err != nil {
		return nil, nil, fmt.Errorf("machine on standard input: %w", err)
	}
	return machine, warnings, nil
}
