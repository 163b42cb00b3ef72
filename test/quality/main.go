// Command quality replays the same seeded churn through both placements, and
// prints how well each did as a Markdown table. See docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
	"github.com/berth/berth/placement/kubelet"
)

// run says which histories to replay.
type run struct {
	firstSeed     uint64
	seeds, length int
}

func main() {
	var r run
	// The joint placement was tuned on seeds below 100.
	flag.Uint64Var(&r.firstSeed, "seed", 1000, "the first seed")
	flag.IntVar(&r.seeds, "seeds", 10, "how many histories to replay for each row")
	flag.IntVar(&r.length, "pods", 2000, "how many pods arrive in each history")
	flag.Parse()
	if err := r.print(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "quality:", err)
		os.Exit(1)
	}
}

// scenarios lists policy none once, as the kubelet ignores the scope under it.
func scenarios() (all []scenario) {
	for _, policy := range placement.TopologyPolicies() {
		for _, scope := range []placement.Scope{placement.ContainerScope, placement.PodScope} {
			for i := range mixes {
				for _, nodes := range []int{2, 4, 8} {
					if policy != placement.TopologyNone || scope == placement.ContainerScope {
						all = append(all, scenario{&mixes[i], nodes, policy, scope})
					}
				}
			}
		}
	}
	return all
}

func (r run) replay(s scenario, placer placement.Placer) (t tally, err error) {
	empty, err := s.emptyState()
	for seed := 0; seed < r.seeds && err == nil; seed++ {
		err = t.replay(empty.Clone(), placer, s.history(empty, r.firstSeed+uint64(seed), r.length))
	}
	return t, err
}

func (r run) print(w io.Writer) error {
	fmt.Fprintln(w, "| Policy | Scope | Mix | Nodes | Load | Refused | Of those, fitted | Fewer refusals | CPUs in use | Mean width | Split over L3 | Split cores |")
	fmt.Fprintln(w, "|---|---|---|---|---|---|---|---|---|---|---|---|")
	for _, s := range scenarios() {
		k, errKubelet := r.replay(s, kubelet.New())
		j, errJoint := r.replay(s, joint.New())
		if err := errors.Join(errKubelet, errJoint); err != nil {
			return err
		}
		both := func(format string, value func(t *tally) float64) string {
			return fmt.Sprintf(format+" / "+format, value(&k), value(&j))
		}
		fmt.Fprintf(w, "| %s | %s | %s | %d | %.0f%% | %d / %d | %d / %d | %s | %s | %s | %s | %s |\n",
			s.policy, s.scope, s.mix.name, s.nodes, 100*j.load/float64(j.offered),
			k.refused, j.refused, k.wronglyRefused, j.wronglyRefused, fewer(k.refused, j.refused),
			both("%.0f%%", func(t *tally) float64 { return 100 * t.cpusInUse / float64(t.offered) }),
			both("%.2f", func(t *tally) float64 { return float64(t.width) / float64(t.containers) }),
			both("%.0f%%", func(t *tally) float64 { return 100 * float64(t.splitCaches) / float64(t.containers) }),
			both("%.0f%%", func(t *tally) float64 { return 100 * float64(t.splitCores) / float64(t.containers) }))
	}
	return nil
}

// fewer judges a row against the target of a quarter fewer refusals.
func fewer(kubelet, joint int) string {
	switch {
	case kubelet == 0 && joint == 0:
		return "none on either side"
	case kubelet == 0:
		return "**missed**"
	}
	saved := fmt.Sprintf("%d%%", 100*(kubelet-joint)/kubelet)
	if 4*joint > 3*kubelet {
		return saved + ", **missed**"
	}
	return saved
}
