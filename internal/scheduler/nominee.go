package scheduler

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/placement"
)

// nominationTime is how long room waits for a pod once its victims have gone.
const nominationTime = 30 * time.Second

// nominee is a pod for which others were preempted. kube-scheduler keeps their totals for
// it, but a lesser pod could still take the one node on which it fits.
type nominee struct {
	pod     *pod
	expires time.Time
	// waits is set if victims were still there at the last look.
	waits bool
	// victimLeft is when the latest of them went.
	victimLeft time.Time
}

func (v *view) nominateLocked(p *pod, m *machine, now time.Time) {
	v.unnominateLocked(p.uid)
	m.nominees[p.uid], m.dirty, v.nominated[p.uid] = &nominee{pod: p, expires: now.Add(nominationTime)}, true, m
}

func (v *view) unnominateLocked(uid types.UID) {
	if m := v.nominated[uid]; m != nil {
		delete(v.nominated, uid)
		delete(m.nominees, uid)
		m.dirty = true
	}
}

// followNominationLocked takes up a nomination in an unbound pod's status. One that is
// taken back only runs out: kube-scheduler does that whenever its news is ahead of the view.
func (v *view) followNominationLocked(before, p *pod, now time.Time) {
	switch m := v.nominated[p.uid]; {
	case p.ask == nil:
	case p.nominated != "" && (before == nil || before.nominated != p.nominated):
		v.nominateLocked(p, v.machineLocked(p.nominated), now)
	case m != nil && m.nominees[p.uid] != nil:
		m.nominees[p.uid].pod = p
	}
}

// ahead returns the nominees that a pod must leave room for, in order of rank.
func (m *machine) ahead(p *pod) (pods []*pod) {
	for uid, n := range m.nominees {
		_, nominated := m.nominees[p.uid]
		// Two nominees must not wait for each other.
		if uid != p.uid && m.residents[uid] == nil && n.pod.priority >= p.priority && (!nominated || outranks(n.pod, p) < 0) {
			pods = append(pods, n.pod)
		}
	}
	slices.SortFunc(pods, outranks)
	return pods
}

// leavingFor returns the terminating pods that a pod could have preempted.
func (m *machine) leavingFor(p *pod) (pods []*pod) {
	for _, other := range m.pods {
		if other.terminating && other.priority < p.priority && !other.mirror {
			pods = append(pods, other)
		}
	}
	return pods
}

func (m *machine) crowdsNominees(p *pod) bool {
	if len(m.nominees) == 0 {
		return false
	}
	ahead := m.ahead(p)
	if len(ahead) == 0 {
		return false
	}
	leaving := m.leavingFor(ahead[0])
	return m.relievedOf(leaving).outlook.Crowds(p.ask, asksOf(ahead), grantUIDs(leaving))
}

func asksOf(pods []*pod) (asks []*forecast.Pod) {
	for _, p := range pods {
		asks = append(asks, p.ask)
	}
	return asks
}

func grantUIDs(pods []*pod) (uids []placement.PodUID) {
	for _, p := range pods {
		uids = append(uids, placement.PodUID(p.uid))
	}
	slices.Sort(uids)
	return uids
}
