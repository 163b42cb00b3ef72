package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/host/monitor"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/text/suggest"
)

// The usual places, which --runtime stands for.
const (
	usualNRISocket  = "/var/run/nri/nri.sock"
	usualKubeletDir = "/var/lib/kubelet"
)

var usualCRISockets = map[string]string{"containerd": "/run/containerd/containerd.sock", "crio": "/var/run/crio/crio.sock"}

// runtimeFlags say where the runtime and the kubelet are. Nothing is assumed
// without --runtime, so that no command line takes over a machine by accident.
type runtimeFlags struct {
	*criFlags
	nriSocket, kubeletDir, pluginDir string
	kubeletConfigs                   []string
}

// criFlags is the part of them that is enough to update containers.
type criFlags struct{ name, criSocket string }

func addCRIFlags(cmd *cobra.Command, runtimeUsage string) *criFlags {
	f := &criFlags{}
	cmd.Flags().StringVar(&f.name, "runtime", "", "containerd or crio: "+runtimeUsage)
	cmd.Flags().StringVar(&f.criSocket, "cri-socket", "", "`path` of the runtime's CRI socket (with --runtime: its usual one)")
	completeWith(cmd, "runtime", "containerd", "crio")
	return f
}

// socket returns "" if no runtime is named.
func (f *criFlags) socket() (string, error) {
	if f.name != "" {
		if err := suggest.OneOf("runtime", f.name, "containerd", "crio"); err != nil {
			return "", err
		}
	}
	return cmp.Or(strings.TrimPrefix(f.criSocket, "unix://"), usualCRISockets[f.name]), nil
}

func addRuntimeFlags(cmd *cobra.Command) *runtimeFlags {
	f, flags := &runtimeFlags{criFlags: addCRIFlags(cmd, "use its usual sockets, and the kubelet's usual folder")}, cmd.Flags()
	flags.StringVar(&f.nriSocket, "nri-socket", "", "`path` of the runtime's NRI socket (with --runtime: "+usualNRISocket+")")
	flags.StringVar(&f.kubeletDir, "kubelet-dir", "", "the kubelet's root `folder`, or \"\" for no kubelet (with --runtime: "+usualKubeletDir+")")
	flags.StringVar(&f.pluginDir, "kubelet-plugin-dir", "", pluginDirUsage)
	flags.StringArrayVar(&f.kubeletConfigs, "kubelet-config", nil, "the kubelet's config, as a `file` or drop-in folder; later ones override (default: config.yaml in its folder)")
	return f
}

func (f *runtimeFlags) resolve(cmd *cobra.Command, o *daemon.Options) (err error) {
	if o.CRISocket, err = f.socket(); err != nil {
		return err
	}
	o.NRISocket, o.KubeletDir = strings.TrimPrefix(f.nriSocket, "unix://"), f.kubeletDir
	if f.name != "" {
		o.NRISocket = cmp.Or(o.NRISocket, usualNRISocket)
		if !cmd.Flags().Changed("kubelet-dir") {
			o.KubeletDir = usualKubeletDir
		}
	}
	if o.NRISocket == "" || o.CRISocket == "" {
		return errors.New("name the runtime: --runtime containerd, --runtime crio, or both --nri-socket and --cri-socket")
	}
	err = f.resolveKubelet(o, o.KubeletDir)
	o.Guard = guardOf(cmd, o)
	return err
}

func (f *runtimeFlags) resolveKubelet(o *daemon.Options, dir string) error {
	o.KubeletDir, o.KubeletPluginDir = dir, pluginDirOf(dir, f.pluginDir)
	for _, path := range f.kubeletConfigs {
		if path == "" {
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("--kubelet-config: %w", err)
		}
		o.KubeletConfigs = append(o.KubeletConfigs, path)
	}
	if dir != "" && len(o.KubeletConfigs) == 0 {
		o.KubeletConfigs = []string{filepath.Join(dir, "config.yaml")}
	}
	return nil
}

// apiFlags say how to reach the API server, if at all.
type apiFlags struct {
	kubeconfig, node string
	inCluster        bool
}

func addAPIFlags(cmd *cobra.Command) *apiFlags {
	f, flags := &apiFlags{}, cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "`file` with which to reach the API server")
	flags.BoolVar(&f.inCluster, "in-cluster", false, "reach the API server with the service account of berth's own pod")
	flags.StringVar(&f.node, "node-name", "", "`name` of this Kubernetes node (default: $NODE_NAME, or the host's name)")
	cmd.MarkFlagsMutuallyExclusive("kubeconfig", "in-cluster")
	return f
}

func (f *apiFlags) statedNode() string {
	return strings.ToLower(cmp.Or(f.node, os.Getenv("NODE_NAME")))
}

// client returns nil if no API server is named.
func (f *apiFlags) client() (*apiserver.Client, error) {
	if f.kubeconfig == "" && !f.inCluster {
		return nil, nil
	}
	config, err := apiserver.LoadConfig(f.kubeconfig)
	if err != nil {
		return nil, err
	}
	node := f.statedNode()
	if node == "" {
		if node, err = os.Hostname(); err != nil {
			return nil, err
		}
	}
	return apiserver.New(config, strings.ToLower(node))
}

// logFlags is --log-format and --log-level.
type logFlags struct {
	format plan.Format
	level  slog.Level
}

func addLogFlags(cmd *cobra.Command) *logFlags {
	f := &logFlags{format: plan.Text}
	addChoiceFlag(cmd, &f.format, "log-format", "`format` of the log", []plan.Format{plan.Text, plan.JSON})
	cmd.Flags().TextVar(&f.level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")
	return f
}

func (f *logFlags) logger(cmd *cobra.Command) *slog.Logger {
	return monitor.Logger(cmd.ErrOrStderr(), f.level, f.format == plan.JSON)
}
