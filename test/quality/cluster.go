package main

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/decide/forecast"
	"github.com/berth/berth/placement"
)

// cluster is machines of one setup, a scheduler, and the workloads' controllers.
type cluster struct {
	tally
	machines []*machine
	// free is what the scheduler knows: by machine, what is left of each resource.
	free        [][]int64
	allocatable []int64
	pods        map[placement.PodUID]*pod
	// unbound has the workloads whose pod is on no machine, the oldest first.
	unbound []*pod
	running int
	// predictor is berth-scheduler's, and nil without it.
	predictor *decide.Predictor
}

// pod is a workload's present pod, and how it and those before it have fared.
type pod struct {
	*workload
	ask *forecast.Pod
	// machine is a position in cluster.machines, or nowhere.
	machine       int
	refused, runs bool
}

const nowhere = -1

func newCluster(empty *placement.State, how setup, size int) (*cluster, error) {
	c := &cluster{pods: map[placement.PodUID]*pod{}}
	for _, resource := range empty.Resources() {
		c.allocatable = append(c.allocatable, empty.Allocatable(resource))
	}
	for range size {
		m, err := newMachine(empty, how)
		if err != nil {
			return nil, err
		}
		m.started = c.started
		c.machines = append(c.machines, m)
		c.free = append(c.free, slices.Clone(c.allocatable))
	}
	return c, nil
}

// step offers each workload without a bound pod once: a controller replaces a
// rejected pod at once, but until something changes that one meets the same end.
func (c *cluster) step(next step) error {
	for _, w := range next.leaving {
		if err := c.delete(c.pods[w.pod.UID]); err != nil {
			return err
		}
	}
	p := &pod{workload: next.arriving, ask: forecast.NewPod(next.arriving.pod, nil), machine: nowhere}
	c.pods[p.pod.UID] = p
	c.unbound = append(c.unbound, p)
	for _, p := range c.unbound {
		if err := c.schedule(p); err != nil {
			return err
		}
	}
	c.unbound = slices.DeleteFunc(c.unbound, func(p *pod) bool { return p.machine != nowhere })
	c.arrivals++
	c.wanted += len(c.pods)
	c.down += len(c.pods) - c.running
	return nil
}

func (c *cluster) schedule(p *pod) error {
	target := c.choose(p)
	if target == nowhere {
		return nil
	}
	answer, err := c.machines[target].bind(p.pod)
	if answer != runs && !p.refused {
		p.refused = true
		c.refused++
	}
	if answer != rejected {
		p.machine = target
		c.book(p, -1)
	}
	return err
}

// choose returns the best scored machine whose totals suffice, and that berth-scheduler passes.
func (c *cluster) choose(p *pod) int {
	var feasible []int
	for i, free := range c.free {
		if covers(free, p.totals) {
			feasible = append(feasible, i)
		}
	}
	slices.SortStableFunc(feasible, func(a, b int) int { return cmp.Compare(c.score(b, p.totals), c.score(a, p.totals)) })
	verdicts := make([]forecast.Verdict, 0, len(feasible))
	for _, at := range feasible {
		var verdict forecast.Verdict
		if c.predictor != nil {
			verdict = c.machines[at].verdict(c.predictor, p.ask)
		}
		// No later machine can be narrower.
		if verdicts = append(verdicts, verdict); verdict.Reason == "" && verdict.Excess == 0 {
			break
		}
	}
	for i := range forecast.Sift(verdicts) {
		return feasible[i]
	}
	return nowhere
}

// score is kube-scheduler's LeastAllocated, by CPU and memory.
func (c *cluster) score(machine int, totals []int64) float64 {
	free := c.free[machine]
	return (float64(free[0]-totals[0]) / float64(c.allocatable[0])) + (float64(free[1]-totals[1]) / float64(c.allocatable[1]))
}

func covers(free, totals []int64) bool {
	for i, amount := range totals {
		if amount > free[i] {
			return false
		}
	}
	return true
}

func (c *cluster) book(p *pod, sign int64) {
	for i, amount := range p.totals {
		c.free[p.machine][i] += sign * amount
	}
}

func (c *cluster) started(s *placement.State, g *placement.Grant) {
	p := c.pods[g.Request.UID]
	p.runs = true
	c.running++
	c.measure(s, g, p)
}

func (c *cluster) delete(p *pod) error {
	delete(c.pods, p.pod.UID)
	if p.runs {
		c.running--
	}
	if p.machine == nowhere {
		c.unbound = slices.DeleteFunc(c.unbound, func(other *pod) bool { return other == p })
		return nil
	}
	c.book(p, 1)
	return c.machines[p.machine].delete(p.pod.UID)
}
