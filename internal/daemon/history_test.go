package daemon_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/runtimetest"
)

var histories = flag.Int("histories", 6, "how many random histories to run")

// TestHistories lets pods come, change and go while connections, events, updates
// and the ledger are lost. After each step the cgroups must come right, and no
// container that was left alone may have moved.
func TestHistories(t *testing.T) {
	t.Parallel()
	for seed := range *histories {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{rig: newRig(t).checking(), random: rand.New(rand.NewPCG(uint64(seed), 7)), pinned: map[*runtimetest.Container]runtimetest.Settings{}}
			if h.Systemd = seed%3 == 0; seed%2 == 0 {
				h.withAPI()
			} else {
				h.withKubelet()
			}
			if seed%3 == 1 {
				h.onCRIO()
			}
			h.start()
			// As on any Kubernetes node, one pod stays throughout.
			h.app("proxy", "")
			for range 30 {
				h.step()
				runtimetest.Eventually(t, h.verify)
				h.remember()
			}
			for _, s := range h.pods {
				s.Remove()
			}
			h.awaitMetric("berth_pods", 1)
		})
	}
}

type history struct {
	*rig
	random *rand.Rand
	serial int
	pods   []*runtimetest.Sandbox
	// pinned is what each container with exclusive CPUs had after the last step.
	pinned map[*runtimetest.Container]runtimetest.Settings
}

// budget is what the pods may ask for together. It leaves room for every one of
// them, and for an init container, so each must get all that it is due.
const budget = 10

var shapes = [][]string{
	{"app:"},
	{"app:cpu=300m"},
	{"app:cpu=500m,memory=256Mi"},
	{"app:cpu=1,memory=256Mi"},
	{"app:cpu=3,memory=512Mi"},
	{"app:cpu=2,memory=256Mi", "log:cpu=100m,memory=64Mi"},
	{"init/setup:cpu=2,memory=256Mi", "app:cpu=2,memory=256Mi"},
	{"sidecar/proxy:cpu=1,memory=64Mi", "init/setup:cpu=1,memory=256Mi", "app:cpu=2,memory=256Mi"},
}

// due returns how many exclusive CPUs a container must have.
func due(s *runtimetest.Sandbox, name string) int {
	all := slices.Concat(s.Pod.Spec.InitContainers, s.Pod.Spec.Containers)
	limits := all[slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == name })].Resources.Limits
	if limits.Memory().IsZero() || limits.Cpu().MilliValue()%1000 != 0 {
		return 0
	}
	return int(limits.Cpu().Value())
}

func (h *history) eachRunning(visit func(*runtimetest.Sandbox, *runtimetest.Container)) {
	for _, s := range h.pods {
		for _, c := range s.Containers() {
			if c.Running() {
				visit(s, c)
			}
		}
	}
}

func (h *history) asked() (cpus int) {
	h.eachRunning(func(s *runtimetest.Sandbox, c *runtimetest.Container) { cpus += due(s, c.Name) })
	return cpus
}

func (h *history) step() {
	switch n := h.random.IntN(12); n {
	case 0:
		h.t.Log("the runtime is away")
		h.Disconnect()
		h.comeOrGo()
		h.comeOrGo()
		h.Reconnect()
	case 1:
		h.t.Log("the daemon is away")
		h.stop()
		h.comeOrGo()
		h.start()
	case 2:
		h.t.Log("the ledger is lost")
		h.check(os.RemoveAll(filepath.Join(h.options.StateDir, "ledger")))
		h.comeOrGo()
	case 3:
		h.t.Log("updates fail")
		h.SetFaults(runtimetest.Faults{FailUpdates: true})
		h.comeOrGo()
		h.SetFaults(runtimetest.Faults{})
		// Three such repairs would make the daemon suspect a rival.
		runtimetest.Eventually(h.t, h.verify)
		h.start()
	case 4, 5, 6:
		h.change()
	default:
		h.comeOrGo()
	}
}

func (h *history) comeOrGo() {
	if h.asked() <= budget-3 && h.random.IntN(3) > 0 || len(h.pods) == 0 {
		h.serial++
		shape := shapes[h.random.IntN(len(shapes))]
		h.t.Logf("p%d comes: %s", h.serial, shape)
		h.pods = append(h.pods, h.Run(pod(fmt.Sprint("p", h.serial), shape...)))
		return
	}
	i := h.random.IntN(len(h.pods))
	s := h.pods[i]
	h.pods = slices.Delete(h.pods, i, i+1)
	if h.random.IntN(3) == 0 {
		h.t.Logf("%s ends untold", s.Pod.Name)
		s.End()
		h.Kubelet.Free(s.Pod)
		h.API.Delete(s.Pod)
	} else {
		h.t.Logf("%s goes", s.Pod.Name)
		s.Remove()
	}
}

func (h *history) change() {
	if len(h.pods) == 0 {
		return
	}
	s := h.pods[h.random.IntN(len(h.pods))]
	app := s.Container("app")
	switch n := h.random.IntN(4); {
	case n == 0 && due(s, "app") > 0 && h.asked() <= budget-2:
		amounts := fmt.Sprintf("cpu=%d,memory=256Mi", 1+h.random.IntN(3))
		h.t.Logf("%s is resized to %s", s.Pod.Name, amounts)
		h.check(app.Resize(amounts))
		delete(h.pinned, app)
	case n == 1:
		h.t.Logf("%s times out as it restarts", s.Pod.Name)
		app.Exit(1)
		h.AwaitPlugin(func() { must(s.Create("app", runtimetest.Creation{TimesOut: true})).Start() })
	default:
		h.t.Logf("%s restarts, and old events follow", s.Pod.Name)
		app.End(int32(n % 2))
		if next := s.Start("app"); h.pinned[app].CPUs != "" && next.Has().CPUs != h.pinned[app].CPUs {
			h.t.Fatalf("it had %v, and has %v", h.pinned[app], next.Has())
		}
		for range 3 {
			app.Tell(runtimetest.Event(h.random.IntN(5)))
		}
	}
}

func (h *history) verify() (err error) {
	machine, _, _ := h.Host.Machine()
	var exclusive idset.Set
	h.eachRunning(func(s *runtimetest.Sandbox, c *runtimetest.Container) {
		count, has, cpus := due(s, c.Name), c.Has(), cpusOf(c)
		if was, ok := h.pinned[c]; ok && was != has {
			h.t.Fatalf("%s/%s had %v, and has %v", s.Pod.Name, c.Name, was, has)
		}
		if count == 0 {
			return
		}
		if cpus.Len() != count || cpus.Overlaps(exclusive.Union(idset.Of(0, 1))) || has.Quota != -1 || h.Host.Read(s.Cgroup).Quota != -1 {
			err = fmt.Errorf("%s/%s is due %d CPUs, and has %v below %v", s.Pod.Name, c.Name, count, has, h.Host.Read(s.Cgroup))
		}
		exclusive = exclusive.Union(cpus)
	})
	h.eachRunning(func(s *runtimetest.Sandbox, c *runtimetest.Container) {
		if pool := machine.CPUs.Minus(exclusive); err == nil && due(s, c.Name) == 0 && !cpusOf(c).Equal(pool) {
			err = fmt.Errorf("%s/%s has %v, but the pool is %s", s.Pod.Name, c.Name, c.Has(), pool)
		}
	})
	return err
}

func (h *history) remember() {
	h.eachRunning(func(s *runtimetest.Sandbox, c *runtimetest.Container) {
		if due(s, c.Name) > 0 {
			h.pinned[c] = c.Has()
		}
	})
}
