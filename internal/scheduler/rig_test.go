package scheduler

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is an extender with an API server in memory, on a clock that moves only while all wait.
type rig struct {
	*testing.T
	options Options
	e       *extender
	mux     *http.ServeMux
	stop    func()
	hosts   map[string]*host
	models  *models

	// mu guards the rest.
	mu   sync.Mutex
	pods map[string]*corev1.Pod
	// lagging holds back the watch's news, in backlog.
	lagging        bool
	backlog        []func()
	woken, evicted []string
	// faults has the errors that calls on a pod meet.
	bindFault  error
	evictFault map[string]error
}

// host is a machine's own side. It has 7 CPUs to give on each of two nodes.
type host struct {
	rules  decide.Rules
	state  *placement.State
	bootID string
}

func inRig(t *testing.T, options Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, options: options, hosts: map[string]*host{}, pods: map[string]*corev1.Pod{}, stop: func() {}}
		r.restart()
		defer func() { r.stop() }()
		test(r)
	})
}

// inEachRig runs a test under both placements.
func inEachRig(t *testing.T, options Options, test func(*rig, decide.Placement)) {
	for _, how := range []decide.Placement{decide.Kubelet, decide.Joint} {
		t.Run(string(how), func(t *testing.T) { inRig(t, options, func(r *rig) { test(r, how) }) })
	}
}

// restart loses all that the extender knows.
func (r *rig) restart() {
	r.stop()
	v := newView("berth", slog.New(slog.DiscardHandler))
	r.e, r.mux = newExtender(v, r, func() error { return nil }), http.NewServeMux()
	r.e.route(r.mux)
	r.models = new(models)
	var pods []*pod
	for _, whole := range r.pods {
		pods = append(pods, trimPod(whole))
	}
	v.setPodsLocked(pods, time.Now())
	for name := range r.hosts {
		r.addNode(name)
		r.publish(name)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var group errgroup.Group
	r.e.start(ctx, &group, &r.options)
	r.stop = func() {
		cancel()
		_ = group.Wait()
	}
}

func (r *rig) inView(change func(*view)) {
	r.e.mu.Lock()
	defer r.e.mu.Unlock()
	change(r.e.view)
}

// addMachine publishes an idle one. With a boot ID, a daemon keeps its object.
func (r *rig) addMachine(name string, how decide.Placement, policy placement.TopologyPolicy, bootID string) {
	machine, _, _ := topology.Load("sockets=2,cores=16,threads=1,memory=64Gi")
	settings := placement.DefaultPolicy()
	settings.Topology, settings.ReservedCPUs = policy, idset.Of(0, 8)
	r.hosts[name] = &host{decide.Rules{Placement: how}, must(placement.NewState(machine, settings, nil)), bootID}
	r.addNode(name)
	r.publish(name)
}

func (r *rig) addNode(name string) {
	r.inView(func(v *view) {
		v.setNodeLocked(name, &node{name, "boot", map[string]string{"name": name}, []total{{corev1.ResourceCPU, 14000}, {corev1.ResourcePods, 110}}})
	})
}

func (r *rig) publish(name string) {
	h, status := r.hosts[name], machinestate.Status{}
	if h.bootID != "" {
		status = machinestate.Status{BootID: h.bootID, Pods: h.state.Grants()}
		if snapshot := h.state.Snapshot(); len(snapshot) > 0 {
			status.Memory = snapshot[len(snapshot)-1].Memory
		}
	}
	r.setObject(must(machinestate.New(name, machinestate.SpecOf(h.state, h.rules), status)))
}

func (r *rig) setObject(object *machinestate.MachineState) {
	r.inView(func(v *view) { v.setObjectLocked(object.Name, r.models.read(object)) })
}

// create makes a Guaranteed pod.
func (r *rig) create(name string, cpus int64, edits ...func(*corev1.Pod)) {
	amounts := corev1.ResourceList{"cpu": *resource.NewQuantity(cpus, resource.DecimalSI), "memory": resource.MustParse("1Gi")}
	whole := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), CreationTimestamp: metav1.Now(), Labels: map[string]string{"name": name}},
		Spec: corev1.PodSpec{SchedulerName: "berth", Containers: []corev1.Container{
			{Name: "app", Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts}},
		}},
	}
	r.mu.Lock()
	r.pods[name] = whole
	r.mu.Unlock()
	r.edit(name, edits...)
}

func priority(value int32) func(*corev1.Pod) { return func(p *corev1.Pod) { p.Spec.Priority = &value } }
func on(machine string) func(*corev1.Pod)    { return func(p *corev1.Pod) { p.Spec.NodeName = machine } }
func burstable(p *corev1.Pod)                { p.Spec.Containers[0].Resources.Limits = nil }
func running(p *corev1.Pod) {
	p.Status.Phase, p.Status.StartTime = corev1.PodRunning, new(metav1.Now())
}
func terminating(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.Now()) }

func (r *rig) edit(name string, edits ...func(*corev1.Pod)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	whole := r.pods[name].DeepCopy()
	for _, edit := range edits {
		edit(whole)
	}
	r.pods[name] = whole
	r.showLocked(func(v *view) { v.setPodLocked(trimPod(whole), time.Now()) })
}

func (r *rig) showLocked(news func(*view)) {
	if r.backlog = append(r.backlog, func() { r.inView(news) }); r.lagging {
		return
	}
	for _, show := range r.backlog {
		show()
	}
	r.backlog = nil
}

func (r *rig) lag(lagging bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lagging = lagging
	r.showLocked(func(*view) {})
}

func (r *rig) whole(name string) *corev1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pods[name]
}

func (r *rig) delete(name string) {
	if h := r.hosts[r.whole(name).Spec.NodeName]; h != nil {
		_ = h.state.Apply(decide.New(h.rules.Placement, nil).Release(h.state, placement.PodUID(name)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, name)
	r.showLocked(func(v *view) { v.dropPodLocked(types.UID(name), time.Now()) })
}

// admit has a bound pod's machine decide on it, as a kubelet or the daemon would.
func (r *rig) admit(name string) {
	r.Helper()
	whole := r.whole(name)
	h, request := r.hosts[whole.Spec.NodeName], must(kube.Request(whole))
	decider := decide.New(h.rules.Placement, nil)
	change, err := decider.Place(h.state, request)
	if h.rules.Placement == decide.Joint {
		promise := must(decide.ParsePromise(whole.Annotations[decide.PromiseKey]))
		change, err = decider.Fill(h.state, decide.Order{Request: request, Starting: "app", MayRefuse: true, Promise: promise})
	}
	if err = cmp.Or(err, h.state.Apply(change)); err != nil {
		r.Fatalf("%s refuses %s: %v", whole.Spec.NodeName, name, err)
	}
}

// run puts a pod on a machine, admitted and published.
func (r *rig) run(name string, cpus int64, machine string, edits ...func(*corev1.Pod)) {
	r.Helper()
	r.create(name, cpus, append(edits, on(machine), running)...)
	r.admit(name)
	r.publish(machine)
}

func call[Result, Args any](r *rig, verb string, args Args) (result Result) {
	r.Helper()
	reply := httptest.NewRecorder()
	r.mux.ServeHTTP(reply, httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/"+verb, bytes.NewReader(must(json.Marshal(args)))))
	if err := json.Unmarshal(reply.Body.Bytes(), &result); err != nil {
		r.Fatalf("%s: %d %s", verb, reply.Code, reply.Body)
	}
	return result
}

// ask filters among some machines, or all.
func (r *rig) ask(name string, among ...string) extenderv1.ExtenderFilterResult {
	r.Helper()
	if among == nil {
		among = slices.Sorted(maps.Keys(r.hosts))
	}
	return call[extenderv1.ExtenderFilterResult](r, filterVerb, extenderv1.ExtenderArgs{Pod: r.whole(name), NodeNames: &among})
}

func (r *rig) wantPassed(name string, want ...string) {
	r.Helper()
	if got := r.ask(name); got.Error != "" || !slices.Equal(*got.NodeNames, want) {
		r.Fatalf("%s: got %s, want %q", name, must(json.Marshal(got)), want)
	}
}

func (r *rig) askBind(name, machine string) string {
	r.Helper()
	return call[extenderv1.ExtenderBindingResult](r, bindVerb,
		extenderv1.ExtenderBindingArgs{PodNamespace: "default", PodName: name, PodUID: types.UID(name), Node: machine}).Error
}

// schedule packs: it takes the first machine that passes, and returns that or "".
func (r *rig) schedule(name string) string {
	r.Helper()
	passed := *r.ask(name).NodeNames
	if len(passed) == 0 {
		return ""
	}
	if failure := r.askBind(name, passed[0]); failure != "" {
		r.Fatalf("%s on %s: %s", name, passed[0], failure)
	}
	return passed[0]
}

// after returns who was woken and who evicted within a time.
func (r *rig) after(wait time.Duration) (woken, evicted []string) {
	time.Sleep(wait)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	woken, evicted, r.woken, r.evicted = r.woken, r.evicted, nil, nil
	return woken, evicted
}

func (r *rig) wantWoken(wait time.Duration, want ...string) {
	r.Helper()
	if woken, _ := r.after(wait); !slices.Equal(woken, want) {
		r.Fatalf("woken: %q, want %q", woken, want)
	}
}

func (r *rig) wantEvicted(wait time.Duration, want ...string) {
	r.Helper()
	if _, evicted := r.after(wait); !slices.Equal(evicted, want) {
		r.Fatalf("evicted: %q, want %q", evicted, want)
	}
}

// These implement cluster.

func (r *rig) get(_ context.Context, _, name string) (*corev1.Pod, error) { return r.whole(name), nil }
func (*rig) tell(context.Context, *pod, cause, string) error              { return nil }

func (r *rig) bind(_ context.Context, p *pod, node string, promise decide.Promise) error {
	if r.bindFault != nil {
		return r.bindFault
	}
	r.edit(p.name, on(node), func(whole *corev1.Pod) {
		whole.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: metav1.Now().Rfc3339Copy()}}
		if promise != nil {
			metav1.SetMetaDataAnnotation(&whole.ObjectMeta, decide.PromiseKey, promise.String())
		}
	})
	return nil
}

func (r *rig) touch(_ context.Context, p *pod, token string) error {
	if r.whole(p.name) == nil {
		return errGone
	} else if p.name == "unpatchable" {
		return errors.New("denied by a webhook")
	}
	r.edit(p.name, func(whole *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&whole.ObjectMeta, wokenKey, token)
		// To catch up, the token is random.
		if _, err := time.Parse(time.RFC3339Nano, token); err == nil {
			r.woken = append(r.woken, p.name)
		}
	})
	return nil
}

func (r *rig) evict(_ context.Context, p *pod, dryRun bool) error {
	if err := r.evictFault[p.name]; err != nil || dryRun {
		return err
	}
	r.edit(p.name, terminating, func(*corev1.Pod) { r.evicted = append(r.evicted, p.name) })
	return nil
}
