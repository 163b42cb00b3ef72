package enforce

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
)

// This file sets the cpusets of pods' cgroups and those above them, which no runtime does.

// confineLocked keeps the pods that run under a kernel of their own in the shared pool.
// Their containers' cgroups do not hold the work, but their own does.
func (e *Enforcer) confineLocked(ctx context.Context) {
	for _, p := range e.pods {
		if !p.Virtualized || p.Cgroup == "" || e.options.DryRun || p.confined.Equal(e.pool) || !p.isGranted() {
			continue
		}
		var err error
		if p.undoStale {
			err = e.storeUndosLocked(ctx, p)
		}
		if err == nil {
			p.confined = e.pool
			err = e.options.Cgroups.Cgroup(p.Cgroup).Set(cgroup.Limits{CPUs: e.pool})
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			e.log.Warn("cannot keep a pod with a kernel of its own off others' exclusive CPUs", "pod", p.String(), "error", err)
		}
	}
}

// Readmit gives CPUs that have come online to a pod's cgroup and those above it. Version 1
// takes an offline CPU out of every cpuset for good, and the kubelet gives kubepods only
// those that were online at its start.
func (e *Enforcer) Readmit(podCgroup string, cpus idset.Set) {
	for _, path := range lineage(podCgroup) {
		e.widen(path, cpus)
	}
}

// readmitToKubepods is for CPUs that came online unseen, or that a reload of systemd has
// taken away again. It reports whether there were any. Other cgroups may be narrow on purpose.
func (e *Enforcer) readmitToKubepods(podCgroup string, cpus idset.Set) bool {
	for _, path := range lineage(podCgroup) {
		if strings.HasSuffix(strings.TrimSuffix(path, ".slice"), "kubepods") {
			return e.widen(path, cpus)
		}
	}
	return false
}

// lineage returns the cgroups from the top down to one.
func lineage(cgroupPath string) (paths []string) {
	above := ""
	for name := range strings.FieldsFuncSeq(cgroupPath, func(r rune) bool { return r == '/' }) {
		above += "/" + name
		paths = append(paths, above)
	}
	return paths
}

// widen adds to the CPUs that a cgroup names. One that names none follows its parent. The
// effective ones would not do: they lack those that are offline or in a partition.
func (e *Enforcer) widen(path string, cpus idset.Set) (widened bool) {
	group := e.options.Cgroups.Cgroup(path)
	file := filepath.Join(group.Dirs[cgroup.Cpuset], "cpuset.cpus")
	text, err := os.ReadFile(file)
	if !group.Has(cgroup.Cpuset) || errors.Is(err, fs.ErrNotExist) {
		return false
	}
	var named idset.Set
	if err == nil {
		named, err = idset.Parse(strings.TrimSpace(string(text)))
	}
	if err == nil && (named.IsZero() && group.Version == cgroup.V2 || cpus.SubsetOf(named)) {
		return false
	}
	if err == nil {
		err = os.WriteFile(file, []byte(named.Union(cpus).String()), 0)
	}
	if err != nil {
		e.log.Warn("cannot give a cgroup the CPUs that have come online", "error", err)
	}
	return err == nil
}
