package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/dra/allocate"
)

const (
	// holdTime outlasts the ten minutes for which kube-scheduler waits for a volume. It never says that it has given up.
	holdTime = 11 * time.Minute
	// bindTime outlasts a binding that is under way in the API server.
	bindTime = 2 * time.Minute
)

// bookLocked checks a pod on a machine once more, and counts it there for a time or until the
// watch shows it bound. The promise is nil where the pod gets nothing, or is not judged.
func (v *view) bookLocked(p *pod, name string, now time.Time, hold bool) (decide.Promise, error) {
	if seen := v.pods[p.uid]; seen != nil && seen.node != "" {
		return nil, fmt.Errorf("the pod is bound to %s already", seen.node)
	}
	before := v.booked[p.uid]
	v.unbookLocked(p.uid)
	if p.ask == nil {
		return nil, nil
	}
	m := v.currentLocked(v.machineLocked(name), now)
	r := &resident{pod: p, ask: v.aimLocked(m, p, p.ask), since: now, expires: now.Add(bindTime), held: hold}
	if hold {
		r.expires = now.Add(holdTime)
	}
	if m.outlook != nil {
		verdict, grant := m.outlook.Judge(r.ask)
		if verdict.Reason == "" && m.crowdsNominees(p) {
			verdict.Reason = promised
		}
		if verdict.Reason != "" {
			// Its volumes may be tied here by now.
			if before == m {
				v.nominateLocked(p, m, now)
			}
			return nil, fmt.Errorf("berth: %s: %s has changed since it was chosen", verdict.Reason, name)
		}
		if grant != nil {
			r.promise(grant.Containers)
		}
	}
	v.events++
	r.arrived = v.events
	m.residents[p.uid], m.dirty, v.booked[p.uid] = r, true, m
	return r.ask.Promise, nil
}

func (v *view) unbookLocked(uid types.UID) {
	if m := v.booked[uid]; m != nil {
		delete(v.booked, uid)
		delete(m.residents, uid)
		m.dirty = true
	}
}

// bindsLateLocked reports whether volumes or devices are tied to a pod's machine before its
// bind. A refusal then would strand it.
func (v *view) bindsLateLocked(p *pod) bool {
	return len(p.claims) > 0 || slices.ContainsFunc(p.volumes, func(claim string) bool {
		return !v.volumes[types.NamespacedName{Namespace: p.namespace, Name: claim}].bound
	})
}

// recallHoldsLocked holds room again for the pods whose volumes or claims another extender's choice has tied to a machine.
func (v *view) recallHoldsLocked(now time.Time) {
	for uid, p := range v.pods {
		if p.node != "" || p.terminating || !v.bindsLateLocked(p) {
			continue
		}
		for _, claim := range p.volumes {
			if node := v.volumes[types.NamespacedName{Namespace: p.namespace, Name: claim}].selected; node != "" && v.booked[uid] == nil {
				_, _ = v.bookLocked(p, node, now, true) // If it does not fit, it waits as any other.
			}
		}
		for _, claim := range v.unreservedLocked(p) {
			if node := allocate.TiedTo(claim.Status.Allocation); node != "" && allocatedFor(claim) == uid && v.booked[uid] == nil {
				_, _ = v.bookLocked(p, node, now, true) // If it does not fit, its next filter withdraws the allocation.
			}
		}
	}
}

// holdLocked books one of the machines that have passed, and returns it.
func (v *view) holdLocked(whole *corev1.Pod, p *pod, names []string, now time.Time) string {
	best := v.rankLocked(whole, p, names)[0]
	_, _ = v.bookLocked(p, best, now, true) // It has just passed, and its bind checks again.
	return best
}

// rankLocked puts the best machine first. kube-scheduler's scores come too late for a hold, so it follows
// the chief ones: the pod's preferred node affinity, spreading a controller's pods, and the most free CPU.
func (v *view) rankLocked(whole *corev1.Pod, p *pod, names []string) []string {
	preferred := &nodeaffinity.PreferredSchedulingTerms{}
	if affinity := whole.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if terms, err := nodeaffinity.NewPreferredSchedulingTerms(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution); err == nil {
			preferred = terms
		}
	}
	type score struct {
		name     string
		affinity int64
		siblings int
		free     float64
	}
	scores := make([]score, len(names))
	for i, name := range names {
		s, m := &scores[i], v.machineLocked(name)
		if s.name = name; m.node == nil {
			continue
		}
		s.affinity = preferred.Score(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: m.node.labels}})
		var requested int64
		for other := range m.occupants {
			requested += amountOf(other.totals, corev1.ResourceCPU)
			if p.controller != "" && other.controller == p.controller {
				s.siblings++
			}
		}
		s.free = 1 - float64(requested)/float64(max(amountOf(m.node.allocatable, corev1.ResourceCPU), 1))
	}
	slices.SortFunc(scores, func(a, b score) int {
		return cmp.Or(cmp.Compare(b.affinity, a.affinity), cmp.Compare(a.siblings, b.siblings), cmp.Compare(b.free, a.free), cmp.Compare(a.name, b.name))
	})
	ranked := make([]string, len(scores))
	for i := range scores {
		ranked[i] = scores[i].name
	}
	return ranked
}

// occupants yields the pods that are bound to the machine, or booked there.
func (m *machine) occupants(yield func(*pod) bool) {
	for _, p := range m.pods {
		if !yield(p) {
			return
		}
	}
	for _, r := range m.residents {
		if !r.expires.IsZero() && !yield(r.pod) {
			return
		}
	}
}
