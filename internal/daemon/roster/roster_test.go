package roster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/cri"
	"github.com/berth/berth/internal/k8s/nri"
	"github.com/berth/berth/internal/k8s/podresources"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	gi  = 1 << 30
	nic = "example.com/nic"
)

// scene is a roster, and the state that its orders lead to.
type scene struct {
	*Roster
	t     *testing.T
	state *placement.State
	terms Terms
}

func newScene(t *testing.T) *scene {
	machine, _, err := topology.Load("sockets=2,cores=16,threads=1,memory=32Gi")
	if err != nil {
		t.Fatal(err)
	}
	state, err := placement.NewState(machine, placement.DefaultPolicy(), []placement.Device{{Resource: nic, ID: "far", Nodes: idset.Of(1)}})
	if err != nil {
		t.Fatal(err)
	}
	return &scene{New(), t, state, Terms{Now: time.Unix(1000, 0)}}
}

func resources(cpus, gibibytes int64) nri.Resources {
	r := nri.Resources{Shares: uint64(max(1024*cpus, 2)), Limits: placement.Amounts{}}
	if gibibytes > 0 {
		r.Limits[placement.Memory] = gibibytes * gi
	}
	return r
}

func sandboxOf(id string, totals nri.Resources, annotations ...string) *nri.Pod {
	p := &nri.Pod{Sandbox: id, UID: "uid", Namespace: "ns", Name: "pod", QoS: placement.Guaranteed, Totals: totals}
	p.Annotations = map[string]string{}
	for pair := range slices.Chunk(annotations, 2) {
		p.Annotations[pair[0]] = pair[1]
	}
	return p
}

func manifest(containers ...placement.Container) placement.Request {
	return placement.Request{QoS: placement.Guaranteed, Containers: containers}
}

func spec(name string, role placement.Role, cpus int64) placement.Container {
	return placement.Container{Name: name, Role: role, Requests: placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: gi}}
}

// create enters a container whose ID is its name, and grants the order.
func (s *scene) create(sandbox *nri.Pod, name string, r nri.Resources) decide.Order {
	c := s.Create(sandbox, &nri.Container{ID: containermap.ID(name), Sandbox: sandbox.Sandbox, Name: name, Resources: r}, s.terms.Now)
	return s.fill(c)
}

func (s *scene) fill(starting *Container) decide.Order {
	s.t.Helper()
	p := s.Pods["uid"]
	if starting != nil {
		p = starting.Pod
	}
	order := p.Order(s.state, s.terms, starting)
	change, err := decide.New(decide.Joint, nil).Fill(s.state, order)
	if err == nil {
		err = s.state.Apply(change)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	p.Grant = s.state.Grant(p.UID)
	return order
}

// want checks an order's containers, each as NAME[/PINNING]=CPUS.
func (s *scene) want(order decide.Order, want string) {
	s.t.Helper()
	var got []string
	for _, c := range order.Request.Containers {
		got = append(got, fmt.Sprintf("%s=%d", strings.TrimSuffix(c.Name+"/"+string(c.Pinning), "/"), c.Requests[placement.CPU]/1000))
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("the order has %q, want %q", got, want)
	}
}

func TestTotalsAreReservedUntilTheContainersMakeThemUp(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(6, 2))
	s.want(s.create(sandbox, "a", resources(2, 1)), "berth/reservation=6 a=2")
	s.want(s.create(sandbox, "b", resources(4, 1)), "a=2 b=4")
	s.want(s.create(sandbox, "debugger", resources(0, 0)), "a=2 b=4")
}

func TestAReservationEndsWithTime(t *testing.T) {
	s := newScene(t)
	s.create(sandboxOf("s", resources(6, 2)), "a", resources(2, 1))
	s.terms.Now = s.terms.Now.Add(reservationLife - time.Second)
	s.want(s.fill(nil), "berth/reservation=6 a=2")
	s.terms.Now = s.terms.Now.Add(time.Second)
	s.want(s.fill(nil), "a=2")
}

func TestAContainerThatEndsBeforeTheNextWasAnInitContainer(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(4, 1))
	s.create(sandbox, "setup", resources(4, 1))
	if s.Stop("setup", true, s.terms.Now) == nil {
		t.Error("a run that succeeded does not complete its container")
	}
	s.want(s.create(sandbox, "app", resources(4, 1)), "app=4")
	if s.Stop("app", false, s.terms.Now) != nil {
		t.Error("a crash completes its container")
	}
	s.want(s.fill(nil), "app=4")
}

func TestPodLevelResourcesShowAtTheSecondContainer(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(4, 2))
	s.want(s.create(sandbox, "a", resources(4, 2)), "a=4")
	s.want(s.create(sandbox, "b", resources(4, 2)), "a/none=4 b/none=4")
}

func TestAManifestIsOrderedWholeWithTheAmountsInForce(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(4, 1))
	p := s.AddPod(sandbox, s.terms.Now)
	p.SetManifest(manifest(spec("setup", placement.Init, 4), spec("app", placement.App, 2)))
	s.want(s.create(sandbox, "setup", resources(4, 1)), "setup=4 app=2")
	if order := s.create(sandbox, "app", resources(2, 1)); !slices.Equal(order.Ended, []string{"setup"}) {
		t.Errorf("%q have ended", order.Ended)
	}
	if dropped := s.DropOvertaken(p.Running("app")); len(dropped) != 1 || p.Running("setup") != nil {
		t.Errorf("%q were overtaken", dropped)
	}

	p.SetManifest(manifest(spec("setup", placement.Init, 4), spec("app", placement.App, 3)))
	s.want(s.fill(nil), "setup=4 app=2")
	if !p.Running("app").Resize(resources(3, 1)) {
		t.Error("more CPUs are no growth")
	}
	s.want(s.fill(nil), "setup=4 app=3")
}

func TestAnnotations(t *testing.T) {
	for name, test := range map[string]struct {
		annotations []string
		limits      decide.Limits
		order       string
		fault       placement.Reason
		topology    placement.TopologyPolicy
	}{
		"by container": {annotations: []string{decide.PinningKey, "none, b=exclusive"}, order: "a/none=2"},
		"not allowed": {
			annotations: []string{decide.PinningKey, "none"}, limits: decide.Limits{"other": {"*"}},
			order: "a=2", fault: decide.AnnotationNotAllowed,
		},
		"a slip keeps a strict policy": {
			annotations: []string{decide.CoresKey, "hole", decide.TopologyKey, "restricted"},
			order:       "a=2", fault: decide.InvalidAnnotation, topology: placement.TopologyRestricted,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.terms.Limits = test.limits
			order := s.create(sandboxOf("s", resources(2, 1), test.annotations...), "a", resources(2, 1))
			s.want(order, test.order)
			if decide.Reason(order.Fault) != test.fault || order.Request.Intent.Topology != test.topology {
				t.Errorf("got fault %v and intent %+v", order.Fault, order.Request.Intent)
			}
		})
	}
}

func TestTheKubeletsDevicesAreFixed(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(2, 1))
	app := spec("app", placement.App, 2)
	app.Requests[nic] = 1
	p := s.AddPod(sandbox, s.terms.Now)
	p.SetManifest(manifest(app))
	if order := p.Order(s.state, s.terms, nil); !p.WantsDevices() || decide.Reason(order.Fault) != decide.DevicesUnknown {
		t.Errorf("before the kubelet has answered, the fault is %v", order.Fault)
	}
	p.Devices = podresources.Chosen{"app": {{Resource: nic, ID: "far"}}}
	s.create(sandbox, "app", resources(2, 1))
	if got := p.Grant.Containers[0]; p.Grant.Shortfall != nil || got.MemoryNodes.String() != "1" || len(got.Devices[nic]) != 1 {
		t.Errorf("got %+v", p.Grant)
	}
}

func TestPruneSparesWhatTheListingCannotKnow(t *testing.T) {
	s, sandbox := newScene(t), sandboxOf("s", resources(8, 4))
	start := s.terms.Now
	for _, name := range []string{"gone", "unconfirmed", "told"} {
		s.create(sandbox, name, resources(1, 1))
	}
	s.Containers["gone"].Confirm(true, start)
	s.Stop("told", false, start)
	s.terms.Now = start.Add(2 * time.Second)
	s.create(sandbox, "newer", resources(1, 1))

	listing := cri.Listing{Sandboxes: map[string]bool{"s": true}, Containers: map[containermap.ID]bool{"told": true, "stranger": true}}
	s.Prune(listing, start.Add(time.Second), s.terms.Now)
	if s.Pods["uid"].Absent() || len(s.Containers) != 2 || s.Containers["gone"] != nil {
		t.Errorf("the sandbox is gone, or %v are left", s.Containers)
	}
	if unknown := s.Unknown(listing); !slices.Equal(unknown, []containermap.ID{"stranger"}) {
		t.Errorf("%q are unknown", unknown)
	}
	late := start.Add(time.Hour)
	if s.Prune(listing, late, late); len(s.Containers) != 0 {
		t.Errorf("%v were never created, and are still there", s.Containers)
	}
}

func TestAMixedContainerOwnsWhatNobodyElseHas(t *testing.T) {
	sandbox := sandboxOf("s", resources(2, 1), decide.PinningKey, "mixed")
	s := newScene(t)
	s.Roster = s.Synchronized([]*nri.Pod{sandbox}, []*nri.Container{{ID: "a", Sandbox: "s", Name: "a", Resources: resources(2, 1)}}, s.terms.Now)
	cpusets := map[containermap.ID]nri.Settings{"a": {CPUs: idset.Range(0, 15)}, "shared": {CPUs: idset.Range(0, 13)}}
	inventory := s.Inventory(s.state, s.terms, cpusets, false)
	if len(inventory.Pods) != 1 || inventory.Containers[0].CPUs.String() != "14-15" {
		t.Errorf("got %+v", inventory)
	}
}
