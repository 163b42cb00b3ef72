package daemon

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/devices/front"
	"github.com/berth/berth/placement"
)

// fronts stands before the plugins of the resources that the config names, while berth enforces.
type fronts struct {
	*parts
	allocator *allocator
	kubelet   front.Kubelet
	// guard is as in Options, and may be nil.
	guard func(context.Context) error
	// due is raised when the config, the mode or the connection changes.
	due signal

	mu      sync.Mutex
	running map[placement.Resource]*front.Front
	// registered has those of them that the kubelet asks.
	registered map[placement.Resource]bool
}

func newFronts(a *allocator, o *Options) *fronts {
	f := &fronts{parts: a.parts, allocator: a, guard: o.Guard, due: newSignal(), registered: map[placement.Resource]bool{}}
	if a.kubelet.Client != nil && o.KubeletPluginDir != "" && !o.Observe {
		f.kubelet = front.NewKubelet(o.KubeletDir, o.KubeletPluginDir, a.kubelet.Devices)
	}
	return f
}

// run hands every resource back before it returns.
func (f *fronts) run(ctx context.Context) error {
	if f.kubelet.Dir == "" {
		return nil
	}
	f.kubelet.Recover(ctx, f.log)
	var guarding sync.WaitGroup
	// The guard outlasts the handing back, which a kill can cut short.
	guarded, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	defer guarding.Wait()
	defer dismiss()
	postGuard := sync.OnceFunc(func() { guarding.Go(func() { f.keepGuard(guarded) }) })

	var standing map[placement.Resource]string
	stop := func() {}
	for ctx.Err() == nil {
		wanted := f.wanted(len(standing) > 0)
		if !maps.Equal(wanted, standing) {
			stop()
			postGuard()
			stop = f.start(ctx, wanted)
			standing = wanted
		}
		select {
		case <-ctx.Done():
		case <-f.due:
		}
	}
	stop()
	return nil
}

// wanted returns the resources to stand before. Until the runtime has
// shown what runs, berth does not know what is free.
func (f *fronts) wanted(begun bool) map[placement.Resource]string {
	a := f.allocator
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.devices.choose) > 0 && f.manifests == nil {
		f.log.Warn("chooseDevices needs the API server, so the kubelet chooses; give berth --kubeconfig or --in-cluster")
		return nil
	}
	if a.mode != enforcing || !a.connected && !begun {
		return nil
	}
	return a.devices.choose
}

func (f *fronts) start(ctx context.Context, resources map[placement.Resource]string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	running := map[placement.Resource]*front.Front{}
	for resource, socket := range resources {
		gauge := f.metrics.Choosing.WithLabelValues(string(resource))
		f.metrics.KubeletChoices.WithLabelValues(string(resource))
		before := &front.Front{
			Kubelet: f.kubelet, Resource: resource, Socket: socket, Chooser: f.allocator.chooser, Log: f.log,
			Standing: func(standing bool) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.registered[resource] = standing
				gauge.Set(map[bool]float64{true: 1}[standing])
			},
		}
		running[resource] = before
		all.Go(func() { before.Run(ctx) })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running = running
	return func() {
		cancel()
		all.Wait()
		f.metrics.Choosing.Reset()
	}
}

// standing returns the resources about which the kubelet asks berth just now, sorted.
func (f *fronts) standing() []placement.Resource {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.registered)), func(r placement.Resource) bool { return !f.registered[r] })
}

// passedBy is as for a front.Front.
func (f *fronts) passedBy(resource placement.Resource, created time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if before := f.running[resource]; before != nil {
		before.PassedBy(created)
	}
}

func (f *fronts) keepGuard(ctx context.Context) {
	for pause := (backoff.Pause{Longest: time.Minute}); f.guard != nil && ctx.Err() == nil; pause.Wait(ctx) {
		if err := f.guard(ctx); ctx.Err() == nil {
			f.log.Warn("berth guard has ended, and is started again", "error", err)
		}
	}
}
