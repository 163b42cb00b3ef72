package enforce

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/proc"
)

// LedgerTimeout bounds a wait for the ledger that a creation could queue behind.
const LedgerTimeout = 250 * time.Millisecond

// needsUndo holds back a pod whose grant is not known: its record would come out
// empty, and replace the only memory of the quotas that were lifted.
func (p *pod) needsUndo() bool { return p.undoStale && p.isGranted() }

func (p *pod) isGranted() bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool { return c.granted })
}

// storeUndos stores what `berth reset` must write to unpin the pods that have changed.
func (e *Enforcer) storeUndos(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var stale []*pod
	for _, p := range e.pods {
		if p.needsUndo() {
			stale = append(stale, p)
		}
	}
	if len(stale) == 0 {
		return
	}
	if err := e.storeUndosLocked(ctx, stale...); err != nil {
		e.log.Warn("cannot record how to unpin a pod", "error", err)
	}
}

// storeUndosLocked leaves the pods stale if it fails, so that it is tried again.
func (e *Enforcer) storeUndosLocked(ctx context.Context, pods ...*pod) error {
	ctx, cancel := context.WithTimeout(ctx, LedgerTimeout)
	defer cancel()
	undos, err := engine.Read(ctx, e.options.Engine, func(b *engine.Books) (undos []engine.Undo, _ error) {
		for _, p := range pods {
			stored := cmp.Or(b.Undo(engine.PodOwner(p.UID)), &engine.Undo{})
			undos = append(undos, engine.Undo{Owner: engine.PodOwner(p.UID), BootID: proc.Here().Boot, Writes: e.undoWritesLocked(p, stored.Writes)})
		}
		return undos, nil
	})
	if err == nil {
		err = e.options.Engine.StoreUndos(ctx, undos...)
	}
	for _, p := range pods {
		p.undoStale = err != nil
	}
	return err
}

// undoWritesLocked lists a pod's files. A quota that was lifted before berth last saw
// the pod is known only from what is stored.
func (e *Enforcer) undoWritesLocked(p *pod, stored []engine.Write) (writes []engine.Write) {
	addQuota := func(group cgroup.Group, micros int64) {
		file := filepath.Join(group.Dirs[cgroup.CPU], "cpu.max")
		if group.Version == cgroup.V1 {
			file = filepath.Join(group.Dirs[cgroup.CPU], "cpu.cfs_quota_us")
		}
		if micros > 0 && group.Has(cgroup.CPU) {
			writes = append(writes, engine.Write{File: file, Old: strconv.FormatInt(micros, 10)})
		} else if i := slices.IndexFunc(stored, func(w engine.Write) bool { return w.File == file }); i >= 0 {
			writes = append(writes, stored[i])
		}
	}
	if p.Cgroup != "" && (p.hasCPUs || p.quota.micros > 0) {
		addQuota(e.options.Cgroups.Cgroup(p.Cgroup), p.quota.micros)
	}
	if group := e.options.Cgroups.Cgroup(p.Cgroup); p.Virtualized && p.Cgroup != "" && group.Has(cgroup.Cpuset) {
		writes = append(writes, engine.Write{File: filepath.Join(group.Dirs[cgroup.Cpuset], "cpuset.cpus"), Old: e.unset.CPUs.String()})
	}
	for _, c := range p.containers {
		group := e.options.Cgroups.Cgroup(c.Cgroup)
		if !c.managed() || c.Cgroup == "" || !group.Has(cgroup.Cpuset) {
			continue
		}
		groups := []cgroup.Group{group}
		if c.hasInner {
			groups = append(groups, group.Child(innerCgroup))
		}
		for _, group := range groups {
			dir := group.Dirs[cgroup.Cpuset]
			writes = append(writes, engine.Write{File: filepath.Join(dir, "cpuset.cpus"), Old: e.unset.CPUs.String()})
			if !c.desired.MemoryNodes.IsZero() {
				writes = append(writes, engine.Write{File: filepath.Join(dir, "cpuset.mems"), Old: e.unset.MemoryNodes.String()})
			}
			if c.unthrottled {
				addQuota(group, c.QuotaMicros)
			}
		}
	}
	return writes
}
