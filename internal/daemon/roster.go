package daemon

import (
	"slices"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
)

// roster is the pods and containers that have not ended.
type roster struct {
	pods       map[placement.PodUID]*pod
	sandboxes  map[string]sandbox
	containers map[containermap.ID]*container
}

type sandbox struct {
	pod   *pod
	since time.Time
}

type pod struct {
	// Pod is the latest sandbox, of which the roster has sandboxCount.
	*nri.Pod
	sandboxCount int
	// containers are in the order of their creation.
	containers  []*container
	lastCreated time.Time
	// completed names the containers whose last run succeeded.
	completed []string

	// manifest is what source asks for. Without one the pod is known piecemeal.
	source   *apiserver.Pod
	manifest *placement.Request
	wishes   *wishes
	// devices is nil until the kubelet has been asked.
	devices podresources.Chosen

	// grant is the one from which the containers' dues were worked out.
	grant *placement.Grant
	// unsettled is set when the grant may no longer suit the pod.
	unsettled bool
	// refusal is why the last creation or resize failed.
	refusal *placement.Refusal
	// reported is the reason that the API server has, once known.
	reported *string

	// quotaMicros is what the pod's cgroup had when its quota was lifted.
	quotaMicros int64
	// sliceLifted is set once systemd has been told of that.
	sliceLifted bool
	// quotaDoubtUntil is how long after a resize the quota is read at every glance.
	quotaDoubtUntil time.Time
	undoStale       bool
}

type container struct {
	// Container has the resources that the kubelet asked for.
	nri.Container
	pod *pod
	// deviceRequests is what berth is to choose for it.
	deviceRequests placement.Amounts
	// devices are those that it has chosen.
	devices deviceIDs
	// since is when it was heard of. Until the runtime confirms it, it may never come to be.
	since, confirmed time.Time
	// foreign is set if another manager pinned it at its creation.
	foreign bool

	// due is nil until it is known.
	due *due
	// sent is what the runtime was last told, and seen what was last found.
	sent, seen nri.Settings
	// sending is the update that is on its way over CRI.
	sending *nri.Settings
	// unverified asks for the cgroup to be read. A reading counts only if
	// changes has stayed the same meanwhile.
	unverified bool
	changes    int
	repairs    []time.Time
	retryAt    time.Time
}

// due is a container's part of its pod's grant.
type due struct {
	exclusive, memoryNodes idset.Set
	shared                 bool
	// keepMemory leaves pages where they lay before berth saw the container.
	keepMemory bool
}

func newRoster() roster {
	return roster{map[placement.PodUID]*pod{}, map[string]sandbox{}, map[containermap.ID]*container{}}
}

func (r *roster) addPod(seen *nri.Pod) *pod {
	if known, ok := r.sandboxes[seen.Sandbox]; ok {
		return known.pod
	}
	p := r.pods[seen.UID]
	if p == nil {
		p = &pod{}
		r.pods[seen.UID] = p
	}
	p.Pod = seen
	p.sandboxCount++
	r.sandboxes[seen.Sandbox] = sandbox{p, time.Now()}
	return p
}

func (r *roster) addContainer(p *pod, seen *nri.Container) *container {
	r.dropContainer(seen.ID)
	c := &container{Container: *seen, pod: p, since: time.Now(), sent: seen.Settings, seen: seen.Settings}
	// A runtime may copy a pod's annotations to its containers, and a pod must not escape that way.
	_, forged := p.Annotations[foreignAnnotation]
	c.foreign = seen.Annotations[foreignAnnotation] != "" && !forged
	r.containers[c.ID], p.containers = c, append(p.containers, c)
	p.completed = slices.DeleteFunc(p.completed, func(name string) bool { return name == c.Name })
	p.undoStale = true
	return c
}

func (r *roster) dropContainer(id containermap.ID) {
	if c := r.containers[id]; c != nil {
		delete(r.containers, id)
		c.pod.containers = slices.DeleteFunc(c.pod.containers, func(other *container) bool { return other == c })
	}
}

// dropSandbox forgets a sandbox and its containers, and returns its pod if that
// has thereby ended.
func (r *roster) dropSandbox(id string) (ended *pod) {
	known, ok := r.sandboxes[id]
	if !ok {
		return nil
	}
	p := known.pod
	delete(r.sandboxes, id)
	for _, c := range slices.Clone(p.containers) {
		if c.Sandbox == id {
			r.dropContainer(c.ID)
		}
	}
	if p.sandboxCount--; p.sandboxCount > 0 {
		return nil
	}
	delete(r.pods, p.UID)
	return p
}

// running returns the latest container of this name, or nil.
func (p *pod) running(name string) *container {
	for _, c := range slices.Backward(p.containers) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func (p *pod) String() string { return p.Namespace + "/" + p.Name }

// confirm notes that the runtime has the container.
func (c *container) confirm(started bool) {
	if c.Started = c.Started || started; !c.isConfirmed() {
		c.confirmed = time.Now()
	}
}

func (c *container) isConfirmed() bool { return !c.confirmed.IsZero() }
