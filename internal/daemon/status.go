package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/daemon/roster"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// This file is what the allocator tells the daemon's other parts of itself.

func (a *allocator) standing() Standing {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Standing{Connected: a.connected, Enforcing: a.mode == enforcing}
}

func (a *allocator) currentMode() mode {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.mode
}

// outcomes lists the pods that have been decided, and that the API server knows.
func (a *allocator) outcomes() (all []outcome) {
	a.mu.Lock()
	defer a.mu.Unlock()
	statuses := a.enforcer.Astray()
	for uid, p := range a.roster.Pods {
		decided := a.mode == enforcing && (p.Grant != nil || p.Refusal != nil)
		if source := a.read[uid]; decided && source != nil && a.manifestOf(p.Pod) != nil {
			all = append(all, outcome{uid, source, p.Refusal, cmp.Or(astray(p, statuses), p.Shortfall)})
		}
	}
	return all
}

// notEnforced is the reason for a pod that has a grant to which the kernel does not hold it.
const notEnforced placement.Reason = "NotEnforced"

func astray(p *roster.Pod, statuses map[containermap.ID]enforce.Status) *placement.Refusal {
	for _, c := range p.Containers {
		if status := statuses[c.ID]; status.Astray {
			return &placement.Refusal{Reason: notEnforced, Message: fmt.Sprintf(
				"container %s does not keep the settings that it is given; the kernel has CPUs %s and memory nodes %s",
				c.Name, status.Seen.CPUs, status.Seen.MemoryNodes)}
		}
	}
	return nil
}

// refusedRequest returns that of a pod which was refused whole for want of room, or nil.
func (a *allocator) refusedRequest(s *placement.State, uid placement.PodUID) *placement.Request {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := a.roster.Pods[uid]
	if p == nil || !p.HasManifest() || p.Grant != nil {
		return nil
	}
	if order := p.Order(s, a.termsLocked(), nil); order.Fault == nil {
		return &order.Request
	}
	return nil
}

// reading gives the metrics their gauges. The counters must not wait long for it.
func (a *allocator) reading() (metrics.Reading, error) {
	ctx, cancel := context.WithTimeout(context.Background(), a.ledgerTimeout)
	defer cancel()
	s, err := a.engine.Measure(ctx)
	if err != nil {
		return metrics.Reading{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	r := metrics.Reading{State: s, Devices: a.engine.DeviceCapacity(), Connected: a.connected, Enforcing: a.mode == enforcing}
	for id, status := range a.enforcer.Statuses() {
		if status.Contested {
			r.Contested++
		} else if c := a.roster.Containers[id]; c != nil && misaligned(s, c, status.Seen.MemoryNodes) {
			r.Misaligned++
		}
	}
	return r, nil
}

func misaligned(s *placement.State, c *roster.Container, memoryNodes idset.Set) bool {
	g := s.Grant(c.Pod.UID)
	if g == nil || g.Index(c.Name) < 0 {
		return false
	}
	i := g.Index(c.Name)
	held := &g.Containers[i]
	return decide.Strays(s, held, memoryNodes) || decide.Lacks(s.Policy(), g, i) || !held.CPUs.SubsetOf(s.Machine().CPUs) ||
		decide.Nodes(s, held).Len() > 1 && g.Shortfall != nil
}

// alive answers unless the daemon is stuck under its lock.
func (a *allocator) alive() error {
	a.currentMode()
	return nil
}

// ready reports whether new containers reach berth. Standing by counts, so that
// berth can be rolled out before the kubelets are switched.
func (a *allocator) ready() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.connected {
		return errors.New("not connected to the runtime's NRI")
	}
	return a.listFault
}
