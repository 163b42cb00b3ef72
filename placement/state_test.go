package placement

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

const (
	gi  = 1 << 30
	gpu = Resource("example.com/gpu")
)

var twoGPUs = []Device{{Resource: gpu, ID: "a", Nodes: idset.Of(0)}, {Resource: gpu, ID: "b", Nodes: idset.Of(1)}}

// machine has CPUs 0-3 on node 0 and 4-7 on node 1; siblings are neighbours.
func machine(t *testing.T, memory string) *topology.Machine {
	t.Helper()
	m, _, err := topology.Load("sockets=2,nodes=2,cores=4,threads=2,siblings=adjacent,hugepages-1Gi=2,memory=" + memory)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func newState(t *testing.T, policy Policy, changes ...Change) *State {
	t.Helper()
	s, err := NewState(machine(t, "16Gi"), policy, twoGPUs)
	for i := 0; err == nil && i < len(changes); i++ {
		err = s.Apply(changes[i])
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// holding is a pod with one container that has CPUs, 4 GiB on node 0, and GPUs.
func holding(pod PodUID, cpus idset.Set, gpus ...DeviceID) Change {
	return Change{Pod: pod, Grant: &Grant{
		Request: Request{UID: pod, QoS: Guaranteed, Containers: []Container{
			{Name: "app", Requests: Amounts{CPU: 1000 * int64(cpus.Len()), Memory: 4 * gi, gpu: int64(len(gpus))}},
		}},
		Containers: []ContainerGrant{{
			CPUs: cpus, MemoryNodes: idset.Of(0), Memory: []Block{{Memory, 0, 4 * gi}}, Devices: map[Resource][]DeviceID{gpu: gpus},
		}},
	}}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func TestNothingIsHeldTwice(t *testing.T) {
	s := newState(t, DefaultPolicy(), holding("first", idset.Of(2, 3), "a"))
	before := s.Clone()
	wantError(t, s.Apply(holding("second", idset.Of(3, 4))), "another pod holds CPUs 3")
	wantError(t, s.Apply(holding("second", idset.Of(4), "a", "b")), `another pod holds device "a"`)
	wantError(t, s.Apply(Change{Pod: "other", Grant: holding("second", idset.Of(4)).Grant}), "filed under")
	if !reflect.DeepEqual(s, before) {
		t.Error("a refused change left a trace")
	}
}

func TestRepeatingAChangeChangesNothing(t *testing.T) {
	grant, release := holding("pod", idset.Of(2, 3), "a"), Change{Pod: "pod"}
	if once, twice := newState(t, DefaultPolicy(), grant), newState(t, DefaultPolicy(), grant, grant); !reflect.DeepEqual(once, twice) {
		t.Error("granting twice differs from granting once")
	}
	if empty, released := newState(t, DefaultPolicy()), newState(t, DefaultPolicy(), grant, release, release); !reflect.DeepEqual(empty, released) {
		t.Error("a released pod left a trace")
	}
}

func TestSnapshotSurvivesJSON(t *testing.T) {
	account := Change{Memory: []NodeMemory{{Node: 1, Group: idset.Of(0, 1), Assignments: 2, Used: Amounts{Memory: gi}}}}
	s := newState(t, DefaultPolicy(), holding("pod", idset.Of(2, 3), "a"), account)
	text, err := json.Marshal(s.Snapshot())
	var changes []Change
	if err == nil {
		err = json.Unmarshal(text, &changes)
	}
	if err != nil || !reflect.DeepEqual(newState(t, DefaultPolicy(), changes...), s) {
		t.Errorf("%s reads back as another state; error: %v", text, err)
	}
}

func TestVerifyFindsFaults(t *testing.T) {
	s := newState(t, DefaultPolicy(), holding("pod", idset.Of(2), "a"))
	for part, spoil := range map[string]func(*State){
		"CPUs":    func(s *State) { s.held = idset.Of(2, 3) },
		"memory":  func(s *State) { s.memory[Memory].used[1]++ },
		"devices": func(s *State) { s.devices.stocks[gpu][1].Holder = "pod" },
		"beside it": func(s *State) {
			g := *s.grants["pod"]
			g.Containers, g.Request.Containers = append(g.Containers, g.Containers[0]), append(g.Request.Containers, Container{Name: "twin"})
			s.grants["pod"] = &g
		},
	} {
		spoilt := s.Clone()
		spoil(spoilt)
		wantError(t, spoilt.Verify(), part)
	}
	if err := s.Verify(); err != nil {
		t.Errorf("a clone's faults reached the original: %v", err)
	}
}

func TestChangeKeepsGrantsAndReportsConflicts(t *testing.T) {
	s := newState(t, DefaultPolicy(), holding("pod", idset.Of(2, 3), "a", "b"))
	policy := DefaultPolicy()
	policy.ReservedCPUs = idset.Of(2)
	next, err := s.With(machine(t, "8Gi"), policy, []Device{{Resource: gpu, ID: "b", Unhealthy: true}})
	if err != nil {
		t.Fatal(err)
	}
	var kinds []ConflictKind
	for _, conflict := range next.Conflicts() {
		kinds = append(kinds, conflict.Kind)
	}
	if want := []ConflictKind{ReservedCPUs, MissingDevice, UnhealthyDevice, OverbookedMemory}; !reflect.DeepEqual(kinds, want) {
		t.Errorf("conflicts %v, want %v", kinds, want)
	}
	if next.Grant("pod") != s.Grant("pod") || s.Conflicts() != nil {
		t.Error("the grant or the old state changed")
	}
}

func TestReservations(t *testing.T) {
	policy := DefaultPolicy()
	policy.ReservedMilliCPU, policy.ReservedMemory, policy.MaxPods = 2500, []Block{{Memory, 1, gi}}, 1
	s := newState(t, policy)
	byNode, _ := s.MemoryByNode(Memory)
	if s.GrantableCPUs().String() != "3-7" || s.Allocatable(CPU) != 5500 || s.Allocatable(Memory) != 13*gi || !reflect.DeepEqual(byNode, []int64{7 * gi, 6 * gi}) {
		t.Errorf("CPUs %s, allocatable %v, by node %v", s.GrantableCPUs(), s.allocatable, byNode)
	}
	first, second := holding("first", idset.Of(3)), holding("second", idset.Of(4))
	s = newState(t, policy, first)
	if refusal := s.Fit(&second.Grant.Request, CPU, Pods); refusal == nil || refusal.Reason != "OutOfpods" {
		t.Errorf("a pod too many: %v", refusal)
	}
	if refusal := s.Fit(&first.Grant.Request, CPU, Pods); refusal != nil {
		t.Errorf("a pod is counted against itself: %v", refusal)
	}
}

func TestBadStatesAreRefused(t *testing.T) {
	for part, spoil := range map[string]func(*Policy, *[]Device){
		`unknown CPU policy "statiic" (did you mean "static"?); valid: none, static`: func(p *Policy, _ *[]Device) { p.CPU = "statiic" },
		"reserved CPUs 8 do not exist": func(p *Policy, _ *[]Device) { p.ReservedCPUs = idset.Of(0, 8) },
		"reserved on node 2":           func(p *Policy, _ *[]Device) { p.ReservedMemory = []Block{{Memory, 2, gi}} },
		"listed twice":                 func(_ *Policy, d *[]Device) { *d = []Device{twoGPUs[0], twoGPUs[0]} },
		"is on node 5":                 func(_ *Policy, d *[]Device) { *d = []Device{{Resource: gpu, ID: "a", Nodes: idset.Of(5)}} },
	} {
		policy, devices := DefaultPolicy(), twoGPUs
		spoil(&policy, &devices)
		_, err := NewState(machine(t, "16Gi"), policy, devices)
		wantError(t, err, part)
	}
}

func TestHoldersFollowTheGrants(t *testing.T) {
	s := newState(t, DefaultPolicy(), holding("a", idset.Of(1)))
	want := func(s *State, count int) {
		t.Helper()
		if holders := s.Holders(CPU)[0]; len(holders) != count {
			t.Errorf("got %v, want %d holders", holders, count)
		}
	}
	want(s, 1)
	clone := s.Clone()
	if err := clone.Apply(holding("b", idset.Of(2))); err != nil {
		t.Fatal(err)
	}
	want(clone, 2)
	want(s, 1)
	if err := s.Apply(Change{Pod: "a"}); err != nil {
		t.Fatal(err)
	}
	want(s, 0)
}
