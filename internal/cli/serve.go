package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/host/isolation"
	"github.com/berth/berth/internal/host/monitor"
	"github.com/berth/berth/internal/job"
)

// ServeHost returns the machine that `berth serve` manages. The benchmark has a larger one.
var ServeHost = daemon.LocalHost

// serveFlags is the flags of `berth serve` beyond those that are options as they stand.
type serveFlags struct {
	options      daemon.Options
	state        *stateFlags
	runtime      *runtimeFlags
	api          *apiFlags
	log          *logFlags
	endpoint     monitor.Endpoint
	steer, watch bool
}

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Place the containers of containerd or CRI-O, as an NRI plugin",
		Long: `Pin each container's CPUs and memory as the runtime creates it, keep all others in
the shared pool, and repair whatever drifts. The kubelet's CPU and memory policies
must be none; while they are not, berth stands by. Without a config of berth's own
it only observes. Stopping it leaves every container as it is.

With --device-plugins and no runtime, it only hosts device plugins for "berth run".
With --watch-kubelet, it only tells berth-scheduler how a static kubelet stands.`,
		Example: "  berth serve --runtime containerd --observe\n  berth serve --runtime containerd --kubeconfig /etc/berth/kubeconfig\n  berth serve --device-plugins\n" +
			"  berth serve --watch-kubelet --kubelet-dir /var/lib/kubelet --in-cluster",
		Args: cobra.NoArgs,
	}
	f := &serveFlags{state: addStateFlags(cmd), runtime: addRuntimeFlags(cmd), api: addAPIFlags(cmd), log: addLogFlags(cmd)}
	f.state.policy.nodeFlag, f.state.policy.kubernetesNode = "--node-name", f.api.statedNode
	hosting := addHostFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.options.Observe, "observe", false, "change nothing, and log what berth would do")
	flags.BoolVar(&f.watch, "watch-kubelet", false, "place nothing: only read the kubelet, and publish its state for berth-scheduler")
	flags.BoolVar(&f.options.MoveMemory, "move-memory", false, "also bind the memory of containers that already run; the kernel then migrates their pages")
	flags.BoolVar(&f.options.LimitMixed, "limit-mixed", false, "leave their CPU limit to containers with mixed pinning, which may otherwise use the whole shared pool")
	flags.BoolVar(&f.steer, "steer-interrupts", false, "keep interrupts and unbound kernel work off exclusive CPUs")
	flags.DurationVar(&f.options.Interval, "check-interval", daemon.DefaultInterval, "time between full checks of the runtime and the cgroups")
	flags.StringVar(&f.options.ContainerdMetrics, "containerd-metrics", "", "`URL` of containerd's metrics, which show when connecting would hold up other containers")
	flags.StringVar(&f.endpoint.Address, "listen", "127.0.0.1:9477", "`address` for /metrics, /healthz and /readyz, or \"\" for none")
	f.endpoint.AddFlags(flags)
	publish := addPublishFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		if f.watch {
			return f.watchKubelet(ctx, cmd, publish)
		}
		if hosting.root != "" && f.runtime.name+f.runtime.criSocket+f.runtime.nriSocket == "" {
			return hosting.serveAlone(ctx, cmd, f)
		}
		options, err := f.resolve(cmd)
		if err != nil {
			return err
		}
		// Components add themselves to options here, one line each.
		if err := hosting.addTo(cmd, &options); err != nil {
			return err
		}
		if err := publish.addTo(&options); err != nil {
			return err
		}
		options.Reload = onHangup(ctx)
		return f.listening(options, func(o daemon.Options) error { return daemon.Run(ctx, o) })
	}
	return cmd
}

// listening runs a daemon with the port for its metrics and probes open.
func (f *serveFlags) listening(o daemon.Options, run func(daemon.Options) error) (err error) {
	if f.endpoint.Address != "" {
		if o.HTTP, err = monitor.Listen(f.endpoint, o.Log); err != nil {
			return err
		}
		defer o.HTTP.Close()
	}
	return run(o)
}

func (f *serveFlags) resolve(cmd *cobra.Command) (o daemon.Options, err error) {
	o = f.options
	o.Log, o.Configs = f.log.logger(cmd), f.state.policy.paths()
	if o.Interval < 100*time.Millisecond {
		return o, errors.New("--check-interval must be at least 100ms")
	}
	if u, err := url.Parse(o.ContainerdMetrics); o.ContainerdMetrics != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return o, fmt.Errorf("--containerd-metrics %q is not a URL such as http://127.0.0.1:1338/v1/metrics", o.ContainerdMetrics)
	}
	if err := f.runtime.resolve(cmd, &o); err != nil {
		return o, err
	}
	if o.API, err = f.api.client(); err != nil {
		return o, err
	}
	if o.StateDir, err = f.state.folder(cmd); err != nil {
		return o, err
	}
	if o.Host, err = ServeHost(); err != nil {
		return o, fmt.Errorf("berth serve needs Linux with cpusets: %w", err)
	}
	if f.steer {
		o.Steer = func(cpus idset.Set) ([]string, error) {
			report, err := isolation.Apply(isolation.Claim{Owner: job.DaemonOwner(o.StateDir), CPUs: cpus, SteeringOnly: true})
			return report.StuckInterrupts, err
		}
	}
	if f.state.policy.devices != "" {
		machine, _, err := o.Host.Machine()
		if err != nil {
			return o, err
		}
		list, err := f.state.policy.loadDevices(cmd, machine)
		o.Devices = list.Devices
		return o, err
	}
	return o, nil
}

// onHangup returns a channel that receives at each SIGHUP until ctx ends.
func onHangup(ctx context.Context) <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	context.AfterFunc(ctx, func() { signal.Stop(hangups) })
	return hangups
}
