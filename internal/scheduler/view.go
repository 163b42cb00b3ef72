package scheduler

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/k8s/disruption"
	"github.com/berth/berth/placement"
)

// view is the cluster as the watches and the extender's own bookings show it. Nothing in
// it is stored: after a restart it follows from the objects, the pods and their promises.
type view struct {
	log *slog.Logger
	// scheduler is the name in the pods that come to this extender.
	scheduler string

	// mu guards the rest. It is never held over a call to the API server.
	mu       sync.Mutex
	machines map[string]*machine
	// freeIndexes has those of machines that have gone.
	freeIndexes []int
	pods        map[types.UID]*pod
	volumes     map[types.NamespacedName]volume
	budgets     map[string][]*disruption.Budget
	claims      claims
	// events counts arrivals and departures.
	events uint64

	// passed has the pods that a filter has passed, until their bind.
	passed map[types.UID]*passage
	// booked and nominated say where an unbound pod is a resident, or a nominee.
	booked, nominated map[types.UID]*machine
	waiting           waitingRoom
	rehearsal         rehearsal
	// opened has the machines that may have room for a waiting pod.
	opened map[*machine]bool
	// evicted has the pods whose end has been asked for, and spared those for which that was refused, each until a time
	// or, once it terminates, its end.
	evicted, spared map[types.UID]time.Time
	// searched is the machine at which the last search for victims ran out of steps.
	searched string
	// unsure is set while another extender may have bound pods that the watch has yet to show.
	unsure bool
	// news is closed and replaced when a pod shows that it was woken.
	news chan struct{}
}

// node is the little of a Kubernetes node that is kept. It is immutable.
type node struct {
	name, bootID string
	labels       map[string]string
	allocatable  []total
}

func trimNode(whole *corev1.Node) *node {
	return &node{whole.Name, whole.Status.NodeInfo.BootID, whole.Labels, totalsOf(whole.Status.Allocatable)}
}

// volume is a PersistentVolumeClaim.
type volume struct {
	name  types.NamespacedName
	bound bool
	// selected is the machine for which it is being provisioned.
	selected string
}

func trimVolume(claim *corev1.PersistentVolumeClaim) volume {
	return volume{
		types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name},
		claim.Status.Phase == corev1.ClaimBound, claim.Annotations["volume.kubernetes.io/selected-node"],
	}
}

func newView(scheduler string, log *slog.Logger) *view {
	return &view{
		log: log, scheduler: scheduler, machines: map[string]*machine{}, pods: map[types.UID]*pod{},
		volumes: map[types.NamespacedName]volume{}, budgets: map[string][]*disruption.Budget{},
		passed: map[types.UID]*passage{}, booked: map[types.UID]*machine{}, nominated: map[types.UID]*machine{},
		waiting: newWaitingRoom(), opened: map[*machine]bool{}, evicted: map[types.UID]time.Time{}, spared: map[types.UID]time.Time{},
		rehearsal: rehearsal{moved: make(chan struct{}, 1)}, claims: newClaims(), unsure: true, news: make(chan struct{}),
	}
}

func (v *view) machineLocked(name string) *machine {
	m := v.machines[name]
	if m == nil {
		m = &machine{
			name: name, index: len(v.machines), standing: absent,
			pods: map[types.UID]*pod{}, residents: map[types.UID]*resident{}, nominees: map[types.UID]*nominee{},
			departed: map[placement.PodUID]time.Time{},
		}
		if last := len(v.freeIndexes) - 1; last >= 0 {
			m.index, v.freeIndexes = v.freeIndexes[last], v.freeIndexes[:last]
		}
		v.machines[name] = m
	}
	return m
}

// currentLocked brings a machine, which may be nil, up to date.
func (v *view) currentLocked(m *machine, now time.Time) *machine {
	if m == nil || !m.isDue(now) {
		return m
	}
	was := m.standing
	v.aimResidentsLocked(m)
	m.refresh(now)
	v.opened[m] = true
	switch m.standing {
	case was:
	case stale:
		v.log.Warn("a machine's object is out of date, so every pod may go there; see to its daemon", "machine", m.name)
	case unreadable:
		v.log.Warn("a machine's object cannot be read, so every pod may go there", "machine", m.name, "error", m.object.fault)
	}
	return m
}

// sweepLocked does what is due by time, and keeps that work from the scheduler's calls.
func (v *view) sweepLocked(now time.Time) {
	for name, m := range v.machines {
		if v.currentLocked(m, now); m.isEmpty() {
			delete(v.machines, name)
			v.freeIndexes = append(v.freeIndexes, m.index)
		}
	}
	// A filter can come after the news of its pod's end.
	for uid, passage := range v.passed {
		if age := now.Sub(passage.at); age > holdTime || age > bindTime && v.pods[uid] == nil {
			v.forgetUnboundLocked(uid)
		}
	}
	for uid, w := range v.waiting.byPod {
		if now.Sub(w.since) > bindTime && v.pods[uid] == nil {
			v.forgetUnboundLocked(uid)
		}
	}
	for uid, m := range v.booked {
		if m.residents[uid] == nil {
			delete(v.booked, uid)
		}
	}
	for uid, m := range v.nominated {
		if m.nominees[uid] == nil {
			delete(v.nominated, uid)
		}
	}
	for _, marks := range []map[types.UID]time.Time{v.evicted, v.spared} {
		for uid, until := range marks {
			if p := v.pods[uid]; now.After(until) && (p == nil || !p.terminating) {
				delete(marks, uid)
			}
		}
	}
}

func (v *view) setNodeLocked(name string, n *node) {
	m := v.machineLocked(name)
	before := m.bootID()
	m.node = n
	m.dirty = m.dirty || before != m.bootID()
}

func (v *view) setObjectLocked(name string, o *object) {
	m := v.machineLocked(name)
	m.object, m.dirty = o, true
}

// setPodsLocked takes up a list. Those who were bound meanwhile arrive in the order and at the time of that.
func (v *view) setPodsLocked(all []*pod, now time.Time) {
	exists := make(map[types.UID]bool, len(all))
	for _, p := range all {
		exists[p.uid] = true
	}
	for uid := range v.pods {
		if !exists[uid] {
			v.dropPodLocked(uid, now)
		}
	}
	queue := slices.DeleteFunc(slices.Clone(all), func(p *pod) bool { return !v.isQueued(p) })
	slices.SortFunc(all, func(p, q *pod) int { return cmp.Or(p.bound.Compare(q.bound), p.created.Compare(q.created)) })
	for _, p := range all {
		// A time from the API server is cut to the second.
		v.setPodLocked(p, slices.MinFunc([]time.Time{p.bound.Add(time.Second), now}, time.Time.Compare))
		if p.node == "" && p.unschedulable && p.ask != nil && p.scheduler == v.scheduler && v.waiting.byPod[p.uid] == nil {
			v.waiting.add(p, nil, now)
		}
	}
	v.rehearsal.queue, v.rehearsal.ahead = slices.Clone(queue), 0
	for _, m := range v.machines {
		v.opened[m] = true
	}
}

// setPodLocked takes up a pod that is new or has changed.
func (v *view) setPodLocked(p *pod, now time.Time) {
	before := v.pods[p.uid]
	v.pods[p.uid] = p
	if p.woken != "" && (before == nil || before.woken != p.woken) {
		close(v.news)
		v.news = make(chan struct{})
	}
	if p.node == "" {
		if p.terminating {
			v.forgetUnboundLocked(p.uid)
		} else {
			v.followNominationLocked(before, p, now)
		}
		if before == nil && v.isQueued(p) {
			v.rehearsal.queue = append(v.rehearsal.queue, p)
		}
		return
	}
	m := v.machineLocked(p.node)
	m.pods[p.uid] = p
	r := m.residents[p.uid]
	if v.booked[p.uid] == m {
		delete(v.booked, p.uid)
	}
	v.forgetUnboundLocked(p.uid)
	switch {
	case r != nil:
		m.dirty = r.update(p, now) || m.dirty
	case p.ask != nil:
		v.events++
		m.residents[p.uid], m.dirty = &resident{pod: p, ask: p.ask, arrived: v.events, since: now}, true
		v.unsure = v.unsure || p.ask.Promise != nil
	}
}

// update reports whether the news of a bound pod can change its machine's outlook.
func (r *resident) update(p *pod, now time.Time) (matters bool) {
	was := r.pod
	r.pod = p
	if !r.expires.IsZero() {
		r.expires, r.held, r.since, matters = time.Time{}, false, now, true
		if p.ask != nil {
			r.promise(p.ask.Promise)
		}
	}
	// It has been resized, or its annotations have changed.
	if p.ask != nil && p.ask.Shape != r.ask.Shape {
		r.ask, matters = p.ask, true
	}
	return matters || was.terminating != p.terminating || was.acknowledged != p.acknowledged || was.running != p.running
}

// dropPodLocked takes up that a pod has been deleted or has finished.
func (v *view) dropPodLocked(uid types.UID, now time.Time) {
	p := v.pods[uid]
	delete(v.pods, uid)
	v.forgetUnboundLocked(uid)
	if p == nil || p.node == "" {
		return
	}
	m := v.machineLocked(p.node)
	delete(m.pods, uid)
	r := m.residents[uid]
	m.dirty = m.dirty || r != nil
	for _, n := range m.nominees {
		if m.dirty = true; p.terminating && p.priority < n.pod.priority {
			n.waits, n.victimLeft = true, now
		}
	}
	if p.mirror {
		// A static pod goes on without its mirror.
		delete(m.residents, uid)
	} else if r != nil {
		v.events++
		r.left, r.leftAt = v.events, now
	}
}

func (v *view) forgetUnboundLocked(uid types.UID) {
	delete(v.passed, uid)
	v.waiting.remove(uid)
	v.unbookLocked(uid)
	v.unnominateLocked(uid)
}

func (v *view) setBudgetLocked(b *disruption.Budget, exists bool) {
	all := slices.DeleteFunc(v.budgets[b.Namespace], func(other *disruption.Budget) bool { return other.Name == b.Name })
	if exists {
		all = append(all, b)
	}
	if v.budgets[b.Namespace] = all; len(all) == 0 {
		delete(v.budgets, b.Namespace)
	}
}

// alive answers unless the extender is stuck under its lock.
func (v *view) alive() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return nil
}
