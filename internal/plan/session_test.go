package plan

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/fleet"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// isolatedMachine is idle, and has CPUs 0-7, of which 0 is reserved and 4-7 are isolated.
func isolatedMachine(t *testing.T) *placement.State {
	machine, _, err := topology.Load("cores=8,memory=16Gi")
	if err != nil {
		t.Fatal(err)
	}
	machine.Isolated = idset.Of(4, 5, 6, 7)
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs = idset.Of(0)
	s, err := placement.NewState(machine, policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSessionFollowsThePoolAndKeepsToLimits(t *testing.T) {
	s := NewSession(isolatedMachine(t), decide.New(decide.Joint, decide.Limits{}))
	plain := placement.Request{UID: "a", Name: "a", QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 2000, placement.Memory: 1 << 30}},
	}}
	annotated := plain
	annotated.UID = "b"
	annotated.Intent.Isolated = true
	for i, step := range []struct {
		event  replay.Event
		reason placement.Reason
		pool   string
	}{
		{replay.Event{Request: annotated}, decide.AnnotationNotAllowed, "0-3"},
		{replay.Event{Request: plain}, "", "0,3"},
		{replay.Event{Action: replay.Remove, Request: plain}, "", "0-3"},
	} {
		decision, err := s.Step(step.event)
		if err != nil || (decision == nil) != (step.event.Action == replay.Remove) {
			t.Fatalf("step %d: %+v, %v", i, decision, err)
		}
		if decision != nil && decide.Reason(decision.Refusal) != step.reason || s.SharedPool().String() != step.pool {
			t.Errorf("step %d: %+v and pool %s, want %q and %s", i, decision, s.SharedPool(), step.reason, step.pool)
		}
	}
}

func TestKubeletsPoolCanBeEmpty(t *testing.T) {
	idle := isolatedMachine(t)
	policy := *idle.Policy()
	policy.CPUOptions.StrictReservation = true
	strict, err := idle.With(idle.Machine(), policy, nil)
	if err != nil {
		t.Fatal(err)
	}
	s := NewSession(strict, decide.New(decide.Kubelet, nil))
	_, err = s.Step(replay.Event{Request: placement.Request{UID: "a", QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 7000, placement.Memory: 1 << 30}},
	}}})
	if err != nil || s.poolText() != "empty" {
		t.Errorf("the pool is %s, %v", s.poolText(), err)
	}
}

func TestEveryReportPrintsTheEnforcedPool(t *testing.T) {
	const pod = `{"kind":"Pod","metadata":{"name":"p"},"spec":{"containers":[{"name":"c"}]}}`
	joint, kubelet := decide.New(decide.Joint, nil), decide.New(decide.Kubelet, nil)
	for _, test := range []struct {
		decider, rival *decide.Decider
		format         Format
		fleet          bool
		want           string
	}{
		{joint, nil, Text, false, `Shared pool: 0-3\n`},
		{kubelet, nil, Text, false, `Shared pool: 0-7\n`},
		{joint, nil, JSON, false, `"sharedCPUs": "0-3"`},
		{kubelet, nil, JSON, false, `"sharedCPUs": "0-7"`},
		{kubelet, joint, Text, false, `kubelet: .* shared pool 0-7\njoint: .* shared pool 0-3\n`},
		{kubelet, joint, JSON, false, `"kubelet": \{[^}]*"0-7"\s*\},\s*"joint": \{[^}]*"0-3"`},
		{joint, nil, JSON, true, `"sharedCPUs": "0-3"`},
		{kubelet, nil, JSON, true, `"sharedCPUs": "0-7"`},
	} {
		var out strings.Builder
		console := NewConsole(&out, io.Discard)
		input := workload.Options{Paths: []string{"-"}, Stdin: strings.NewReader(pod), Warn: console.Warn, Summary: console.Warn}
		options := Options{Input: input, Console: console, Format: test.format, Rival: test.rival}
		var err error
		if test.fleet {
			_, err = RunFleet([]*fleet.Kind{{Name: "m", Count: 1, Idle: isolatedMachine(t), Decider: test.decider}}, options)
		} else {
			_, err = Run(Idle{isolatedMachine(t)}, test.decider, options)
		}
		if err != nil || !regexp.MustCompile(test.want).MatchString(out.String()) {
			t.Errorf("want %s, got %v\n%s", test.want, err, &out)
		}
	}
}
