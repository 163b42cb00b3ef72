package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/daemon"
	"github.com/berth/berth/internal/k8s/keep"
	"github.com/berth/berth/internal/k8s/nrt"
)

// publishFlags say whether and how often the scheduler is told what is free.
type publishFlags struct {
	state, topology bool
	interval        time.Duration
}

func addPublishFlags(cmd *cobra.Command) *publishFlags {
	f, flags := &publishFlags{}, cmd.Flags()
	flags.BoolVar(&f.state, "publish-state", true, "keep a MachineState object for berth-scheduler, if there is an API server")
	flags.BoolVar(&f.topology, "publish-topology", true, "keep a NodeResourceTopology object for scheduler-plugins, if there is an API server")
	flags.DurationVar(&f.interval, "publish-interval", keep.DefaultInterval, "least time between two writes of either object")
	return f
}

func (f *publishFlags) addTo(options *daemon.Options) error {
	if f.interval < 100*time.Millisecond {
		return errors.New("--publish-interval must be at least 100ms")
	}
	if f.state {
		options.PublishInterval = f.interval
	}
	if f.topology {
		options.Components = append(options.Components, f.publish)
	}
	return nil
}

func (f *publishFlags) publish(ctx context.Context, env daemon.Env) error {
	if env.API == nil || env.Observe {
		return nil
	}
	nrt.Publish(ctx, nrt.Options{
		Options:  keep.Options{API: env.API, Pods: env.Pods, Log: env.Log, Metrics: env.Metrics, Interval: f.interval},
		Engine:   env.Engine,
		Standing: func() nrt.Standing { return nrt.Standing(env.Standing()) },
	})
	return nil
}
