package joint

import (
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/twin"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

var histories = flag.Int("histories", 400, "how many seeded histories each property test runs")

// dice makes the random choices of one history.
type dice struct{ *rand.Rand }

func newDice(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 0))} }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

// machine returns nodes of unequal size at unequal distances.
func (d dice) machine(nodes, threads int) *topology.Machine {
	m, next := &topology.Machine{}, 0
	for id := range nodes {
		pages := int64(d.IntN(3))
		node := topology.Node{
			ID: id, MemoryBytes: new((int64(3+d.IntN(6)) + pages) * gi),
			HugePages: []topology.HugePages{{PageBytes: gi, Count: pages}},
		}
		for range 2 + d.IntN(3) {
			core := idset.Range(next, next+threads-1)
			m.Cores, node.CPUs, next = append(m.Cores, core), node.CPUs.Union(core), next+threads
		}
		for other := range nodes {
			node.Distances = append(node.Distances, 10+(11+d.IntN(3)*10)*oneIf(other != id))
		}
		m.Nodes, m.Sockets, m.CPUs = append(m.Nodes, node), append(m.Sockets, node.CPUs), m.CPUs.Union(node.CPUs)
	}
	return m
}

// devices returns devices on one node each and, if odd, some on two or none.
func (d dice) devices(nodes int, odd bool) []placement.Device {
	var devices []placement.Device
	for _, resource := range []placement.Resource{gpu, nic} {
		for i := range 1 + d.IntN(2*nodes) {
			on := idset.Of(d.IntN(nodes))
			if odd && d.chance(40) {
				on = oneOf(d, idset.Set{}, on.Union(idset.Of(d.IntN(nodes))))
			}
			devices = append(devices, placement.Device{Resource: resource, ID: placement.DeviceID(fmt.Sprint(i)), Nodes: on, Unhealthy: d.chance(10)})
		}
	}
	return devices
}

func (d dice) policy(m *topology.Machine) placement.Policy {
	policy := policyOf(oneOf(d, placement.TopologyNone, placement.TopologyBestEffort,
		placement.TopologyRestricted, placement.TopologyRestricted, placement.TopologySingleNode))
	policy.Scope = oneOf(d, placement.ContainerScope, placement.ContainerScope, placement.PodScope)
	policy.ReservedMemory = []placement.Block{{Resource: placement.Memory, Node: d.IntN(len(m.Nodes)), Bytes: gi}}
	policy.CPUOptions.FullPCPUsOnly = d.chance(30)
	policy.CPUOptions.DistributeAcrossNUMA = d.chance(20)
	policy.CPUOptions.DistributeAcrossCores = !policy.CPUOptions.FullPCPUsOnly && d.chance(20)
	return policy
}

// containers returns up to most containers, whose CPUs are a multiple of step.
func (d dice) containers(most int, step, scale int64) []placement.Container {
	count := 1 + d.IntN(most)
	apps := 1 + d.IntN(count)
	containers := make([]placement.Container, count)
	for i := range containers {
		c := container(fmt.Sprint("c", i), step*(1+d.Int64N(scale*oneOf[int64](d, 1, 2, 3, 6)/step+1)),
			amounts{placement.Memory: gi * (1 + d.Int64N(scale*oneOf[int64](d, 1, 1, 3, 9)))})
		for _, resource := range []placement.Resource{gpu, nic, huge} {
			if d.chance(20) {
				c.Requests[resource] = (1 + d.Int64N(2*scale)) * max(resource.PageBytes(), 1)
			}
		}
		if d.chance(8) {
			c.Requests[placement.CPU] = 500
		}
		if i > 0 && d.chance(25) {
			c.Requests = containers[i-1].Requests
		}
		if i < count-apps {
			c.Role = oneOf(d, placement.Init, placement.Sidecar)
		}
		containers[i] = c
	}
	return containers
}

// churn admits and releases random pods, and has judge look at each decision
// before it is applied. Memory is booked in whole GiB, as the twin counts it.
func churn(b *bench, d dice, newPod func() placement.Request, judge func(*placement.Request, *placement.Grant, *placement.Refusal)) {
	for range 14 {
		if grants := b.state.Grants(); len(grants) > 0 && d.chance(45) {
			b.commit(b.placer.Release(b.state, oneOf(d, grants...).Request.UID), nil)
		}
		r := newPod()
		before := b.state.Clone()
		change, err := b.placer.Place(b.state, r)
		if again, errAgain := New().Place(before, r); !reflect.DeepEqual(again, change) || !reflect.DeepEqual(errAgain, err) {
			b.Fatalf("a fresh placer decides otherwise: %+v, %v, then %+v, %v", change.Grant, err, again.Grant, errAgain)
		}
		refusal, refused := errors.AsType[*placement.Refusal](err)
		if refused && refusal.Message == "" || !refused && err != nil {
			b.Fatalf("%+v: %v", r, err)
		}
		if judge(&r, change.Grant, refusal); refused {
			continue
		}
		checkAmounts(b, b.commit(change, nil))
		if conflicts := b.state.Conflicts(); len(conflicts) > 0 {
			b.Fatalf("%+v: %v", change.Grant, conflicts)
		}
		for _, c := range r.Containers {
			if d.chance(80) {
				b.commit(b.placer.Finish(b.state, r.UID, c.Name), nil)
			}
		}
		roundMemory(b, r.UID)
	}
}

// roundMemory books the parts of a pod's memory rounded down to whole GiB.
func roundMemory(b *bench, pod placement.PodUID) {
	grant := *b.state.Grant(pod)
	grant.Containers = slices.Clone(grant.Containers)
	for i := range grant.Containers {
		blocks := slices.Clone(grant.Containers[i].Memory)
		for j := range blocks {
			blocks[j].Bytes -= blocks[j].Bytes % gi
		}
		grant.Containers[i].Memory = blocks
	}
	b.commit(placement.Change{Pod: pod, Grant: &grant}, nil)
}

// checkAmounts checks that each container got what it is due, and no more.
func checkAmounts(b *bench, g *placement.Grant) {
	b.Helper()
	policy := b.state.Policy()
	for i, got := range g.Containers {
		spec := &g.Request.Containers[i]
		if got.Returned {
			continue
		}
		for _, resource := range b.state.Resources() {
			have, want := int64(len(got.Devices[resource])), spec.Amount(resource)
			if resource == placement.CPU {
				have, want = int64(got.CPUs.Len()), int64(policy.ExclusiveCPUs(&g.Request, spec))
			} else if resource.IsMemory() {
				have, want = bytesOf(got.Memory, resource), want*int64(oneIf(policy.PinsMemory(&g.Request, spec)))
			}
			if have != want {
				b.Fatalf("container %s has %d of %s, want %d: %+v", spec.Name, have, resource, want, g)
			}
		}
		for _, core := range b.state.Machine().Cores {
			if policy.CPUOptions.FullPCPUsOnly && core.Overlaps(got.CPUs) && !core.SubsetOf(got.CPUs) {
				b.Fatalf("container %s splits a core: %s", spec.Name, got.CPUs)
			}
		}
	}
}

// touched returns the nodes of a container's CPUs, memory and one-node devices.
func touched(s *placement.State, c *placement.ContainerGrant) uint {
	nodes := s.Machine().NodesOf(c.CPUs).Union(c.MemoryNodes)
	for resource, ids := range c.Devices {
		for _, id := range ids {
			if device, _ := s.Device(resource, id); device.Nodes.Len() == 1 {
				nodes = nodes.Union(device.Nodes)
			}
		}
	}
	return twin.Mask(nodes)
}

func verdictOf(s *placement.State, g *placement.Grant) twin.Verdict {
	if g == nil {
		return twin.Verdict{}
	}
	v, union := twin.Verdict{Admitted: true}, uint(0)
	for i := range g.Containers {
		nodes := touched(s, &g.Containers[i])
		if s.Policy().Scope == placement.PodScope {
			union |= nodes
		} else if g.Request.Containers[i].Role != placement.Init {
			v.Sum, union = v.Sum+bits.OnesCount(nodes), union|nodes
		}
	}
	v.Union = bits.OnesCount(union)
	return v
}

// matchTwin compares a decision with the twin's. A device on two nodes or none
// may leave a grant touching fewer nodes than the twin counts for it.
func matchTwin(b *bench, oddDevices bool, r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
	t := twin.New(b.state, r, gi)
	got, want := verdictOf(b.state, g), t.Decide()
	if oddDevices && got.Admitted && want.Admitted && got.Sum <= want.Sum && got.Union <= want.Union {
		return
	}
	if got != want || g != nil && g.Unproven || refusal != nil && refusal.Reason == placement.SearchLimit {
		b.Fatalf("got %+v, want %+v\npolicy %+v\nneeds %v\nrequest %+v\ngrant %+v\nrefusal %v",
			got, want, b.state.Policy(), t.Needs, r, g, refusal)
	}
	for i := 0; g != nil && !oddDevices && b.state.Policy().Scope == placement.ContainerScope && i < len(g.Containers); i++ {
		if nodes := touched(b.state, &g.Containers[i]); nodes != 0 && !slices.Contains(t.Sets(t.Needs[i]), nodes) {
			b.Fatalf("container %d is on nodes %b, against the policy: %+v", i, nodes, g)
		}
	}
}

func eachHistory(t *testing.T, count int, run func(t *testing.T, d dice)) {
	if testing.Short() {
		count /= 10
	}
	for seed := 0; seed < count && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { run(t, newDice(seed)) })
	}
}

func TestAdmissionAndWidthMatchTheTwin(t *testing.T) {
	eachHistory(t, *histories, func(t *testing.T, d dice) {
		threads, odd := 1+d.IntN(2), d.chance(25)
		m := d.machine(2+d.IntN(3), threads)
		b := newBench(t, m, d.policy(m), d.devices(len(m.Nodes), odd)...)
		step := int64(1)
		if b.state.Policy().CPUOptions.FullPCPUsOnly {
			step = int64(threads)
		}
		churn(b, d, func() placement.Request {
			r := b.pod(d.containers(4, step, 1)...)
			r.QoS = oneOf(d, placement.Guaranteed, placement.Guaranteed, placement.Guaranteed, placement.Guaranteed, placement.Burstable)
			return r
		}, func(r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
			matchTwin(b, odd, r, g, refusal)
		})
	})
}

// Eleven nodes and more bring the relaxation and the swaps into play.
func TestWideGrantsAreTheNarrowestAndClosest(t *testing.T) {
	eachHistory(t, *histories/8, func(t *testing.T, d dice) {
		m, odd := d.machine(11+d.IntN(2), 2), d.chance(25)
		policy := d.policy(m)
		policy.Scope, policy.CPUOptions.FullPCPUsOnly = placement.PodScope, false
		b := newBench(t, m, policy, d.devices(len(m.Nodes), odd)...)
		churn(b, d, func() placement.Request { return b.pod(d.containers(1, 1, 4)...) },
			func(r *placement.Request, g *placement.Grant, refusal *placement.Refusal) {
				if matchTwin(b, odd, r, g, refusal); g == nil || odd {
					return
				}
				naive, got := twin.New(b.state, r, gi), touched(b.state, &g.Containers[0])
				for _, nodes := range naive.Sets(naive.Peak()) {
					if bits.OnesCount(nodes) == bits.OnesCount(got) && distanceWithin(m, nodes) < distanceWithin(m, got) {
						t.Fatalf("nodes %b are closer together than %b", nodes, got)
					}
				}
			})
	})
}

func distanceWithin(m *topology.Machine, nodes uint) (sum int) {
	for a := range m.Nodes {
		for b := range m.Nodes {
			sum += m.Distance(a, b) * int(nodes>>a&(nodes>>b)&1)
		}
	}
	return sum
}
