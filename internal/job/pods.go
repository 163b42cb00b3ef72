package job

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
)

// This file is what a view tells of the daemon's pods.

// Shortfall says why a pod has less than it is due. A job has all, or does not run.
func (v *View) Shortfall(uid placement.PodUID) *placement.Refusal {
	if v.Jobs[uid] != nil {
		return nil
	}
	return decide.Shortfall(v.State, v.State.Grant(uid))
}

// Drift is the cpuset of a pinned container whose cgroup is not as its grant says.
type Drift struct {
	Container   string    `json:"container"`
	CPUs        idset.Set `json:"cpus"`
	MemoryNodes idset.Set `json:"memoryNodes"`
}

// Drifts reads the cgroups of a pod's containers, as far as they can be seen from here.
func (v *View) Drifts(uid placement.PodUID) (drifts []Drift) {
	g, machine := v.State.Grant(uid), v.State.Machine()
	for i, spec := range g.Request.Containers {
		cpus, nodes, seen := v.readCpuset(uid, spec.Name)
		want := decide.Joint.Desired(v.State, g, i)
		if want.Exclusive.IsZero() {
			// The pool follows a moment behind every other pod.
			want.CPUs = cpus
		}
		if seen && !want.Matches(machine, cpus, nodes) {
			drifts = append(drifts, Drift{spec.Name, cpus, nodes})
		}
	}
	return drifts
}

func (v *View) readCpuset(uid placement.PodUID, container string) (cpus, nodes idset.Set, seen bool) {
	for _, write := range v.cpusets[uid] {
		id, runs := v.Containers.ID(containermap.Ref{PodUID: string(uid), Container: container})
		if dir := filepath.Dir(write.File); runs && filepath.Base(write.File) == "cpuset.cpus" && strings.Contains(dir, string(id)) {
			cpus, cpusErr := readSet(write.File, v.State.Machine().CPUs)
			nodes, nodesErr := readSet(filepath.Join(dir, "cpuset.mems"), decide.MemoryNodes(v.State.Machine()))
			return cpus, nodes, cpusErr == nil && nodesErr == nil
		}
	}
	return cpus, nodes, false
}

// readSet returns all for a file in which nothing is set.
func readSet(file string, all idset.Set) (idset.Set, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return idset.Set{}, err
	}
	set, err := idset.Parse(strings.TrimSpace(string(text)))
	if set.IsZero() {
		return all, err
	}
	return set, nil
}
