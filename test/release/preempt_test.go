//go:build release && linux

package release

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

// tenant is a pod that runs before the test begins.
type tenant struct {
	name, cpus     string
	priority, node int
}

// settle fills a new machine through the scheduler, and checks that the pods lie as the test needs them.
func (s *site) settle(nodes int, tenants []tenant, options ...option) {
	name := s.addMachine(nodes, strict)
	for _, t := range tenants {
		s.run(t.name, t.cpus, append(options, priority(t.priority), label(t.name))...)
		uid := placement.PodUID(s.get(t.name).UID)
		s.kubelets.with(name, func(m *host) {
			if got := decide.Nodes(m.state, &m.state.Grant(uid).Containers[0]); got.Min() != t.node {
				s.T.Fatalf("%s is on node %v, and not %d", t.name, got, t.node)
			}
		})
	}
}

// protect lets none of a pod's kind be evicted.
func (s *site) protect(name string) {
	budgets := "apis/policy/v1/namespaces/" + s.name + "/poddisruptionbudgets"
	s.Admin.Create(budgets, fmt.Sprintf(`{metadata: {name: %s}, spec: {minAvailable: 1, selector: {matchLabels: {%[1]s: "true"}}}}`, name))
	eventually(s.T, "the budget is counted", func() error {
		if controlplane.Get[struct{ Status struct{ CurrentHealthy int } }](s.Admin, budgets+"/"+name).Status.CurrentHealthy != 1 {
			return errors.New("it has no pod")
		}
		return nil
	})
}

// crossed has its two lowest pods on different nodes, so a stock scheduler ends them for nothing.
var crossed = []tenant{{"a5", "5", 10, 0}, {"a3", "3", 1, 0}, {"b5", "5", 5, 1}, {"b3", "3", 2, 1}}

func testPreemption(s *site) {
	s.settle(2, crossed)
	s.run("urgent", "4", priority(100))
	s.wantRunning("a5", "a3", "b3", "urgent")
	s.run("more-urgent", "6", priority(100))
	s.wantRunning("b3", "urgent", "more-urgent")
	s.run("pins-nothing", "5", priority(100), burstable)
	s.wantRunning("urgent", "more-urgent", "pins-nothing")
	s.wantNoRefusal()
}

func testDisruptionBudget(s *site) {
	s.settle(2, crossed)
	s.protect("b5")
	s.run("urgent", "4", priority(100))
	s.wantRunning("a3", "b5", "b3", "urgent")
	s.wantNoRefusal()
}

// preemptSlowly ends with totals that would let a lower pod in while the last victim terminates.
func (s *site) preemptSlowly() {
	s.settle(3, []tenant{{"large", "6", 2, 0}, {"small", "2", 2, 0}, {"kept-1", "5", 1000, 1}, {"kept-2", "5", 1000, 2}}, label(lingers))
	s.submit("low", "4", priority(1))
	s.awaitHeldBack("low")
	s.submit("urgent", "8", priority(100))
	for _, name := range []string{"large", "small"} {
		s.await(name, "is told to leave", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	}
	s.remove("large")
	s.wantRunning("kept-1", "kept-2")
}

func testNomineeLeaves(s *site) {
	s.preemptSlowly()
	s.remove("urgent")
	s.awaitRunning("low")
}

func testFreedRoomIsKept(s *site) {
	s.preemptSlowly()
	s.remove("small")
	s.awaitRunning("urgent")
	s.wantRunning("kept-1", "kept-2", "urgent")
	s.wantNoRefusal()
}

// split leaves enough in total for 6 CPUs, where kube-scheduler does not preempt.
var split = []tenant{{"a", "5", 2, 0}, {"b", "5", 1, 1}}

func testNoPreemptOption(s *site) {
	s.settle(2, split)
	s.submit("urgent", "6", priority(100))
	s.awaitHeldBack("urgent")
	s.wantRunning("a", "b")
}

func testPreemptOption(s *site) {
	s.settle(2, split)
	s.Admin.Create("apis/scheduling.k8s.io/v1/priorityclasses", "{metadata: {name: "+s.name+"}, value: 50, preemptionPolicy: Never}")
	eventually(s.T, "the class is known", func() error {
		return s.Admin.Call(http.MethodPost, s.podsPath(), toJSON(s.pod("polite", "6", func(pod *corev1.Pod) { pod.Spec.PriorityClassName = s.name })), nil)
	})
	s.submit("equal", "6", priority(1))
	s.awaitHeldBack("polite")
	s.awaitHeldBack("equal")
	s.wantRunning("a", "b")
	s.remove("polite")

	s.run("urgent", "5", priority(100), label("urgent"))
	s.wantRunning("a", "urgent")
	s.protect("a")
	s.submit("blocked", "6", priority(100))
	s.awaitHeldBack("blocked")
	s.wantRunning("a", "urgent")
	s.wantNoRefusal()
}

// testEvictStuck has a controller that sends pod after pod to a machine that refuses them.
func testEvictStuck(s *site) {
	const every = 3 * time.Second
	name := s.addMachine(2, strict)
	s.fragment(name)
	s.submit("bare", "4", on(name))
	template := s.pod("", "4", on(name), label("owned"))
	s.Admin.Create("apis/apps/v1/namespaces/"+s.name+"/replicasets", fmt.Sprintf(
		`{"metadata": {"name": "owned"}, "spec": {"replicas": 3, "selector": {"matchLabels": %s}, "template": {"metadata": {"labels": %[1]s}, "spec": %s}}}`, toJSON(template.Labels), toJSON(template.Spec)))
	await := func(refusals int) (ended []time.Time) {
		eventually(s.T, fmt.Sprint(refusals, " refusals"), func() (err error) {
			s.kubelets.with(name, func(m *host) {
				if ended = slices.Compact(slices.Clone(m.ended)); len(m.refused) < refusals {
					err = fmt.Errorf("it has refused %q", m.refused)
				}
			})
			return err
		})
		return ended
	}
	await(4)
	s.wantRunning(name+"-a", name+"-b")
	if ended := await(4); len(ended) > 0 {
		s.T.Fatalf("pods were evicted without the option: %v", ended)
	}

	s.startReplica(s.installScheduler(s.scheduler, "--set=scheduler.evictStuck="+every.String()))
	// Each of five evictions brings a new pod. A loaded host can make one late, and the last may not be seen yet.
	if ended := await(4 + 5); len(ended) < 4 || ended[3].Sub(ended[0]) < 2*every-time.Second {
		s.T.Errorf("pods were evicted at %v", ended)
	}
	if bare := s.get("bare"); bare.DeletionTimestamp != nil {
		s.T.Error("a pod without a controller was evicted")
	}
	s.wantRunning(name+"-a", name+"-b")
}
