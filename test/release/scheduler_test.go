//go:build release && linux

package release

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

const (
	strict        = placement.TopologySingleNode
	mostAllocated = `scheduler.config={"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}]}]}`
)

// schedulers is one control plane, on which tests run side by side.
type schedulers struct {
	controlPlane
	kubelets *kubelets
	running  sync.WaitGroup
}

// TestClusterScheduler runs the chart's scheduler under the chart's account.
func TestClusterScheduler(t *testing.T) {
	t.Parallel()
	c := &schedulers{controlPlane: startControlPlane(t)}
	c.kubelets = startKubelets(c.controlPlane)
	c.StartControllers("replicaset", "disruption", "persistentvolume-binder")
	c.AddNamespace(namespace)
	c.Kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	for _, value := range priorities {
		c.Admin.Create("apis/scheduling.k8s.io/v1/priorityclasses", fmt.Sprintf("{metadata: {name: priority-%d}, value: %[1]d}", value))
	}
	plain := c.startReplica(c.installScheduler("berth"))
	defer c.running.Wait()

	// Any new machine or deleted pod makes the scheduler try again, so these run alone. They also restart the extender.
	c.site(t, "no-crd", "berth", kinds["kubelet"], testNoCRD)
	c.site(t, "provisioned", "berth", kinds["kubelet"], func(s *site) { testProvisionedVolume(s, plain) })
	c.site(t, "nominee-leaves", "berth", kinds["joint"], testNomineeLeaves)
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		c.site(t, "waits/"+name, "berth", kinds[name], func(s *site) { testWaitsForRoom(s, plain) })
	}

	c.start(t, "silent-daemon", "berth", kinds["kubelet"], testSilentDaemon)
	c.start(t, "privileges", "berth", kinds["joint"], func(s *site) { testPrivileges(s, plain) })
	c.start(t, "crash", "crash", kinds["kubelet"], testCrash)
	c.start(t, "stuck", "stuck", kinds["joint"], testEvictStuck)
	c.start(t, "passes", "berth", kinds["kubelet"], testPasses)
	c.startReplica(c.installScheduler("packing", "--set-json", mostAllocated, "--set=scheduler.preempt=true"))
	for name, of := range kinds {
		c.start(t, "burst/"+name, "packing", of, testBurst)
		c.start(t, "evicts/"+name, "packing", of, testPreemptOption)
		c.start(t, "preempts/"+name, "berth", of, testPreemption)
		c.start(t, "keeps-room/"+name, "berth", of, testFreedRoomIsKept)
		if of.kept {
			c.start(t, "budget/"+name, "berth", of, testDisruptionBudget)
			c.start(t, "no-option/"+name, "berth", of, testNoPreemptOption)
			c.start(t, "narrowest/"+name, "berth", of, testNarrowest)
			c.start(t, "volume/"+name, "berth", of, testLocalVolume)
		}
	}
}

// installScheduler installs a release whose scheduler has its name, and returns the Deployment's.
func (c controlPlane) installScheduler(name string, flags ...string) string {
	// A leader that is late to renew its lease ends, and no kubelet is here to start it again.
	const longLease = `scheduler.kubeSchedulerArgs=["--leader-elect-lease-duration=3m", "--leader-elect-renew-deadline=2m"]`
	c.helm(append([]string{"install", "berth-" + name, chart, "--skip-crds", "--set-json", longLease, "--set", withScheduler + ",scheduler.name=" + name}, flags...)...)
	return "berth-" + name + "-scheduler"
}

func (c *schedulers) site(t *testing.T, name, scheduler string, of kind, test func(*site)) {
	t.Run(name, func(t *testing.T) { test(newSite(t, c.controlPlane, c.kubelets, scheduler, of)) })
}

// start is for tests that mostly wait, of which t.Parallel would run too few at once.
func (c *schedulers) start(t *testing.T, name, scheduler string, of kind, test func(*site)) {
	c.running.Go(func() { c.site(t, name, scheduler, of, test) })
}

// addBareMachine adds a fragmented one without an object.
func (s *site) addBareMachine() string {
	node := s.kubelets.add(s.object(s.nextName(), 2, strict))
	s.addNode(node)
	s.fragment(node.Name)
	return node.Name
}

// wantSent checks that the scheduler sends a pod where its machine will refuse it.
func (s *site) wantSent(name string) {
	s.T.Helper()
	s.await(name, "is sent", isBound)
	s.remove(name)
}

// testNoCRD begins without one, and leaves one that the scheduler has found.
func testNoCRD(s *site) {
	machine := s.addBareMachine()
	s.submit("early", "4")
	s.wantSent("early")
	install := func(pod string) {
		s.InstallCRDs()
		s.Admin.Create(controlplane.MachineStates, toJSON(s.object(machine, 2, strict)))
		s.submitUntilHeldBack(pod, "4")
	}
	install("waiting")
	s.Kubectl("delete", "crd", "machinestates.berth.internal")
	s.wantSent("waiting")
	install("late")
	s.remove("late")
}

// submitUntilHeldBack is for an object that the scheduler may not have seen yet.
func (s *site) submitUntilHeldBack(name, cpus string) {
	s.T.Helper()
	eventually(s.T, "the object counts", func() error {
		s.submit(name, cpus)
		pod := s.await(name, "is tried", func(pod *corev1.Pod) bool { return isBound(pod) || isHeldBack(pod) })
		if isBound(&pod) {
			s.remove(name)
			return fmt.Errorf("%s was sent", name)
		}
		return nil
	})
}

// testWaitsForRoom would run out of patience if a wake-up were lost, as the scheduler
// then waits for five minutes.
func testWaitsForRoom(s *site, r *replica) {
	machine := s.addMachine(2, strict)
	neighbour := *s
	neighbour.name = "secret-" + s.name
	s.AddNamespace(neighbour.name)
	neighbour.run("hidden", "5", on(machine))
	s.run("own", "5", on(machine))

	s.submit("first", "4")
	s.awaitHeldBack("first")
	message := s.awaitEvent("first", "berth: ")
	s.T.Log(message)
	if !regexp.MustCompile(`\b4 CPUs\b.*\b3\b`).MatchString(message) || strings.Contains(message, "hidden") || strings.Contains(message, "secret") {
		s.T.Errorf("want what it needs, what is free, and no pod of another namespace: %s", message)
	}
	neighbour.remove("hidden")
	s.awaitRunning("first")

	s.submit("next", "6")
	s.awaitHeldBack("next")
	check(s.T, s.Admin.Call(http.MethodPatch, s.podsPath()+"/first/status", "status: {phase: Succeeded}", nil))
	s.awaitRunning("next")

	s.submit("second", "4")
	s.awaitHeldBack("second")
	// A new extender must find for itself which pods wait.
	if s.kind.kept {
		r.extender.Restart()
	}
	s.kubelets.with(machine, func(m *host) {
		policy := *m.state.Policy()
		policy.Topology = placement.TopologyBestEffort
		m.state = must(m.state.With(m.state.Machine(), policy, nil))
		check(s.T, m.publish())
		if !m.kept {
			check(s.T, s.Admin.Call(http.MethodPatch, controlplane.MachineStates+"/"+machine, "spec: {policy: {topology: best-effort}}", nil))
		}
	})
	s.awaitRunning("second")
	s.wantNoRefusal()
}

func testPasses(s *site) {
	machine := s.addBareMachine()
	path := controlplane.MachineStates + "/" + machine
	s.submit("no-object", "4")
	s.wantSent("no-object")

	for name, patch := range map[string]string{
		"withdrawn":    "spec: null",
		"rebooted":     "status: {bootID: another}",
		"newer-format": "spec: {format: 1000}",
		"bad-spec":     "spec: {machine: {cpus: many}}",
		"bad-status":   "status: {pods: [{containers: 3}]}",
	} {
		s.kubelets.with(machine, func(m *host) {
			m.kept = true
			check(s.T, m.publish())
			m.kept = false
		})
		s.submitUntilHeldBack(name, "4")
		check(s.T, s.Admin.Call(http.MethodPatch, path, patch, nil))
		s.wantSent(name)
	}
}

// testSilentDaemon takes the minute for which an object may disagree with the pods.
func testSilentDaemon(s *site) {
	machine := s.addMachine(2, strict)
	s.fragment(machine)
	s.run("pins-nothing", "4", burstable)
	s.remove("pins-nothing")
	s.kubelets.with(machine, func(m *host) { m.kept = false })
	s.run("unlisted", "1")
	s.submit("pod", "4")
	s.awaitHeldBack("pod")
	s.wantSent("pod")
}

// burst submits pods of which one fits on a node, and three by a machine's totals.
func (s *site) burst(from, to int) {
	for i := from; i < to; i++ {
		s.submit(fmt.Sprint("pod-", i), "5")
	}
}

// wantFull waits until each node has its pod and the others wait.
func (s *site) wantFull(pods int) {
	s.T.Helper()
	places := 2 * len(s.machines)
	eventually(s.T, "every place is taken", func() error {
		bound, waiting := s.names(isBound), s.names(func(pod *corev1.Pod) bool { return !isBound(pod) && whyWaiting(pod) != "" })
		if len(bound) > places {
			s.T.Fatalf("%d pods were sent to %d places", len(bound), places)
		}
		if len(bound) < places || len(waiting) < pods-places {
			return fmt.Errorf("%d are sent and %d wait", len(bound), len(waiting))
		}
		return nil
	})
	// The last that was sent is the first to be answered.
	s.eachMachine(func(m *host) {
		for _, pod := range slices.Backward(m.backlog) {
			check(s.T, m.admit(pod))
		}
		m.paused, m.backlog = false, nil
	})
	bound := s.names(isBound)
	for _, name := range bound {
		s.awaitRunning(name)
	}
	s.wantRunning(bound...)
	s.wantNoRefusal()
}

func testBurst(s *site) {
	for range 5 {
		s.addMachine(2, strict)
	}
	// Were the scores not packing ones, this would go to an empty machine.
	if first, second := s.run("pod-0", "5"), s.run("pod-1", "5"); first != second {
		s.T.Errorf("the first two pods are on %s and %s", first, second)
	}
	s.burst(2, 14)
	s.wantFull(14)
}

// testCrash has machines that answer nothing, so that only the bindings tell what is booked.
func testCrash(s *site) {
	deployment := s.installScheduler(s.scheduler, "--set-json", mostAllocated, "--set-json", "scheduler.kubeSchedulerArgs=[]")
	leader := s.startReplica(deployment)
	for _, name := range []string{"kubelet", "joint", "kubelet-idle", "joint-idle", "kubelet", "joint"} {
		s.kind = kinds[name]
		s.kubelets.with(s.addMachine(2, strict), func(m *host) { m.paused = true })
	}
	holder := func() string {
		return *controlplane.Get[coordinationv1.Lease](s.Admin, "apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+s.scheduler+"-scheduler").Spec.HolderIdentity
	}
	s.burst(0, 4)
	s.await("pod-0", "is sent", isBound)
	leader.extender.Restart()
	first := holder()
	s.startReplica(deployment)
	s.burst(4, 9)
	s.await("pod-4", "is sent", isBound)
	leader.kill()
	s.burst(9, 16)
	s.wantFull(16)
	if holder() == first {
		s.T.Error("the lease has not changed hands")
	}
}

func prefers(machine string) option {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{machine}}}},
		}}}}
	}
}

func testNarrowest(s *site) {
	split, roomy, third := s.addMachine(2, placement.TopologyBestEffort), s.addMachine(2, placement.TopologyBestEffort), s.addMachine(2, strict)
	s.fragment(split)
	for i, step := range []struct {
		cpus, preferred, want string
	}{
		{"1", split, split},
		{"8", third, third},
		{"8", third, third},
		{"4", split, roomy},
		{"8", split, roomy},
		{"5", split, split},
	} {
		if got := s.run(fmt.Sprint("pod-", i), step.cpus, prefers(step.preferred)); got != step.want {
			s.T.Fatalf("pod %d of %s CPUs, which prefers %s, is on %s; want %s", i, step.cpus, step.preferred, got, step.want)
		}
	}
	s.wantNoRefusal()
}

func testPrivileges(s *site, r *replica) {
	machine := s.addMachine(2, strict)
	s.run("pod", "1", label("a"), func(pod *corev1.Pod) { pod.Annotations["a"] = "b" })
	pod, leases := s.podsPath()+"/pod", "apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"
	served := must(controlplane.Fetch(r.monitor + "/metrics"))
	for _, name := range alertMetrics(s.helm("template", chart, "--set", withScheduler+",metrics.alerts.enabled=true")) {
		if strings.HasPrefix(name, schedulerMetrics) && !strings.Contains(served, "# TYPE "+name+" ") {
			s.T.Errorf("an alert reads %s, which the extender does not serve", name)
		}
	}
	for _, call := range [][3]string{
		{http.MethodGet, "api/v1/secrets"},
		{http.MethodGet, "api/v1/namespaces/kube-system/configmaps"},
		{http.MethodGet, leases + "kube-controller-manager"},
		{http.MethodPatch, controlplane.Nodes + "/" + machine, "spec: {unschedulable: true}"},
		{http.MethodPatch, controlplane.MachineStates + "/" + machine, "spec: null"},
		{http.MethodPost, pod + "/eviction", "{apiVersion: policy/v1, kind: Eviction, metadata: {name: pod}}"},
		{http.MethodPatch, pod, "spec: {containers: [{name: app, image: other}]}"},
		{http.MethodPatch, pod, "metadata: {labels: {a: null}}"},
		{http.MethodPatch, pod, "metadata: {annotations: {a: null}}"},
		{http.MethodPatch, pod, "metadata: {annotations: {b: c}}"},
		{http.MethodPatch, pod, "metadata: {finalizers: [example.com/a]}"},
	} {
		if err := r.account.Call(call[0], call[1], call[2], nil); !apierrors.IsForbidden(err) {
			s.T.Errorf("%q is not forbidden: %v", call, err)
		}
	}
}
