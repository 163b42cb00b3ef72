package decide_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/kubelet"
)

// deployment is a kubelet that pins nothing and a daemon, each with books of its own.
type deployment struct {
	*testing.T
	kubelet, daemon *placement.State
}

func (d *deployment) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// arrive returns the kubelet's grant and the daemon's, and deletes a pod that lacks either.
func (d *deployment) arrive(r placement.Request) (chosen, granted *placement.Grant) {
	admitted, err := replay.Admit(d.kubelet, kubelet.New(), r)
	d.check(err)
	if admitted.Refusal != nil {
		return nil, nil
	}
	daemon := decide.New(decide.Joint, nil)
	change, err := daemon.Fill(d.daemon, decide.Order{Request: decide.Beside(r, admitted.Grant), Starting: r.Containers[0].Name, MayRefuse: true})
	if err != nil || decide.Owed(d.daemon.Policy(), change.Grant) || decide.Reason(change.Grant.Shortfall) == placement.SMTAlignmentError {
		d.leave(r.UID)
		return admitted.Grant, nil
	}
	d.check(replay.Start(d.daemon, daemon, change))
	return admitted.Grant, change.Grant
}

func (d *deployment) leave(uid placement.PodUID) {
	d.check(d.kubelet.Apply(placement.Change{Pod: uid}))
	d.check(d.daemon.Apply(placement.Change{Pod: uid}))
}

func TestFollowingPredictsAKubeletAndADaemon(t *testing.T) {
	var admitted, rejected, refused, initDevices int
	for seed := uint64(0); seed < 200; seed += 2 {
		world := scenario.New(t, seed)
		unpinned := *world.Idle.Policy()
		unpinned.CPU, unpinned.Memory, unpinned.CPUOptions = placement.CPUNone, placement.MemoryNone, placement.CPUOptions{}
		stock, err := placement.NewState(world.Idle.Machine(), unpinned, world.Idle.AllDevices())
		d := &deployment{t, stock, world.Idle.Clone()}
		d.check(err)
		s, following := world.Idle.Clone(), decide.New(decide.Joint, nil).WithDevicesBy(decide.ByKubelet)
		for range 40 {
			if held := s.Grants(); len(held) > 0 && world.IntN(3) == 0 {
				uid := held[world.IntN(len(held))].Request.UID
				d.check(s.Apply(following.Release(s, uid)))
				d.leave(uid)
			}
			r := world.Pod()
			r.Containers[0].Requests[scenario.GPU] = world.Int64N(3)
			planned, err := replay.Admit(s, following, r)
			d.check(err)
			d.check(s.Verify())
			chosen, granted := d.arrive(r)
			switch {
			case (planned.Grant == nil) != (granted == nil):
				t.Fatalf("seed %d: planned %+v, but the daemon grants %+v", seed, planned, granted)
			case chosen == nil:
				rejected++
				continue
			case granted == nil:
				refused++
				continue
			}
			admitted++
			for i, got := range planned.Grant.Containers {
				want := granted.Containers[i]
				if !got.CPUs.Equal(want.CPUs) || !got.MemoryNodes.Equal(want.MemoryNodes) || !maps.EqualFunc(got.Devices, chosen.Containers[i].Devices, slices.Equal) {
					t.Fatalf("seed %d: planned %+v, want %+v with %v", seed, got, want, chosen.Containers[i].Devices)
				}
				if r.Containers[i].Role == placement.Init && len(got.Devices) > 0 {
					initDevices++
				}
			}
		}
	}
	if min(admitted, rejected, refused, initDevices) < 20 {
		t.Errorf("too dull: %d admitted, %d rejected, %d refused, %d init containers with devices", admitted, rejected, refused, initDevices)
	}
}
