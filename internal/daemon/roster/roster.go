// Package roster is what the daemon knows of the machine's pods and containers, and
// what follows from that: each pod's order, and the inventory.
//
// It is pure, and has no lock. Whoever needs the time is told it.
package roster

import (
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// ForeignAnnotation marks a container that another manager pinned, for a berth
// that starts later.
const ForeignAnnotation = "berth/pinned-by-another"

const (
	// creationTimeout is how long the runtime may take to finish a creation.
	creationTimeout = 2 * time.Minute
	maxEnded        = 4096
)

// Roster is the pods and containers that have not ended. Only it changes its maps.
type Roster struct {
	Pods       map[placement.PodUID]*Pod
	Containers map[containermap.ID]*Container
	sandboxes  map[string]sandbox
	// ended has the containers whose end was told, while the runtime may still list
	// them. containerd tells first, and can take minutes over the rest.
	ended map[containermap.ID]time.Time
}

type sandbox struct {
	pod   *Pod
	since time.Time
}

// Pod is a pod that has a sandbox, or is expected to get one.
type Pod struct {
	// Pod is the latest sandbox, of which the roster has sandboxCount. For a pod
	// that has had none it says only which pod is meant.
	*nri.Pod
	sandboxCount int
	Rank
	life Life
	// unlisted is set if it is taken for deleted only because a kubelet did not list it.
	unlisted bool
	// awaitedUntil is when a pod without a sandbox is given up. It is zero while the time does not count.
	awaitedUntil time.Time
	// gaveWay is set once another pod has needed what this deleted one held.
	gaveWay bool
	// Containers are in the order of their creation.
	Containers  []*Container
	lastCreated time.Time
	// completed names the containers whose last run succeeded.
	completed []string

	// manifest is what the API server has. Without one the pod is known piecemeal.
	manifest    *placement.Request
	annotations *annotations
	// Promise is the manifest's, if it has one.
	Promise decide.Promise
	// Claimed is nil until its resource claims have been read, and ClaimsUnknown is set while that is under way.
	Claimed       decide.Claimed
	ClaimsUnknown bool
	// Devices is nil until the kubelet has been asked.
	Devices podresources.Chosen

	// Grant is the one that the pod was last seen to have.
	Grant *placement.Grant
	// Shortfall is that of the grant, as things stand.
	Shortfall *placement.Refusal
	// Judged is the grant, or nil, for which Shortfall was worked out.
	Judged *placement.Grant
	// Stale is set when the grant may no longer suit the pod.
	Stale bool
	// Refusal is why the last creation or resize failed.
	Refusal *placement.Refusal
	// refused is the container that waits for the pod's first grant.
	refused *Container
}

// Container is one run of a container.
type Container struct {
	// Container has the resources that the kubelet asked for.
	nri.Container
	Pod *Pod
	// DeviceRequests is what berth is to choose for it, and Devices what it has chosen.
	DeviceRequests placement.Amounts
	Devices        decide.Devices
	// Foreign is set if another manager pinned it at its creation.
	Foreign bool
	// Unanswered is set while the runtime waits for berth's reply to its creation. It has no pages yet.
	Unanswered bool
	// Pages has its memory nodes if it was started without them being its grant's,
	// until the grant says so too.
	Pages idset.Set
	// since is when it was heard of. Until the runtime confirms it, it may never come to be.
	since, confirmed time.Time
}

// New returns an empty roster.
func New() *Roster {
	return &Roster{
		Pods: map[placement.PodUID]*Pod{}, Containers: map[containermap.ID]*Container{},
		sandboxes: map[string]sandbox{}, ended: map[containermap.ID]time.Time{},
	}
}

// Synchronized returns a roster of what the runtime lists as it connects, with what
// r knows from elsewhere.
func (r *Roster) Synchronized(pods []*nri.Pod, containers []*nri.Container, now time.Time) *Roster {
	next := New()
	next.ended = r.ended
	for _, seen := range pods {
		next.AddPod(seen, now).Stale = true
	}
	for _, seen := range containers {
		if s, ok := next.sandboxes[seen.Sandbox]; ok && r.ended[seen.ID].IsZero() {
			next.add(s.pod, seen, now).Confirm(seen.Started, now)
		}
	}
	for uid, p := range next.Pods {
		if was := r.Pods[uid]; was != nil {
			p.manifest = was.manifest
			p.Devices = was.Devices
			p.lastCreated = was.lastCreated
			p.Rank = was.Rank
			p.life = was.life
			p.unlisted = was.unlisted
			p.gaveWay = was.gaveWay
		}
	}
	return next
}

// AddPod enters a sandbox, if it is new, and returns its pod.
func (r *Roster) AddPod(seen *nri.Pod, now time.Time) *Pod {
	if known, ok := r.sandboxes[seen.Sandbox]; ok {
		return known.pod
	}
	p := r.Expect(seen, now)
	if p.Absent() {
		// Whatever was said of it, it runs. A pod that was recalled had no annotations.
		p.become(Unheard)
		p.annotations = nil
		p.completed = nil
	}
	p.Pod = seen
	p.sandboxCount++
	r.sandboxes[seen.Sandbox] = sandbox{p, now}
	return p
}

// Create enters a container that is about to be created.
func (r *Roster) Create(sandbox *nri.Pod, seen *nri.Container, now time.Time) *Container {
	p := r.AddPod(sandbox, now)
	p.lastCreated = now
	p.refused = nil
	return r.add(p, seen, now)
}

func (r *Roster) add(p *Pod, seen *nri.Container, now time.Time) *Container {
	r.Drop(seen.ID)
	// A runtime may copy a pod's annotations to its containers, and a pod must not escape that way.
	_, forged := p.Annotations[ForeignAnnotation]
	c := &Container{Container: *seen, Pod: p, since: now, Foreign: seen.Annotations[ForeignAnnotation] != "" && !forged}
	r.Containers[c.ID] = c
	p.Containers = append(p.Containers, c)
	p.completed = slices.DeleteFunc(p.completed, func(name string) bool { return name == c.Name })
	return c
}

// Drop forgets a container, if it is known.
func (r *Roster) Drop(id containermap.ID) {
	if c := r.Containers[id]; c != nil {
		delete(r.Containers, id)
		c.Pod.Containers = slices.DeleteFunc(c.Pod.Containers, func(other *Container) bool { return other == c })
	}
}

// Stop forgets a container that has ended. It returns it if that completes it: the
// run has succeeded, and has no successor.
func (r *Roster) Stop(id containermap.ID, succeeded bool, now time.Time) (completed *Container) {
	c := r.Containers[id]
	if c == nil {
		return nil
	}
	if len(r.ended) >= maxEnded {
		clear(r.ended)
	}
	r.ended[id] = now
	r.Drop(id)
	p := c.Pod
	if !succeeded || p.Running(c.Name) != nil {
		return nil
	}
	if !slices.Contains(p.completed, c.Name) {
		p.completed = append(p.completed, c.Name)
		p.Stale = true
	}
	return c
}

// DropOvertaken forgets the init containers that their pod's grant has finished, whose
// end may be told late.
func (r *Roster) DropOvertaken(by *Container) (dropped []containermap.ID) {
	g := by.Pod.Grant
	for _, c := range slices.Clone(by.Pod.Containers) {
		if g != nil && c != by && g.Index(c.Name) >= 0 && g.Containers[g.Index(c.Name)].Returned {
			r.Drop(c.ID)
			dropped = append(dropped, c.ID)
		}
	}
	return dropped
}

// Prune drops the sandboxes and containers that were known before a listing began and are not in it.
func (r *Roster) Prune(listing cri.Listing, began, now time.Time) {
	for id, c := range r.Containers {
		started, listed := listing.Containers[id]
		switch {
		case listed:
			c.Confirm(started, now)
		case c.since.After(began):
		case c.Confirmed() && c.confirmed.Before(began), !listing.Sandboxes[c.Sandbox], now.Sub(c.since) > creationTimeout:
			r.Drop(id)
		}
	}
	maps.DeleteFunc(r.ended, func(id containermap.ID, told time.Time) bool {
		_, listed := listing.Containers[id]
		return !listed && told.Before(began)
	})
	for id, s := range r.sandboxes {
		// Containers can outlive the pause container of their sandbox.
		occupied := slices.ContainsFunc(s.pod.Containers, func(c *Container) bool { return c.Sandbox == id })
		if !listing.Sandboxes[id] && !occupied && s.since.Before(began) {
			r.dropSandbox(id, now.Add(rebootWait))
		}
	}
}

// Unknown returns the running containers of a listing that berth has not heard of.
func (r *Roster) Unknown(listing cri.Listing) (ids []containermap.ID) {
	for id, started := range listing.Containers {
		if started && r.Containers[id] == nil && r.ended[id].IsZero() {
			ids = append(ids, id)
		}
	}
	return ids
}

// Running returns the latest container of this name, or nil.
func (p *Pod) Running(name string) *Container {
	for _, c := range slices.Backward(p.Containers) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// IsNew reports whether no container of the pod has been seen to come.
func (p *Pod) IsNew() bool { return p.lastCreated.IsZero() && p.Grant == nil }

// Confirm notes that the runtime has the container.
func (c *Container) Confirm(started bool, now time.Time) {
	c.Started = c.Started || started
	if !c.Confirmed() {
		c.confirmed = now
	}
}

// Confirmed reports whether the runtime has been seen to have the container.
func (c *Container) Confirmed() bool { return !c.confirmed.IsZero() }

// Resize takes up the amounts that an update has, and reports whether it grows.
func (c *Container) Resize(to nri.Resources) (grows bool) {
	before := c.Resources
	c.Limits = maps.Clone(c.Limits)
	maps.Copy(c.Limits, to.Limits)
	if to.Shares != 0 {
		c.Shares = to.Shares
	}
	if to.QuotaMicros != 0 {
		c.QuotaMicros = to.QuotaMicros
		c.PeriodMicros = to.PeriodMicros
	}
	return c.MilliCPU() > before.MilliCPU() || c.Limits[placement.Memory] > before.Limits[placement.Memory]
}
