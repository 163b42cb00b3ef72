// Package schedulercli is the berth-scheduler command.
package schedulercli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth/berth/internal/host/monitor"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/scheduler"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/internal/version"
)

// Main runs the command and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	root := NewCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(stderr, "berth-scheduler:", printable.Lines(err.Error()))
		return 1
	}
	return 0
}

// sharedFlags are those that the extender and its kube-scheduler must agree on.
type sharedFlags struct{ kubeconfig, listen, name string }

// resolve checks them, and fills in the host.
func (f *sharedFlags) resolve() error {
	if faults := validation.IsDNS1123Subdomain(f.name); len(faults) > 0 {
		return fmt.Errorf("--scheduler-name %q: %s", f.name, strings.Join(faults, "; "))
	}
	host, port, err := net.SplitHostPort(f.listen)
	if err != nil {
		return fmt.Errorf("--listen must be host:port: %w", err)
	}
	if host = cmp.Or(host, "127.0.0.1"); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return fmt.Errorf("--listen %s is not on loopback, and whoever reaches it can bind pods; for metrics and probes there is --monitor-listen", f.listen)
	}
	f.listen = net.JoinHostPort(host, port)
	return nil
}

// NewCommand returns berth-scheduler with all its commands.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "berth-scheduler",
		Short: "Keep kube-scheduler from sending a pod to a machine that will refuse it",
		Long: `Serve a stock kube-scheduler as an extender. Each pod is judged on the object that each
machine publishes, as its kubelet or its "berth serve" will judge it.`,
		Example:      "  berth-scheduler --kubeconfig admin.conf\n  berth-scheduler config --kubeconfig admin.conf > scheduler.yaml",
		Args:         cobra.NoArgs,
		SilenceUsage: true, SilenceErrors: true,
	}
	shared := &sharedFlags{}
	flags := root.PersistentFlags()
	flags.StringVar(&shared.kubeconfig, "kubeconfig", "", "`file` with which to reach the API server (default: the service account of its own pod)")
	flags.StringVar(&shared.listen, "listen", "127.0.0.1:9478", "`address` on loopback for kube-scheduler's calls, /metrics, /healthz and /readyz")
	flags.StringVar(&shared.name, "scheduler-name", "berth", "the schedulerName of the pods that it is for")
	addServing(root, shared)
	root.AddCommand(newConfigCommand(shared), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "berth-scheduler", version.Current())
			return err
		},
	})
	return root
}

func addServing(root *cobra.Command, shared *sharedFlags) {
	var options scheduler.Options
	var endpoint monitor.Endpoint
	var level slog.Level
	flags := root.Flags()
	flags.BoolVar(&options.Preempt, "preempt", false, "evict pods of lower priority where the totals suffice, and so kube-scheduler would not")
	flags.BoolVar(&options.AllocateClaims, "allocate-claims", false, "allocate resource claims, so that their devices are chosen with the CPUs; no other scheduler should")
	flags.DurationVar(&options.EvictStuck, "evict-stuck", 0, "evict a pod with a controller that its machine has refused for this `time`, at most one in that time (default: never)")
	flags.StringVar(&endpoint.Address, "monitor-listen", "", "another `address`, for /metrics, /healthz and /readyz alone")
	endpoint.AddFlags(flags)
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	format := flags.String("log-format", "text", "`format` of the log: text or json")
	root.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := cmp.Or(shared.resolve(), suggest.OneOf("log format", *format, "text", "json")); err != nil {
			return err
		}
		switch {
		case options.EvictStuck != 0 && options.EvictStuck < time.Second:
			return errors.New("--evict-stuck must be at least 1s")
		case endpoint.Address == "" && endpoint != (monitor.Endpoint{}):
			return errors.New("--tls-cert, --tls-key and --token-file are for --monitor-listen")
		}
		options.Name, options.Log = shared.name, monitor.Logger(cmd.ErrOrStderr(), level, *format == "json")
		if options.API, err = apiserver.LoadConfig(shared.kubeconfig); err != nil && shared.kubeconfig == "" {
			return fmt.Errorf("outside a pod, name a --kubeconfig: %w", err)
		} else if err != nil {
			return err
		}
		if options.Verbs, err = monitor.Listen(monitor.Endpoint{Address: shared.listen}, options.Log); err != nil {
			return err
		}
		defer options.Verbs.Close()
		if endpoint.Address != "" {
			if options.Monitor, err = monitor.Listen(endpoint, options.Log); err != nil {
				return err
			}
			defer options.Monitor.Close()
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return scheduler.Run(ctx, options)
	}
}

func newConfigCommand(shared *sharedFlags) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Print the KubeSchedulerConfiguration to use with it", Args: cobra.NoArgs}
	base := cmd.Flags().String("base", "", "`file` with your own KubeSchedulerConfiguration, to which berth adds its part")
	file := cmd.Flags().String("output-file", "", "write it to this `file` instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := shared.resolve(); err != nil {
			return err
		}
		// kube-scheduler may run in another folder.
		if shared.kubeconfig != "" {
			if shared.kubeconfig, err = filepath.Abs(shared.kubeconfig); err != nil {
				return err
			}
		}
		config, err := scheduler.Config{Name: shared.name, Address: shared.listen, Kubeconfig: shared.kubeconfig, Base: *base}.YAML()
		if err != nil {
			return err
		}
		if *file != "" {
			return os.WriteFile(*file, config, 0o644)
		}
		_, err = cmd.OutOrStdout().Write(config)
		return err
	}
	return cmd
}
