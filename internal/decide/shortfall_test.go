package decide_test

import (
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const shortNIC placement.Resource = "a.io/nic"

// shortScene is a machine whose nodes offer 6 and 8 CPUs, with a NIC on the second.
type shortScene struct {
	*decide.Decider
	t *testing.T
	s *placement.State
}

func newShortScene(t *testing.T) shortScene {
	t.Helper()
	machine, _, err := topology.Load("sockets=2,cores=8,threads=2,siblings=adjacent,memory=16Gi,hugepages-2Mi=1Gi")
	if err != nil {
		t.Fatal(err)
	}
	policy := placement.DefaultPolicy()
	policy.ReservedCPUs = idset.Of(0, 1)
	s, err := placement.NewState(machine, policy, []placement.Device{{Resource: shortNIC, ID: "n", Nodes: idset.Of(1)}})
	if err != nil {
		t.Fatal(err)
	}
	return shortScene{decide.New(decide.Joint, nil), t, s}
}

func appOf(uid placement.PodUID, cpus int64) placement.Request {
	return placement.Request{UID: uid, Name: string(uid), QoS: placement.Guaranteed, Containers: []placement.Container{
		{Name: "app", Requests: placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: 1 << 30}},
	}}
}

func (c shortScene) start(r placement.Request, container string, ended ...string) *placement.Grant {
	c.t.Helper()
	change, err := c.Fill(c.s, decide.Order{Request: r, Starting: container, Ended: ended, MayRefuse: true})
	if err != nil {
		c.t.Fatal(err)
	}
	if !change.IsZero() {
		apply(c.t, c.s, r.UID, change.Grant)
	}
	return c.s.Grant(r.UID)
}

func TestAnAnnotationThatWasGivenUpStaysAShortfall(t *testing.T) {
	for _, intent := range []placement.Intent{{Isolated: true}, {Cores: placement.WholeCores}} {
		c, r := newShortScene(t), appOf("db", 3)
		r.Intent = intent
		for run := range 3 {
			if g := c.start(r, "app"); g.CPUs().Len() != 3 || g.Shortfall == nil {
				t.Errorf("%+v, run %d: it has CPUs %s and the shortfall %v", intent, run, g.CPUs(), g.Shortfall)
			}
		}
	}
}

func TestAnInitContainersShortfallEndsWithIt(t *testing.T) {
	c, r := newShortScene(t), appOf("db", 2)
	c.start(appOf("other", 8), "app")
	r.Intent.Cores = placement.WholeCores
	r.Containers = append(appOf("db", 8).Containers, r.Containers...)
	r.Containers[0].Name, r.Containers[0].Role = "setup", placement.Init
	if c.start(r, "setup").Shortfall == nil {
		t.Fatal("the init container got all")
	}
	for range 2 {
		if g := c.start(r, "app", "setup"); g.Shortfall != nil {
			t.Errorf("the shortfall is %v", g.Shortfall)
		}
	}
}

func TestASlipInAnAnnotationIsNoLackOfRoom(t *testing.T) {
	c, slip := newShortScene(t), &placement.Refusal{Reason: decide.InvalidAnnotation}
	for cpus, want := range map[int64]bool{2: true, 15: false} {
		if got := c.Fits(c.s, decide.Order{Request: appOf("db", cpus), Fault: slip}, nil); got != want {
			t.Errorf("%d CPUs fit: %v", cpus, got)
		}
	}
}

func TestNarrowingLeavesHugePagesThatADeviceMayHavePinned(t *testing.T) {
	for _, hugePages := range []int64{0, 512 << 20} {
		c, filler, r := newShortScene(t), appOf("filler", 8), appOf("router", 2)
		filler.Containers[0].Requests[placement.Memory] = c.s.Allocatable(placement.Memory) / 2
		filler.Containers[0].Requests[placement.HugePages(2<<20)] = 1 << 30
		c.start(filler, "app")
		r.Containers[0].Requests[shortNIC] = 1
		r.Containers[0].Requests[placement.HugePages(2<<20)] = hugePages
		wide := c.start(r, "app")
		if wide.Shortfall == nil {
			t.Fatalf("%+v is not wide", wide)
		}
		apply(t, c.s, filler.UID, nil)
		if change := c.Narrow(c.s, wide); change.IsZero() != (hugePages > 0) {
			t.Errorf("%+v became %+v", wide, change.Grant)
		}
	}
}
