package cli

import (
	"context"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/internal/k8s/podresources"
)

const pluginDirUsage = "`folder` of the kubelet's device plugins, which its --root-dir does not move (default: device-plugins in --kubelet-dir)"

func pluginDirOf(kubeletDir, given string) string {
	if given != "" || kubeletDir == "" {
		return given
	}
	return filepath.Join(kubeletDir, "device-plugins")
}

func newGuardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Hand devices back to their plugins if berth serve is killed",
		Long: `Wait beside "berth serve", and when that is killed while it chooses a kubelet's devices,
register their plugins again, so that pods still get devices. "berth serve" starts one by
itself, but not as a container's first process, which takes all others with it.`,
		Example: "  berth guard",
		Args:    cobra.NoArgs,
	}
	log, flags := addLogFlags(cmd), cmd.Flags()
	kubeletDir := flags.String("kubelet-dir", usualKubeletDir, "the kubelet's root `folder`")
	pluginDir := flags.String("kubelet-plugin-dir", "", pluginDirUsage)
	untilEOF := flags.Bool("until-eof", false, "end when standard input does, and not at SIGTERM")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// The reader of the log may die with the daemon.
		signal.Ignore(syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		if *untilEOF {
			signal.Ignore(os.Interrupt, syscall.SIGTERM)
			go func() {
				defer stop()
				_, _ = io.Copy(io.Discard, cmd.InOrStdin()) // A failure is an end too.
			}()
		}
		client, err := podresources.NewClient(filepath.Join(*kubeletDir, podresources.KubeletSocket))
		if err != nil {
			return err
		}
		defer client.Close()
		front.NewKubelet(*kubeletDir, pluginDirOf(*kubeletDir, *pluginDir), client.Devices).Guard(ctx, log.logger(cmd))
		return nil
	}
	return cmd
}

// guardOf returns what runs `berth guard` beside the daemon, or nil where it could not outlive that.
func guardOf(cmd *cobra.Command, o *daemon.Options) func(context.Context) error {
	if os.Getpid() == 1 {
		return nil
	}
	args := []string{"guard", "--until-eof", "--kubelet-dir=" + o.KubeletDir, "--kubelet-plugin-dir=" + o.KubeletPluginDir}
	for _, name := range []string{"log-level", "log-format"} {
		args = append(args, "--"+name+"="+cmd.Flag(name).Value.String())
	}
	return func(ctx context.Context) error {
		program, err := os.Executable()
		if err != nil {
			return err
		}
		guard := exec.CommandContext(ctx, program, args...)
		guard.Stderr = cmd.ErrOrStderr()
		// Nothing is written to it. It closes when the daemon ends, in whatever way.
		if _, err := guard.StdinPipe(); err != nil {
			return err
		}
		return guard.Run()
	}
}
