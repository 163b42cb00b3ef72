package enforce

import (
	"context"
	"errors"
	"io/fs"
	"strings"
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
	}
}

// probe is one reading of a container's cgroup, made without the lock.
type probe struct {
	c         *container
	changes   int
	group     cgroup.Group
	withQuota bool
}

// verify reads the cgroups of the containers that are in doubt, and their pods' quotas.
func (e *Enforcer) verify(ctx context.Context) {
	for _, p := range e.probes() {
		found, err := p.read()
		// A container that has just ended has no cgroup. If its pod has none either, berth cannot see them.
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !p.group.Parent().Parent().Exists()) {
			e.log.Warn("cannot read containers' cgroups, so berth trusts the runtime's word; it needs the host's cgroup mounts and namespace")
			e.log.Debug("cannot read a cgroup", "error", err)
		}
		if slice := e.record(ctx, p, found); slice.name != "" {
			ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
			if err := e.options.Cgroups.SetSliceQuota(ctx, slice.name, slice.perSecond); err != nil {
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
			probes = append(probes, probe{c, c.changes, e.options.Cgroups.Cgroup(c.Cgroup), !c.desired.Exclusive.IsZero()})
		}
	}
	return probes
}

// read returns nothing set if it fails.
func (p *probe) read() (found nri.Settings, err error) {
	found.CPUs, found.MemoryNodes, err = p.group.Cpuset()
	if err == nil && p.withQuota && p.group.Has(cgroup.CPU) {
		found.QuotaMicros, err = quotaOf(p.group)
	}
	if err != nil {
		return nri.Settings{}, err
	}
	return found, nil
}

// record takes up a reading that is still true.
func (e *Enforcer) record(ctx context.Context, p probe, found nri.Settings) sliceQuota {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := p.c
	if c.changes != p.changes || e.containers[c.ID] != c || !c.managed() {
		return sliceQuota{}
	}
	c.unverified = false
	c.seen = c.seen.With(found)
	return e.verifyQuotaLocked(ctx, c.pod)
}

// Readmit gives CPUs that are back online to a pod's cgroup and those above it.
// Version 1 takes an offline CPU out of every cpuset for good.
func (e *Enforcer) Readmit(podCgroup string, cpus idset.Set) {
	above := ""
	for name := range strings.FieldsFuncSeq(podCgroup, func(r rune) bool { return r == '/' }) {
		above += "/" + name
		group := e.options.Cgroups.Cgroup(above)
		has, _, err := group.Cpuset()
		if err != nil || group.Version != cgroup.V1 || cpus.SubsetOf(has) {
			continue
		}
		if err := group.Set(cgroup.Limits{CPUs: has.Union(cpus)}); err != nil {
			e.log.Warn("cannot give a cgroup the CPUs that are back online", "error", err)
		}
	}
}
