package joint

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	gi   = 1 << 30
	gpu  = placement.Resource("example.com/gpu")
	nic  = placement.Resource("example.com/nic")
	huge = placement.Resource("hugepages-1Gi")
)

type amounts = placement.Amounts

// bench is a state and a placer, with a few short words for tests.
type bench struct {
	testing.TB
	state  *placement.State
	placer *Placer
	pods   int
}

func machineOf(tb testing.TB, description string) *topology.Machine {
	tb.Helper()
	m, _, err := topology.Load(description)
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func set(tb testing.TB, list string) idset.Set {
	tb.Helper()
	ids, err := idset.Parse(list)
	if err != nil {
		tb.Fatal(err)
	}
	return ids
}

// policyOf reserves CPU 0, so that no core is granted last and the shared pool is safe.
func policyOf(topologyPolicy placement.TopologyPolicy) placement.Policy {
	policy := placement.DefaultPolicy()
	policy.Topology, policy.ReservedCPUs = topologyPolicy, idset.Of(0)
	return policy
}

func newBench(tb testing.TB, m *topology.Machine, policy placement.Policy, devices ...placement.Device) *bench {
	tb.Helper()
	state, err := placement.NewState(m, policy, devices)
	if err != nil {
		tb.Fatal(err)
	}
	return &bench{TB: tb, state: state, placer: New()}
}

// devicesOn returns counts[n] devices on each node n.
func devicesOn(resource placement.Resource, counts ...int) []placement.Device {
	var devices []placement.Device
	for node, count := range counts {
		for i := range count {
			id := placement.DeviceID(fmt.Sprintf("%s-%d-%d", resource[len(resource)-3:], node, i))
			devices = append(devices, placement.Device{Resource: resource, ID: id, Nodes: idset.Of(node)})
		}
	}
	return devices
}

func container(name string, cpus int64, more amounts) placement.Container {
	requests := amounts{placement.CPU: 1000 * cpus, placement.Memory: gi}
	for resource, amount := range more {
		requests[resource] = amount
	}
	return placement.Container{Name: name, Requests: requests}
}

func app(cpus int64, more amounts) placement.Container { return container("app", cpus, more) }

func as(role placement.Role, c placement.Container) placement.Container {
	c.Role = role
	return c
}

func (b *bench) pod(containers ...placement.Container) placement.Request {
	b.pods++
	name := fmt.Sprintf("p%d", b.pods)
	return placement.Request{UID: placement.PodUID(name), Namespace: "ns", Name: name, QoS: placement.Guaranteed, Containers: containers}
}

func (b *bench) commit(change placement.Change, err error) *placement.Grant {
	b.Helper()
	if err == nil {
		err = b.state.Apply(change)
	}
	if err == nil {
		err = b.state.Verify()
	}
	if err != nil {
		b.Fatal(err)
	}
	return change.Grant
}

func (b *bench) admit(r placement.Request) *placement.Grant {
	b.Helper()
	return b.commit(b.placer.Place(b.state, r))
}

// hold books CPUs for a pod without asking the placer.
func (b *bench) hold(cpus string) {
	b.Helper()
	ids := set(b, cpus)
	r := b.pod(placement.Container{Name: "app", Requests: amounts{placement.CPU: 1000 * int64(ids.Len())}})
	b.commit(placement.Change{Pod: r.UID, Grant: &placement.Grant{Request: r, Containers: []placement.ContainerGrant{{CPUs: ids}}}}, nil)
}

func (b *bench) refuse(r placement.Request) *placement.Refusal {
	b.Helper()
	return b.refusal(b.placer.Place(b.state, r))
}

func (b *bench) refusal(change placement.Change, err error) *placement.Refusal {
	b.Helper()
	refusal, ok := errors.AsType[*placement.Refusal](err)
	if !ok || !change.IsZero() {
		b.Fatalf("got %+v and error %v, want a refusal and no change", change.Grant, err)
	}
	return refusal
}

func (b *bench) want(what string, got fmt.Stringer, want string) {
	b.Helper()
	if got.String() != want {
		b.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func setOf(ids []int) idset.Set { return idset.Of(ids...) }
