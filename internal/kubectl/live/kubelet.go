package live

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/eligible"
	"github.com/berth/berth/kube"
)

const (
	// atOnce is how many machines are asked at a time. One that is slow gives up its turn, and is still waited for.
	atOnce = 64
	// mostCounters is how many machines that are alike are asked for their sockets.
	mostCounters = 5

	maxConfigBytes, maxMetricsBytes = 1 << 20, 256 << 20
)

// Inquiry is one machine to ask, and what is known of it so far.
type Inquiry struct {
	Node *corev1.Node
	snapshot.Kubelet
	// Collect starts a pod there.
	Collect bool
}

// Asker asks machines through the API server.
type Asker struct {
	*Client
	// Timeout is for each answer of a kubelet.
	Timeout   time.Duration
	Collector Collector
	Warn      func(string)

	// censuses has a *census for each likeness.
	censuses sync.Map
}

// Ask puts what the machines say into a snapshot. One that fails gets a note.
func (a *Asker) Ask(ctx context.Context, s *snapshot.Snapshot, scope Scope, inquiries []*Inquiry) error {
	var ready, collected []*Inquiry
	for _, q := range inquiries {
		switch {
		case !eligible.IsReady(q.Node):
			q.Notef("its Kubernetes node is not ready, so it was not asked")
		case q.Collect:
			collected = append(collected, q)
		default:
			ready = append(ready, q)
		}
	}
	run, err := a.startCollecting(ctx, len(collected))
	if err != nil {
		return err
	}
	turn := time.Second
	if len(collected) > 0 {
		turn = collectorTurn
	}
	a.together(ctx, append(ready, collected...), turn, func(q *Inquiry) {
		if a.readConfig(ctx, q); q.Collect && q.Config != nil {
			run.collect(ctx, q)
		}
		if q.Config != nil && q.Topology == nil {
			a.countSockets(ctx, q.Node)
		}
	})
	// One that failed early has the count that another gave later.
	for _, q := range inquiries {
		if c, found := a.censuses.Load(likenessOf(q.Node)); found {
			if counts := c.(*census).counts.Load(); counts != nil {
				q.Sockets, q.Cores = counts[0], counts[1]
			}
		}
	}
	if err := errors.Join(run.finish(ctx), ctx.Err()); err != nil {
		return err
	}
	pods := s.PodsByNode()
	if len(collected) > 0 {
		if err := a.catchUp(ctx, s, scope, pods); err != nil {
			return err
		}
	}
	for i, q := range inquiries {
		a.progress("machines", i, len(inquiries))
		s.Machines[q.Node.Name] = q.Machine(q.Node, pods[q.Node.Name])
	}
	return nil
}

// catchUp reads the pods again, as collecting takes a while. It adds to pods those that
// are new, as ones that count only if the kubelet's files have them.
func (a *Asker) catchUp(ctx context.Context, s *snapshot.Snapshot, scope Scope, pods map[string][]*corev1.Pod) error {
	before := map[types.UID]bool{}
	for _, pod := range s.Pods {
		before[pod.UID] = true
	}
	s.Pods = nil
	err := a.listPods(ctx, scope, s)
	for _, pod := range s.Pods {
		if !before[pod.UID] && pod.Status.Phase != corev1.PodFailed {
			arriving := *pod
			arriving.Status = corev1.PodStatus{}
			pods[pod.Spec.NodeName] = append(pods[pod.Spec.NodeName], &arriving)
		}
	}
	return err
}

func (a *Asker) together(ctx context.Context, inquiries []*Inquiry, turn time.Duration, ask func(*Inquiry)) {
	turns := make(chan struct{}, atOnce)
	var asking sync.WaitGroup
	var done atomic.Int64
	// Nothing else would show progress while the last machines are waited for.
	ticking, stop := context.WithCancel(ctx)
	var ticker sync.WaitGroup
	defer ticker.Wait()
	defer stop()
	ticker.Go(func() {
		wait.Until(func() { a.progress("machines have answered", int(done.Load()), len(inquiries)) }, time.Second/4, ticking.Done())
	})
	for _, q := range inquiries {
		if turns <- struct{}{}; ctx.Err() != nil {
			break
		}
		asking.Go(func() {
			yield := sync.OnceFunc(func() { <-turns })
			defer yield()
			defer time.AfterFunc(turn, yield).Stop()
			ask(q)
			done.Add(1)
		})
	}
	asking.Wait()
}

// proxy reads one of a kubelet's pages.
func (a *Asker) proxy(ctx context.Context, node, page string, limit int64, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	body, err := a.core.Get().Resource("nodes").Name(node).SubResource("proxy").Suffix(page).SetHeader("Accept", "*/*").MaxRetries(0).Stream(ctx)
	if err == nil {
		defer body.Close()
		err = read(io.LimitReader(body, limit))
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer within %s", a.Timeout)
	}
	return need{"get", "", "nodes/proxy", ""}.explain(err)
}

func (a *Asker) readConfig(ctx context.Context, q *Inquiry) {
	err := a.proxy(ctx, q.Node.Name, "configz", maxConfigBytes, func(r io.Reader) error {
		text, err := io.ReadAll(r)
		if err == nil {
			q.Config, err = kube.ReadRunningConfig(bytes.NewReader(text), "/configz")
		}
		return err
	})
	if err != nil {
		q.Notef("the kubelet's config is not known: %.300s", err)
	}
}

// likeness is equal for machines that are taken to have the same hardware.
type likeness struct {
	instanceType, architecture string
	cpus, gibibytes            int64
}

func likenessOf(node *corev1.Node) likeness {
	return likeness{node.Labels[corev1.LabelInstanceTypeStable], node.Status.NodeInfo.Architecture, node.Status.Capacity.Cpu().Value(), node.Status.Capacity.Memory().Value() >> 30}
}

// census is the count of sockets and cores for one likeness.
type census struct {
	turn   chan struct{}
	tries  atomic.Int32
	counts atomic.Pointer[[2]int]
	// over is closed by end, at the first count.
	over chan struct{}
	end  func()
}

// countSockets asks one machine of each likeness, as the page can have megabytes. If that is slow or fails, another is asked.
func (a *Asker) countSockets(ctx context.Context, node *corev1.Node) {
	over := make(chan struct{})
	stored, _ := a.censuses.LoadOrStore(likenessOf(node), &census{turn: make(chan struct{}, 1), over: over, end: sync.OnceFunc(func() { close(over) })})
	c := stored.(*census)
	select {
	case <-c.over:
	case c.turn <- struct{}{}:
		if c.counts.Load() != nil || c.tries.Add(1) > mostCounters {
			<-c.turn
			return
		}
		yield := sync.OnceFunc(func() { <-c.turn })
		defer yield()
		defer time.AfterFunc(a.Timeout/10, yield).Stop()
		if counts := a.readCounts(ctx, c.over, node.Name); counts[0] > 0 {
			c.counts.Store(&counts)
			c.end()
		}
	}
}

// readCounts gives zeros for what it has not read by the time that the census is over. The guess then says so.
func (a *Asker) readCounts(ctx context.Context, over <-chan struct{}, node string) (counts [2]int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(wait.ContextForChannel(over), cancel)()
	_ = a.proxy(ctx, node, "metrics/cadvisor", maxMetricsBytes, func(r io.Reader) error {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxConfigBytes)
		for lines.Scan() {
			for i, metric := range []string{"machine_cpu_sockets{", "machine_cpu_physical_cores{"} {
				if bytes.HasPrefix(lines.Bytes(), []byte(metric)) {
					_, after, _ := strings.Cut(lines.Text(), "} ")
					value, _, _ := strings.Cut(after, " ")
					counts[i], _ = strconv.Atoi(value)
				}
			}
		}
		return lines.Err()
	})
	return counts
}
