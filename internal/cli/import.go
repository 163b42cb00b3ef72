package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/handover"
	"github.com/berth/berth/internal/job"
	"github.com/berth/berth/internal/plan"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Take over what a kubelet's static policies have given out",
		Long: `Book the CPUs and memory in a kubelet's state files, so that its pods keep them
when "berth serve" takes over. Stop the kubelet first, and delete its
cpu_manager_state and memory_manager_state afterwards. The files are only read, no
container is changed, and importing again replaces the earlier import.`,
		Example: "  berth import --dry-run\n  systemctl stop kubelet && berth import",
		Args:    cobra.NoArgs,
	}
	state, output := addJobFlags(cmd), addOutputFlag(cmd)
	kubeletDir := cmd.Flags().String("kubelet-dir", usualKubeletDir, "the kubelet's root `folder`")
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would be booked, and write nothing")
	_ = cmd.MarkFlagDirname("kubelet-dir") // It fails only for a flag that is missing.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *kubeletDir == "" {
			return errors.New("--kubelet-dir is empty")
		}
		dir, err := state.folder(cmd)
		if err != nil {
			return err
		}
		empty, err := state.load(cmd)
		if err != nil {
			return err
		}
		options := engine.Options{StateDir: dir, ReadOnly: *dryRun, Warn: func(message string) { warn(cmd, message) }}
		imported, err := handover.Import(cmd.Context(), options, empty, *kubeletDir)
		if err != nil {
			return err
		}
		view := &job.View{State: imported.State}
		warn(cmd, imported.Warnings...)
		for _, conflict := range view.Conflicts() {
			warn(cmd, conflict.Message+"; it stays there until `berth mend` moves it")
		}
		if err := writeGrants(cmd, *output, view, imported.Grants...); err != nil || *output == plan.JSON {
			return err
		}
		summary := "Pods imported: %d. Shared pool: %s.\n"
		if *dryRun {
			summary = "Pods to import: %d. Shared pool: %s. Nothing was written.\n"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), summary, len(imported.Grants), decide.Joint.SharedPool(imported.State, nil))
		return err
	}
	return cmd
}
