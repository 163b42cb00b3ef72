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
	"github.com/berth/berth/kube"
)

const (
	// atOnce is how many machines are asked at a time. One that is slow gives up its turn, and is still waited for.
	atOnce = 64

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

	// counts has a func() [2]int for each likeness: the sockets and the cores.
	counts sync.Map
}

// Ask puts what the machines say into a snapshot. One that fails gets a note.
func (a *Asker) Ask(ctx context.Context, s *snapshot.Snapshot, scope Scope, inquiries []*Inquiry) error {
	var ready, collected []*Inquiry
	for _, q := range inquiries {
		switch {
		case !snapshot.IsReady(q.Node):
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
			a.countSockets(ctx, q)
		}
	})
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

// countSockets asks one machine of each likeness, as the page can have megabytes.
func (a *Asker) countSockets(ctx context.Context, q *Inquiry) {
	node := q.Node
	key := likeness{node.Labels[corev1.LabelInstanceTypeStable], node.Status.NodeInfo.Architecture, node.Status.Capacity.Cpu().Value(), node.Status.Capacity.Memory().Value() >> 30}
	count, _ := a.counts.LoadOrStore(key, sync.OnceValue(func() (counts [2]int) {
		// Without these the guess is only a poorer one, and says so.
		_ = a.proxy(ctx, node.Name, "metrics/cadvisor", maxMetricsBytes, func(r io.Reader) error {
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
	}))
	counts := count.(func() [2]int)()
	q.Sockets, q.Cores = counts[0], counts[1]
}
