package job

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/host/kubeletdir"
)

// kubeletCPUState is where a kubelet with default settings keeps its CPU policy.
const kubeletCPUState = "/var/lib/kubelet/cpu_manager_state"

// rivals warns of others that hand out this machine's CPUs, as far as they show.
func (r *Runner) rivals(job *Job) []string {
	const oneFolderOnly = "grants exclude each other only within one state folder"
	var warnings []string
	user, _ := userDir() // Without a home there is no such ledger.
	for _, dir := range []string{systemDir, user} {
		if dir != "" && hasLedger(dir) && folderTag(dir) != r.folder {
			warnings = append(warnings, fmt.Sprintf("there is another ledger in %s; %s", dir, oneFolderOnly))
		}
	}
	if len(warnings) == 0 && r.besideOtherJobs(job) {
		warnings = append(warnings, "jobs of another ledger are running; "+oneFolderOnly)
	}
	if policy, _ := kubeletdir.PinningPolicy(kubeletCPUState); policy != "" { // What cannot be read is not reported.
		warnings = append(warnings, fmt.Sprintf(
			"a kubelet with the static CPU policy keeps books of its own (%s), and may give the same CPUs to a pod",
			kubeletCPUState))
	}
	return warnings
}

// besideOtherJobs reports whether a job of another state folder runs in a cgroup beside this one's.
func (r *Runner) besideOtherJobs(job *Job) bool {
	parent := job.Cgroup.Only(cgroup.Cpuset).Parent()
	neighbours, _ := os.ReadDir(parent.Dirs[cgroup.Cpuset]) // Without a cgroup there are none.
	return slices.ContainsFunc(neighbours, func(entry fs.DirEntry) bool {
		tag := parseTag(entry.Name())
		if tag == 0 || tag.folder() == r.folder {
			return false
		}
		pids, _ := parent.Child(entry.Name()).Processes()
		return len(pids) > 0
	})
}
