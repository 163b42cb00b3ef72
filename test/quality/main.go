// Command quality runs the same seeded workloads on simulated clusters, under the
// kubelet and under `berth serve`, and prints how they fared as a Markdown table. It
// fails where berth, choosing the devices, does worse. See docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/berth/berth/placement"
)

// run is the size of each simulation.
type run struct {
	seed           uint64
	machines, pods int
	// only picks the rows whose names contain it.
	only string
}

func main() {
	var r run
	// The joint placement was tuned on seeds below 100.
	flag.Uint64Var(&r.seed, "seed", 1000, "the seed of the workloads")
	flag.IntVar(&r.machines, "machines", 30, "how many machines a cluster has")
	flag.IntVar(&r.pods, "pods", 6000, "how many workloads arrive in each cluster")
	flag.StringVar(&r.only, "only", "", "run only the rows with this in their name, as in \"restricted, pod scope, telco\"")
	flag.Parse()
	if err := r.print(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "quality:", err)
		os.Exit(1)
	}
}

// rows leaves out policy none, under which the kubelet picks devices at random.
func rows() (all []scenario) {
	for _, policy := range []placement.TopologyPolicy{placement.TopologySingleNode, placement.TopologyRestricted, placement.TopologyBestEffort} {
		for _, scope := range []placement.Scope{placement.ContainerScope, placement.PodScope} {
			for i := range mixes {
				all = append(all, scenario{mix: &mixes[i], policy: policy, scope: scope})
			}
		}
	}
	return all
}

// outcome has a tally for each setup.
type outcome [setups]tally

func (r run) simulate(s scenario) (o outcome, err error) {
	empty, err := s.emptyState()
	if err != nil {
		return o, err
	}
	history, err := s.history(empty, r)
	if err != nil {
		return o, err
	}
	for how := range setups {
		c, err := newCluster(empty, how, r.machines)
		if err != nil {
			return o, err
		}
		for _, next := range history {
			if err := c.step(next); err != nil {
				return o, err
			}
		}
		o[how] = c.tally
	}
	return o, nil
}

// print adds up a row's clusters, and judges each by itself.
func (r run) print(w io.Writer) (worse error) {
	fmt.Fprintln(w, "| Policy | Scope | Mix | Refused | Split | Not running | Split over L3 |")
	fmt.Fprintln(w, "|---|---|---|---|---|---|---|")
	for _, s := range rows() {
		if !strings.Contains(s.String(), r.only) {
			continue
		}
		var row outcome
		for _, s.nodes = range []int{2, 4} {
			o, err := r.simulate(s)
			if err != nil {
				return fmt.Errorf("%s: %w", s, err)
			}
			worse = errors.Join(worse, o.judge(s))
			for how := range setups {
				row[how].add(o[how])
			}
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s | %s |\n", s.policy, s.scope, s.mix.name,
			row.percents(func(t tally) (int, int) { return t.refused, t.arrivals }),
			row.percents(func(t tally) (int, int) { return t.split, t.arrivals }),
			row.percents(func(t tally) (int, int) { return t.down, t.wanted }),
			row.percents(func(t tally) (int, int) { return t.splitCaches, t.arrivals }))
	}
	return worse
}

func (o *outcome) judge(s scenario) error {
	if kubelet, berth := o[static], o[choosing]; berth.refused > kubelet.refused || berth.split > kubelet.split {
		return fmt.Errorf("%s: berth has %s, and the kubelet %s", s, &berth, &kubelet)
	}
	return nil
}

func (o *outcome) percents(share func(tally) (part, whole int)) string {
	var cells []string
	for _, t := range o {
		if part, whole := share(t); part == 0 {
			cells = append(cells, "0")
		} else {
			cells = append(cells, fmt.Sprintf("%.1f", 100*float64(part)/float64(whole)))
		}
	}
	return strings.Join(cells, " / ")
}
