package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/placement"
)

const (
	// listTimeout is how long joining waits for the API server's pods.
	listTimeout = 5 * time.Second
	// bootTime is how young all containers are on a machine that has just booted.
	bootTime = 2 * time.Minute
	// killAllowance is how long a container may outlast its grace period.
	killAllowance = 10 * time.Second
	// A round of probes that takes longer than these has met a stop, or a busy runtime.
	quickRound, slowRound = 100 * time.Millisecond, 2 * time.Second
	// stoppingRound is how long one has taken when berth says that it is a stop.
	stoppingRound = time.Second
)

// doorway finds a moment at which to join the runtime. A plugin that joins while a
// container is within its grace period blocks every operation on every container for
// the rest of that, and cannot withdraw.
type doorway struct {
	*parts
	// metricsURL is containerd's, or empty.
	metricsURL string
	// meanwhile runs, until its context ends, once a stop has to be waited for.
	meanwhile func(context.Context)
	// held is raised when that is so.
	held signal
	// noticed is when each pod was first seen to be ending.
	noticed map[placement.PodUID]time.Time
}

// await returns at such a moment. Any error but ctx's is a runtime that will never do.
func (d *doorway) await(ctx context.Context) (cri.Identity, error) {
	for {
		// What ran meanwhile takes time to end, in which another stop can begin.
		if waited, err := d.awaitOpen(ctx); err != nil || !waited {
			return d.runtime.Identity(), err
		}
	}
}

// awaitOpen looks until no stop is under way, and reports whether meanwhile has run.
func (d *doorway) awaitOpen(ctx context.Context) (waited bool, _ error) {
	var aside sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	// An earlier wait may have left it raised.
	select {
	case <-d.held:
	default:
	}
	aside.Go(func() {
		select {
		case <-d.held:
			waited = true
			d.meanwhile(ctx)
		case <-ctx.Done():
		}
	})
	err := d.lookUntilOpen(ctx)
	cancel()
	aside.Wait()
	return waited, err
}

func (d *doorway) lookUntilOpen(ctx context.Context) error {
	for pause := (backoff.Pause{Longest: time.Second}); ctx.Err() == nil; pause.Wait(ctx) {
		open, err := d.look(ctx)
		switch {
		case errors.Is(err, cri.ErrVersion), errors.Is(err, cri.ErrTooOld):
			return err
		case ctx.Err() != nil:
		case open:
			return nil
		default:
			d.warn("waiting for the runtime", err)
		}
	}
	return ctx.Err()
}

func (d *doorway) look(ctx context.Context) (open bool, err error) {
	runtime, err := d.runtime.Identify(ctx)
	if err == nil {
		err = runtime.CheckJoinable()
	}
	if err != nil {
		return false, err
	}
	running, err := d.runtime.Running(ctx)
	if err != nil || len(running) == 0 {
		return err == nil, err
	}
	d.awaitManifests(ctx, running)
	switch {
	case runtime.IsCRIO():
		err = awaitPromptRound(func() (time.Duration, error) { return d.probe(ctx) })
		return err == nil, err
	case !runtime.StopsHoldUpJoining():
		return true, nil
	case d.metricsURL != "":
		stops, err := cri.StopsUnderWay(ctx, d.metricsURL)
		if stops > 0 {
			d.hold()
		}
		if err == nil {
			return stops <= 0, nil
		}
		d.warn("cannot read containerd's metrics, so only the API server tells which containers are being stopped", err)
	}
	return !d.anyEnding(running), nil
}

// awaitManifests gives the API server time to tell which pods are ending, and what they
// are whole. New ones start unpinned meanwhile, and after a boot that is all of them.
func (d *doorway) awaitManifests(ctx context.Context, running []cri.Running) {
	if d.manifests == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	booted := !slices.ContainsFunc(running, func(c cri.Running) bool { return time.Since(c.Created) > bootTime })
	if !booted || d.manifests.AwaitRoute(ctx) {
		d.manifests.AwaitList(ctx)
	}
	if !d.manifests.Listed() {
		d.log.Warn("the API server has not listed its pods, so berth connects without knowing them")
	}
}

func (d *doorway) hold(attributes ...any) {
	d.log.Warn("a container is being stopped, and connecting now would hold up all others until it has ended, so berth waits", attributes...)
	d.held.raise()
}

// probe returns how long CRI-O's containers take until all of them have answered.
func (d *doorway) probe(ctx context.Context) (time.Duration, error) {
	running, err := d.runtime.Running(ctx)
	if err != nil {
		return 0, err
	}
	var probes sync.WaitGroup
	began, held := time.Now(), time.AfterFunc(stoppingRound, func() { d.hold() })
	defer held.Stop()
	for _, c := range running {
		probes.Go(func() { d.runtime.AwaitUnlocked(ctx, c.ID) })
	}
	probes.Wait()
	return time.Since(began), nil
}

// awaitPromptRound repeats a round of probes until one is prompt, as a stop can begin
// unseen while it lasts. A busy runtime is allowed more time, but a series of stops is not.
func awaitPromptRound(round func() (time.Duration, error)) error {
	for prompt := quickRound; ; {
		switch took, err := round(); {
		case err != nil || took < prompt:
			return err
		case took < slowRound:
			prompt = min(2*prompt, slowRound)
		default:
			prompt = quickRound
		}
	}
}

// anyEnding reports whether a running container's pod has been deleted. One that outlasts
// its grace period is waited for no more: it may never end.
func (d *doorway) anyEnding(running []cri.Running) (found bool) {
	noticed := map[placement.PodUID]time.Time{}
	for _, c := range running {
		grace := d.graceOf(c)
		if grace <= 0 {
			continue
		}
		since, known := d.noticed[c.Pod]
		if !known {
			since = time.Now()
		}
		noticed[c.Pod] = since
		if time.Since(since)-killAllowance < grace {
			d.hold("pod", c.PodName, "gracePeriod", grace)
			found = true
		}
	}
	d.noticed = noticed
	return found
}

// graceOf returns the grace period of a container whose pod has been deleted, and else 0.
func (d *doorway) graceOf(c cri.Running) time.Duration {
	var pod *apiserver.Pod
	listed := d.manifests.Consult(func() { pod = d.manifests.Get(c.Pod) })
	switch {
	case !c.FromAPI:
		return 0
	case pod != nil:
		return pod.Grace()
	case listed:
		// It was deleted by force, and the kubelet still gives it its time.
		return c.Grace
	}
	return 0
}
