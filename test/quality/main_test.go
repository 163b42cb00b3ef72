package main

import (
	"fmt"
	"testing"

	"github.com/berth/berth/placement"
)

// day is one machine with 30 and 32 CPUs to give, and two NICs on each node.
type day struct {
	*testing.T
	*cluster
	empty *placement.State
}

func newDay(t *testing.T, how setup, policy placement.TopologyPolicy) *day {
	d := &day{T: t}
	var err error
	d.empty, err = scenario{&mix{nics: 2}, 2, policy, placement.ContainerScope}.emptyState()
	d.check(err)
	d.cluster, err = newCluster(d.empty, how, 1)
	d.check(err)
	return d
}

func (d *day) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *day) arrive(cpus, nics int64, leaving ...*workload) *workload {
	requests := compute(cpus, 1)
	if nics > 0 {
		requests[nic] = nics
	}
	w, err := newWorkload(d.empty, placement.Request{
		UID: placement.PodUID(fmt.Sprint(d.arrivals)), QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "app", Requests: requests}},
	})
	d.check(err)
	d.check(d.step(step{leaving, w}))
	return w
}

func TestOnlyFollowingStrandsTheSecondNICPod(t *testing.T) {
	for how, want := range map[setup]int{static: 0, following: 1, choosing: 0} {
		d := newDay(t, how, placement.TopologySingleNode)
		d.arrive(20, 1)
		d.arrive(20, 1)
		if d.refused != want || d.down != want {
			t.Errorf("setup %d: %d refused and %d not running, want %d", how, d.refused, d.down, want)
		}
	}
}

func TestARejectedPodFreesItsTotalsAndAStuckOneDoesNot(t *testing.T) {
	for _, test := range []struct {
		how      setup
		nics     int64
		freeCPUs int64
	}{{static, 0, 22}, {static, 1, 22}, {following, 0, 6}, {following, 1, 6}, {choosing, 0, 6}, {choosing, 1, 22}} {
		d := newDay(t, test.how, placement.TopologySingleNode)
		first := d.arrive(20, 0)
		d.arrive(20, 0)
		d.arrive(16, test.nics)
		if d.running != 2 || d.free[0][0] != 1000*test.freeCPUs {
			t.Errorf("%+v: %d run, and the scheduler sees %d millicores", test, d.running, d.free[0][0])
		}
		d.arrive(1, 0)
		d.arrive(1, 0, first)
		if d.running != 4 || d.refused != 1 || d.down != 2 {
			t.Errorf("%+v: with room, %d run, after %d were refused for %d steps", test, d.running, d.refused, d.down)
		}
	}
}

func TestARowFailsOnEitherCount(t *testing.T) {
	kubelet := tally{refused: 5, split: 5}
	for berth, fails := range map[tally]bool{kubelet: false, {refused: 6}: true, {split: 6}: true, {down: 9}: false} {
		o := outcome{static: kubelet, following: {refused: 9}, choosing: berth}
		if err := o.judge(rows()[0]); (err != nil) != fails {
			t.Errorf("%+v: %v", berth, err)
		}
	}
}

func TestSplitIsBeyondWhatThePodNeeds(t *testing.T) {
	d := newDay(t, choosing, placement.TopologyBestEffort)
	wide := d.arrive(40, 0)
	d.arrive(20, 0, wide)
	d.arrive(20, 0)
	d.arrive(16, 0)
	if d.running != 3 || d.split != 1 {
		t.Errorf("%d run, and %d were split", d.running, d.split)
	}
}

func TestTheSchedulerKeepsAPodFromBeingRefused(t *testing.T) {
	for how := range setups {
		d := newDay(t, how, placement.TopologySingleNode)
		d.predictor = how.rules(d.empty.Policy()).Predictor()
		first := d.arrive(20, 0)
		d.arrive(20, 0)
		d.arrive(16, 1)
		waited := len(d.unbound)
		d.arrive(1, 0, first)
		if waited != 1 || d.refused != 0 || d.running != 3 {
			t.Errorf("setup %d: %d waited, %d were refused and %d run", how, waited, d.refused, d.running)
		}
	}
}
