package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/version"
)

// kubeletVersion is the kubelet whose decisions --placement kubelet makes.
const kubeletVersion = "v1.37.2"

type versionInfo struct {
	Version  string `json:"version"`
	Kubelet  string `json:"kubelet"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print berth's version, and that of the kubelet that it predicts",
		Example: `  berth version
  berth version -o json`,
		Args: cobra.NoArgs,
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := versionInfo{version.Current(), kubeletVersion, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		if *output == plan.JSON {
			return writeJSON(cmd.OutOrStdout(), info)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "berth %s (%s, %s; predicts kubelet %s)\n",
			info.Version, info.Go, info.Platform, info.Kubelet)
		return err
	}
	return cmd
}
