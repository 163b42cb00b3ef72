package daemon_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/testutil/runtimetest"
	"github.com/berth/berth/placement"
)

// burstable is pod, with a request for memory that is half the limit.
func burstable(name string, words ...string) *corev1.Pod {
	p := pod(name, words...)
	for _, c := range append(p.Spec.InitContainers, p.Spec.Containers...) {
		if limit, limited := c.Resources.Limits[corev1.ResourceMemory]; limited {
			c.Resources.Requests[corev1.ResourceMemory] = *resource.NewQuantity(limit.Value()/2, resource.BinarySI)
		}
	}
	return p
}

func homesRig(t *testing.T) *rig {
	r := newRig(t).withAPI()
	r.configure("homes: true\n")
	r.options.PollInterval = often
	return r.start()
}

// web runs a pod that is at home on node 1, which has more CPUs to offer.
func (r *rig) web() *runtimetest.Container {
	r.t.Helper()
	c := r.Run(burstable("web", "app:cpu=500m,memory=512Mi")).Container("app")
	r.want(c, "cpus=8-15 mems=1 quota=50000")
	return c
}

func (r *rig) ledgerTitle() string {
	title, _, _ := bytes.Cut(must(os.ReadFile(filepath.Join(r.options.StateDir, "ledger"))), []byte("\n"))
	return string(title)
}

func TestHomeMovesOutOfAPinnedPodsWay(t *testing.T) {
	r := homesRig(t)
	web := r.web()
	s := r.Sandbox(pod("db", "app:cpu=8,memory=1Gi"))
	db := must(s.Create("app", runtimetest.Creation{}))
	if got := web.Has().CPUs; got != "0-7" {
		t.Errorf("as the pinned container is created, the other has CPUs %s", got)
	}
	db.Start()
	r.want(db, "cpus=8-15 mems=1")
	r.await(web, "cpus=0-7 mems=0")

	// It stays there, whatever berth forgets.
	s.Remove()
	for _, lose := range []bool{false, true} {
		r.stop()
		if lose {
			r.check(os.RemoveAll(r.options.StateDir))
		}
		before := r.Counts().Updates
		r.checking().start().awaitChecks()
		r.want(web, "cpus=0-7 mems=0")
		// A Manager would unbind it, as that cannot measure this machine.
		books := must(engine.Open(engine.Options{Config: engine.ConfigOf(r.empty()), StateDir: r.options.StateDir, ReadOnly: true}))
		t.Cleanup(books.Close)
		if home := must(books.Snapshot(t.Context())).Homes(); r.Counts().Updates != before || !hasBoundHome(home, 0) {
			t.Errorf("after a restart with the ledger lost=%t, there were %d updates, or the home is gone", lose, r.Counts().Updates-before)
		}
	}
}

func hasBoundHome(homes func(func(*placement.Grant, *placement.Home) bool), node int) bool {
	for _, home := range homes {
		return *home == placement.Home{Node: node, MemoryBound: true}
	}
	return false
}

func TestHomeLetsGoOfItsNodesMemory(t *testing.T) {
	t.Parallel()
	t.Run("as the node fills", func(t *testing.T) {
		r := homesRig(t)
		web := r.web()
		r.check(r.Host.SetInUse(placement.Block{Resource: placement.Memory, Node: 1, Bytes: 6500 << 20}))
		r.await(web, "cpus=8-15 mems=0-1")
	})
	t.Run("if its use cannot be read", func(t *testing.T) {
		r := homesRig(t)
		web := r.web()
		r.check(os.RemoveAll(r.Host.Meter().Root))
		r.await(web, "cpus=8-15 mems=0-1")
	})
	t.Run("if homes are switched off while berth is away", func(t *testing.T) {
		r := homesRig(t)
		web := r.web()
		r.stop()
		r.configure("")
		r.start().await(web, "cpus=0-15 mems=0-1")
	})
	t.Run("before its limit grows", func(t *testing.T) {
		r := homesRig(t)
		web := r.Run(pod("web", "app:memory=512Mi")).Container("app")
		node := web.Has().CPUs
		r.check(web.Resize("memory=7Gi"))
		r.want(web, "cpus="+node+" mems=0-1")
	})
	t.Run("if a container has no limit", func(t *testing.T) {
		r := newRig(t)
		r.configure("homes: true\n")
		s := r.start().Sandbox(burstable("web", "app:cpu=500m,memory=512Mi", "log:cpu=100m"))
		app := s.Start("app")
		r.want(app, "cpus=8-15 mems=1")
		r.want(s.Start("log"), "cpus=8-15 mems=0-1")
		r.await(app, "cpus=8-15 mems=0-1")
	})
}

func TestHomesAreSwitchedOnAndOff(t *testing.T) {
	r := newRig(t).withAPI()
	r.options.PollInterval = often
	old := r.start().Run(burstable("old", "app:cpu=500m,memory=512Mi"))
	r.want(old.Container("app"), "cpus=0-15")
	r.Run(burstable("out", "app:cpu=500m,memory=512Mi", "berth/home=none"))
	if title := r.ledgerTitle(); title != "berth ledger 1" {
		t.Errorf("without homes the ledger begins %q", title)
	}
	r.configure("homes: true\n")
	r.checking().start().awaitChecks()
	// Its pages may be anywhere, until its next start.
	r.want(old.Container("app"), "cpus=0-15")
	old.Container("app").Exit(1)
	app := old.Start("app")
	r.want(app, "cpus=8-15 mems=1")

	r.configure("")
	r.await(app, "cpus=0-15 mems=0-1")
	r.awaitTrue("the released berth can read the ledger", func() bool { return r.ledgerTitle() == "berth ledger 1" })
}

func TestHomeWaitsForClaims(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failures int32
		want     string
	}{"that are found late": {1, "cpus=8-15 mems=1"}, "or there is none": {1 << 30, "cpus=0-15"}} {
		t.Run(name, func(t *testing.T) {
			r, failures := newRig(t).withAPI(), new(atomic.Int32)
			r.serveClaims("v1", func(w http.ResponseWriter, _ *http.Request) bool {
				fails := failures.Add(1) <= c.failures
				if fails {
					http.Error(w, "not yet", http.StatusInternalServerError)
				}
				return fails
			})
			r.configure("homes: true\n")
			// This makes node 0 the emptier.
			r.start().Run(burstable("first", "app:cpu=2,memory=512Mi"))
			p := claiming(burstable("gpu", "app:memory=512Mi"), "far")
			r.API.Put(p)
			r.awaitTrue("a lookup has failed", func() bool { return failures.Load() > 0 })
			r.want(r.Run(p).Container("app"), c.want)
		})
	}
}

func TestHomeByAnnotation(t *testing.T) {
	r := newRig(t).withAPI()
	r.configure("allowedAnnotations: {default: [berth/home=node]}\n")
	r.start()
	r.want(r.Run(burstable("asks", "app:cpu=500m,memory=512Mi", "berth/home=node")).Container("app"), "cpus=8-15 mems=1")
	r.want(r.Run(burstable("silent", "app:cpu=500m,memory=512Mi")).Container("app"), "cpus=0-15")
	stranger := burstable("stranger", "app:cpu=500m,memory=512Mi", "berth/home=node")
	stranger.Namespace = "other"
	r.want(r.Run(stranger).Container("app"), "cpus=0-15")
	r.awaitLog("do not allow berth/home=node in namespace other")
}

func TestPinnedPodUpdatesOnlyItsOwnNodesPods(t *testing.T) {
	r := homesRig(t)
	byNode := [2][]*runtimetest.Container{}
	for i := range 250 {
		c := r.Run(burstable(fmt.Sprint("p", i), "app:cpu=10m,memory=16Mi")).Container("app")
		node := cpusOf(c).Min() / 8
		r.want(c, fmt.Sprintf("cpus=%s mems=%d", idset.Range(8*node, 8*node+7), node))
		byNode[node] = append(byNode[node], c)
	}
	before := r.Counts().Updates
	db := r.Run(pod("db", "app:cpu=2,memory=1Gi"))
	cpus := cpusOf(db.Container("app"))
	node := cpus.Min() / 8
	neighbours, whole := byNode[node], idset.Range(8*node, 8*node+7)
	for _, c := range neighbours {
		r.want(c, "cpus="+whole.Minus(cpus).String())
	}
	db.Remove()
	for _, c := range neighbours {
		r.await(c, "cpus="+whole.String())
	}
	r.stop()
	if sent := r.Counts().Updates - before; sent != 2*len(neighbours) || len(neighbours) < 100 || len(neighbours) > 150 {
		t.Errorf("a pinned pod's arrival and departure cost %d updates, and its node has %d pods", sent, len(neighbours))
	}
}
