package forecast_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rulesOf(s *scenario.Scenario) decide.Rules {
	if s.Kubelet {
		return decide.Rules{Placement: decide.Kubelet}
	}
	return decide.Rules{Placement: decide.Joint}
}

// The machine here does not ask the forecast: it takes the pods and their ends in a random order.
func TestWhatIsSentIsAdmittedInAnyOrder(t *testing.T) {
	var crowded, unsettled int
	for seed := range uint64(600) {
		s := scenario.New(t, seed)
		rules := rulesOf(s)
		predictor, machine := rules.Predictor(), decide.New(rules.Placement, nil)
		facts := forecast.Facts{Held: s.Idle.Clone()}
		for range s.IntN(5) {
			if pod := forecast.NewPod(s.Pod(), nil); forecast.Admit(predictor, facts.Held, pod) && s.IntN(2) == 0 {
				facts.Terminating = append(facts.Terminating, pod.Request.UID)
			}
		}
		for range 8 {
			pod := forecast.NewPod(s.Pod(), nil)
			verdict, grant := forecast.New(predictor, facts).Judge(pod)
			if verdict.Reason == forecast.Unsettled {
				unsettled++
			} else if verdict.Reason == "" && grant != nil {
				pod.Promise = grant.Containers
				facts.Since = append(facts.Since, forecast.Event{Sent: pod})
			}
		}
		if len(facts.Since) > 2 {
			crowded++
		}
		for range 20 {
			if err := play(s, machine, facts); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
	}
	if crowded < 200 || unsettled < 50 {
		t.Errorf("only %d machines had three pods on their way, and %d pods had to wait", crowded, unsettled)
	}
}

func play(s *scenario.Scenario, machine *decide.Decider, facts forecast.Facts) error {
	state, events := facts.Held.Clone(), slices.Clone(facts.Since)
	for _, uid := range facts.Terminating {
		events = append(events, forecast.Event{Left: uid})
	}
	s.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
	for _, event := range events {
		change, err := machine.Release(state, event.Left), error(nil)
		if event.Sent != nil {
			change, err = admit(s, machine, state, event.Sent.Order)
		}
		if err == nil {
			err = state.Apply(change)
		}
		if err == nil && change.Grant != nil && s.IntN(2) == 0 {
			err = decide.EndInits(state, machine, change.Grant)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func admit(s *scenario.Scenario, machine *decide.Decider, state *placement.State, order decide.Order) (chosen placement.Change, err error) {
	if !s.Kubelet {
		order.Starting, order.MayRefuse = order.Request.Containers[0].Name, true
		if chosen, err = machine.Fill(state, order); err == nil && decide.Owed(state.Policy(), chosen.Grant) {
			err = chosen.Grant.Shortfall
		}
		return chosen, err
	}
	count := 0
	for change, failure := range kubelet.New().Outcomes(state, order.Request) {
		if count++; s.IntN(count) == 0 {
			chosen, err = change, failure
		}
	}
	return chosen, err
}

func TestATerseAnswerIsTheSame(t *testing.T) {
	refusals := 0
	for seed := range uint64(200) {
		s := scenario.New(t, seed)
		rules, state := rulesOf(s), s.Idle.Clone()
		for range 12 {
			pod := forecast.NewPod(s.Pod(), nil)
			if !rules.Holds(state, &pod.Request) {
				continue
			}
			change, err := s.Placer.Place(state, pod.Request)
			// Under serve the totals are left to Kubernetes.
			if !s.Kubelet && state.Fit(&pod.Request, pod.Request.AppendResources(nil)...) != nil {
				continue
			}
			verdict, grant := forecast.New(rules.Predictor(), forecast.Facts{Held: state}).Judge(pod)
			if verdict.Reason != forecast.DeviceLottery && verdict.Reason != decide.Reason(decide.RefusalIn(err)) || !decide.Same(grant, change.Grant) {
				t.Fatalf("seed %d: the verdict is %+v with %+v, and the placement says %v with %+v", seed, verdict, grant, err, change.Grant)
			}
			if err != nil {
				refusals++
			} else if err := state.Apply(change); err != nil {
				t.Fatal(err)
			}
		}
	}
	if refusals < 200 {
		t.Errorf("only %d pods were refused", refusals)
	}
}

const nic placement.Resource = "example.com/nic"

// twoNodes has 6 and 8 CPUs to give, and a NIC on each node.
func twoNodes() *placement.State {
	machine, _, _ := topology.Load("sockets=2,cores=16,threads=1,memory=64Gi")
	return must(placement.NewState(machine, placement.Policy{
		CPU: placement.CPUStatic, Memory: placement.MemoryNone, Topology: placement.TopologySingleNode, Scope: placement.ContainerScope, ReservedCPUs: idset.Of(0, 1),
	}, []placement.Device{{Resource: nic, ID: "a", Nodes: idset.Of(0)}, {Resource: nic, ID: "b", Nodes: idset.Of(1)}}))
}

func pod(name string, cpus, nics int64) *forecast.Pod {
	requests := placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: 1 << 30}
	if nics > 0 {
		requests[nic] = nics
	}
	namespace, _, _ := strings.Cut(name, "/")
	return forecast.NewPod(placement.Request{
		UID: placement.PodUID(name), Namespace: namespace, Name: name, QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "app", Requests: requests}},
	}, nil)
}

func sent(p *decide.Predictor, s *placement.State, pods ...*forecast.Pod) forecast.Facts {
	facts := forecast.Facts{Held: s}
	for _, pod := range pods {
		_, grant := forecast.New(p, facts).Judge(pod)
		pod.Promise = grant.Containers
		facts.Since = append(facts.Since, forecast.Event{Sent: pod})
	}
	return facts
}

func TestAKubeletIsWaitedForWhereTheOrderMatters(t *testing.T) {
	for how, want := range map[decide.Placement]placement.Reason{decide.Kubelet: forecast.Unsettled, decide.Joint: ""} {
		p := decide.Rules{Placement: how}.Predictor()
		// The two small ones first would take a node each.
		facts := sent(p, twoNodes(), pod("big", 6, 0), pod("small", 4, 0))
		outlook := forecast.New(p, facts)
		if verdict, _ := outlook.Judge(pod("other", 4, 0)); verdict.Reason != want {
			t.Errorf("%s: got %q, want %q", how, verdict.Reason, want)
		}
		if verdict, _ := forecast.New(p, forecast.Facts{Held: outlook.Expected()}).Judge(pod("other", 4, 0)); verdict.Reason != "" {
			t.Errorf("%s: once the others are admitted, got %q", how, verdict.Reason)
		}
	}
}

func TestABurstOfEqualPodsIsNotWaitedFor(t *testing.T) {
	p := decide.Rules{Placement: decide.Kubelet}.Predictor()
	var pods []*forecast.Pod
	for i := range 13 {
		pods = append(pods, pod(fmt.Sprint(i), 1, 0))
	}
	if verdict, _ := forecast.New(p, sent(p, twoNodes(), pods...)).Judge(pod("last", 1, 0)); verdict.Reason != "" {
		t.Errorf("got %q", verdict.Reason)
	}
}

func TestDevicesThatAKubeletPicks(t *testing.T) {
	for _, test := range []struct {
		kubelet placement.TopologyPolicy
		cpus    int64
		want    placement.Reason
	}{
		{placement.TopologyNone, 2, ""},
		{placement.TopologyNone, 4, forecast.DeviceLottery},
		{placement.TopologySingleNode, 4, ""},
		{placement.TopologySingleNode, 7, placement.TopologyAffinityError},
	} {
		p := decide.Rules{Placement: decide.Joint, KubeletDevices: decide.KubeletDevices{
			Resources: []placement.Resource{nic}, Topology: test.kubelet, Scope: placement.ContainerScope,
		}}.Predictor()
		s, onNode1 := twoNodes(), pod("first", 5, 0)
		onNode1.Promise = decide.Promise{{CPUs: idset.Range(8, 12)}}
		forecast.Admit(p, s, onNode1)
		if verdict, _ := forecast.New(p, forecast.Facts{Held: s}).Judge(pod("second", test.cpus, 1)); verdict.Reason != test.want {
			t.Errorf("%+v: got %q", test, verdict.Reason)
		}
	}
}

func TestDevicesThatAPodHasBeenGivenCountOnce(t *testing.T) {
	p := decide.Rules{Placement: decide.Joint, KubeletDevices: decide.KubeletDevices{
		Resources: []placement.Resource{nic}, Topology: placement.TopologySingleNode, Scope: placement.ContainerScope,
	}}.Predictor()
	s, standIn := twoNodes(), pod("first"+decide.DevicesSuffix, 0, 0).Request
	if err := s.Apply(placement.Change{Pod: standIn.UID, Grant: &placement.Grant{
		Request: standIn, Containers: []placement.ContainerGrant{{Devices: decide.Devices{nic: {"b"}}}},
	}}); err != nil {
		t.Fatal(err)
	}
	outlook := forecast.New(p, forecast.Facts{Held: s, Since: []forecast.Event{{Sent: pod("first", 4, 1)}}})
	if cpus := outlook.Expected().Grant("first").CPUs(); cpus.Min() < 8 {
		t.Errorf("the pod is expected on CPUs %s, away from its device", cpus)
	}
	if verdict, _ := outlook.Judge(pod("second", 6, 1)); verdict.Reason != "" {
		t.Errorf("the other NIC: %q", verdict.Reason)
	}
	if two := pod("two", 1, 2); outlook.FitsWithout(two, nil, nil) || !outlook.FitsWithout(pod("large", 8, 0), []placement.PodUID{"first"}, nil) {
		t.Error("the pod's room is not freed with it alone")
	}
}

func TestAnnotationsAreReadAsTheMachineReadsThem(t *testing.T) {
	loose := pod("team/a", 10, 0)
	loose.Request.Intent.Topology = placement.TopologyBestEffort
	for _, test := range []struct {
		rules decide.Rules
		want  placement.Reason
	}{
		{decide.Rules{Placement: decide.Joint}, ""},
		{decide.Rules{Placement: decide.Joint, Limits: decide.Limits{"team": {decide.TopologyKey}}}, ""},
		{decide.Rules{Placement: decide.Joint, Limits: decide.Limits{}}, decide.AnnotationNotAllowed},
		{decide.Rules{Placement: decide.Kubelet}, placement.TopologyAffinityError},
	} {
		if verdict, _ := forecast.New(test.rules.Predictor(), forecast.Facts{Held: twoNodes()}).Judge(loose); verdict.Reason != test.want {
			t.Errorf("%+v: got %q", test, verdict.Reason)
		}
	}
}

func TestShapesTellNamespacesApartOnlyByAnnotations(t *testing.T) {
	a, b := pod("one/a", 2, 0).Request, pod("two/b", 2, 0).Request
	if forecast.NewPod(a, nil).Shape != forecast.NewPod(b, nil).Shape || forecast.NewPod(a, nil).Shape == pod("one/a", 3, 0).Shape {
		t.Error("the shape does not follow the amounts alone")
	}
	a.Intent.Isolated, b.Intent.Isolated = true, true
	if forecast.NewPod(a, nil).Shape == forecast.NewPod(b, nil).Shape {
		t.Error("namespaces with other limits share a shape")
	}
}

func TestAnExplanationNamesOnlyThePodsOwnNamespace(t *testing.T) {
	for _, how := range []decide.Placement{decide.Kubelet, decide.Joint} {
		rules := decide.Rules{Placement: how}
		facts := sent(rules.Predictor(), twoNodes(), pod("ours/a", 5, 0), pod("secret/b", 5, 0))
		text := forecast.New(rules.Predictor(), facts).Explain(rules.Explainer(), pod("ours/c", 4, 0)).Error()
		if !strings.Contains(text, "4 CPUs") || !strings.Contains(text, "ours/a") || strings.Contains(text, "secret") {
			t.Errorf("%s: %s", how, text)
		}
	}
}

func TestSift(t *testing.T) {
	wide, narrow := forecast.Verdict{Excess: 1, Topology: placement.TopologyBestEffort}, forecast.Verdict{Topology: placement.TopologyBestEffort}
	for _, test := range []struct {
		verdicts []forecast.Verdict
		want     []int
	}{
		{[]forecast.Verdict{wide, narrow, narrow, {}}, []int{1, 2, 3}},
		{[]forecast.Verdict{wide, {}, {Topology: placement.TopologyNone}, {Reason: forecast.Unsettled, Topology: placement.TopologyBestEffort}}, []int{0, 1, 2}},
		{[]forecast.Verdict{wide, {Topology: placement.TopologySingleNode}, {Excess: 1, Topology: placement.TopologyRestricted}}, []int{1, 2}},
	} {
		if got := slices.Collect(forecast.Sift(test.verdicts)); !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestAJobsRequestsDoNotKeepOutAPodThatTheKubeletAdmits(t *testing.T) {
	rules := decide.Rules{Placement: decide.Joint}
	s, shared := twoNodes(), pod("shared", 0, 1)
	shared.Request.Containers[0].Requests[placement.CPU] = 4500
	for _, earlier := range []*forecast.Pod{shared, pod("job", 6, 0)} {
		if !forecast.Admit(rules.Predictor(), s, earlier) {
			t.Fatal(earlier.Request.Name, "is refused")
		}
	}
	next := pod("next", 4, 0)
	next.Promise = decide.Promise{{CPUs: idset.Range(12, 15)}}
	verdict, grant := forecast.New(rules.Predictor(), forecast.Facts{Held: s}).Judge(next)
	if verdict.Reason != "" || !grant.CPUs().Equal(next.Promise[0].CPUs) {
		t.Fatalf("got %+v with %+v", verdict, grant)
	}
	next.Starting, next.MayRefuse = "app", true
	if got := must(decide.New(rules.Placement, nil).Fill(s, next.Order)).Grant.CPUs(); !got.Equal(grant.CPUs()) {
		t.Errorf("the machine gives CPUs %s, and not the promised %s", got, grant.CPUs())
	}
}
