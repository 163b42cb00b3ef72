package scheduler

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/berth/berth/internal/k8s/dra/allocate"
	"github.com/berth/berth/placement"
)

// Under the view's lock a search for devices is brief. One that needs more steps is finished without
// the lock, and its answer stands for as long as nothing that it has read has changed.

type searchKey struct {
	machine *machine
	shape   string
}

type longSearch struct {
	// These are immutable.
	key     searchKey
	site    *allocate.Site
	state   *placement.State
	books   *allocate.Books
	request placement.Request

	// The view's lock guards the rest. Until it is finished, the offer is the brief search's.
	offer offer
	// wanted is set if a pod waits for the answer.
	wanted bool
	used   time.Time
}

// shapeLocked is the same for pods that get the same refusals, claims and all.
func (v *view) shapeLocked(p *pod) string {
	claims, _ := json.Marshal(v.claimingLocked(p).Claims) // They have been read from JSON.
	return p.namespace + "/" + p.ask.Shape.Value() + string(claims)
}

// searchLocked chooses a pod's devices together with its CPUs.
func (v *view) searchLocked(m *machine, p *pod) offer {
	site, state, r := v.siteLocked(m), m.outlook.Expected(), v.claimingLocked(p)
	key := searchKey{m, v.shapeLocked(p)}
	s := v.claims.searches[key]
	if s == nil || s.site != site || s.state != state || s.offer.choice != nil && s.request.UID != r.UID || !s.books.Same(v.claims.books.Excerpt(site, &r)) {
		choice, refusal, final := site.ChooseBriefly(state, r, v.claims.books)
		if final {
			return offer{choice: choice, refusal: refusal}
		}
		s = &longSearch{key: key, site: site, state: state, books: v.claims.books.Excerpt(site, &r), request: r}
		s.offer, v.claims.searches[key] = offer{choice: choice, refusal: refusal, search: s}, s
	}
	s.used = time.Now()
	return s.offer
}

// finish takes the lock only to keep the answer.
func (v *view) finish(s *longSearch) {
	choice, refusal := s.site.Choose(s.state, s.request, s.books)
	v.mu.Lock()
	defer v.mu.Unlock()
	s.offer, s.wanted = offer{choice: choice, refusal: refusal}, false
	if m := s.key.machine; refusal == nil && v.machines[m.name] == m {
		v.opened[m] = true
	}
}

// searchForWaiters finishes one search for which a pod waits, and forgets those that nobody has asked about for long.
func (v *view) searchForWaiters() {
	var next *longSearch
	v.mu.Lock()
	maps.DeleteFunc(v.claims.searches, func(_ searchKey, s *longSearch) bool { return time.Since(s.used) > holdTime })
	for _, s := range v.claims.searches {
		if s.wanted && len(v.waiting.byPod) > 0 && (next == nil || s.used.Before(next.used)) {
			next = s
		}
	}
	v.mu.Unlock()
	if next != nil {
		v.finish(next)
	}
}
