package daemon

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/placement"
)

const undoPrefix = "pod/"

func undoOwner(uid placement.PodUID) string { return undoPrefix + string(uid) }

// recordUndos stores what `berth reset` must write to unpin the pods that have changed.
func (k *keeper) recordUndos() {
	var stale []*pod
	for _, p := range k.pods {
		if p.undoStale && p.grant != nil && !k.Observe {
			p.undoStale, stale = false, append(stale, p)
		}
	}
	if len(stale) == 0 {
		return
	}
	k.warn("cannot record how to unpin a pod", k.books.Update(context.Background(), func(tx *ledger.Tx) error {
		var entries []ledger.Entry
		for _, p := range stale {
			old := ledger.Undo{}
			if stored := tx.Undo(undoOwner(p.UID)); stored != nil {
				old = *stored
			}
			if writes := k.undoWrites(p, old.Writes); !slices.Equal(writes, old.Writes) {
				entries = append(entries, ledger.Entry{Undo: &ledger.Undo{Owner: undoOwner(p.UID), BootID: proc.Here().Boot, Writes: writes}})
			}
		}
		return tx.Commit(entries...)
	}))
}

// undoWrites lists a pod's files. A quota that an earlier daemon lifted is known
// only from what that stored.
func (k *keeper) undoWrites(p *pod, stored []ledger.Write) (writes []ledger.Write) {
	addQuota := func(group cgroup.Group, micros int64) {
		file := filepath.Join(group.Dirs[cgroup.CPU], "cpu.max")
		if group.Version == cgroup.V1 {
			file = filepath.Join(group.Dirs[cgroup.CPU], "cpu.cfs_quota_us")
		}
		if micros > 0 && group.Has(cgroup.CPU) {
			writes = append(writes, ledger.Write{File: file, Old: strconv.FormatInt(micros, 10)})
		} else if i := slices.IndexFunc(stored, func(w ledger.Write) bool { return w.File == file }); i >= 0 {
			writes = append(writes, stored[i])
		}
	}
	if p.Cgroup != "" && !p.grant.CPUs().IsZero() {
		addQuota(k.Host.Cgroup(p.Cgroup), p.quotaMicros)
	}
	for _, c := range p.containers {
		group := k.Host.Cgroup(c.Cgroup)
		if c.due == nil || c.foreign || c.Cgroup == "" || !group.Has(cgroup.Cpuset) {
			continue
		}
		writes = append(writes, ledger.Write{File: filepath.Join(group.Dirs[cgroup.Cpuset], "cpuset.cpus"), Old: k.unset.CPUs.String()})
		if !c.due.memoryNodes.IsZero() {
			writes = append(writes, ledger.Write{File: filepath.Join(group.Dirs[cgroup.Cpuset], "cpuset.mems"), Old: k.unset.MemoryNodes.String()})
		}
		if !c.due.exclusive.IsZero() {
			addQuota(group, c.QuotaMicros)
		}
	}
	return writes
}

// dropStaleUndos removes the records of pods that ended while no daemon ran.
func (k *keeper) dropStaleUndos() {
	k.warn("cannot tidy the ledger", k.books.Update(context.Background(), func(tx *ledger.Tx) error {
		var entries []ledger.Entry
		for _, undo := range tx.Undos() {
			if uid, ours := strings.CutPrefix(undo.Owner, undoPrefix); ours && k.pods[placement.PodUID(uid)] == nil {
				entries = append(entries, ledger.Entry{Undo: &ledger.Undo{Owner: undo.Owner}})
			}
		}
		return tx.Commit(entries...)
	}))
}
