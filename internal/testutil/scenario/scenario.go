// Package scenario makes seeded random machines and pods for tests that plan again.
package scenario

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
	"github.com/berth/berth/topology"
)

// GPU is the one kind of device.
const GPU placement.Resource = "example.com/gpu"

// Gi is a gibibyte.
const Gi = 1 << 30

// Scenario is an idle machine, the placement for it, and a source of pods.
type Scenario struct {
	*rand.Rand
	Idle    *placement.State
	Placer  placement.Placer
	Kubelet bool
	pods    int
}

// New returns the scenario of a seed. Odd seeds have the kubelet placement.
func New(tb testing.TB, seed uint64) *Scenario {
	tb.Helper()
	s := &Scenario{Rand: rand.New(rand.NewPCG(seed, 1)), Placer: joint.New(), Kubelet: seed%2 == 1}
	nodes := 2 << s.IntN(2)
	policy := placement.DefaultPolicy()
	policy.Topology = placement.TopologyPolicies()[min(s.IntN(6), 2+s.IntN(2))]
	policy.CPUOptions.FullPCPUsOnly = s.IntN(5) == 0
	policy.ReservedMilliCPU, policy.ReservedBytes = 1000, Gi
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Bytes: Gi}}
	if s.IntN(3) == 0 {
		policy.Scope = placement.PodScope
	}
	var devices []placement.Device
	for i := range 4 {
		devices = append(devices, placement.Device{Resource: GPU, ID: placement.DeviceID(fmt.Sprint("gpu", i)), Nodes: idset.Of(s.IntN(nodes))})
	}
	machine, _, err := topology.Load(fmt.Sprintf("sockets=2,nodes=%d,cores=16,threads=2,memory=64Gi", nodes))
	if err == nil && s.Kubelet {
		s.Placer = kubelet.New()
		policy, err = kubelet.Resolve(machine, policy)
	}
	if err == nil {
		s.Idle, err = placement.NewState(machine, policy, devices)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// Pod returns a new pod of up to three containers.
func (s *Scenario) Pod() placement.Request {
	s.pods++
	name := fmt.Sprint("p", s.pods)
	r := placement.Request{UID: placement.PodUID(name), Name: name, QoS: placement.Guaranteed}
	if s.IntN(8) == 0 {
		r.QoS = placement.Burstable
	}
	count := max(s.IntN(4), 1)
	for i := range count {
		c := placement.Container{Name: fmt.Sprint("c", i), Requests: placement.Amounts{
			placement.CPU:    1000 * (1 + s.Int64N(2+s.Int64N(12))),
			placement.Memory: Gi * (1 + s.Int64N(2+s.Int64N(24))),
		}}
		if i == 0 && count > 1 {
			c.Role = []placement.Role{placement.App, placement.Init, placement.Sidecar}[s.IntN(3)]
		}
		switch s.IntN(8) {
		case 0:
			c.Requests[GPU] = 1 + s.Int64N(2)
		case 1:
			c.Requests[placement.CPU] -= 500
		}
		r.Containers = append(r.Containers, c)
	}
	return r
}
