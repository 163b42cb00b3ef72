package job

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/host/kubeletdir"
	"github.com/berth/berth/placement"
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

// takenHugePages warns of hugepages that are booked for a job and that someone
// outside the ledger has taken.
func takenHugePages(c *placement.ContainerGrant) (warnings []string) {
	for _, block := range c.Memory {
		pageBytes := block.Resource.PageBytes()
		if pageBytes == 0 {
			continue
		}
		const freePages = "/sys/devices/system/node/node%d/hugepages/hugepages-%dkB/free_hugepages"
		text, _ := os.ReadFile(fmt.Sprintf(freePages, block.Node, pageBytes>>10))
		free, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		if err == nil && free < block.Bytes/pageBytes {
			warnings = append(warnings, fmt.Sprintf(
				"the job has booked %s on node %d, but only %s is free there; `berth audit` says who has the rest",
				block.Resource.Phrase(block.Bytes), block.Node, block.Resource.Format(free*pageBytes)))
		}
	}
	return warnings
}
