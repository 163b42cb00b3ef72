package main

import (
	"errors"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/testutil/twin"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// tally sums what one placement made of some histories.
type tally struct {
	offered, refused int
	// wronglyRefused counts refused pods for which there was a place.
	wronglyRefused int
	// load and cpusInUse are shares, summed over the arrivals.
	load, cpusInUse float64
	// These are summed over the admitted containers that keep running.
	containers, width, splitCaches, splitCores int
}

func (t *tally) replay(state *placement.State, placer placement.Placer, history []arrival) error {
	for _, next := range history {
		for _, pod := range next.leaving {
			if err := state.Apply(placer.Release(state, pod)); err != nil {
				return err
			}
		}
		if err := t.offer(state, placer, &next.pod); err != nil {
			return err
		}
		t.offered++
		t.load += next.load
		t.cpusInUse += float64(runningCPUs(state)) / float64(state.GrantableCPUs().Len())
	}
	return nil
}

func (t *tally) offer(state *placement.State, placer placement.Placer, pod *placement.Request) error {
	change, err := placer.Place(state, *pod)
	if _, refused := errors.AsType[*placement.Refusal](err); refused {
		t.refused++
		if fits(state, pod) {
			t.wronglyRefused++
		}
		return state.Apply(change)
	}
	if err = errors.Join(err, state.Apply(change)); err != nil {
		return err
	}
	for i, c := range pod.Containers {
		if c.Role == placement.Init {
			err = errors.Join(err, state.Apply(placer.Finish(state, pod.UID, c.Name)))
		} else {
			t.measure(state, &change.Grant.Containers[i])
		}
	}
	return err
}

var witness = joint.New()

// fits takes a grant for proof that a pod fits, and only brute force for proof
// that it does not. All memory here comes in whole gibibytes.
func fits(state *placement.State, pod *placement.Request) bool {
	_, err := witness.Place(state, *pod)
	return err == nil || twin.New(state, pod, gi).Decide().Admitted
}

// runningCPUs leaves out the CPUs that ended init containers keep under the kubelet.
func runningCPUs(state *placement.State) (count int) {
	for _, g := range state.Grants() {
		for i, c := range g.Containers {
			if g.Request.Containers[i].Role != placement.Init {
				count += c.CPUs.Len()
			}
		}
	}
	return count
}

// measure counts a container as split if it has more caches, or more partial
// cores, than its number of CPUs forces.
func (t *tally) measure(state *placement.State, c *placement.ContainerGrant) {
	m, cpus := state.Machine(), c.CPUs.Len()
	nodes := m.NodesOf(c.CPUs).Union(c.MemoryNodes)
	for resource, ids := range c.Devices {
		for _, id := range ids {
			device, _ := state.Device(resource, id)
			nodes = nodes.Union(device.Nodes)
		}
	}
	t.containers++
	t.width += nodes.Len()
	if spansMore(m.L3, c.CPUs, cpus) {
		t.splitCaches++
	}
	if spansMore(m.Cores, c.CPUs, cpus) {
		t.splitCores++
	}
}

// spansMore reports whether the CPUs lie in more of the equal groups than they need to.
func spansMore(groups []idset.Set, cpus idset.Set, count int) bool {
	spanned, size := 0, groups[0].Len()
	for _, group := range groups {
		if group.Overlaps(cpus) {
			spanned++
		}
	}
	return spanned > (count+size-1)/size
}
