package daemon

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	// claimsTimeout bounds the wait for a pod's claims where no runtime sets a limit, and lookupTimeout one lookup.
	claimsTimeout = time.Second
	lookupTimeout = 10 * time.Second
)

// claims finds out where the devices of pods' resource claims lie. It begins when the API server
// brings a pod, so that the answer is mostly there before the creation. A nil *claims knows none.
type claims struct {
	*parts
	api *apiserver.Client
	// readMachine is for devices that have come since the engine's was read, as virtual functions do.
	readMachine func() (*topology.Machine, []string, error)
	urgent      signal
	// refused is set from a warning that claims cannot be read until they can. Only run uses it.
	refused bool

	mu    sync.Mutex
	found map[placement.PodUID]finding
	// progress is closed whenever found changes.
	progress chan struct{}
}

// finding is what came of the latest lookup of a pod's claims.
type finding struct {
	of      []dra.Claim
	claimed decide.Claimed
	// err is set if it is worth trying again. claimed may have some of the devices all the same.
	err   error
	began time.Time
}

func newClaims(p *parts, o *Options) *claims {
	return &claims{
		parts: p, api: o.API, readMachine: o.Host.Machine, urgent: newSignal(),
		found: map[placement.PodUID]finding{}, progress: make(chan struct{}),
	}
}

// of returns what is known of a pod, which may be nil.
func (c *claims) of(pod *apiserver.Pod) decide.Claimed {
	if pod == nil || len(pod.Claims) == 0 {
		return nil
	}
	f, _, _ := c.look(pod)
	return f.claimed
}

// look also reports whether the finding is final.
func (c *claims) look(pod *apiserver.Pod) (f finding, final bool, progress <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f = c.found[pod.UID()]
	return f, f.err == nil && reflect.DeepEqual(f.of, pod.Claims), c.progress
}

// await returns when a pod's claims are known, one more lookup has failed, or a quarter of the event's time is up.
func (c *claims) await(event context.Context, uid placement.PodUID) {
	if c == nil {
		return
	}
	ctx, cancel := context.WithTimeout(event, min(shareOf(event, 4, claimsTimeout), claimsTimeout))
	defer cancel()
	for began := time.Now(); ; {
		pod := c.manifests.Get(uid)
		if pod == nil || len(pod.Claims) == 0 {
			return
		}
		f, final, progress := c.look(pod)
		if final {
			return
		}
		if ctx.Err() != nil || f.err != nil && f.began.After(began) {
			if !isDenial(f.err) {
				c.log.Warn("cannot tell where a pod's claimed devices lie, so it is placed without regard to them",
					"pod", pod.String(), "error", errors.Join(f.err, ctx.Err()))
			}
			return
		}
		c.urgent.raise()
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}

// run looks up each pod that has claims, until ctx ends.
func (c *claims) run(ctx context.Context) error {
	pause := backoff.Pause{Longest: time.Minute}
	var retry <-chan time.Time
	for again := true; ctx.Err() == nil; {
		news := c.manifests.News()
		if failed := c.lookUpAll(ctx, again); !failed {
			pause.Reset()
		} else if retry == nil {
			retry = pause.After()
		}
		select {
		case <-news:
			again = false
		case <-retry:
			again, retry = true, nil
		case <-c.urgent:
			again = true
		case <-ctx.Done():
		}
	}
	return nil
}

// lookUpAll passes over lookups that have failed, unless again is set, and reports whether there are any.
func (c *claims) lookUpAll(ctx context.Context, again bool) (failed bool) {
	live, round := map[placement.PodUID]bool{}, lookups{claims: c, began: time.Now()}
	for _, pod := range c.manifests.All() {
		if len(pod.Claims) == 0 || pod.Finished() || pod.IsMirror() {
			continue
		}
		live[pod.UID()] = true
		f, final, _ := c.look(pod)
		if !final && (again || !reflect.DeepEqual(f.of, pod.Claims)) {
			f = finding{of: pod.Claims, began: round.began}
			f.claimed, f.err = round.lookUp(ctx, pod)
			c.record(pod.UID(), f)
		}
		failed = failed || f.err != nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.found, func(uid placement.PodUID, _ finding) bool { return !live[uid] })
	return failed
}

func (c *claims) record(uid placement.PodUID, f finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found[uid] = f
	close(c.progress)
	c.progress = make(chan struct{})
	c.work.raise()
}

// lookups has what the pods of one round share. Each part is read on first use.
type lookups struct {
	*claims
	began   time.Time
	offered *apiserver.Offered
	err     error
	machine *topology.Machine
}

// isDenial is for an error that is the same for every pod, and so is logged once.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || errors.Is(err, apiserver.ErrNoClaims)
}

func (l *lookups) lookUp(ctx context.Context, pod *apiserver.Pod) (decide.Claimed, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if l.offered == nil && l.err == nil {
		l.offered, l.err = l.api.Offered(ctx)
	}
	var used map[string][]dra.Ref
	err := l.err
	if err == nil {
		used, err = l.offered.UsedBy(ctx, pod)
	}
	if isDenial(err) && !l.refused {
		l.refused = true
		l.log.Warn("cannot read resource claims, so pods are placed without regard to their devices; "+
			"berth needs to get resourceclaims and list resourceslices", "error", err)
	}
	if err != nil {
		return nil, err
	}
	l.refused = false
	claimed, nowhere := decide.Claimed{}, map[string][]placement.DeviceID{}
	for container, refs := range used {
		for _, ref := range refs {
			nodes, missed := l.nodesOf(ctx, ref)
			if claimed[container], err = claimed[container].Union(nodes), cmp.Or(err, missed); nodes.IsZero() {
				nowhere[container] = append(nowhere[container], ref.ID())
			}
		}
	}
	// A kubelet deletes its slices as it starts, and they are back only once their driver runs.
	if err != nil {
		l.log.Info("claimed devices are not known yet", "pod", pod.String(), "error", err)
		return claimed, err
	}
	for container, refs := range used {
		if len(nowhere[container]) > 0 && len(l.engine.Idle().Machine().Nodes) > 1 {
			l.log.Warn("no slice gives a node for some claimed devices, so nothing is aligned with them",
				"pod", pod.String(), "container", container, "devices", nowhere[container])
		}
		l.log.Info("found claimed devices", "pod", pod.String(), "container", container, "devices", len(refs), "nodes", claimed[container])
	}
	return claimed, nil
}

func (l *lookups) nodesOf(ctx context.Context, ref dra.Ref) (idset.Set, error) {
	entry, err := l.offered.Device(ctx, ref)
	if err != nil {
		return idset.Set{}, err
	}
	if nodes := entry.Locate(l.engine.Idle().Machine()).Nodes; !nodes.IsZero() {
		return nodes, nil
	}
	if l.machine == nil {
		if l.machine, _, err = l.readMachine(); err != nil {
			return idset.Set{}, err
		}
	}
	return entry.Locate(l.machine).Nodes, nil
}
