package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/placement"
)

// admissionTime is how long a kubelet is given to admit a pod, where no daemon will say that it has.
const admissionTime = 5 * time.Second

// machine is all that is known of one Kubernetes node.
type machine struct {
	name string
	// index is small, and no other machine has it.
	index  int
	node   *node
	object *object
	// pods are bound here. residents has those that may hold something, from their booking on.
	pods      map[types.UID]*pod
	residents map[types.UID]*resident
	// nominees are to get the room that victims leave.
	nominees map[types.UID]*nominee
	// ghosts says since when the object has listed pods that are not there.
	ghosts map[placement.PodUID]time.Time
	// departed says when pods left that are residents no more. A late object may still list them.
	departed map[placement.PodUID]time.Time

	standing standing
	// outlook is nil unless the machine is judged.
	outlook *outlook
	// dirty says that those two are out of date, as they also are from due on, unless that is zero.
	dirty bool
	due   time.Time
}

// resident is a pod's stay on a machine.
type resident struct {
	pod *pod
	// ask has the promise.
	ask *forecast.Pod
	// arrived and left order it among the view's other events. left is 0 while it stays.
	arrived, left uint64
	since, leftAt time.Time
	// held is set for a booking that was made before the bind.
	held bool
	// expires is set for a booking that the watch has yet to show as bound.
	expires time.Time
	// listed is set once an object has had it.
	listed bool
	// unlisted says since when it has run without being listed, and refused since when it has not fitted.
	unlisted, refused time.Time
}

func (r *resident) uid() placement.PodUID { return r.ask.Request.UID }

func (r *resident) promise(promise decide.Promise) {
	ask := *r.ask
	ask.Promise = promise
	r.ask = &ask
}

func (m *machine) isEmpty() bool {
	return m.node == nil && m.object == nil && len(m.pods)+len(m.residents)+len(m.nominees) == 0
}

func (m *machine) isDue(now time.Time) bool { return m.dirty || !m.due.IsZero() && !now.Before(m.due) }

// lookAgain has the machine refreshed at a time, or earlier.
func (m *machine) lookAgain(at time.Time) {
	if m.due.IsZero() || at.Before(m.due) {
		m.due = at
	}
}

// refresh works out the outlook anew.
func (m *machine) refresh(now time.Time) {
	m.dirty, m.due = false, time.Time{}
	m.expire(now)
	before := m.outlook
	m.outlook = nil
	if m.standing = m.object.standing(); m.standing != judged {
		m.dismissLeavers()
		return
	}
	residents := slices.SortedFunc(maps.Values(m.residents), func(a, b *resident) int { return cmp.Compare(a.arrived, b.arrived) })
	model, disagreement := m.object.model, m.disagreement(residents, now)
	facts := m.gather(residents, now)
	switch {
	case m.object.status.Stale(m.bootID(), disagreement):
		m.standing = stale
		m.dismissLeavers()
		return
	case before.follows(&facts):
		m.outlook = before
	case model.idle.follows(&facts):
		m.outlook = model.idle
	default:
		m.outlook = newOutlook(model.predictor, facts)
	}
	for _, r := range residents {
		if m.outlook.Refuses(r.ask) {
			r.refused = cmp.Or(r.refused, now)
		} else if m.outlook.Expected().Grant(r.uid()) != nil {
			r.refused = time.Time{}
		}
	}
}

func (m *machine) dismissLeavers() {
	for _, r := range m.residents {
		if r.left != 0 {
			m.dismiss(r)
		}
	}
}

func (m *machine) dismiss(r *resident) {
	delete(m.residents, r.pod.uid)
	m.departed[r.uid()] = r.leftAt
	m.lookAgain(r.leftAt.Add(machinestate.Patience))
}

func (m *machine) bootID() string {
	if m.node == nil {
		return ""
	}
	return m.node.bootID
}

func (m *machine) expire(now time.Time) {
	for uid, r := range m.residents {
		if r.expires.IsZero() {
			continue
		}
		if now.Before(r.expires) {
			m.lookAgain(r.expires)
		} else {
			delete(m.residents, uid)
		}
	}
	for uid, left := range m.departed {
		if forgotten := left.Add(machinestate.Patience); now.Before(forgotten) {
			m.lookAgain(forgotten)
		} else {
			delete(m.departed, uid)
		}
	}
	for uid, n := range m.nominees {
		// The time runs from when the victims have gone.
		waited := n.waits
		if n.waits = n.pod.nominated == m.name || len(m.leavingFor(n.pod)) > 0; n.waits || waited {
			n.expires = now.Add(nominationTime)
		}
		if now.Before(n.expires) {
			m.lookAgain(n.expires)
		} else {
			delete(m.nominees, uid)
		}
	}
}

// gather sorts the residents into what is certain and what is on its way, and forgets
// those that have left and no longer matter.
func (m *machine) gather(residents []*resident, now time.Time) forecast.Facts {
	o := m.object
	facts := forecast.Facts{Held: o.held, AsPromised: !o.hasDaemon()}
	own := func() *placement.State {
		if facts.Held == o.held {
			facts.Held = o.held.Clone()
		}
		return facts.Held
	}
	holders, coming := m.holders(residents, now)
	for uid := range m.departed {
		if forecast.Lists(o.held, uid) {
			forecast.Leave(o.model.predictor, own(), uid)
		}
	}
	facts.Terminating = slices.DeleteFunc(m.strangers(residents), func(uid placement.PodUID) bool { return !forecast.Lists(facts.Held, uid) })
	var earliest uint64
	if i := slices.IndexFunc(coming, func(r *resident) bool { return r.left == 0 && !r.held }); i >= 0 {
		earliest = coming[i].arrived
	}
	events := map[uint64]forecast.Event{}
	var settled []*resident
	for _, r := range holders {
		listed := forecast.Lists(o.held, r.uid())
		// It matters when a pod left only if another was on its way then, and not for ever.
		if r.left != 0 && (earliest == 0 || r.left < earliest || now.Sub(r.leftAt) >= machinestate.Patience) {
			if listed {
				forecast.Leave(o.model.predictor, own(), r.uid())
			} else {
				m.dismiss(r)
			}
			continue
		}
		switch {
		case r.held:
			facts.Later = append(facts.Later, r.ask)
		case slices.Contains(coming, r):
			events[r.arrived] = forecast.Event{Sent: r.ask}
		case !listed:
			settled = append(settled, r)
		}
		switch {
		case r.left != 0:
			events[r.left] = forecast.Event{Left: r.uid()}
			m.lookAgain(r.leftAt.Add(machinestate.Patience))
		case r.pod.mirror:
		case r.pod.terminating:
			facts.Terminating = append(facts.Terminating, r.uid())
		case r.pod.finite && r.pod.running:
			facts.Finishing = append(facts.Finishing, r.uid())
		}
	}
	if len(settled) > 0 {
		settle(o.model.predictor, own(), settled, now)
	}
	for _, at := range slices.Sorted(maps.Keys(events)) {
		facts.Since = append(facts.Since, events[at])
	}
	return facts
}

// strangers returns the pods that the object lists and the watch does not have. They have most likely gone.
func (m *machine) strangers(residents []*resident) []placement.PodUID {
	uids := slices.Sorted(maps.Keys(m.ghosts))
	for _, g := range m.object.status.Others {
		if uid, given := strings.CutSuffix(string(g.Request.UID), decide.DevicesSuffix); given {
			uids = append(uids, placement.PodUID(uid))
		}
	}
	return slices.DeleteFunc(uids, func(uid placement.PodUID) bool {
		// A static pod's UID is not its mirror's.
		return m.pods[types.UID(uid)] != nil || slices.ContainsFunc(residents, func(r *resident) bool { return r.uid() == uid })
	})
}

// holders returns the residents that hold something here or will, and those of them that are on their way.
func (m *machine) holders(residents []*resident, now time.Time) (holders, coming []*resident) {
	o := m.object
	for _, r := range residents {
		listed := o.held.Grant(r.uid()) != nil
		r.listed = r.listed || listed
		freed := r.listed && (r.left != 0 || r.pod.terminating)
		switch {
		// Its devices are listed for a while after its grant.
		case listed, freed && forecast.Lists(o.held, r.uid()):
			holders = append(holders, r)
		case freed || !o.model.rules.Holds(o.held, &r.ask.Request):
			if r.left != 0 {
				m.dismiss(r)
			}
		case o.hasDaemon() || !r.expires.IsZero():
			holders, coming = append(holders, r), append(coming, r)
		case r.pod.acknowledged || !now.Before(r.since.Add(admissionTime)):
			// So are those that were bound before it.
			holders, coming = append(holders, r), slices.DeleteFunc(coming, func(earlier *resident) bool { return earlier.expires.IsZero() })
		default:
			holders, coming = append(holders, r), append(coming, r)
			m.lookAgain(r.since.Add(admissionTime))
		}
	}
	return holders, coming
}

// settle books the pods that a machine without a daemon has had time to admit.
func settle(p *decide.Predictor, s *placement.State, residents []*resident, now time.Time) {
	unplaced := slices.DeleteFunc(slices.Clone(residents), func(r *resident) bool {
		defer forecast.Start(p, s, r.uid())
		return p.Recall(s, r.ask.Order)
	})
	forecast.Recount(p, s)
	for _, r := range unplaced {
		if !forecast.Admit(p, s, r.ask) {
			r.refused = cmp.Or(r.refused, now)
		} else if g := s.Grant(r.uid()); g != nil {
			r.promise(g.Containers)
			forecast.Start(p, s, r.uid())
		}
	}
}

// disagreement returns for how long the object has differed from the pods.
func (m *machine) disagreement(residents []*resident, now time.Time) (longest time.Duration) {
	o := m.object
	if !o.hasDaemon() {
		return 0
	}
	count := func(since time.Time) time.Time {
		since = cmp.Or(since, now)
		if longest = max(longest, now.Sub(since)); now.Sub(since) < machinestate.Patience {
			m.lookAgain(since.Add(machinestate.Patience))
		}
		return since
	}
	present := map[placement.PodUID]bool{}
	for _, r := range residents {
		present[r.uid()] = present[r.uid()] || r.left == 0
		runs := r.left == 0 && r.pod.running && !r.pod.terminating
		if runs && o.held.Grant(r.uid()) == nil && o.model.rules.Holds(o.held, &r.ask.Request) {
			r.unlisted = count(r.unlisted)
		} else {
			r.unlisted = time.Time{}
		}
	}
	ghosts := map[placement.PodUID]time.Time{}
	for _, g := range o.status.Pods {
		if uid := g.Request.UID; !present[uid] && m.pods[types.UID(uid)] == nil && decide.HoldsAny(g) {
			ghosts[uid] = count(m.ghosts[uid])
		}
	}
	m.ghosts = ghosts
	return longest
}
