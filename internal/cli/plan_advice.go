package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/placement"
)

// remedyEffort is a value of --remedies.
type remedyEffort string

const (
	remediesAuto remedyEffort = "auto"
	remediesAll  remedyEffort = "all"
	remediesNone remedyEffort = "none"
)

const (
	// autoWork is what a whole plan spends on advice, in the units of explain.Planner.Work.
	autoWork = 60_000
	// mostHistory is the longest run of events that is replayed to check a setting.
	mostHistory = 300

	remedyPatience = 2 * time.Second
)

// advice is what planning again has found out about one pod.
type advice struct {
	Remedies []explain.Remedy `json:"remedies,omitempty"`

	diagnosis *explain.Diagnosis
	// sought is false if the plan's work was spent, and repeated true for a replica
	// that has the advice of the one before it.
	sought, repeated bool
}

func (a *advice) lines() (lines []string) {
	for _, remedy := range a.Remedies {
		if !a.repeated {
			lines = append(lines, "to fit: "+remedy.Message)
		}
	}
	return lines
}

// adviser is a placer that also advises, as only it sees the state that a pod meets.
type adviser struct {
	placement.Placer
	planner explain.Planner
	// comparer is nil without --compare.
	comparer *explain.Comparer
	effort   remedyEffort
	console  *console

	// advice is for the last pod. standing is its refusal if that left no trace, and
	// so holds for the next replica too.
	advice   advice
	standing *placement.Refusal
	refusals int
	spent    bool
}

func (f *planFlags) newAdviser(console *console, placer placement.Placer) *adviser {
	a := &adviser{Placer: placer, planner: explain.Planner{Placer: placer, Patience: remedyPatience}, effort: f.remedies, console: console}
	if f.policy.placement == placementKubelet {
		a.planner.Audience = explain.Kubelet
	}
	return a
}

func (a *adviser) keepHistory(start *placement.State) {
	a.planner.History = &explain.History{Start: start.Clone()}
}

// expect hears of each event before it is replayed.
func (a *adviser) expect(event *workload.Event) {
	if history := a.planner.History; history != nil && len(history.Events) < mostHistory {
		history.Events = append(history.Events, event.Event)
	} else {
		a.planner.History = nil
	}
	if event.Replica == 0 || event.Action == replay.Remove {
		a.standing = nil
	}
}

func (a *adviser) Place(s *placement.State, r placement.Request) (placement.Change, error) {
	if a.standing != nil && s.Grant(r.UID) == nil {
		a.advice.repeated = true
		return placement.Change{}, a.standing
	}
	change, err := a.Placer.Place(s, r)
	refusal := refusalIn(err)
	if a.advice, a.standing = a.advise(s, r, refusal), nil; change.IsZero() {
		a.standing = refusal
	}
	return change, err
}

// advise takes a nil refusal for a pod that is admitted.
func (a *adviser) advise(s *placement.State, r placement.Request, refusal *placement.Refusal) advice {
	if refusal == nil && a.comparer == nil || a.effort == remediesNone || !a.hasWork() {
		return advice{}
	}
	found := advice{sought: true}
	if a.comparer != nil {
		found.diagnosis = a.comparer.Diagnose(s, r)
	}
	if refusal != nil {
		a.refusals++
		found.Remedies = a.planner.Remedies(s, r, refusal)
	}
	return found
}

func (a *adviser) hasWork() bool {
	work := a.planner.Work
	if a.comparer != nil {
		work += a.comparer.Work
	}
	if !a.spent && a.effort == remediesAuto && work >= autoWork {
		a.spent = true
		a.console.warnAlways(fmt.Sprintf("to save time, planning again stops after %d refusals; --remedies all goes on", a.refusals))
	}
	return !a.spent
}

// refusalIn returns nil for any other error.
func refusalIn(err error) *placement.Refusal {
	refusal, _ := errors.AsType[*placement.Refusal](err)
	return refusal
}
