package nrt

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/k8s/keep"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// rig is a publisher between a real Engine and a server, on a clock that
// advances only when all of them wait.
type rig struct {
	*testing.T
	*server
	env      Options
	standing atomic.Pointer[Standing]
	log      bytes.Buffer
}

var inCharge = &Standing{Connected: true, Enforcing: true}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, server: &server{nodeStatus: http.StatusOK}}
		r.standing.Store(inCharge)
		r.env = Options{
			Engine: must(engine.Open(engine.Options{Config: engine.Config{Machine: machineOf(0, 1), Policy: singleNode()}})),
			Options: keep.Options{
				API: must(apiserver.New(&rest.Config{Host: "http://127.0.0.1:1", Transport: r.server}, "worker")),
				Log: slog.New(slog.NewTextHandler(r, nil)), Metrics: prometheus.NewRegistry(), Interval: keep.DefaultInterval,
			},
			Standing: func() Standing { return *r.standing.Load() },
		}
		t.Cleanup(r.env.Engine.Close)
		test(r)
	})
}

func (r *rig) Write(text []byte) (n int, err error) {
	r.with(func() { n, err = r.log.Write(text) })
	return n, err
}

func (r *rig) start() {
	go Publish(r.Context(), r.env)
	synctest.Wait()
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) admit(request placement.Request) { must(r.env.Engine.Admit(r.Context(), request)) }

func (r *rig) wantCurrent() {
	r.Helper()
	want := describe(joint.New(), must(r.env.Engine.Snapshot(r.Context())), nil)
	if r.object == nil || r.object.Name != "worker" || !want.isIn(r.object) {
		r.Fatalf("the object is %+v, want %q\n%s", r.object, summary(want.zones), &r.log)
	}
}

func (r *rig) wantWrites(want int) {
	r.Helper()
	if len(r.writes) != want {
		r.Fatalf("%d writes, want %d\n%s", len(r.writes), want, &r.log)
	}
}

func (r *rig) wantLog(text string) {
	r.Helper()
	if !strings.Contains(r.log.String(), text) {
		r.Errorf("the log lacks %q:\n%s", text, &r.log)
	}
}

func TestWritesOnlyOnChange(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.wantCurrent()
		if owners := r.object.OwnerReferences; len(owners) != 1 || owners[0].UID != "node-uid" {
			r.Errorf("the owners are %v", owners)
		}
		r.admit(pod("web", placement.Burstable, placement.Amounts{placement.CPU: 5000}))
		r.pass(time.Hour)
		r.wantWrites(1)
		// Each watch lasts at least five minutes, and costs two calls.
		if r.calls > 2+2*13 || strings.Contains(r.log.String(), "WARN") {
			r.Errorf("an idle hour took %d calls\n%s", r.calls, &r.log)
		}
		r.admit(guaranteed("db", 2))
		r.pass(0)
		r.wantCurrent()
		r.wantWrites(2)
	})
}

func TestBoundsTheRate(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for i := range 1000 {
			r.admit(guaranteed(fmt.Sprint(i), 1))
			if err := r.env.Engine.Release(r.Context(), placement.PodUID(fmt.Sprint(i-3))); err != nil {
				r.Fatal(err)
			}
			// A broken watch must not be a way round the bound.
			if r.pass(10 * time.Millisecond); i == 550 {
				r.with(func() { r.stop(); r.down = false })
			}
		}
		r.pass(2 * keep.DefaultInterval)
		r.wantCurrent()
		for i := 1; i < len(r.writes); i++ {
			if gap := r.writes[i].Sub(r.writes[i-1]); gap != keep.DefaultInterval {
				r.Errorf("write %d came after %v", i, gap)
			}
		}
	})
}

func TestOutlastsTheServer(t *testing.T) {
	withRig(t, func(r *rig) {
		r.noCRD = true
		r.start()
		r.pass(time.Hour)
		if r.wantLog("install its CRD"); r.calls > 130 {
			r.Errorf("%d calls in an hour without the CRD", r.calls)
		}
		r.with(func() { r.noCRD = false })
		r.pass(keep.LongestPause)
		r.wantCurrent()

		r.with(r.stop)
		r.admit(guaranteed("db", 2))
		r.pass(10 * time.Minute)
		r.with(func() { r.down = false })
		r.pass(keep.LongestPause)
		r.wantCurrent()
		r.wantWrites(2)
	})
}

func TestMendsTheObject(t *testing.T) {
	withRig(t, func(r *rig) {
		left := &object{TopologyPolicies: []string{"None"}, Zones: v1alpha2.ZoneList{{Name: "old"}}}
		left.Name, left.Labels = "worker", map[string]string{"team": "a"}
		r.store(left)
		r.start()
		if r.wantCurrent(); r.object.Labels["team"] != "a" {
			r.Errorf("the labels are %v", r.object.Labels)
		}
		r.with(func() {
			edited := r.object.DeepCopy()
			edited.Zones = edited.Zones[:1]
			r.store(edited)
		})
		r.pass(keep.DefaultInterval)
		r.wantCurrent()
		r.wantLog("something else writes")
		r.with(func() { r.store(nil) })
		r.pass(keep.DefaultInterval)
		r.wantCurrent()
		r.wantWrites(3)
	})
}

func TestFollowsTheKubernetesNode(t *testing.T) {
	withRig(t, func(r *rig) {
		r.nodeStatus = http.StatusNotFound
		r.start()
		r.wantCurrent()
		r.wantLog("--node-name")
		r.with(func() { r.nodeStatus = http.StatusOK })
		if r.pass(11 * time.Minute); len(r.object.OwnerReferences) == 0 {
			r.Error("the object never got its owner")
		}
		r.with(func() { r.nodeStatus = http.StatusNotFound; r.store(nil) })
		if r.pass(time.Hour); r.object != nil {
			r.Error("the object of a deleted Kubernetes node came back")
		}
	})
}

func TestPublishesOnlyWhileInCharge(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, standing := range []Standing{{Enforcing: true}, {Connected: true}} {
			r.standing.Store(&standing)
			if standing.Enforcing {
				r.start()
			}
			r.pass(time.Minute)
			r.wantWrites(0)
		}
		r.standing.Store(inCharge)
		r.pass(keep.IdlePoll)
		r.wantCurrent()

		r.standing.Store(&Standing{Connected: true})
		if r.pass(keep.IdlePoll); !withdrawn().isIn(r.object) {
			r.Errorf("berth stands by, and left %+v", r.object)
		}
		r.with(func() {
			theirs := r.object.DeepCopy()
			theirs.Zones = v1alpha2.ZoneList{{Name: "node-0"}}
			r.store(theirs)
		})
		r.pass(time.Hour)
		r.wantWrites(2)
	})
}
