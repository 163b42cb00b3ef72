// Package kubeletdir tells from a kubelet's files whether it gets in berth's way.
package kubeletdir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

// StateFiles returns those of the CPU and memory managers, or none for "".
func StateFiles(dir string) []string {
	if dir == "" {
		return nil
	}
	return []string{filepath.Join(dir, checkpoint.CPUFile), filepath.Join(dir, checkpoint.MemoryFile)}
}

// StaticPolicy says which of a kubelet's state files has a static policy, if any
// does. They tell what the running kubelet does, which its config may not.
func StaticPolicy(dir string) string {
	for _, file := range StateFiles(dir) {
		if policy, _ := PinningPolicy(file); policy != "" { // A file that cannot be read shows none.
			return fmt.Sprintf("%s has policy %s", file, policy)
		}
	}
	return ""
}

// PinningPolicy returns the policy in a kubelet's state file, or "" unless that pins.
func PinningPolicy(stateFile string) (string, error) {
	text, err := os.ReadFile(stateFile)
	if err != nil {
		return "", err
	}
	var state struct{ PolicyName string }
	if err := json.Unmarshal(text, &state); err != nil || !strings.EqualFold(state.PolicyName, "static") {
		return "", err
	}
	return state.PolicyName, nil
}

// Differences lists what makes the scheduler send more than berth can grant, or less.
func Differences(ours, theirs *placement.State) (found []string) {
	mine, other := ours.Policy(), theirs.Policy()
	if !mine.ReservedCPUs.Equal(other.ReservedCPUs) {
		found = append(found, fmt.Sprintf("berth reserves CPUs %q, but the kubelet's reservations come to CPUs %q", mine.ReservedCPUs, other.ReservedCPUs))
	}
	if mine.ReservedBytes != other.ReservedBytes {
		found = append(found, fmt.Sprintf("berth reserves %s, but the kubelet's reservations and eviction threshold come to %s",
			placement.Memory.Phrase(mine.ReservedBytes), placement.Memory.Format(other.ReservedBytes)))
	}
	if other.Topology == placement.TopologyNone && len(ours.Machine().Nodes) > 1 {
		found = append(found, "the kubelet's topologyManagerPolicy is none, so it may give a container devices on different nodes; set it to best-effort or stricter")
	}
	return found
}
