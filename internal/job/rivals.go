package job

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/placement"
)

// kubeletCPUState is where a kubelet with default settings keeps its CPU policy.
const kubeletCPUState = "/var/lib/kubelet/cpu_manager_state"

// rivals warns of others that hand out this machine's CPUs, as far as they show.
func (r *Runner) rivals(job *Job) []string {
	var warnings []string
	user, _ := userDir() // Without a home there is no such ledger.
	for _, dir := range []string{systemDir, user} {
		if dir != "" && hasLedger(dir) && folderTag(dir) != r.folder {
			warnings = append(warnings, fmt.Sprintf("there is another ledger in %s; grants exclude each other only within one state folder", dir))
		}
	}
	if len(warnings) == 0 && job.Cgroup.Has(cgroup.Cpuset) {
		neighbours, _ := os.ReadDir(job.Cgroup.Parent().Dirs[cgroup.Cpuset]) // What cannot be seen is not reported.
		if slices.ContainsFunc(neighbours, func(entry fs.DirEntry) bool {
			tag := parseTag(entry.Name())
			if tag == 0 || tag.folder() == r.folder {
				return false
			}
			pids, _ := job.Cgroup.Only(cgroup.Cpuset).Parent().Child(entry.Name()).Processes()
			return len(pids) > 0
		}) {
			warnings = append(warnings, "jobs of another ledger are running; grants exclude each other only within one state folder")
		}
	}
	if pinsCPUs(kubeletCPUState) {
		warnings = append(warnings, fmt.Sprintf("a kubelet with the static CPU policy keeps books of its own (%s), and may give the same CPUs to a pod", kubeletCPUState))
	}
	return warnings
}

func pinsCPUs(kubeletState string) bool {
	var state struct {
		Policy string `json:"policyName"`
	}
	data, err := os.ReadFile(kubeletState)
	return err == nil && json.Unmarshal(data, &state) == nil && state.Policy == "static"
}

// takenHugePages warns of hugepages that are booked for a job and that someone
// outside the books has taken.
func takenHugePages(c *placement.ContainerGrant) (warnings []string) {
	for _, block := range c.Memory {
		pageBytes := block.Resource.PageBytes()
		if pageBytes == 0 {
			continue
		}
		text, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/node/node%d/hugepages/hugepages-%dkB/free_hugepages", block.Node, pageBytes>>10))
		if free, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && free < block.Bytes/pageBytes {
			warnings = append(warnings, fmt.Sprintf("the job has booked %s on node %d, but only %s is free there; `berth audit` says who has the rest",
				block.Resource.Phrase(block.Bytes), block.Node, block.Resource.Format(free*pageBytes)))
		}
	}
	return warnings
}
