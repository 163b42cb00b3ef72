package launch

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/cgroup"
)

const (
	systemDir = "/var/lib/berth"
	// kubeletCPUState is where a kubelet with default settings keeps its CPU policy.
	kubeletCPUState = "/var/lib/kubelet/cpu_manager_state"
)

// DefaultDir returns the state folder of the user who runs this process.
func DefaultDir() (string, error) {
	if os.Geteuid() == 0 {
		return systemDir, nil
	}
	return userDir()
}

// userDir is kept apart by machine, as many may share one home. Cloned machines
// share an id, and unnamed ones a name, so it takes both.
func userDir() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no state folder: %w; set XDG_STATE_HOME or give --state-dir", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	id, _ := os.ReadFile("/etc/machine-id") // Not every system has one.
	sum := sha256.Sum256(append([]byte("berth "), id...))
	return filepath.Join(base, "berth", fmt.Sprintf("%s-%x", strings.ReplaceAll(host, "/", "_"), sum[:4])), nil
}

// rivals warns of others that hand out this machine's CPUs, as far as they show.
func (b *Books) rivals(job *Job) []string {
	var warnings []string
	user, _ := userDir() // Without a home there is no such ledger.
	for _, dir := range []string{systemDir, user} {
		if dir != "" && hasLedger(dir) && folderTag(dir) != b.folder {
			warnings = append(warnings, fmt.Sprintf("there is another ledger in %s; grants exclude each other only within one state folder", dir))
		}
	}
	if len(warnings) == 0 && job.Cgroup.Has(cgroup.Cpuset) {
		neighbours, _ := os.ReadDir(job.Cgroup.Parent().Dirs[cgroup.Cpuset]) // What cannot be seen is not reported.
		if slices.ContainsFunc(neighbours, func(entry fs.DirEntry) bool {
			tag := parseTag(entry.Name())
			if tag == 0 || tag.folder() == b.folder {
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

// hasLedger also says yes to a folder that is too private to look into.
func hasLedger(dir string) bool {
	if _, err := os.Stat(dir); err != nil {
		return false
	}
	_, err := os.Stat(filepath.Join(dir, "ledger"))
	return !errors.Is(err, fs.ErrNotExist)
}

func pinsCPUs(kubeletState string) bool {
	var state struct {
		Policy string `json:"policyName"`
	}
	data, err := os.ReadFile(kubeletState)
	return err == nil && json.Unmarshal(data, &state) == nil && state.Policy == "static"
}

// OwnsLedger reports whether a folder has a ledger, and is this user's to write to.
func OwnsLedger(dir string) bool { return hasLedger(dir) && ownsFolder(dir) }
