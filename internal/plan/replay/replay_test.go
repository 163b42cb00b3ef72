package replay_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/topology"
)

func emptyState(t *testing.T) *placement.State {
	t.Helper()
	machine, _, err := topology.Load("cores=6,memory=8Gi")
	if err != nil {
		t.Fatal(err)
	}
	s, err := placement.NewState(machine, placement.DefaultPolicy(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// pod reads "name" or "name#uid", and asks for two CPUs: two such pods fit.
func pod(word string) placement.Request {
	name, uid, _ := strings.Cut(word, "#")
	return placement.Request{
		UID: placement.PodUID(cmp.Or(uid, "ns/"+name)), Namespace: "ns", Name: name, QoS: placement.Guaranteed,
		Containers: []placement.Container{{Name: "app", Requests: placement.Amounts{placement.CPU: 2000}}},
	}
}

func TestWhichEventsAreOnePod(t *testing.T) {
	for _, c := range []struct {
		events, answers, held string
		warnings              int
	}{
		{"+a +b +c", "yes yes no", "ns/a ns/b", 0},
		{"+a +b +c -c -x", "yes yes no", "ns/a ns/b", 0},
		{"+a +b +c -a ~c", "yes yes no", "ns/b", 0},
		{"+a +b +c -c -a +c", "yes yes no yes", "ns/b ns/c", 0},
		{"+a#1 +a#1", "yes yes", "1", 1},
		{"~a#1 ~a#1", "yes", "1", 0},
		{"+a#1 -a#1 +a#1", "yes yes", "1", 0},
		{"+a#1 +a#2 -a#1 -a#1", "yes yes", "2", 1},
		{"+a#1 -a", "yes", "", 0},
		{"+a -a#1", "yes", "", 0},
	} {
		s, warnings := emptyState(t), 0
		r := replay.New(s, joint.New(), func(string) { warnings++ })
		var answers, held []string
		for word := range strings.FieldsSeq(c.events) {
			decision, err := r.Step(replay.Event{Action: replay.Action(strings.Index("+~-", word[:1])), Request: pod(word[1:])})
			if err != nil {
				t.Fatal(err)
			}
			if decision != nil {
				answers = append(answers, map[bool]string{true: "yes", false: "no"}[decision.Refusal == nil])
			}
		}
		for _, g := range s.Grants() {
			held = append(held, string(g.Request.UID))
		}
		if strings.Join(answers, " ") != c.answers || strings.Join(held, " ") != c.held || warnings != c.warnings {
			t.Errorf("%+v: got %v, held %v, %d warnings", c, answers, held, warnings)
		}
	}
}

func TestInitContainersEndButTheDecisionShowsThem(t *testing.T) {
	s, request := emptyState(t), pod("a")
	request.Containers = append([]placement.Container{
		{Name: "init", Role: placement.Init, Requests: placement.Amounts{placement.CPU: 4000}},
	}, request.Containers...)
	decision, err := replay.Admit(s, joint.New(), request)
	if err != nil {
		t.Fatal(err)
	}
	if shown, held := decision.Grant.CPUs().Len(), s.HeldCPUs().Len(); shown != 4 || held != 2 {
		t.Errorf("the decision shows %d CPUs and %d are held; want 4 and 2", shown, held)
	}
	_, err = replay.New(s, joint.New(), nil).Step(replay.Event{Action: replay.Remove, Request: pod("a#1")})
	if err != nil || !s.HeldCPUs().IsZero() {
		t.Errorf("removing a pod that the state started with left %s, %v", s.HeldCPUs(), err)
	}
}
