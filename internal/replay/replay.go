// Package replay takes pods as they come and go, and decides on each arrival.
// It reads no file and prints nothing.
package replay

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/placement"
)

// Action is what happened to a pod.
type Action uint8

// The actions.
const (
	// Add is an arrival. It is answered even if the pod has arrived before.
	Add Action = iota
	// Update is an arrival if the pod is new, and otherwise changes nothing.
	Update
	// Remove is a pod that has been deleted or has finished.
	Remove
)

// Event is one action. Remove needs only the request's UID, namespace and name.
// A pod whose UID is not known has "namespace/name" in its place.
type Event struct {
	Action  Action
	Request placement.Request
}

// Decision is the answer to one arrival: a grant or a refusal.
type Decision struct {
	Request placement.Request
	// Grant is as it was at admission, before the init containers ended.
	Grant   *placement.Grant
	Refusal *placement.Refusal
}

// Admit decides on a pod and applies the outcome to the state. An admitted pod
// then runs its init containers to their end.
func Admit(s *placement.State, placer placement.Placer, r placement.Request) (Decision, error) {
	change, err := placer.Place(s, r)
	refusal, refused := errors.AsType[*placement.Refusal](err)
	if err != nil && !refused {
		return Decision{}, err
	}
	// Even a refusal can shift the kubelet's account of memory.
	if err := s.Apply(change); err != nil {
		return Decision{}, err
	}
	if refused {
		return Decision{Request: r, Refusal: refusal}, nil
	}
	grant := s.Grant(r.UID)
	for _, c := range grant.Request.Containers {
		if c.Role == placement.Init {
			if err := s.Apply(placer.Finish(s, r.UID, c.Name)); err != nil {
				return Decision{}, err
			}
		}
	}
	return Decision{Request: r, Grant: grant}, nil
}

// Replay is a run of events on one state. Its memory grows with the pods that
// exist, and not with those that have come and gone.
type Replay struct {
	state  *placement.State
	placer placement.Placer
	warn   func(string)
	// present gives the name of each pod that has arrived and not left, admitted
	// or not, and named the pods of each name, oldest first.
	present map[placement.PodUID]string
	named   map[string][]placement.PodUID
}

// New returns a replay that changes s, which may already hold grants. warn
// hears of events that are odd but have an answer.
func New(s *placement.State, placer placement.Placer, warn func(string)) *Replay {
	r := &Replay{s, placer, warn, map[placement.PodUID]string{}, map[string][]placement.PodUID{}}
	for _, g := range s.Grants() {
		r.remember(&g.Request)
	}
	return r
}

// Step applies one event. It returns a decision for an arrival, and otherwise nil.
func (r *Replay) Step(e Event) (*Decision, error) {
	request := e.Request
	uid, present := r.find(&request)
	if e.Action == Remove {
		if !present {
			return nil, nil
		}
		r.forget(uid)
		return nil, r.state.Apply(r.placer.Release(r.state, uid))
	}
	if present {
		request.UID = uid
		r.warnOfRepeat(e.Action, &request)
		if e.Action == Update {
			return nil, nil
		}
	} else {
		if len(r.named[request.String()]) > 0 {
			r.warn(fmt.Sprintf("%s has the name of an earlier pod that was not deleted; both count", request.String()))
		}
		r.remember(&request)
	}
	decision, err := Admit(r.state, r.placer, request)
	return &decision, err
}

func (r *Replay) warnOfRepeat(action Action, request *placement.Request) {
	switch g := r.state.Grant(request.UID); {
	case g == nil:
	case !sameNeeds(&g.Request, request):
		r.warn(fmt.Sprintf("%s comes again with other resources; resizing is not modelled, so it keeps its grant", request.String()))
	case action == Add:
		r.warn(fmt.Sprintf("%s comes again without having been deleted; it keeps its grant and counts once", request.String()))
	}
}

func sameNeeds(a, b *placement.Request) bool {
	return maps.Equal(a.PodLevel, b.PodLevel) && slices.EqualFunc(a.Containers, b.Containers,
		func(x, y placement.Container) bool { return x.Name == y.Name && maps.Equal(x.Requests, y.Requests) })
}

// find matches by UID, and by name where either side has no UID. So the late
// deletion of a pod frees nothing that its successor holds.
func (r *Replay) find(request *placement.Request) (placement.PodUID, bool) {
	if _, ok := r.present[request.UID]; ok {
		return request.UID, true
	}
	name := request.String()
	for _, uid := range r.named[name] {
		if string(request.UID) == name || string(uid) == name {
			return uid, true
		}
	}
	return "", false
}

func (r *Replay) remember(request *placement.Request) {
	name := request.String()
	r.present[request.UID] = name
	// The oldest are dropped from the index, so that a search of it stays short.
	const mostNamesakes = 16
	namesakes := append(r.named[name], request.UID)
	r.named[name] = namesakes[max(len(namesakes)-mostNamesakes, 0):]
}

func (r *Replay) forget(uid placement.PodUID) {
	name := r.present[uid]
	delete(r.present, uid)
	r.named[name] = slices.DeleteFunc(r.named[name], func(other placement.PodUID) bool { return other == uid })
	if len(r.named[name]) == 0 {
		delete(r.named, name)
	}
}
