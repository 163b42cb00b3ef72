package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/topology"
)

// watchingFlags are those of `berth serve` that mean something with --watch-kubelet.
var watchingFlags = []string{
	"watch-kubelet", "kubelet-dir", "kubelet-plugin-dir", "kubelet-config", "kubeconfig", "in-cluster", "node-name",
	"publish-state", "publish-topology", "publish-interval", "listen", "tls-cert", "tls-key", "token-file", "log-format", "log-level",
}

// watchKubelet only reads the kubelet, and publishes.
func (f *serveFlags) watchKubelet(ctx context.Context, cmd *cobra.Command, publish *publishFlags) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains(watchingFlags, flag.Name) {
			err = fmt.Errorf("--watch-kubelet only reads the kubelet, and has no use for --%s", flag.Name)
		}
	})
	switch {
	case err != nil:
		return err
	case !publish.state:
		return errors.New("--watch-kubelet does nothing with --publish-state=false")
	case f.runtime.kubeletDir == "":
		return errors.New("--watch-kubelet needs --kubelet-dir, which is " + usualKubeletDir + " on most machines")
	}
	if info, err := os.Stat(f.runtime.kubeletDir); err != nil || !info.IsDir() {
		return fmt.Errorf("--kubelet-dir %q is not a folder", f.runtime.kubeletDir)
	}
	o := daemon.Options{Log: f.log.logger(cmd)}
	if err := errors.Join(f.runtime.resolveKubelet(&o, f.runtime.kubeletDir), publish.addTo(&o)); err != nil {
		return err
	}
	if o.API, err = f.api.client(); err != nil {
		return err
	}
	if o.API == nil {
		return errors.New("--watch-kubelet needs the API server: give --kubeconfig or --in-cluster")
	}
	return f.listening(o, func(o daemon.Options) error { return daemon.WatchKubelet(ctx, o, topology.Local) })
}
