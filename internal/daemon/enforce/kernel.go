package enforce

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/k8s/nri"
)

const systemdTimeout = 30 * time.Second

// Doubt has every cgroup read back or, unless all is set, those of pods that are being resized.
func (e *Enforcer) Doubt(all bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers {
		c.unverified = c.unverified || all || c.pod.quota.inDoubt()
		if all {
			c.pod.confined = idset.Set{}
		}
	}
}

// probe is one reading of a container's cgroup, made without the lock.
type probe struct {
	c         *container
	changes   int
	group     cgroup.Group
	withQuota bool
	// pod is its pod's cgroup, and cpus are those that it should have.
	pod  string
	cpus idset.Set
	// inner and scopeThrottles are found: the container runs in crun's inner cgroup, and the outer has a quota.
	inner, scopeThrottles bool
}

// verify reads the cgroups of the containers that are in doubt, and their pods' quotas.
func (e *Enforcer) verify(ctx context.Context) {
	for _, p := range e.probes() {
		found, err := p.read()
		if err == nil && !p.cpus.SubsetOf(found.CPUs) && e.readmitToKubepods(p.pod, p.cpus) {
			found, err = p.read()
		}
		// A container that has just ended has no cgroup. If its pod has none either, berth cannot see them.
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !p.group.Parent().Parent().Exists()) {
			e.log.Warn("cannot read containers' cgroups, so berth trusts the runtime's word; it needs the host's cgroup mounts and namespace")
			e.log.Debug("cannot read a cgroup", "error", err)
		}
		for _, unit := range e.record(ctx, p, found) {
			ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
			if err := e.options.Cgroups.SetSliceQuota(ctx, unit.name, unit.perSecond); err != nil {
				e.log.Warn("cannot tell systemd of a pod's quota, so its reload undoes the change", "error", err)
			}
			cancel()
		}
	}
}

func (e *Enforcer) probes() (probes []probe) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.awaitsRuntimeLocked() {
		return nil
	}
	for _, c := range e.containers {
		switch {
		case !c.unverified || !c.confirmed:
		case !c.Started || c.Cgroup == "" || !c.managed():
			c.unverified = false
		default:
			probes = append(probes, probe{
				c: c, changes: c.changes, group: e.options.Cgroups.Cgroup(c.Cgroup), withQuota: c.unthrottled, pod: c.pod.Cgroup, cpus: c.desired.CPUs,
			})
		}
	}
	return probes
}

// read returns nothing set if it fails.
func (p *probe) read() (found nri.Settings, err error) {
	var group cgroup.Group
	group, p.inner = workplace(p.group)
	found.CPUs, found.MemoryNodes, err = group.Cpuset()
	if err == nil && p.withQuota && group.Has(cgroup.CPU) {
		found.QuotaMicros, err = quotaOf(p.group)
		if err == nil && p.inner {
			p.scopeThrottles = found.QuotaMicros != nri.NoQuota
			found.QuotaMicros, err = quotaOf(group)
		}
	}
	if err != nil {
		return nri.Settings{}, err
	}
	return found, nil
}

// record takes up a reading that is still true.
func (e *Enforcer) record(ctx context.Context, p probe, found nri.Settings) (units []sliceQuota) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := p.c
	if c.changes != p.changes || e.containers[c.ID] != c || !c.managed() {
		return nil
	}
	c.unverified = false
	c.seen = c.seen.With(found)
	if !c.moved.IsZero() && !found.CPUs.IsZero() {
		c.moved = found.CPUs
	}
	if slice := e.verifyQuotaLocked(ctx, c.pod); slice.name != "" {
		units = append(units, slice)
	}
	if p.inner && !c.hasInner {
		c.hasInner = true
		c.pod.undoStale = true
	}
	if p.scopeThrottles && c.unthrottled {
		units = append(units, e.liftScopeLocked(c)...)
	}
	return units
}
