package daemon

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth/berth/internal/backoff"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/k8s/apiserver"
	"github.com/berth/berth/internal/plan/explain"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/placement/joint"
)

// report tells the API server of each pod whose trouble has begun, changed or ended.
func (k *keeper) report(ctx context.Context) error {
	pause := backoff.Pause{Longest: time.Minute}
	for ctx.Err() == nil {
		p, report, reason := k.nextReport()
		if p == nil {
			select {
			case <-k.news:
			case <-ctx.Done():
			}
			continue
		}
		if !report.Placed {
			report.Message += k.remedies(p)
		}
		err := k.API.Send(ctx, report)
		if ctx.Err() == nil {
			k.warn("cannot tell the API server how a pod was placed", err)
		}
		if err != nil && !apierrors.IsForbidden(err) {
			pause.Wait(ctx)
			continue
		}
		pause.Reset()
		k.mu.Lock()
		p.reported = &reason
		k.mu.Unlock()
	}
	return nil
}

// remedies says what would let a refused pod start. The search holds no lock.
func (k *keeper) remedies(p *pod) (text string) {
	s, err := k.manager.Snapshot(context.Background())
	k.mu.Lock()
	refusal := p.refusal
	if err != nil || refusal == nil || p.manifest == nil || p.grant != nil {
		k.mu.Unlock()
		return ""
	}
	order := k.order(s, p, nil)
	k.mu.Unlock()
	if order.Fault != nil {
		return ""
	}
	for _, remedy := range (&explain.Planner{Placer: joint.New(), Patience: time.Second}).Remedies(s, order.Request, refusal) {
		text += "; remedy: " + remedy.Message
	}
	return text
}

func (k *keeper) nextReport() (_ *pod, _ apiserver.Report, reason string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pods {
		if p.source == nil || !k.enforcing() || p.grant == nil && p.refusal == nil {
			continue
		}
		if p.reported == nil {
			p.reported = new(p.source.Reported())
		}
		trouble := cmp.Or(p.refusal, decide.ShortfallOf(p.grant))
		if reasonOf(trouble) == *p.reported {
			continue
		}
		report := apiserver.Report{UID: p.source.Metadata.UID, Namespace: p.Namespace, Name: p.Name, Reason: reasonOf(trouble)}
		switch {
		case trouble == nil:
			report.Placed, report.Reason, report.Message = true, "Placed", "the pod now has all that it is due"
		case p.refusal != nil:
			report.Message = "refused: " + trouble.Message
		default:
			report.Message = "placed as well as it could be: " + trouble.Message
		}
		return p, report, reasonOf(trouble)
	}
	return nil, apiserver.Report{}, ""
}

// reading gives the metrics their gauges.
func (k *keeper) reading() (metrics.Reading, error) {
	s, err := k.manager.Snapshot(context.Background())
	if err != nil {
		return metrics.Reading{}, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	r := metrics.Reading{State: s, Connected: k.connected, Enforcing: k.enforcing()}
	for _, c := range k.containers {
		if c.foreign || c.contested() {
			r.Contested++
		} else if k.misaligned(s, c) {
			r.Misaligned++
		}
	}
	return r, nil
}

func (k *keeper) misaligned(s *placement.State, c *container) bool {
	g := s.Grant(c.pod.UID)
	if g == nil || g.Index(c.Name) < 0 {
		return false
	}
	i := g.Index(c.Name)
	held := &g.Containers[i]
	nodes := decide.Nodes(s, held)
	strays := len(held.Memory) > 0 && !k.unset.With(c.seen).MemoryNodes.SubsetOf(nodes) && !s.Policy().SeparateWideMemory
	return strays || decide.Lacks(s.Policy(), g, i) || !held.CPUs.SubsetOf(s.Machine().CPUs) ||
		nodes.Len() > 1 && decide.ShortfallOf(g) != nil
}

// alive answers unless the daemon is stuck under its lock.
func (k *keeper) alive() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return nil
}

// ready reports whether new containers reach berth. Standing by counts, so that
// berth can be rolled out before the kubelets are switched.
func (k *keeper) ready() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.connected {
		return errors.New("not connected to the runtime's NRI")
	}
	return k.listFault
}
