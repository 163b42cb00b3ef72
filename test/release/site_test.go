//go:build release && linux

package release

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

// site is a namespace with machines of its own, so that tests can share a scheduler.
type site struct {
	controlPlane
	kubelets *kubelets
	// name is the namespace's, and the value of the label "site" of its Kubernetes nodes.
	name, scheduler string
	kind            kind
	machines        []string
}

// kind is how a site's machines decide, and whether they have daemons.
type kind struct {
	placement decide.Placement
	kept      bool
}

var kinds = map[string]kind{
	"kubelet": {decide.Kubelet, true}, "joint": {decide.Joint, true},
	"kubelet-idle": {decide.Kubelet, false}, "joint-idle": {decide.Joint, false},
}

func newSite(t *testing.T, c controlPlane, k *kubelets, scheduler string, of kind) *site {
	name := strings.ToLower(strings.TrimPrefix(t.Name(), "TestClusterScheduler/"))
	s := &site{controlPlane: controlPlane{c.For(t)}, kubelets: k, name: strings.ReplaceAll(name, "/", "-"), scheduler: scheduler, kind: of}
	s.AddNamespace(s.name)
	return s
}

// object describes a machine with 8 CPUs to give on each of its nodes.
func (s *site) object(name string, nodes int, policy placement.TopologyPolicy) *machinestate.MachineState {
	var reserved []string
	for node := range nodes {
		reserved = append(reserved, fmt.Sprint(9*node))
	}
	config := s.Write(name+".yaml", fmt.Sprintf(`{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration,
  cpuManagerPolicy: static, topologyManagerPolicy: %s, reservedSystemCPUs: %q,
  memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}`, policy, strings.Join(reserved, ",")))
	object, _ := s.Publish(name, "--placement", string(s.kind.placement), "--config", config,
		"--machine", fmt.Sprintf("sockets=%d,cores=%d,memory=%dGi", nodes, 9*nodes, 32*nodes))
	return object
}

func (s *site) nextName() string { return fmt.Sprint(s.name, "-", len(s.machines)) }

// addMachine adds one of the site's kind, and returns its name.
func (s *site) addMachine(nodes int, policy placement.TopologyPolicy) string {
	object := s.object(s.nextName(), nodes, policy)
	node := s.kubelets.add(object)
	if !s.kind.kept {
		s.Admin.Create(controlplane.MachineStates, toJSON(object))
	}
	s.kubelets.with(node.Name, func(m *host) {
		m.kept = s.kind.kept
		check(s.T, m.publish())
	})
	s.addNode(node)
	return node.Name
}

func (s *site) addNode(node *corev1.Node) {
	node.Labels["site"] = s.name
	s.Admin.Create(controlplane.Nodes, toJSON(node))
	s.machines = append(s.machines, node.Name)
}

func (s *site) eachMachine(use func(*host)) {
	for _, name := range s.machines {
		s.kubelets.with(name, use)
	}
}

type option func(*corev1.Pod)

var priorities = []int{1, 2, 5, 10, 100, 1000}

func priority(value int) option {
	return func(pod *corev1.Pod) { pod.Spec.PriorityClassName = fmt.Sprint("priority-", value) }
}

func label(key string) option { return func(pod *corev1.Pod) { pod.Labels[key] = "true" } }

func burstable(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Limits = nil }

// on goes round the scheduler.
func on(machine string) option { return func(pod *corev1.Pod) { pod.Spec.NodeName = machine } }

// pod returns a Guaranteed one for the site's scheduler and machines.
func (s *site) pod(name, cpus string, options ...option) *corev1.Pod {
	pod := runtimetest.Pod(name, "app:memory=1Gi,cpu="+cpus)
	pod.UID, pod.Namespace, pod.Labels, pod.Spec.Containers[0].Image = "", s.name, map[string]string{}, "none"
	pod.Spec.SchedulerName, pod.Spec.NodeSelector = s.scheduler, map[string]string{"site": s.name}
	for _, apply := range options {
		apply(pod)
	}
	return pod
}

func (s *site) podsPath() string { return "api/v1/namespaces/" + s.name + "/pods" }

func (s *site) submit(name, cpus string, options ...option) {
	s.T.Helper()
	s.Admin.Create(s.podsPath(), toJSON(s.pod(name, cpus, options...)))
}

// run submits a pod, and returns its machine once it runs.
func (s *site) run(name, cpus string, options ...option) string {
	s.T.Helper()
	s.submit(name, cpus, options...)
	return s.awaitRunning(name)
}

func (s *site) get(name string) corev1.Pod {
	s.T.Helper()
	return controlplane.Get[corev1.Pod](s.Admin, s.podsPath()+"/"+name)
}

func (s *site) remove(name string) {
	s.T.Helper()
	check(s.T, s.Admin.Call(http.MethodDelete, s.podsPath()+"/"+name+"?gracePeriodSeconds=0", "", nil))
}

// names returns those of the pods of which something holds, sorted.
func (s *site) names(holds func(*corev1.Pod) bool) (names []string) {
	for _, pod := range controlplane.Get[corev1.PodList](s.Admin, s.podsPath()).Items {
		if holds(&pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

func isRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

func isBound(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }

// whyWaiting is the scheduler's word on a pod that it could not place, or "".
func whyWaiting(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

var refusalText = regexp.MustCompile(`berth: [A-Z]`)

// isHeldBack tells a refusal from an error of the extender.
func isHeldBack(pod *corev1.Pod) bool { return refusalText.MatchString(whyWaiting(pod)) }

func (s *site) await(name, what string, holds func(*corev1.Pod) bool) (pod corev1.Pod) {
	s.T.Helper()
	eventually(s.T, name+" "+what, func() error {
		if pod = s.get(name); holds(&pod) {
			return nil
		}
		if pod.Status.Phase == corev1.PodFailed {
			s.T.Fatalf("%s has failed: %s", name, pod.Status.Reason)
		}
		return fmt.Errorf("it is on %q, with %s", pod.Spec.NodeName, toJSON(pod.Status))
	})
	return pod
}

func (s *site) awaitRunning(name string) (machine string) {
	s.T.Helper()
	return s.await(name, "runs", isRunning).Spec.NodeName
}

// awaitHeldBack waits until berth has turned a pod down.
func (s *site) awaitHeldBack(name string) {
	s.T.Helper()
	pod := s.await(name, "is held back", func(pod *corev1.Pod) bool { return isBound(pod) || isHeldBack(pod) })
	if isBound(&pod) {
		s.T.Fatalf("%s was sent to %s", name, pod.Spec.NodeName)
	}
}

// awaitEvent returns the message of a pod's first event that has some words.
func (s *site) awaitEvent(name, words string) (message string) {
	s.T.Helper()
	eventually(s.T, name+" has an event with "+words, func() error {
		var seen []error
		for _, event := range controlplane.Get[corev1.EventList](s.Admin, "api/v1/namespaces/"+s.name+"/events?fieldSelector=involvedObject.name="+name).Items {
			if message = event.Message; strings.Contains(message, words) {
				return nil
			}
			seen = append(seen, errors.New(message))
		}
		return errors.Join(append(seen, errors.New("there is no other"))...)
	})
	return message
}

// wantRunning checks that just these run, now and after the scheduler's first retries.
func (s *site) wantRunning(want ...string) {
	s.T.Helper()
	slices.Sort(want)
	for range 6 {
		if got := s.names(isRunning); !slices.Equal(got, want) {
			s.T.Fatalf("%q run, want %q", got, want)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// wantNoRefusal ends every test in which the machines' objects are right.
func (s *site) wantNoRefusal() {
	s.T.Helper()
	s.eachMachine(func(m *host) {
		if len(m.refused) > 0 {
			s.T.Errorf("%s has refused %q", m.name, m.refused)
		}
	})
}

// fragment leaves 3 CPUs free on each of a machine's two nodes.
func (s *site) fragment(machine string) {
	s.T.Helper()
	for _, name := range []string{"-a", "-b"} {
		s.run(machine+name, "5", on(machine))
	}
}
