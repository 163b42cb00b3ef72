package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/inspect/doctor"
)

type doctorFlags struct {
	root    string
	ignore  []string
	state   *stateFlags
	runtime *runtimeFlags
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether this machine is ready for berth",
		Long: `Check the machine, its cgroups, permissions, berth's config and rival programs and,
where there is a kubelet or --runtime, the runtime, NRI and the kubelet's policies.
Each finding says how to mend it. Nothing is changed. The exit status is 4 if there
are findings.`,
		Example: "  sudo berth doctor\n  sudo berth doctor --runtime containerd --config config.yaml -o json",
		Args:    cobra.NoArgs,
	}
	f := &doctorFlags{state: addJobFlags(cmd), runtime: addRuntimeFlags(cmd)}
	output := addOutputFlag(cmd)
	cmd.Flags().StringVar(&f.root, "root", "/", "`folder` at which the machine's / is mounted, as in a debugging pod")
	cmd.Flags().StringSliceVar(&f.ignore, "ignore", nil, "`checks` to leave out")
	completeWith(cmd, "ignore", doctor.Names()...)
	_ = cmd.MarkFlagDirname("root") // It fails only for a flag that is missing.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := f.resolve(cmd)
		if err != nil {
			return err
		}
		report := doctor.Run(cmd.Context(), options)
		return writeFindings(cmd.OutOrStdout(), *output, report, report.Findings)
	}
	return cmd
}

func (f *doctorFlags) resolve(cmd *cobra.Command) (o doctor.Options, err error) {
	if runtime.GOOS != "linux" {
		return o, errors.New("berth doctor checks a Linux machine; berth plan and berth topology need no check")
	}
	r := f.runtime
	o = doctor.Options{
		NRISocket:  cmp.Or(strings.TrimPrefix(r.nriSocket, "unix://"), usualNRISocket),
		KubeletDir: r.kubeletDir, KubeletConfigs: r.kubeletConfigs, NoKubelet: r.kubeletDir == "" && cmd.Flags().Changed("kubelet-dir"),
		Usual:   doctor.Usual{CRISockets: slices.Sorted(maps.Values(usualCRISockets)), KubeletDir: usualKubeletDir, Config: systemConfig},
		Configs: f.state.policy.configs,
	}
	if o.CRISocket, err = r.socket(); err != nil {
		return o, err
	}
	if o.Ignore, err = parseIgnored("check", f.ignore, doctor.Names()); err != nil {
		return o, err
	}
	if info, err := os.Stat(f.root); err != nil || !info.IsDir() {
		return o, fmt.Errorf("--root %q is not a folder", f.root)
	}
	if o.Root, err = filepath.Abs(f.root); err != nil {
		return o, err
	}
	o.StateDir, err = f.state.folder(cmd)
	return o, err
}
