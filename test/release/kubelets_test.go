//go:build release && linux

package release

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/controlplane"
)

// lingers is the label of a pod that takes until the test deletes it again to terminate.
const lingers = "lingers"

// kubelets stand in for those of all machines, and for their daemons. They answer pods in
// the order of their bindings; test/conformance tries other orders, on the real managers.
type kubelets struct {
	controlPlane
	lock    sync.Mutex
	hosts   map[string]*host
	running sync.WaitGroup
}

// host is a machine with its kubelet.
type host struct {
	name    string
	admin   controlplane.User
	events  chan watch.Event
	rules   decide.Rules
	decider *decide.Decider

	lock  sync.Mutex
	state *placement.State
	// kept is set while a daemon keeps its object.
	kept bool
	// While it is paused, pods that are sent to it go to its backlog.
	paused  bool
	backlog []*corev1.Pod
	// pods are those that it has been sent.
	pods map[types.UID]*corev1.Pod
	// refused has the names of the pods that it has refused.
	refused []string
	// ended has the deletion timestamps of those that it has ended.
	ended []time.Time
}

func startKubelets(c controlPlane) *kubelets {
	k := &kubelets{controlPlane: c, hosts: map[string]*host{}}
	// The server ends a watch that lags, as one does on a loaded host.
	since := controlplane.Get[corev1.PodList](c.Admin, "api/v1/pods").ResourceVersion
	events := must(watchtools.NewRetryWatcherWithContext(c.T.Context(), since, cache.NewListWatchFromClient(c.Admin.Client.Core, "pods", "", fields.Everything())))
	k.running.Go(func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && k.host(pod.Spec.NodeName) != nil {
				k.host(pod.Spec.NodeName).events <- event
			}
		}
		if c.T.Context().Err() == nil {
			c.T.Error("the kubelets' watch has ended")
		}
		k.lock.Lock()
		defer k.lock.Unlock()
		for _, m := range k.hosts {
			close(m.events)
		}
	})
	c.T.Cleanup(k.running.Wait)
	return k
}

// add starts a machine that decides as an object says, and returns its Kubernetes node. It creates neither.
func (k *kubelets) add(object *machinestate.MachineState) *corev1.Node {
	rules, idle, err := object.ReadSpec()
	m := &host{
		name: object.Name, admin: k.Admin, events: make(chan watch.Event, 100), rules: rules,
		decider: decide.New(rules.Placement, rules.Limits), state: must(idle, err), pods: map[types.UID]*corev1.Pod{},
	}
	k.lock.Lock()
	defer k.lock.Unlock()
	k.hosts[m.name] = m
	k.running.Go(func() {
		for event := range m.events {
			// The pod may have gone meanwhile, or been replaced by another of its name.
			err := m.see(event.Object.(*corev1.Pod), event.Type == watch.Deleted)
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueInvalid) && k.T.Context().Err() == nil {
				k.T.Errorf("the kubelet of %s: %v", m.name, err)
			}
		}
	})
	return controlplane.Node(m.name, idle)
}

func (k *kubelets) host(name string) *host {
	k.lock.Lock()
	defer k.lock.Unlock()
	return k.hosts[name]
}

// with runs while the machine is answering no pod.
func (k *kubelets) with(name string, use func(*host)) {
	m := k.host(name)
	m.lock.Lock()
	defer m.lock.Unlock()
	use(m)
}

func (m *host) see(pod *corev1.Pod, gone bool) error {
	m.lock.Lock()
	defer m.lock.Unlock()
	switch {
	case gone || pod.Status.Phase == corev1.PodSucceeded:
		delete(m.pods, pod.UID)
		return cmp.Or(m.state.Apply(m.decider.Release(m.state, placement.PodUID(pod.UID))), m.publish())
	case pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0 && pod.Labels[lingers] == "":
		m.ended = append(m.ended, pod.DeletionTimestamp.Time)
		return m.admin.Call(http.MethodDelete, pathOf(pod)+"?gracePeriodSeconds=0", "", nil)
	case m.pods[pod.UID] != nil:
		return nil
	}
	m.pods[pod.UID] = pod
	if m.paused {
		m.backlog = append(m.backlog, pod)
		return nil
	}
	return m.admit(pod)
}

func pathOf(pod *corev1.Pod) string {
	return "api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}

func (m *host) admit(pod *corev1.Pod) error {
	status, err := m.answer(pod)
	return cmp.Or(err, m.publish(), m.admin.Call(http.MethodPatch, pathOf(pod)+"/status", fmt.Sprintf(`{"metadata": {"uid": %q}, "status": %s}`, pod.UID, toJSON(status)), nil))
}

func (m *host) answer(pod *corev1.Pod) (corev1.PodStatus, error) {
	request := must(kube.Request(pod))
	change, err := m.decider.Place(m.state, request)
	if m.rules.Placement == decide.Joint {
		promise := must(decide.ParsePromise(pod.Annotations[decide.PromiseKey]))
		change, err = m.decider.Fill(m.state, decide.Order{Request: request, Starting: request.Containers[0].Name, MayRefuse: true, Promise: promise})
	}
	status := corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now()), Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	if refusal := decide.RefusalIn(err); refusal != nil {
		m.refused, err = append(m.refused, pod.Name), nil
		// A controller replaces pods as fast as they are refused.
		time.Sleep(200 * time.Millisecond)
		status.Phase, status.Reason, status.Conditions = corev1.PodFailed, string(refusal.Reason), nil
		if m.rules.Placement == decide.Joint {
			status.Phase, status.Reason = corev1.PodPending, ""
			status.Conditions = []corev1.PodCondition{{Type: apiserver.Condition, Status: corev1.ConditionFalse, Reason: string(refusal.Reason), LastTransitionTime: *status.StartTime}}
		}
	}
	return status, cmp.Or(err, m.state.Apply(change))
}

// publish does the daemon's job, if the machine has one.
func (m *host) publish() error {
	if !m.kept {
		return nil
	}
	status := machinestate.StatusOf(m.state, slices.Collect(maps.Values(m.pods)), nil)
	status.BootID = controlplane.BootID
	object := must(machinestate.New(m.name, machinestate.SpecOf(m.state, m.rules), status))
	path := controlplane.MachineStates + "/" + m.name
	var old machinestate.MachineState
	if err := m.admin.Call(http.MethodGet, path, "", &old); apierrors.IsNotFound(err) {
		return m.admin.Call(http.MethodPost, controlplane.MachineStates, toJSON(object), nil)
	}
	object.ResourceVersion = old.ResourceVersion
	return m.admin.Call(http.MethodPut, path, toJSON(object), nil)
}
