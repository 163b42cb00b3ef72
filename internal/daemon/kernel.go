package daemon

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

// probe is one reading of a container's cgroup, made without the lock.
type probe struct {
	c         *container
	changes   int
	group     cgroup.Group
	withQuota bool
}

// verify reads the cgroups of the containers that are in doubt, and lifts their
// pods' quotas.
func (k *keeper) verify(ctx context.Context) {
	for _, p := range k.probes() {
		found, err := p.read()
		k.mu.Lock()
		c, slice := p.c, sliceQuota{}
		if c.changes == p.changes && k.containers[c.ID] == c && k.enforcing() {
			if c.unverified = false; err == nil {
				c.seen = c.seen.With(found)
			}
			slice = k.verifyPodQuota(c.pod)
		}
		k.mu.Unlock()
		// A container that has just ended has no cgroup. If its pod has none either, berth cannot see them.
		if err != nil && (!errors.Is(err, fs.ErrNotExist) || !p.group.Parent().Parent().Exists()) {
			k.Log.Warn("cannot read containers' cgroups, so berth trusts the runtime's word; it needs the host's cgroup mounts and namespace")
			k.Log.Debug("cannot read a cgroup", "error", err)
		}
		if slice.name != "" {
			patience, cancel := context.WithTimeout(ctx, 30*time.Second)
			k.warn("cannot tell systemd of a pod's quota, so its reload undoes the change", k.Host.SetSliceQuota(patience, slice.name, slice.perSecond))
			cancel()
		}
	}
}

func (k *keeper) probes() (probes []probe) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.awaitsRuntime() {
		return nil
	}
	for _, c := range k.containers {
		switch {
		case !c.unverified || !c.isConfirmed():
		case !c.Started || c.Cgroup == "" || c.due == nil || c.foreign:
			c.unverified = false
		default:
			probes = append(probes, probe{c, c.changes, k.Host.Cgroup(c.Cgroup), !c.due.exclusive.IsZero()})
		}
	}
	return probes
}

func (p *probe) read() (found nri.Settings, err error) {
	if found.CPUs, found.MemoryNodes, err = p.group.Cpuset(); err != nil || !p.withQuota || !p.group.Has(cgroup.CPU) {
		return found, err
	}
	found.QuotaMicros, err = quotaOf(p.group)
	return found, err
}

// readmit gives CPUs that are back online to the cgroups above the containers.
// Version 1 takes an offline CPU out of every cpuset for good.
func (k *keeper) readmit(cpus idset.Set) {
	for _, p := range k.pods {
		above := ""
		for name := range strings.FieldsFuncSeq(p.Cgroup, func(r rune) bool { return r == '/' }) {
			above += "/" + name
			group := k.Host.Cgroup(above)
			has, _, err := group.Cpuset()
			if err == nil && group.Version == cgroup.V1 && !cpus.SubsetOf(has) {
				k.warn("cannot give a cgroup the CPUs that are back online", group.Set(cgroup.Limits{CPUs: has.Union(cpus)}))
			}
		}
	}
}

// steer keeps interrupts off the CPUs that pods hold.
func (k *keeper) steer() {
	if k.Steer == nil {
		return
	}
	var exclusive idset.Set
	k.mu.Lock()
	for _, p := range k.pods {
		if p.grant != nil {
			exclusive = exclusive.Union(p.grant.CPUs())
		}
	}
	k.mu.Unlock()
	if steered := k.watched.steered; steered == nil || !steered.Equal(exclusive) {
		stuck, err := k.Steer(exclusive)
		if k.warn("cannot steer interrupts", err); len(stuck) > 0 {
			k.Log.Warn("the kernel keeps some interrupts on exclusive CPUs", "interrupts", stuck)
		}
		k.watched.steered = &exclusive
	}
}
