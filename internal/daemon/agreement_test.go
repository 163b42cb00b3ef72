package daemon_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/machinestate"
	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

// TestPlanLibraryAndDaemonAgree sends the same pods through all three. They must make
// the same grants, and refuse the same pods for the same reasons. The daemon alone
// cannot refuse under a loose policy, and must then give the reason as a shortfall.
// They must have the same homes, and the scheduler, which is told of none, the same answers.
func TestPlanLibraryAndDaemonAgree(t *testing.T) {
	t.Parallel()
	for seed := range 2 * *histories {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t).withAPI(), rand.New(rand.NewPCG(uint64(seed), 12))
			r.configure(fmt.Sprintf("topologyManagerPolicy: %s\ntopologyManagerScope: %s\nhomes: %t\n",
				placement.TopologyPolicies()[seed%4], []string{"container", "pod"}[seed/4%2], seed%3 != 2))
			r.start()
			empty := r.empty()
			a := &agreement{rig: r, session: plan.NewSession(empty.Clone(), decide.New(decide.Joint, nil)), served: r.manager()}
			blind := *empty.Policy()
			blind.IgnoreMemoryInUse = true
			a.unmeasured = plan.NewSession(must(empty.With(empty.Machine(), blind, nil)), decide.New(decide.Joint, nil))
			a.library = must(berth.Start(berth.Options{Machine: empty.Machine(), Policy: *empty.Policy()}, berth.Inventory{}))
			t.Cleanup(a.library.Stop)
			for step := range 60 {
				if len(a.running) > 0 && random.IntN(3) == 0 {
					a.leave(random.IntN(len(a.running)))
				} else {
					a.arrive(randomPod(random, fmt.Sprint("p", step)))
				}
				a.compare()
			}
			if a.admitted < 5 || a.refused == 0 || a.homed == 0 && empty.Policy().Homes {
				t.Errorf("only %d pods were admitted, %d refused and %d given a home", a.admitted, a.refused, a.homed)
			}
		})
	}
}

func randomPod(random *rand.Rand, name string) *corev1.Pod {
	amounts := func() string {
		cpu := []string{"500m", "1", "1", "2", "2", "3", "4", "6"}[random.IntN(8)]
		return fmt.Sprintf("cpu=%s,memory=%dMi", cpu, 256<<random.IntN(5)) + []string{"", "", "", ",hugepages-2Mi=128Mi"}[random.IntN(4)]
	}
	words := []string{"app:" + amounts()}
	for _, other := range []string{"sidecar/proxy:", "init/setup:", "second:"} {
		if random.IntN(4) == 0 {
			words = append(words, other+amounts())
		}
	}
	annotations := []string{"berth/cores=whole", "berth/cores=idle-siblings", "berth/pinning=none", "berth/topology-policy=single-numa-node", "berth/home=node"}
	if i := random.IntN(4 * len(annotations)); i < len(annotations) {
		words = append(words, annotations[i])
	}
	if random.IntN(3) == 0 {
		return burstable(name, words...)
	}
	return pod(name, words...)
}

type agreement struct {
	*rig
	session *plan.Session
	// served reads the daemon's ledger.
	library, served          *berth.Manager
	running                  []*runtimetest.Sandbox
	admitted, refused, homed int
	// unmeasured is the plan for the library, which cannot read this machine's memory.
	unmeasured *plan.Session
}

func (a *agreement) step(action replay.Action, r placement.Request) *replay.Decision {
	must(a.unmeasured.Step(replay.Event{Action: action, Request: r}))
	return must(a.session.Step(replay.Event{Action: action, Request: r}))
}

func (a *agreement) arrive(manifest *corev1.Pod) {
	request := must(kube.Request(manifest))
	planned := a.step(replay.Add, request)
	a.predict(request, planned)
	granted, err := a.library.Admit(a.t.Context(), request)
	if !decide.Same(planned.Grant, granted) || !decide.Same(planned.Refusal, decide.RefusalIn(err)) {
		a.t.Fatalf("%s: plan has %+v, and the library %+v and %v", manifest.Name, planned, granted, err)
	}
	if planned.Refusal != nil {
		a.refuse(manifest, &request, planned.Refusal)
		return
	}
	a.admitted++
	if planned.Home != nil {
		a.homed++
	}
	for _, c := range request.Containers {
		a.check(a.library.Finish(request.UID, c.Name))
	}
	s := a.Run(manifest)
	a.running = append(a.running, s)
	// No creation waits for the manifest of a pod that gets neither pinned nor a home.
	a.awaitTrue("the daemon has the whole pod", func() bool {
		g := must(a.served.Snapshot()).Grant(request.UID)
		return g != nil && len(g.Containers) == len(request.Containers) && g.Request.Effective(placement.Memory) == request.Effective(placement.Memory)
	})
	for _, c := range s.Containers() {
		// The pool grows in the daemon's own time, when an init container has ended.
		if cpus := must(a.library.Assignment(request.UID, c.Name)).Exclusive; c.Running() && !cpus.IsZero() {
			a.want(c, "cpus="+cpus.String())
		}
	}
}

// predict asks what the scheduler would, of the object that the daemon's books make.
func (a *agreement) predict(request placement.Request, planned *replay.Decision) {
	books := must(a.served.Snapshot())
	rules := decide.Rules{Placement: decide.Joint}
	// kube-scheduler checks the totals itself.
	if !rules.Holds(books, &request) || books.Fit(&request, request.AppendResources(nil)...) != nil {
		return
	}
	var pods []*corev1.Pod
	for _, s := range a.running {
		pods = append(pods, s.Pod)
	}
	object := must(machinestate.New("machine", machinestate.SpecOf(books, rules), machinestate.StatusOf(books, pods, nil)))
	rules, idle, err := object.ReadSpec()
	a.check(err)
	_, held, err := object.ReadStatus(idle)
	a.check(err)
	for change, err := range rules.Predictor().Outcomes(held, decide.Order{Request: request}) {
		if decide.Reason(decide.RefusalIn(err)) != decide.Reason(planned.Refusal) || err == nil && !decide.Same(&change.Grant.Containers, &planned.Grant.Containers) {
			a.t.Fatalf("%s: plan has %+v, and the scheduler %+v and %v", request.Name, planned, change.Grant, err)
		}
	}
}

func (a *agreement) refuse(manifest *corev1.Pod, request *placement.Request, refusal *placement.Refusal) {
	a.refused++
	a.step(replay.Remove, *request)
	// A kubelet turns away a pod that exceeds the totals, and the daemon never sees it.
	state := must(a.library.Snapshot())
	if state.Fit(request, request.AppendResources(nil)...) != nil {
		return
	}
	// Under a loose policy it would hold CPUs for a moment, and the homes that it moved would stay moved.
	if state.HasHomes() && !decide.Strict(state.Policy(), request) {
		return
	}
	s := a.Sandbox(manifest)
	defer a.remove(s)
	_, err := s.Create(request.Containers[0].Name, runtimetest.Creation{})
	if decide.Strict(state.Policy(), request) {
		if err == nil || !strings.Contains(err.Error(), refusal.Error()) {
			a.t.Fatalf("%s: plan says %v, and the daemon %v", manifest.Name, refusal, err)
		}
	} else if g := must(a.served.Snapshot()).Grant(request.UID); decide.Reason(decide.ShortfallOf(g)) != refusal.Reason {
		a.t.Fatalf("%s: plan says %v, and the daemon has %+v and %v", manifest.Name, refusal, g, err)
	}
}

// remove returns once the daemon has heard that the pod is deleted.
func (a *agreement) remove(s *runtimetest.Sandbox) {
	s.Remove()
	a.awaitTrue("its grant is freed", func() bool { return must(a.served.Snapshot()).Grant(placement.PodUID(s.Pod.UID)) == nil })
}

func (a *agreement) leave(i int) {
	s := a.running[i]
	a.running = slices.Delete(a.running, i, i+1)
	a.remove(s)
	request := kube.Identity(s.Pod)
	a.check(a.library.Release(request.UID))
	a.step(replay.Remove, request)
}

func (a *agreement) compare() {
	library, served := must(a.library.Snapshot()).Grants(), must(a.served.Snapshot()).Grants()
	if !slices.EqualFunc(library, served, func(g, h *placement.Grant) bool { return decide.Same(&g.Containers, &h.Containers) }) {
		a.t.Fatalf("the library has\n%s\nand the daemon\n%s", must(json.Marshal(library)), must(json.Marshal(served)))
	}
	for m, session := range map[*berth.Manager]*plan.Session{a.library: a.unmeasured, a.served: a.session} {
		homes := string(must(json.Marshal(session.Homes())))
		if got := string(must(json.Marshal(render.Homes(must(m.Snapshot()))))); got != homes {
			a.t.Fatalf("plan has the homes\n%s\nand the library (%t) or the daemon\n%s", homes, m == a.library, got)
		}
	}
	for _, s := range a.running {
		for _, c := range s.Containers() {
			if want := must(a.served.Assignment(placement.PodUID(s.Pod.UID), c.Name)); c.Running() {
				a.await(c, fmt.Sprintf("cpus=%s mems=%s", want.CPUs, cmp.Or(want.MemoryNodes.String(), c.Has().MemoryNodes)))
			}
		}
	}
	if planned, pool := a.session.SharedPool(), must(a.served.SharedCPUs()); !planned.Equal(pool) {
		a.t.Fatalf("plan's pool is %s, and the daemon's %s", planned, pool)
	}
}
