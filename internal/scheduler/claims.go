package scheduler

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// orphanTime is for how long a claim keeps berth's allocation once the pod for which that was made is not coming.
const orphanTime = 10 * time.Second

// claims is the view's part for dynamic resource allocation. The view's lock guards it.
type claims struct {
	// allocates is set if berth allocates claims, where otherwise kube-scheduler does. It never changes.
	allocates bool
	// unserved has the resources that cannot be followed. With any, claims are passed over.
	unserved map[string]bool
	catalog  *allocate.Catalog
	// books has the claims' allocations, and those that are expected.
	books    *allocate.Books
	expected map[types.NamespacedName]expectation
	// unreserved has the claims with berth's allocation, and no pod yet.
	unreserved map[types.NamespacedName]*unreserved
	searches   map[searchKey]*longSearch
	// changed is closed and replaced when a claim changes.
	changed chan struct{}
}

// unreserved says since when a claim has been so, and until when its pod was on its way.
type unreserved struct{ since, awaited time.Time }

// expectation is an allocation that the watch has yet to show: berth's own, or its guess at kube-scheduler's.
type expectation struct {
	pod     types.UID
	expires time.Time
	// written is set once the API server has it.
	written bool
}

func newClaims() claims {
	return claims{
		unserved: map[string]bool{}, catalog: allocate.NewCatalog(), books: allocate.NewBooks(),
		expected: map[types.NamespacedName]expectation{}, unreserved: map[types.NamespacedName]*unreserved{},
		searches: map[searchKey]*longSearch{}, changed: make(chan struct{}),
	}
}

func nameOf(claim *resourceapi.ResourceClaim) types.NamespacedName {
	return types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}
}

func trimClaim(whole *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: whole.Namespace, Name: whole.Name, UID: whole.UID, ResourceVersion: whole.ResourceVersion, Finalizers: whole.Finalizers},
		Spec:       whole.Spec, Status: resourceapi.ResourceClaimStatus{Allocation: whole.Status.Allocation, ReservedFor: whole.Status.ReservedFor},
	}
	if pod := whole.Annotations[allocate.AllocatedKey]; pod != "" {
		claim.Annotations = map[string]string{allocate.AllocatedKey: pod}
	}
	return claim
}

// allocatedFor returns the pod for which berth has allocated a claim, or "".
func allocatedFor(claim *resourceapi.ResourceClaim) types.UID {
	if claim.Status.Allocation == nil {
		return ""
	}
	return types.UID(claim.Annotations[allocate.AllocatedKey])
}

func isUnreserved(claim *resourceapi.ResourceClaim) bool {
	return claim != nil && allocatedFor(claim) != "" && len(claim.Status.ReservedFor) == 0
}

// isComingLocked reports whether a pod whose claims berth has allocated is on its way to them. If
// kube-scheduler's own filters refuse it at its next try, only its condition tells of that.
func (v *view) isComingLocked(uid types.UID) bool {
	p, passage := v.pods[uid], v.passed[uid]
	if p == nil {
		return v.booked[uid] != nil
	}
	return !p.terminating && (!p.unschedulable || passage != nil && (!passage.sentBack || time.Since(passage.at) < orphanTime))
}

// setClaimLocked takes nil for one that has gone.
func (v *view) setClaimLocked(name types.NamespacedName, claim *resourceapi.ResourceClaim, now time.Time) {
	c := &v.claims
	c.catalog.SetClaim(name, claim)
	if _, expected := c.expected[name]; !expected || claim == nil || claim.Status.Allocation != nil {
		v.settleClaimLocked(name)
	}
	if !isUnreserved(claim) {
		delete(c.unreserved, name)
	} else if c.unreserved[name] == nil {
		c.unreserved[name] = &unreserved{now, now}
	}
	close(c.changed)
	c.changed = make(chan struct{})
}

// settleClaimLocked has the books say what the watch does.
func (v *view) settleClaimLocked(name types.NamespacedName) {
	c := &v.claims
	var allocation *resourceapi.AllocationResult
	if claim := c.catalog.Claim(name); claim != nil {
		allocation = claim.Status.Allocation
	}
	before := c.books.Allocation(name)
	delete(c.expected, name)
	c.books.Set(name, allocation)
	switch {
	case allocation == nil && before != nil:
		v.reopenLocked(allocate.TiedTo(before))
	case allocation != nil && before == nil && allocate.TiedTo(allocation) != "":
		// Its pod may be there already.
		v.reopenLocked(allocate.TiedTo(allocation))
	}
}

// reopenLocked has a machine, or for "" every one, looked at again.
func (v *view) reopenLocked(name string) {
	if m := v.machines[name]; m != nil {
		m.dirty = true
	} else if name == "" {
		for _, m := range v.machines {
			m.dirty = true
		}
	}
}

// hasClaimsLocked reports whether a pod has claims that count.
func (v *view) hasClaimsLocked(p *pod) bool {
	return len(p.claims) > 0 && p.ask != nil && len(v.claims.unserved) == 0
}

// claimsOfLocked has nil for one that the watch has yet to show.
func (v *view) claimsOfLocked(p *pod) (all []*resourceapi.ResourceClaim) {
	for _, claim := range p.claims {
		all = append(all, v.claims.catalog.Claim(p.claimName(claim.Name)))
	}
	return all
}

func (p *pod) claimName(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: p.namespace, Name: name}
}

// unexpectLocked frees the devices that were guessed for a pod, or that could not be written to its claims.
func (v *view) unexpectLocked(p *pod) {
	for _, claim := range p.claims {
		if e, ok := v.claims.expected[p.claimName(claim.Name)]; ok && !e.written && (e.pod == p.uid || v.claims.allocates) {
			v.settleClaimLocked(p.claimName(claim.Name))
		}
	}
}

// sweepClaimsLocked ends the expectations that have lapsed, and returns the claims whose pods will not come.
func (v *view) sweepClaimsLocked(now time.Time) (orphans []*resourceapi.ResourceClaim) {
	c := &v.claims
	for name, e := range c.expected {
		if now.After(e.expires) || !c.allocates && v.booked[e.pod] == nil {
			v.settleClaimLocked(name)
		}
	}
	for name, u := range c.unreserved {
		claim := c.catalog.Claim(name)
		// A replica that stands by has no holds, and goes by the time alone.
		uid := allocatedFor(claim)
		if v.isComingLocked(uid) && (v.booked[uid] != nil || now.Sub(u.since) < holdTime) {
			u.awaited = now
		} else if c.allocates && now.Sub(u.awaited) > orphanTime && len(orphans) < mostWakeups {
			v.unbookLocked(uid)
			orphans, u.awaited = append(orphans, claim), now
		}
	}
	return orphans
}

func (v *view) siteLocked(m *machine) *allocate.Site {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name}}
	if m.node != nil {
		node.Labels = m.node.labels
	}
	var hardware *topology.Machine
	if m.object.standing() == judged {
		hardware = m.object.held.Machine()
	}
	return v.claims.catalog.Site(node, hardware)
}

func (v *view) claimingLocked(p *pod) placement.Request {
	r := p.ask.Request
	v.claims.catalog.AttachClaims(p.claims, &r)
	return r
}

// aimLocked returns a pod's ask, with the nodes of its devices on a machine if it has them all.
func (v *view) aimLocked(m *machine, p *pod, ask *forecast.Pod) *forecast.Pod {
	if !v.hasClaimsLocked(p) || !v.isAllocatedLocked(p) {
		return ask
	}
	choice, _ := v.siteLocked(m).FirstFit(nil, v.claimingLocked(p), v.claims.books) // Without them, it lies anywhere.
	if choice == nil || choice.Claimed == nil {
		return ask
	}
	aimed := *ask
	aimed.Claimed = choice.Claimed
	return &aimed
}

// locatesLocked reports whether all is known that a machine could know of where a pod's allocated claims lie.
func (v *view) locatesLocked(m *machine, p *pod) bool {
	choice, _ := v.siteLocked(m).FirstFit(nil, v.claimingLocked(p), v.claims.books) // A refusal leaves them unknown.
	return choice != nil && !choice.Unlocated
}

func (v *view) isAllocatedLocked(p *pod) bool {
	for _, claim := range p.claims {
		if v.claims.books.Allocation(p.claimName(claim.Name)) == nil {
			return false
		}
	}
	return true
}

// aimResidentsLocked is for the pods that have come to a machine some other way, or before their claims were known.
func (v *view) aimResidentsLocked(m *machine) {
	for _, r := range m.residents {
		if r.ask.Claimed == nil && !r.listed && r.left == 0 {
			r.ask = v.aimLocked(m, r.pod, r.ask)
		}
	}
}

// mayGetClaimLocked reports whether kube-scheduler may make a claim for a pod's extended resources.
func (v *view) mayGetClaimLocked(p *pod) bool {
	return p.ask != nil && slices.ContainsFunc(p.totals, func(t total) bool { return v.claims.catalog.ClassFor(string(t.resource)) != "" })
}
