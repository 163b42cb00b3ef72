//go:build release && linux

package cluster

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/berth/berth/test/controlplane"
)

var (
	kindCount = flag.Int("kinds", 40, "workloads in the benchmark")
	cold      = flag.Bool("cold", false, "let berth meet each workload for the first time during a run")
)

// BenchmarkScheduler has each contender in turn schedule the same queue of pods onto
// half-full machines, which admit them and publish at once.
func BenchmarkScheduler(b *testing.B) {
	contenders := contendersIn(b, *contenderList)
	controlplane.Program(b, "berth-scheduler")
	f := startFleet(b, *machineCount, pace{})
	f.populate()
	d := newDice(*seed, 0)
	var kinds, queue []*v1.Pod
	for len(kinds) < *kindCount {
		// Every contender is to bind them all.
		if kind := d.workload(); f.takers(kind) > len(f.sample())/10 {
			kinds = append(kinds, kind)
		}
	}
	for len(queue) < *podCount {
		queue = append(queue, slices.Repeat([]*v1.Pod{kinds[d.IntN(len(kinds))]}, d.oneOf(1, 1, 1, 2, 3, 10))...)
	}
	fmt.Printf("%d machines with %d pods; %d more of %d workloads in each run\n", len(f.machines), len(f.pods.List()), *podCount, len(kinds))
	fmt.Println("bytes of a MachineState as stored:", f.storedSizes("/registry/berth.internal/machinestates/%s"))
	fmt.Println("bytes of a pod as stored:", f.storedSizes(podKeys+"%s-0"))

	results := map[contender]figures{}
	for round := range *roundCount {
		for i := range contenders {
			who := contenders[(i+round)%len(contenders)]
			if results[who] == nil {
				results[who] = figures{}
			}
			b.Run(string(who), func(b *testing.B) {
				run{f, f.For(b), results[who], kinds, queue[:*podCount]}.measure(who)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(results[who][rate][round], "pods/s")
			})
		}
	}
	for _, who := range contenders {
		fmt.Printf("\n%s: median (range)\n", who)
		for _, what := range slices.Sorted(maps.Keys(results[who])) {
			fmt.Printf("  %-58s %v\n", what, results[who][what])
		}
	}
}

const rate = "pods a second"

// run is one contender's turn.
type run struct {
	*fleet
	// own ends what it starts with the run.
	own          *controlplane.Cluster
	figures      figures
	kinds, queue []*v1.Pod
}

func (r run) measure(who contender) {
	r.prepare(who)
	r.atOnce(len(r.queue), func(i int) {
		pod := replica(r.queue[i], fmt.Sprint("queued-", i))
		pod.Labels = map[string]string{"queued": "true"}
		r.create(pod)
	})
	r.awaitCalm(time.Second)

	began := time.Now()
	how, extender := r.ready(r.own, who)
	var ownBefore metrics
	if extender != nil {
		r.figures.add("extender: seconds until ready", time.Since(began).Seconds())
		if who == favoured {
			favour(extender.PID())
		}
		r.timeFirstVerdicts(extender)
		ownBefore = extenderMetrics(extender)
	}
	callsBefore := serverMetrics(r.own)
	scheduler := r.own.StartScheduler(how)
	pids := map[string]int{"machines and noop": os.Getpid(), "etcd": r.Etcd.PID(), "kube-apiserver": r.Server.PID(), "kube-scheduler": scheduler.PID()}
	if extender != nil {
		pids["berth-scheduler"] = extender.PID()
	}
	r.awaitFirstBinding()
	cpuBefore := cpuSeconds(pids)
	r.awaitBindings()
	// Other work on the host bears less on this than on the rate.
	for name, seconds := range cpuSeconds(pids) {
		r.figures.add("CPU ms for a pod: "+name, 1000*(seconds-cpuBefore[name])/float64(len(r.queue)))
	}
	scheduler.Kill()

	bindings, refusals := r.takeRecord()
	// The last few may have backed off, which is no measure of throughput.
	timed := len(bindings) * 95 / 100
	r.figures.add(rate, float64(timed)/bindings[timed].Sub(bindings[0]).Seconds())
	r.figures.add("pods refused", float64(len(refusals)))
	r.figures.add("pods left waiting", float64(len(r.queue)-len(bindings)))
	r.figures.add("pods left waiting that a machine takes", float64(len(r.survey().needless)))
	if extender != nil {
		r.figures.addOwn(ownBefore, extenderMetrics(extender), len(r.queue))
		r.figures.add("extender: peak resident MB", float64(must(usage(extender.PID()).NewStatus()).VmHWM)/1e6)
		r.figures.addCalls(callsBefore, serverMetrics(r.own), len(bindings))
		extender.Kill()
	}
	r.done(r.core.Pods(namespace).DeleteCollection(r.ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(byForce))}, metav1.ListOptions{LabelSelector: "queued"}))
	r.awaitCalm(time.Second)
}

func (r run) awaitFirstBinding() {
	for began := time.Now(); r.bound() == 0; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 3*controlplane.Patience {
			r.own.T.Fatal("no pod is bound")
		}
	}
}

// awaitBindings gives up on the rest of the queue once none has been bound for longer than a back-off.
func (r run) awaitBindings() {
	for r.bound() < len(r.queue) && r.calm() < 12*time.Second {
		time.Sleep(200 * time.Millisecond)
	}
	r.awaitCalm(time.Second)
}

// timeFirstVerdicts asks about each workload as kube-scheduler would. A scheduler that has
// run for a while has been asked about most, so by default these are the queue's own.
func (r run) timeFirstVerdicts(extender *controlplane.Extender) {
	var names []string
	for _, m := range r.machines {
		names = append(names, m.name)
	}
	var times series
	d := newDice(*seed+1, 0)
	for _, kind := range r.kinds {
		if *cold {
			kind = d.workload()
		}
		// One UID for all keeps each from waiting for the bind of the one before.
		pod := replica(kind, "probe")
		pod.UID = "probe"
		before := extenderMetrics(extender).own("filter").GetSampleSum()
		post("http://"+extender.Address+"/filter", extenderv1.ExtenderArgs{Pod: pod, NodeNames: &names})
		times = append(times, 1000*(extenderMetrics(extender).own("filter").GetSampleSum()-before))
	}
	r.figures.add("extender: first verdict on a workload, median ms", times.median())
	r.figures.add("extender: first verdict on a workload, slowest ms", slices.Max(times))
}

// favour is for each thread, whose children inherit it.
func favour(pid int) {
	for _, thread := range must(procfs.AllThreads(pid)) {
		check(syscall.Setpriority(syscall.PRIO_PROCESS, thread.PID, -20))
	}
}

func usage(pid int) procfs.Proc { return must(procfs.NewProc(pid)) }

func cpuSeconds(pids map[string]int) map[string]float64 {
	seconds := map[string]float64{}
	for name, pid := range pids {
		seconds[name] = must(usage(pid).Stat()).CPUTime()
		seconds["all"] += seconds[name]
	}
	return seconds
}
