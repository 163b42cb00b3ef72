package explain

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/plan/replay"
	ct "github.com/berth/berth/internal/testutil/clustertest"
	"github.com/berth/berth/internal/testutil/scenario"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// admitCopies returns those that are admitted, and the first that is not.
func (c *refused) admitCopies(s *placement.State, r placement.Request, count int) (admitted []placement.PodUID, first *replay.Decision) {
	for i := range count {
		r.UID = placement.PodUID("replica-" + strconv.Itoa(i))
		decision, err := replay.Admit(s.Clone(), c.Placer, r)
		if err == nil && decision.Refusal != nil {
			return admitted, &decision
		} else if err == nil {
			_, err = replay.Admit(s, c.Placer, r)
		}
		if err != nil {
			c.Fatal(err)
		}
		admitted = append(admitted, r.UID)
	}
	return admitted, nil
}

func (c *refused) allFit(s *placement.State, r placement.Request, count int) bool {
	admitted, _ := c.admitCopies(s.Clone(), r, count)
	return len(admitted) == count
}

// isLargestForAll plans a remedy's amounts, if it has any, from before the first replica.
func (c *refused) isLargestForAll(before *placement.State, template placement.Request, remedy *Remedy) bool {
	amounts := slices.Concat(remedy.Less, remedy.More)
	edited := changed(template, amounts)
	for _, cut := range remedy.Less {
		for cut.To += 1000; cut.Resource == placement.CPU && cut.To%1000 == 0 && cut.To < cut.From; cut.To += 1000 {
			if c.allFit(before, changed(edited, []Reduction{cut}), remedy.Replicas) {
				return false
			}
		}
	}
	return len(amounts) == 0 || c.allFit(before, edited, remedy.Replicas)
}

// makesRoomForAll plans a remedy's removals, if it has any. Siblings that come again keep their grants.
func (c *refused) makesRoomForAll(s *placement.State, template placement.Request, remedy *Remedy, siblings []placement.PodUID) bool {
	s = s.Clone()
	for _, pod := range remedy.Remove {
		if slices.Contains(siblings, pod.UID) || s.Apply(c.Placer.Release(s, pod.UID)) != nil {
			return false
		}
	}
	return len(remedy.Remove) == 0 || c.allFit(s, template, remedy.Replicas)
}

func TestRemediesSuitEveryReplica(t *testing.T) {
	seen := map[Kind]int{}
	for seed := range uint64(150) {
		c := &refused{T: t, Scenario: scenario.New(t, seed)}
		before, count := c.Idle.Clone(), 2+int(seed%5)
		for range 2 {
			ct.Must(replay.Admit(before, c.Placer, c.Pod()))
		}
		s, template := before.Clone(), c.Pod()
		siblings, first := c.admitCopies(s, template, count)
		if first == nil {
			continue
		}
		planner := Planner{
			Placer: c.Placer, IsSibling: func(uid placement.PodUID) bool { return slices.Contains(siblings, uid) },
			Replicas: &Replicas{Hosts: []Host{{State: s, Placer: c.Placer, Pods: siblings, Bound: count}}},
		}
		if c.Kubelet {
			planner.Audience = Kubelet
		}
		for _, remedy := range planner.Remedies(s, first.Request, first.Refusal) {
			seen[remedy.Kind]++
			if remedy.Kind == RunFewer {
				if count-remedy.Fewer != len(siblings) {
					t.Errorf("seed %d: %d of %d replicas fit, but it advises %+v", seed, len(siblings), count, remedy)
				}
			} else if remedy.Replicas != count || !c.isLargestForAll(before, template, &remedy) || !c.makesRoomForAll(s, template, &remedy, siblings) {
				t.Errorf("seed %d: for %d replicas it advises %+v", seed, count, remedy)
			}
		}
	}
	if seen[AskForLess] < 30 || seen[RemovePods] < 5 || seen[RunFewer] < 10 {
		t.Errorf("too few remedies were checked: %v", seen)
	}
}

func jobRemedies(s *placement.State, planner Planner, intent placement.Intent, ranks int, cpus int64) (messages []string) {
	r := placement.Request{UID: "job", QoS: placement.Guaranteed, Intent: intent}
	for i := range ranks {
		r.Containers = append(r.Containers, placement.Container{Name: strconv.Itoa(i), Requests: placement.Amounts{placement.CPU: cpus * 1000}})
	}
	planner.Placer, planner.Audience = joint.New(), Jobs
	_, err := planner.Placer.Place(s, r)
	for _, remedy := range planner.Remedies(s, r, decide.RefusalIn(err)) {
		messages = append(messages, remedy.Message)
	}
	return messages
}

// The daemon looks for remedies some time after it has refused.
func TestAPodThatFitsByNowGetsNoRemedy(t *testing.T) {
	s := ct.Idle("sockets=2,cores=8,threads=2,memory=33Gi", placement.TopologySingleNode)
	amounts := placement.Amounts{placement.CPU: 2000, placement.Memory: 1 << 30}
	r := placement.Request{UID: "pod", QoS: placement.Guaranteed, Containers: []placement.Container{{Name: "app", Requests: amounts}}}
	if got := (&Planner{Placer: joint.New()}).Remedies(s, r, &placement.Refusal{Reason: placement.TopologyAffinityError}); got != nil {
		t.Error(got)
	}
}

func TestRanksStayAlike(t *testing.T) {
	// The nodes have 6 and 8 CPUs to give.
	s := ct.Idle("sockets=2,cores=8,threads=2,memory=33Gi", placement.TopologySingleNode)
	if got := jobRemedies(s, Planner{}, placement.Intent{}, 2, 7); got[0] != "run 1 rank instead of 2" || got[1] != "ask for 6 CPUs instead of 7 for each rank" {
		t.Error(got)
	}
}

func TestAJobIsToldOfIsolatedCPUsWithinItsReach(t *testing.T) {
	idle := ct.Idle("cores=8,memory=33Gi", placement.TopologyBestEffort)
	machine := *idle.Machine()
	machine.Isolated = idset.Of(4, 5, 6, 7)
	s := ct.Must(idle.With(&machine, *idle.Policy(), nil))
	confined := placement.Intent{AllowedCPUs: idset.Of(0, 1, 2, 3)}
	const want = "use --isolcpus (the kernel spreads no threads over isolated CPUs, so the program must pin its own)"
	if got := jobRemedies(s, Planner{Isolated: machine.Isolated}, confined, 1, 4); !slices.Contains(got, want) {
		t.Error(got)
	}
	if got := jobRemedies(s, Planner{}, confined, 1, 4); slices.Contains(got, want) {
		t.Error(got)
	}
}

func TestIsolatedCPUsComeWithASmallerSizeIfTheyGiveMore(t *testing.T) {
	const want = "ask for 10 CPUs instead of 12, and use --isolcpus"
	idle := ct.Idle("cores=16,memory=33Gi", placement.TopologyBestEffort)
	machine := *idle.Machine()
	advice := func(cpus int64, isolated ...int) string {
		machine.Isolated = idset.Of(isolated...)
		s := ct.Must(idle.With(new(machine), *idle.Policy(), nil))
		return strings.Join(jobRemedies(s, Planner{}, placement.Intent{}, 1, cpus), "\n")
	}
	if got := advice(12, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); !strings.Contains(got, want) {
		t.Error(got)
	}
	for _, got := range []string{advice(10, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), advice(14, 14, 15)} {
		if strings.Contains(got, ", and use --isolcpus") {
			t.Error(got)
		}
	}
}
