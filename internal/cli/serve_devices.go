package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/berth/berth/device/host"
	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/devices/cdi"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/unixsock"
	"github.com/berth/berth/internal/k8s/podresources"
)

// hostFlags make the daemon the device manager, and place its PodResources socket.
type hostFlags struct {
	options      host.Options
	root, socket string
}

func addHostFlags(cmd *cobra.Command) *hostFlags {
	f, flags := &hostFlags{}, cmd.Flags()
	flags.StringVar(&f.root, "device-plugins", "", "where no kubelet runs, host the device plugins that look for one in this `folder`")
	flags.Lookup("device-plugins").NoOptDefVal = usualKubeletDir
	flags.StringArrayVar(&f.options.CDIDirs, "cdi-dir", nil, "where no kubelet runs, grant the devices of the CDI specs in this `folder` (with --device-plugins: /etc/cdi and /var/run/cdi)")
	flags.DurationVar(&f.options.Timeout, "plugin-timeout", 0, "`time` that a device plugin has for a call (default 10s)")
	flags.DurationVar(&f.options.Wait, "plugin-wait", 0, "`time` for which requests wait for a plugin that has left or not yet come (default 30s)")
	flags.StringVar(&f.socket, "pod-resources-socket", "", "`path` on which to serve the PodResources API, or \"\" for none (default: "+podresources.KubeletSocket+" in the state folder)")
	return f
}

// addTo gives the daemon its source of devices and the PodResources server.
func (f *hostFlags) addTo(cmd *cobra.Command, o *daemon.Options) error {
	ownsDevices := f.root != "" || len(f.options.CDIDirs) > 0
	if f.root == "" && (f.options.Timeout != 0 || f.options.Wait != 0) {
		return errors.New("--plugin-timeout and --plugin-wait need --device-plugins")
	}
	kubelets := filepath.Join(o.KubeletDir, podresources.KubeletSocket)
	if ownsDevices && o.KubeletDir != "" && unixsock.Probe(kubelets) == nil {
		return fmt.Errorf("--device-plugins and --cdi-dir are for machines without a kubelet, and one answers on %s", kubelets)
	}
	if o.KubeletDir != "" && filepath.Clean(f.socket) == kubelets {
		if !ownsDevices {
			return fmt.Errorf(`--pod-resources-socket: %s is the kubelet's; if there is none, say --kubelet-dir ""`, kubelets)
		}
		o.KubeletDir, o.KubeletConfigs = "", nil // Or berth would take itself for a kubelet.
	}
	if ownsDevices {
		options, err := f.resolve()
		if err != nil {
			return err
		}
		if o.DeviceSource = host.Source(options); o.Observe || len(o.Configs) == 0 && o.NRISocket != "" {
			o.Log.Warn("berth only observes, so it hosts no plugins and grants no devices")
		}
	}
	switch {
	case f.socket != "":
		o.Components = append(o.Components, func(ctx context.Context, env daemon.Env) error { return servePodResources(ctx, env, f.socket) })
	case !cmd.Flags().Changed("pod-resources-socket"):
		path := filepath.Join(o.StateDir, podresources.KubeletSocket)
		o.Components = append(o.Components, func(ctx context.Context, env daemon.Env) error {
			// Nobody asked for this socket, so an observer makes none, and a failure ends nothing.
			if env.Observe {
				return nil
			}
			if err := servePodResources(ctx, env, path); err != nil {
				env.Log.Warn("berth goes on without its PodResources socket", "error", err)
			}
			return nil
		})
	}
	return nil
}

// serveAlone hosts plugins for the jobs of a machine that has no container runtime.
func (f *hostFlags) serveAlone(ctx context.Context, cmd *cobra.Command, serve *serveFlags) (err error) {
	if serve.options.Observe {
		return errors.New("--observe hosts no plugins, and needs a runtime to observe")
	}
	o := daemon.Options{Log: serve.log.logger(cmd)}
	if o.StateDir, err = serve.state.folder(cmd); err != nil {
		return err
	}
	serve.state.withPCI = true
	state, err := serve.state.load(cmd)
	if err == nil {
		err = f.addTo(cmd, &o)
	}
	if err != nil {
		return err
	}
	return daemon.HostPlugins(ctx, o, engine.ConfigOf(state))
}

func (f *hostFlags) resolve() (host.Options, error) {
	options := f.options
	for _, dir := range options.CDIDirs {
		// One that is missing may yet be generated.
		if _, err := os.ReadDir(dir); err != nil && !absent(dir) {
			return options, fmt.Errorf("--cdi-dir: %w", err)
		}
	}
	if f.root != "" {
		options.PluginDir, options.WatchDir = filepath.Join(f.root, "device-plugins"), filepath.Join(f.root, "plugins_registry")
		if len(options.CDIDirs) == 0 {
			options.CDIDirs = cdi.DefaultDirs()
		}
	}
	return options, nil
}

func servePodResources(ctx context.Context, env daemon.Env, path string) error {
	listener, err := unixsock.Listen(path)
	if err != nil {
		return fmt.Errorf("serve the PodResources API: %w", err)
	}
	env.Log.Info("serving the PodResources API", "socket", path)
	return podresources.Serve(ctx, listener, env.Engine.Snapshot)
}
