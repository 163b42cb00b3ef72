//go:build release && linux

package cluster

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/conformance/managers"
	"github.com/berth/berth/test/controlplane"
)

var (
	seed          = flag.Uint64("seed", 1, "seed of the pods, and of the machines' delays")
	machineCount  = flag.Int("machines", 24, "number of machines")
	podCount      = flag.Int("pods", 450, "pods in the churn, or in each run of the benchmark")
	roundCount    = flag.Int("rounds", 3, "rounds of churn, each with a kill and three quiet points; or each contender's runs")
	contenderList = flag.String("contenders", "alone,berth", "some of berth, favoured, alone, alone-all, noop and topology-match")
	onlyShape     = flag.String("shapes", "", "use only the shapes of machine whose names match this")
)

func TestMain(m *testing.M) {
	check(managers.Isolate())
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// fleet is a control plane and its machines.
type fleet struct {
	*controlplane.Cluster
	ctx      context.Context
	pace     pace
	core     *typed.CoreV1Client
	pods     cache.Store
	machines []*machine
	named    map[string]*machine
	// topologies has the machines publish NodeResourceTopology in place of MachineState.
	topologies atomic.Bool

	mu       sync.Mutex
	bindings []time.Time
	refusals []refusal
	// lastNews is when a bound pod last changed.
	lastNews time.Time
}

type refusal struct {
	*placement.Refusal
	machine *machine
	pod     *v1.Pod
	// beside describes the pods that the machine had.
	beside string
	// misled is set if the cause may be one that no scheduler can foresee.
	misled bool
}

func startFleet(t testing.TB, size int, pace pace) *fleet {
	cluster := controlplane.Start(t, controlplane.Options{InMemory: true})
	f := newFleet(t, size)
	f.Cluster, f.pace = cluster, pace
	f.InstallCRDs()
	config := *f.Admin.Config
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	f.core = typed.NewForConfigOrDie(&config)

	f.each(func(m *machine) {
		node := controlplane.Node(m.name, m.daemon.idle)
		node.Status.Capacity, node.Status.Allocatable = m.kubelet.Allocatable, m.kubelet.Allocatable
		must(f.core.Nodes().Create(f.ctx, node, metav1.CreateOptions{}))
		m.do(m.publish)
	})
	f.follow()
	return f
}

// newFleet has machines, and no control plane yet.
func newFleet(t testing.TB, size int) *fleet {
	f := &fleet{ctx: t.Context(), named: map[string]*machine{}}
	wanted := regexp.MustCompile(*onlyShape)
	kinds := slices.DeleteFunc(slices.Clone(shapes), func(s *shape) bool { return !wanted.MatchString(s.String()) })
	if len(kinds) == 0 {
		t.Fatalf("-shapes matches none of %v", shapes)
	}
	idle := map[*shape]*placement.State{}
	for _, kind := range kinds {
		idle[kind] = kind.idle()
	}
	dir := must(os.MkdirTemp(filepath.Dir(managers.Dir), "fleet")) //nolint:usetesting // It must be beside the kubelet's.
	for i := range size {
		kind := kinds[i%len(kinds)]
		f.addMachine(t, kind, idle[kind], filepath.Join(dir, fmt.Sprintf("%s-%d", kind, i)))
	}
	return f
}

func (f *fleet) addMachine(t testing.TB, kind *shape, idle *placement.State, dir string) {
	config := kind.kubelet()
	config.Name, config.StateDir = filepath.Base(dir), dir
	m := &machine{
		fleet: f, shape: kind, name: config.Name, dice: newDice(*seed, 1+len(f.machines)),
		kubelet: must(managers.Start(config)), phases: map[types.UID]v1.PodPhase{}, verdicts: map[string]verdict{},
		daemon: daemon{idle: idle, kubeletDir: dir, pods: map[types.UID]*v1.Pod{}, stored: map[string]stored{}},
	}
	if kind.serve {
		m.serve = &serve{decider: decide.New(decide.Joint, nil), state: idle.Clone()}
	}
	if kind.devicesUnder != "" {
		m.serve.chooser = m.kubelet
	}
	f.machines, f.named[m.name] = append(f.machines, m), m
	t.Cleanup(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		check(m.kubelet.Close())
	})
}

func (f *fleet) each(do func(*machine)) {
	f.atOnce(len(f.machines), func(i int) { do(f.machines[i]) })
}

const callers = 32

func (f *fleet) atOnce(count int, do func(i int)) {
	workqueue.ParallelizeUntil(f.ctx, callers, count, do)
}

// follow passes each bound pod's events on to its machine.
func (f *fleet) follow() {
	tell := func(before, pod *v1.Pod, gone bool) {
		if pod.Spec.NodeName == "" {
			return
		}
		f.named[pod.Spec.NodeName].hear(event{pod, gone})
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.lastNews = time.Now(); before.Spec.NodeName == "" {
			f.bindings = append(f.bindings, f.lastNews)
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(f.core.RESTClient(), "pods", namespace, fields.Everything()),
		ObjectType:    &v1.Pod{},
		Transform: func(pod any) (any, error) {
			pod.(*v1.Pod).ManagedFields = nil
			return pod, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { tell(pod.(*v1.Pod), pod.(*v1.Pod), false) },
			UpdateFunc: func(before, pod any) { tell(before.(*v1.Pod), pod.(*v1.Pod), false) },
			DeleteFunc: func(pod any) {
				if missed, ok := pod.(cache.DeletedFinalStateUnknown); ok {
					pod = missed.Obj
				}
				tell(pod.(*v1.Pod), pod.(*v1.Pod), true)
			},
		},
	})
	f.pods = store
	go informer.RunWithContext(f.ctx)
	cache.WaitForCacheSync(f.ctx.Done(), informer.HasSynced)
}

// pod returns nil for one that the watch does not have.
func (f *fleet) pod(name string) *v1.Pod {
	item, _, _ := f.pods.GetByKey(namespace + "/" + name) // It cannot fail.
	pod, _ := item.(*v1.Pod)
	return pod
}

// done takes a call's error. Any pod may have been deleted meanwhile.
func (f *fleet) done(err error) {
	if err != nil && !apierrors.IsNotFound(err) && f.ctx.Err() == nil {
		f.T.Error(err)
	}
}

func (f *fleet) create(pod *v1.Pod) {
	_, err := f.core.Pods(namespace).Create(f.ctx, pod, metav1.CreateOptions{})
	f.done(err)
}

const (
	byForce    = 0
	gracefully = 30
)

func (f *fleet) delete(name string, grace int64) {
	f.done(f.core.Pods(namespace).Delete(f.ctx, name, metav1.DeleteOptions{GracePeriodSeconds: &grace}))
}

func (f *fleet) setStatus(pod *v1.Pod, phase v1.PodPhase) {
	status := v1.PodStatus{Phase: phase, StartTime: &pod.CreationTimestamp}
	if phase == v1.PodRunning {
		for _, kind := range []v1.PodConditionType{v1.PodReadyToStartContainers, v1.PodInitialized, v1.ContainersReady, v1.PodReady} {
			status.Conditions = append(status.Conditions, v1.PodCondition{Type: kind, Status: v1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp})
		}
		for _, c := range pod.Spec.Containers {
			status.ContainerStatuses = append(status.ContainerStatuses, v1.ContainerStatus{
				Name: c.Name, Image: c.Image, ImageID: c.Image, ContainerID: fmt.Sprint("containerd://", pod.UID, c.Name), Ready: true,
				State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: pod.CreationTimestamp}}, Resources: &c.Resources,
			})
		}
	}
	patch := controlplane.JSON(map[string]v1.PodStatus{"status": status})
	_, err := f.core.Pods(namespace).Patch(f.ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	f.done(err)
}

func (f *fleet) refused(r refusal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refusals = append(f.refusals, r)
}

func (f *fleet) bound() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.bindings)
}

// takeRecord returns what has happened since the last call.
func (f *fleet) takeRecord() (bindings []time.Time, refusals []refusal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	bindings, refusals, f.bindings, f.refusals = f.bindings, f.refusals, nil, nil
	return bindings, refusals
}

// calm returns for how long no bound pod has changed, or 0 if a machine has work left.
func (f *fleet) calm() time.Duration {
	if slices.ContainsFunc(f.machines, func(m *machine) bool { return m.pending.Load() > 0 }) {
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.lastNews)
}

func (f *fleet) awaitCalm(period time.Duration) {
	for time.Sleep(period); f.calm() < period; {
		time.Sleep(50 * time.Millisecond)
	}
}
