//go:build release && linux

package cluster

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/controlplane"
)

var (
	packing  = flag.Bool("packing", true, "score by MostAllocated")
	promptly = flag.Duration("promptly", 0, "fail if berth lets a pod wait beside room for longer; 0 is for a loaded host")
	patience = flag.Duration("patience", 90*time.Second, "how long after all has come to rest a pod that fits may still wait")
)

// load is the CPUs that pods ask for, in percent of those that there are.
const load = 115

var churnPace = pace{watch: 150 * time.Millisecond, step: 100 * time.Millisecond, linger: 400 * time.Millisecond, publish: 300 * time.Millisecond}

// TestChurn holds berth to no refusal and no needless wait. The same pods under
// kube-scheduler alone show that the machines do refuse.
func TestChurn(t *testing.T) {
	for _, who := range contendersIn(t, *contenderList) {
		t.Run(string(who), func(t *testing.T) {
			c := &churn{fleet: startFleet(t, *machineCount, churnPace), dice: newDice(*seed, 0), stuck: map[string]string{}}
			c.play(who)
			bindings, refusals := c.takeRecord()
			t.Logf("%d machines, %d pods, %d bound, %d refused, %d left waiting needlessly; %d kills", len(c.machines), c.created, len(bindings), len(refusals), len(c.stuck), c.kills)
			t.Logf("at %d quiet points: %d waits, of which %d with room in a machine's totals, and %d on the luck of its devices", c.quietPoints, c.waits, c.waitsWithRoom, c.waitsOnLuck)
			t.Logf("longest wait beside room: %v; refused: %s", c.longestWait.Round(100*time.Millisecond), tally(refusals))
			switch {
			case who == alone && len(refusals) == 0:
				t.Error("no machine refuses a pod, so the test proves nothing")
			case who == berth || who == favoured:
				c.judge(len(bindings), refusals)
			}
		})
	}
}

func (c *churn) judge(bound int, refusals []refusal) {
	// That race is rare. A fault of berth's that hid behind it would not be.
	if len(refusals) <= 2+bound/1000 {
		refusals = slices.DeleteFunc(refusals, func(r refusal) bool {
			if r.misled {
				c.T.Logf("%s refuses %s just after another pod's sudden end: %s\n%s", r.machine.name, needs(r.pod), r.Reason, r.beside)
			}
			return r.misled
		})
	}
	for _, r := range refusals[:min(len(refusals), 10)] {
		c.T.Errorf("%s refuses %s, %s\n%s: %s\n%s", r.machine.name, r.pod.Name, needs(r.pod), r.Reason, r.Message, r.beside)
	}
	for _, name := range slices.Sorted(maps.Keys(c.stuck))[:min(len(c.stuck), 10)] {
		c.T.Errorf("%s waits, %s", name, c.stuck[name])
	}
	if *promptly > 0 && c.longestWait > *promptly {
		c.T.Errorf("a pod waited beside room for %v, above %v", c.longestWait, *promptly)
	}
	if bound < c.created/3 || c.waitsWithRoom == 0 {
		c.T.Error("too few pods were bound, or were held back by berth, to prove anything")
	}
}

func tally(refusals []refusal) string {
	counts := map[string]int{}
	for _, r := range refusals {
		counts[string(r.Reason)]++
		counts["under "+string(r.machine.shape.policy)]++
	}
	return strings.TrimPrefix(fmt.Sprint(counts), "map")
}

// churn draws what is created and what ends, whatever the scheduler makes of it.
type churn struct {
	*fleet
	dice dice
	live []*v1.Pod
	// excess is how many thousandths of a CPU the live pods ask for beyond the load.
	excess int

	created, kills, quietPoints       int
	waits, waitsWithRoom, waitsOnLuck int
	// longestWait is how long all was at rest while a machine would take a waiting pod.
	longestWait time.Duration
	// stuck describes, by name, the pods that have waited while a machine would take them.
	stuck map[string]string
}

func (c *churn) play(who contender) {
	for _, m := range c.machines {
		c.excess -= m.shape.cpus() * 10 * load
	}
	c.prepare(who)
	// Jobs only make it harder, so the others are spared them.
	if who == berth || who == favoured {
		c.changeJobs(c.machines, (*serve).startJob)
	}
	c.burst(service(), 1)
	if c.awaitCalm(time.Second); len(c.survey().needless) != 1 {
		c.T.Fatal("a pod waits for a scheduler that does not run, and that goes unseen")
	}
	how, extender := c.ready(c.Cluster, who)
	how.MostAllocated = *packing
	scheduler := c.StartScheduler(how)
	for round := 1; round <= *roundCount; round++ {
		began, last := time.Now(), *podCount*round / *roundCount
		killAt := c.created + c.dice.IntN(last-c.created)
		for c.created < last {
			template, replicas := c.dice.workload(), min(c.dice.oneOf(1, 1, 1, 2, 2, 3, 5, 8, len(c.machines)/8+10), last-c.created)
			var killer sync.WaitGroup
			if extender != nil && c.created <= killAt && killAt < c.created+replicas {
				// With kube-scheduler too, it is a change of leader.
				killer.Go(func() { c.kill([]*controlplane.Process{extender.Process, scheduler}[:1+round%3/2]) })
			}
			c.burst(template, replicas)
			killer.Wait()
			for c.excess > 0 || c.dice.chance(25) && len(c.live) > 0 {
				c.endOne()
			}
			time.Sleep(c.dice.delay(100 * time.Millisecond))
		}
		c.rest()
		// kube-scheduler hears nothing of a job's end, so only berth can wake a pod for that room.
		c.changeJobs(c.machines[:len(c.machines)*(round-1)/max(*roundCount-1, 1)], (*serve).endJob)
		c.rest()
		for range len(c.live) / 10 {
			c.endOne()
		}
		c.rest()
		c.T.Logf("round %d took %v; %d pods have waited needlessly", round, time.Since(began).Round(time.Second), len(c.stuck))
	}
}

func (c *churn) changeJobs(machines []*machine, change func(*serve)) {
	for _, m := range machines {
		if m.serve != nil {
			m.do(func() {
				change(m.serve)
				m.changed()
			})
		}
	}
}

func (c *churn) burst(template *v1.Pod, replicas int) {
	first := len(c.live)
	for range replicas {
		c.created++
		c.live = append(c.live, replica(template, fmt.Sprintf("pod-%05d", c.created)))
	}
	c.excess += replicas * milliCPUs(template)
	c.atOnce(replicas, func(i int) { c.create(c.live[first+i]) })
}

// kill falls on the heels of a binding, when others are likely to be under way.
func (c *churn) kill(victims []*controlplane.Process) {
	for began, before := time.Now(), c.bound(); c.bound() == before && time.Since(began) < 2*time.Second; {
		time.Sleep(time.Millisecond)
	}
	c.kills++
	for _, victim := range victims {
		victim.Restart()
	}
}

func (c *churn) endOne() {
	i, forced := c.dice.IntN(len(c.live)), c.dice.chance(30)
	drawn := c.live[i]
	c.live = slices.Delete(c.live, i, i+1)
	c.excess -= milliCPUs(drawn)
	switch pod := c.pod(drawn.Name); {
	case forced:
		c.delete(drawn.Name, byForce)
	case pod != nil && pod.Spec.RestartPolicy == v1.RestartPolicyNever && pod.Status.Phase == v1.PodRunning:
		m := c.named[pod.Spec.NodeName]
		m.in(0, func() { m.stop(pod, v1.PodSucceeded) })
	default:
		c.delete(drawn.Name, gracefully)
	}
}

// rest is a quiet point. It lasts until no pod waits needlessly, or nothing has happened for too long.
func (c *churn) rest() {
	for began := time.Now(); ; {
		c.awaitCalm(300 * time.Millisecond)
		if slices.ContainsFunc(c.live, func(pod *v1.Pod) bool { return c.pod(pod.Name) == nil }) && time.Since(began) < *patience {
			continue
		}
		looked := time.Now()
		found := c.survey()
		calm := c.calm()
		if calm < time.Since(looked) {
			continue
		}
		if waited := min(calm, time.Since(began)); len(found.needless) > 0 {
			if c.longestWait = max(c.longestWait, waited); waited < *patience {
				continue
			}
		}
		maps.Copy(c.stuck, found.needless)
		c.quietPoints++
		c.waits += found.waits
		c.waitsWithRoom += found.withRoom
		c.waitsOnLuck += found.onLuck
		return
	}
}
