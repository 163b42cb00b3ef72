package conformance

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

var (
	histories = flag.Int("histories", 300, "number of random histories")
	firstSeed = flag.Uint64("seed", 1, "seed of the first history")
)

const eventsEach = 12

// A difference is excused only if berth announced its cause in these words.
const (
	randomDevices = "at random among devices"
	randomRelease = "frees those in any order"
	garbledSpread = "defect in distribute-cpus-across-numa"
	mistakenUnit  = "CPUs that are not free"
)

// tally counts what happened, so that a generator gone dull shows.
type tally map[string]int

func TestHistories(t *testing.T) {
	needManagers(t)
	counts, failures := tally{}, 0
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories) && failures < 10; seed++ {
		h := newHistory(t, rand.NewPCG(seed, 0), counts)
		if err := h.play(); err != nil {
			t.Errorf("seed %d: %v", seed, err)
			failures++
		}
		if done := seed - *firstSeed + 1; done%1000 == 0 {
			t.Logf("%d histories, %d with a difference", done, failures)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%7d %s", counts[what], what)
	}
	if *histories < 200 {
		return
	}
	for _, what := range []string{"pod admitted", "pod deleted", "pod TopologyAffinityError", "pod SMTAlignmentError",
		"pod UnexpectedAdmissionError", "pod OutOfcpu", "history refused at start"} {
		if counts[what] == 0 {
			t.Errorf("nothing counted as %q", what)
		}
	}
	if whole := counts["history played to the end"]; whole < *histories*3/4 {
		t.Errorf("only %d of %d histories were played to the end", whole, *histories)
	}
}

// history is one random run of pods that come and go.
type history struct {
	dice
	*pair
	counts  tally
	log     func(what string, value any)
	running []*v1.Pod
	// notes keeps berth's remarks on each admitted pod.
	notes map[*v1.Pod]string
	// afterAdmission, if set, runs before an admitted pod's containers start.
	afterAdmission func() error
}

// newHistory logs every event if it is the only one.
func newHistory(t *testing.T, source rand.Source, counts tally) *history {
	h := &history{dice: dice{rand.New(source)}, counts: counts, log: func(string, any) {}}
	if *histories == 1 {
		h.log = func(what string, value any) { t.Logf("%s %s", what, must(json.Marshal(value))) }
	}
	return h
}

// deviation is a difference that docs/kubelet.md lists. The sides are out of
// step after one, so it ends the history.
type deviation string

func (d deviation) Error() string { return string(d) }

func (h *history) play() (err error) {
	config := h.node()
	h.log("node", config)
	h.notes = map[*v1.Pod]string{}
	if h.pair, err = startPair(config); errors.Is(err, errBothRefuse) {
		h.counts["history refused at start"]++
		return nil
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.real.Close()) }()
	err = h.compareBooks()
	for event := 0; event < eventsEach && err == nil; event++ {
		if len(h.running) > 0 && h.chance(15+6*len(h.running)) {
			err = h.deleteOne()
		} else {
			err = h.add(h.pod(fmt.Sprint("p", event), &h.config))
		}
	}
	if listed, ok := errors.AsType[deviation](err); ok {
		h.counts["history ended by "+string(listed)]++
		return nil
	}
	h.counts["history played to the end"]++
	if err != nil {
		return err
	}
	return h.state.Verify()
}

func (h *history) add(pod *v1.Pod) error {
	mine := h.decide(pod)
	h.log("add", pod)
	h.log("berth", []any{mine.reason, mine.remarks, mine.change})
	if strings.Contains(mine.remarks, garbledSpread) {
		// The defect can send the real CPU manager into an endless loop.
		h.counts["pod withheld because of the slice defect"]++
		return nil
	}
	if strings.Contains(mine.remarks, mistakenUnit) {
		h.counts["pod withheld because of the defect on uneven cores"]++
		return nil
	}
	if h.chance(25) {
		if err := h.compareHints(pod); err != nil {
			return fmt.Errorf("hints for %s: %w", pod.Name, err)
		}
	}
	h.counts["pod "+cmp.Or(string(mine.reason), "admitted")]++
	err := h.admit(pod, mine)
	if err == nil && mine.reason == "" {
		err = h.start(pod, mine)
	}
	switch reasons, _ := errors.AsType[*reasonError](err); {
	case err == nil:
		return nil
	case strings.Contains(mine.remarks, randomDevices) && (!h.config.PreferLowest || reusesDevices(pod)):
		return deviation("a random choice of devices")
	case strings.Contains(mine.remarks, randomRelease) && mine.reason != "" && errors.Is(err, errMemoryBooks):
		return deviation("a random order of freeing memory")
	case reasons != nil && isOutOfScalar(reasons.reason) && isOutOfScalar(string(mine.reason)):
		return deviation("a random choice among short resources")
	}
	return fmt.Errorf("adding %s: %w", pod.Name, err)
}

func (h *history) start(pod *v1.Pod, mine decision) error {
	h.running, h.notes[pod] = append(h.running, pod), mine.remarks
	if h.afterAdmission != nil {
		if err := h.afterAdmission(); err != nil {
			return err
		}
	}
	return h.run(pod)
}

// reusesDevices reports whether the kubelet may choose without asking the plugin.
func reusesDevices(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool {
		return c.RestartPolicy == nil && slices.ContainsFunc(deviceKinds, func(kind string) bool {
			amount := c.Resources.Limits[v1.ResourceName(kind)]
			return !amount.IsZero()
		})
	})
}

func isOutOfScalar(reason string) bool {
	return strings.HasPrefix(reason, "OutOfhugepages-") || strings.HasPrefix(reason, "OutOfexample.com/")
}

func (h *history) deleteOne() error {
	i := h.IntN(len(h.running))
	pod := h.running[i]
	h.running = slices.Delete(h.running, i, i+1)
	h.log("delete", pod.Name)
	h.counts["pod deleted"]++
	switch err := h.delete(pod); {
	case err == nil:
		return nil
	case strings.Contains(h.notes[pod], randomRelease) && errors.Is(err, errMemoryBooks):
		return deviation("a random order of freeing memory")
	default:
		return fmt.Errorf("deleting %s: %w", pod.Name, err)
	}
}
