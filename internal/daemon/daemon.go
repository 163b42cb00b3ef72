// Package daemon is `berth serve`: it places a runtime's containers as they are
// created, and keeps them where they belong.
//
// NRI shows little and fails open, so nothing here trusts that an event arrived
// or an update took effect. Events keep a roster of what exists. From the roster
// follow the grants, from the grants each container's settings, and one loop
// compares those with the runtime and the kernel and mends the difference.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// Options configures the daemon. It reaches nothing that is not named here.
type Options struct {
	NRISocket, CRISocket string
	StateDir             string
	// Configs are as for kube.LoadConfig. With none the daemon only observes.
	Configs []string
	// Devices are those that no kubelet or component lists.
	Devices []placement.Device
	Host    Host

	// KubeletDir, KubeletConfig and API may each be left out.
	KubeletDir, KubeletConfig string
	API                       *apiserver.Client
	// HTTP, if set, is served until the daemon ends.
	HTTP *metrics.Server

	// Observe changes nothing, and logs what would be done.
	Observe bool
	// MoveMemory lets the daemon change the memory nodes of running containers.
	MoveMemory bool
	// Steer, if set, keeps interrupts off the CPUs that pods hold, but for those it returns.
	Steer func(exclusive idset.Set) (stuck []string, err error)
	// Interval is the time between full checks. The default is DefaultInterval.
	Interval time.Duration
	// Reload makes the daemon read its config now.
	Reload <-chan os.Signal
	Log    *slog.Logger

	// Components run beside the daemon. An error from one ends it.
	Components []func(context.Context, Env) error
	// DeviceSource is set where no kubelet owns the devices.
	DeviceSource berth.DeviceSource
}

// DefaultInterval keeps an idle daemon with 250 pods below 0.1% of a CPU.
const DefaultInterval = time.Minute

// Env is what a component works with.
type Env struct {
	// Manager keeps its state in memory under Observe.
	Manager *engine.Engine
	// API is nil where there is no API server.
	API     *apiserver.Client
	Log     *slog.Logger
	Metrics prometheus.Registerer
	// Observe means that the component must change nothing either.
	Observe bool
	// Standing says whether the Manager's grants are what runs on the machine.
	Standing func() Standing
}

// Standing is how the daemon stands towards the machine's containers.
type Standing struct {
	// Connected is set while the runtime shows them, and Enforcing unless the
	// daemon observes or stands by.
	Connected, Enforcing bool
}

// Run serves until ctx ends. Containers then stay as they are.
func Run(ctx context.Context, options Options) error {
	options.Log = slog.New(newOnceHandler(cmp.Or(options.Log, slog.Default()).Handler()))
	options.Interval = cmp.Or(options.Interval, DefaultInterval)
	if len(options.Configs) == 0 && !options.Observe {
		options.Log.Warn("there is no config to name the reserved CPUs and memory, so berth only observes; write one and restart")
		options.Observe = true
	}
	if !options.Observe {
		claim, err := ledger.Serve(options.StateDir)
		if err != nil {
			return err
		}
		defer claim.Close()
	}
	k, err := newKeeper(options)
	if err != nil {
		return err
	}
	defer k.manager.Close()
	if k.runtime, err = cri.New(options.CRISocket); err != nil {
		return err
	}
	defer k.runtime.Close()
	if options.KubeletDir != "" {
		if k.kubelet, err = podresources.NewClient(filepath.Join(options.KubeletDir, podresources.KubeletSocket)); err != nil {
			return err
		}
		defer k.kubelet.Close()
	}
	return runAll(ctx, k.tasks())
}

type task func(context.Context) error

func (k *keeper) tasks() []task {
	tasks := []task{k.connect, k.maintain}
	if k.HTTP != nil {
		k.Log.Info("serving metrics and probes", "address", k.HTTP.Address())
		tasks = append(tasks, func(ctx context.Context) error { return k.HTTP.Serve(ctx, k.metrics, k.alive, k.ready) })
	}
	if k.API != nil {
		tasks = append(tasks, k.report, func(ctx context.Context) error {
			k.manifests.Run(ctx, k.Log)
			return nil
		})
	}
	env := Env{k.manager, k.API, k.Log, k.metrics.Registry, k.Observe, k.standing}
	for _, component := range k.Components {
		tasks = append(tasks, func(ctx context.Context) error { return component(ctx, env) })
	}
	return tasks
}

// runAll returns when all tasks have. The first failure ends the others.
func runAll(ctx context.Context, tasks []task) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	var first sync.Once
	for _, run := range tasks {
		running.Go(func() {
			if err := run(ctx); err != nil && ctx.Err() == nil {
				first.Do(func() { failure = err })
				cancel()
			}
		})
	}
	running.Wait()
	return failure
}

// connect joins the runtime once it is known to speak CRI v1.
func (k *keeper) connect(ctx context.Context) error {
	for pause := new(backoff.Pause); ctx.Err() == nil; pause.Wait(ctx) {
		_, err := k.runtime.Version(ctx)
		if errors.Is(err, cri.ErrVersion) {
			return err
		}
		if err == nil || ctx.Err() != nil {
			break
		}
		k.Log.Warn("waiting for the runtime", "error", err)
	}
	// Running pods are adopted better whole, but new ones start unpinned meanwhile.
	patience, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	k.manifests.AwaitList(patience)
	k.link.Run(ctx)
	return nil
}
