package joint

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func (b *bench) revise(r placement.Request, containers ...placement.Container) *placement.Grant {
	b.Helper()
	r.Containers = containers
	return b.commit(b.placer.Revise(b.state, r))
}

func (b *bench) change(m *topology.Machine, policy placement.Policy, devices ...placement.Device) {
	b.Helper()
	state, err := b.state.With(m, policy, devices)
	if err != nil {
		b.Fatal(err)
	}
	b.state = state
}

// withOffline returns a copy of a machine without some CPUs.
func withOffline(m *topology.Machine, cpus idset.Set) *topology.Machine {
	less := func(groups []idset.Set) (rest []idset.Set) {
		for _, group := range groups {
			if group = group.Minus(cpus); !group.IsZero() {
				rest = append(rest, group)
			}
		}
		return rest
	}
	next := topology.Machine{CPUs: m.CPUs.Minus(cpus), Offline: cpus, Sockets: less(m.Sockets), Cores: less(m.Cores), Nodes: slices.Clone(m.Nodes)}
	for i := range next.Nodes {
		next.Nodes[i].CPUs = next.Nodes[i].CPUs.Minus(cpus)
	}
	return &next
}

func TestResize(t *testing.T) {
	b := newBench(t, machineOf(t, twoNodes), policyOf(placement.TopologySingleNode))
	r := b.pod(app(3, nil))
	b.want("at first", b.admit(r).CPUs(), "1-3")
	b.want("grown", b.revise(r, app(5, amounts{placement.Memory: 3 * gi})).CPUs(), "1-5")
	r.Containers = []placement.Container{app(8, nil)}
	if refusal := b.refusal(b.placer.Revise(b.state, r)); refusal.Reason != placement.TopologyAffinityError {
		t.Errorf("moving to the free node is no resize, but got %v", refusal)
	}
	got := b.revise(r, app(2, nil)).Containers[0]
	b.want("shrunk", got.CPUs, "2-3")
	if bytesOf(got.Memory, placement.Memory) != gi {
		t.Errorf("memory %v", got.Memory)
	}
}

func TestReserveThenBind(t *testing.T) {
	for _, scope := range []placement.Scope{placement.ContainerScope, placement.PodScope} {
		policy := policyOf(placement.TopologySingleNode)
		policy.Scope = scope
		b := newBench(t, machineOf(t, twoNodes), policy)
		reservation := as(placement.Init, container("pod", 8, amounts{placement.Memory: 16 * gi}))
		r := b.pod(reservation)
		b.want("reserved", b.admit(r).CPUs(), "8-15")
		first, second := container("first", 2, nil), container("second", 4, nil)
		b.want("first", b.revise(r, reservation, first).Containers[1].CPUs, "8-9")
		g := b.revise(r, reservation, first, second)
		b.want("first again", g.Containers[1].CPUs, "8-9")
		b.want("second", g.Containers[2].CPUs, "10-13")
		b.commit(b.placer.Finish(b.state, r.UID, "pod"), nil)
		b.want("held in the end", b.state.HeldCPUs(), "8-13")
	}
}

func TestOfflineCPUIsReplacedOnItsNode(t *testing.T) {
	for wholeCores, want := range map[bool]string{false: "1-2,4-5", true: "4-7"} {
		m, policy := machineOf(t, twoNodes), policyOf(placement.TopologyBestEffort)
		policy.CPUOptions.FullPCPUsOnly = wholeCores
		b := newBench(t, m, policy)
		r := b.pod(app(4, nil))
		b.want("at first", b.admit(r).CPUs(), "2-5")
		b.change(withOffline(m, idset.Of(3)), policy)
		b.want("replaced", b.revise(r, r.Containers...).CPUs(), want)
	}
}

func TestOnlyMendMovesWhatConflicts(t *testing.T) {
	m, policy, devices := machineOf(t, twoNodes), policyOf(placement.TopologySingleNode), devicesOn(gpu, 2, 0)
	b := newBench(t, m, policy, devices...)
	r := b.pod(app(2, amounts{gpu: 1}))
	b.admit(r)
	policy.ReservedCPUs, devices[0].Unhealthy = idset.Range(0, 3), true
	b.change(m, policy, devices...)
	if b.revise(r, r.Containers...); len(b.state.Conflicts()) != 2 {
		t.Fatalf("conflicts: %v", b.state.Conflicts())
	}
	b.want("mended", b.commit(b.placer.Mend(b.state, r.UID)).CPUs(), "4-5")
	if conflicts := b.state.Conflicts(); conflicts != nil {
		t.Errorf("conflicts: %v", conflicts)
	}
}

// A revision keeps what runs, gives what is due, and under a loose policy fails
// only for want of resources.
func TestRandomRevisions(t *testing.T) {
	eachHistory(t, *histories/2, func(t *testing.T, d dice) {
		m := d.machine(2+d.IntN(3), 2)
		b := newBench(t, m, d.policy(m), d.devices(len(m.Nodes), d.chance(25))...)
		churn(b, d, func() placement.Request {
			if grants := b.state.Grants(); len(grants) > 0 {
				reviseAtRandom(b, d, oneOf(d, grants...))
			}
			return b.pod(d.containers(3, 2, 1)...)
		}, func(*placement.Request, *placement.Grant, *placement.Refusal) {})
	})
}

func reviseAtRandom(b *bench, d dice, old *placement.Grant) {
	r := old.Request
	r.Containers = slices.Clone(r.Containers)
	changed := len(r.Containers) - 1
	r.Containers[changed].Requests = d.containers(1, 2, 1)[0].Requests
	if maps.Equal(r.Containers[changed].Requests, old.Request.Containers[changed].Requests) {
		return
	}
	change, err := b.placer.Revise(b.state, r)
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
		if refusal.Reason == placement.SearchLimit || refusal.Reason == placement.TopologyAffinityError && !b.state.Policy().Topology.Strict() {
			b.Fatalf("%+v\nto %+v: %v", old, r, refusal)
		}
		return
	}
	grant := b.commit(change, err)
	for i, got := range grant.Containers {
		had := old.Containers[i].CPUs
		if i != changed && !got.CPUs.Equal(had) || !had.SubsetOf(got.CPUs) && !got.CPUs.SubsetOf(had) {
			b.Fatalf("container %d moved from CPUs %s to %s", i, had, got.CPUs)
		}
	}
	alone := *grant
	alone.Request.Containers, alone.Containers = r.Containers[changed:], grant.Containers[changed:]
	if conflicts := b.state.Conflicts(); conflicts != nil {
		b.Fatalf("%+v\nto %+v: %v", old, grant, conflicts)
	}
	// churn has rounded the memory of the others.
	checkAmounts(b, &alone)
}
