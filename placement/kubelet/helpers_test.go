package kubelet_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

const (
	gi                     = 1 << 30
	gpu placement.Resource = "example.com/gpu"
	nic placement.Resource = "example.com/nic"
)

// machineOf has 8 CPUs on 4 cores and 16Gi on each node, in one socket or two.
func machineOf(tb testing.TB, nodes int) *topology.Machine {
	tb.Helper()
	return describe(tb, fmt.Sprintf("sockets=%d,nodes=%d,cores=%d,threads=2,siblings=adjacent,memory=%dGi", 2-nodes%2, nodes, 4*nodes, 16*nodes))
}

func describe(tb testing.TB, description string) *topology.Machine {
	tb.Helper()
	m, _, err := topology.Load(description)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

// policyOf pins everything, and reserves CPU 0 and 1Gi of node 0.
func policyOf(alignment placement.TopologyPolicy) placement.Policy {
	p := placement.DefaultPolicy()
	p.Topology, p.MaxNodes, p.ReservedCPUs, p.ReservedBytes = alignment, 64, idset.Of(0), gi
	p.ReservedMemory = []placement.Block{{Resource: placement.Memory, Bytes: gi}}
	return p
}

// devicesOn makes one device for each of the nodes.
func devicesOn(resource placement.Resource, nodes ...int) []placement.Device {
	var devices []placement.Device
	for i, node := range nodes {
		devices = append(devices, placement.Device{Resource: resource, ID: placement.DeviceID(fmt.Sprint("d", i)), Nodes: idset.Of(node)})
	}
	return devices
}

// container asks for CPUs, gibibytes and one of each of the devices.
func container(role placement.Role, cpus, memory int64, devices ...placement.Resource) placement.Container {
	c := placement.Container{Role: role, Requests: placement.Amounts{placement.CPU: 1000 * cpus, placement.Memory: memory * gi}}
	for _, resource := range devices {
		c.Requests[resource]++
	}
	return c
}

func app(cpus, memory int64, devices ...placement.Resource) placement.Container {
	return container(placement.App, cpus, memory, devices...)
}

// pod names its containers c0, c1 and so on.
func pod(name string, containers ...placement.Container) placement.Request {
	for i := range containers {
		containers[i].Name = fmt.Sprint("c", i)
	}
	return placement.Request{UID: placement.PodUID(name), Name: name, QoS: placement.Guaranteed, Containers: containers}
}

// rig applies each change, and checks the state after it.
type rig struct {
	testing.TB
	placer *kubelet.Placer
	state  *placement.State
}

func newRig(tb testing.TB, m *topology.Machine, policy placement.Policy, devices ...placement.Device) *rig {
	tb.Helper()
	policy, err := kubelet.Resolve(m, policy)
	if err != nil {
		tb.Fatal(err)
	}
	s, err := placement.NewState(m, policy, devices)
	if err != nil {
		tb.Fatal(err)
	}
	return &rig{tb, kubelet.New(), s}
}

func (r *rig) apply(change placement.Change) {
	r.Helper()
	if err := errors.Join(r.state.Apply(change), r.state.Verify()); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) admit(request placement.Request) *placement.Grant {
	r.Helper()
	change, err := r.placer.Place(r.state, request)
	if err != nil {
		r.Fatal(err)
	}
	r.apply(change)
	return change.Grant
}

func (r *rig) refuse(request placement.Request, reason placement.Reason, phrases ...string) placement.Refusal {
	r.Helper()
	change, err := r.placer.Place(r.state, request)
	refusal, ok := errors.AsType[*placement.Refusal](err)
	if !ok || refusal.Reason != reason {
		r.Fatalf("got %v, want %s", err, reason)
	}
	for _, phrase := range phrases {
		if !strings.Contains(refusal.Message, phrase) {
			r.Errorf("%q lacks %q", refusal.Message, phrase)
		}
	}
	r.apply(change)
	return *refusal
}

// wantUsed takes gibibytes by node.
func (r *rig) wantUsed(want ...int64) {
	r.Helper()
	_, used := r.state.MemoryByNode(placement.Memory)
	for i := range want {
		if used[i] != want[i]*gi {
			r.Fatalf("node %d uses %s, want %dGi", i, placement.Memory.Format(used[i]), want[i])
		}
	}
}

func wantSet(tb testing.TB, what string, got idset.Set, want string) {
	tb.Helper()
	if got.String() != want {
		tb.Errorf("%s: got %q, want %q", what, got, want)
	}
}
