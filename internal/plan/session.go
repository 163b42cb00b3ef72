package plan

import (
	"cmp"
	"io"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/placement"
)

// Session is a run of events on one machine under one placement.
type Session struct {
	state   *placement.State
	decider *decide.Decider
	adviser *adviser
	replay  *replay.Replay

	admitted, refused int
	// capacity is counted after the last event, if it is asked for.
	capacity *explain.Capacity
}

// NewSession returns a session that changes state, prints nothing and seeks no remedies.
func NewSession(state *placement.State, decider *decide.Decider) *Session {
	return newSession(state, decider, NoRemedies, &Console{stderr: io.Discard, warned: map[string]bool{}})
}

func newSession(state *placement.State, decider *decide.Decider, effort Effort, console *Console) *Session {
	a := newAdviser(decider, effort, console)
	a.planner.History = &explain.History{Start: state.Clone()}
	return &Session{state: state, decider: decider, adviser: a, replay: replay.New(state, a, console.Warn)}
}

// Step applies one event. It returns a decision for an arrival, and otherwise nil.
func (s *Session) Step(event replay.Event) (*replay.Decision, error) {
	return s.step(&workload.Event{Event: event})
}

func (s *Session) step(event *workload.Event) (*replay.Decision, error) {
	s.adviser.expect(event)
	decision, err := s.replay.Step(event.Event)
	if decision != nil && decision.Refusal == nil {
		s.admitted++
	} else if decision != nil {
		s.refused++
	}
	return decision, err
}

// SharedPool returns the CPUs on which a container without its own would run now.
func (s *Session) SharedPool() idset.Set { return replay.SharedPool(s.state, s.decider.Placement()) }

func (s *Session) poolText() string { return cmp.Or(s.SharedPool().String(), "empty") }
