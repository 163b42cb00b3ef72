// Package kubeletdir tells from a kubelet's files whether it gets in berth's way.
package kubeletdir

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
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

// Differences lists what makes the scheduler send more than berth can grant, or less, and
// a topology policy that does not suit who chooses the devices.
func Differences(ours, theirs *placement.State, berthChooses bool) (found []string) {
	mine, other := ours.Policy(), theirs.Policy()
	if !mine.ReservedCPUs.Equal(other.ReservedCPUs) {
		found = append(found, fmt.Sprintf("berth reserves CPUs %q, but the kubelet's reservations come to CPUs %q", mine.ReservedCPUs, other.ReservedCPUs))
	}
	if mine.ReservedBytes != other.ReservedBytes {
		found = append(found, fmt.Sprintf("berth reserves %s, but the kubelet's reservations and eviction threshold come to %s",
			placement.Memory.Phrase(mine.ReservedBytes), placement.Memory.Format(other.ReservedBytes)))
	}
	switch isNone := other.Topology == placement.TopologyNone; {
	case berthChooses && !isNone:
		found = append(found, fmt.Sprintf("the kubelet's topologyManagerPolicy is %s, so it picks a node for devices before it asks berth, and chooseDevices has little effect; set it to none", other.Topology))
	case !berthChooses && isNone && len(ours.Machine().Nodes) > 1:
		found = append(found, "the kubelet's topologyManagerPolicy is none, so it may give a container devices on different nodes; set it to best-effort or stricter")
	}
	return found
}

// Unchosen says, for each resource on several nodes whose devices berth does not choose, what that costs.
func Unchosen(devices []placement.Device, choose map[placement.Resource]string) (costs []string) {
	first, spread := map[placement.Resource]idset.Set{}, map[placement.Resource]bool{}
	for _, d := range devices {
		if _, chosen := choose[d.Resource]; chosen || d.Nodes.IsZero() {
			continue
		}
		if first[d.Resource].IsZero() {
			first[d.Resource] = d.Nodes
		}
		spread[d.Resource] = spread[d.Resource] || !d.Nodes.Equal(first[d.Resource])
	}
	for _, resource := range slices.Sorted(maps.Keys(spread)) {
		if spread[resource] {
			costs = append(costs, fmt.Sprintf("the kubelet chooses the devices of %s with no regard to free CPUs, so a pod can get them on a full node while another is empty: "+
				"a strict policy then never starts it, and a loose one splits it over nodes", resource))
		}
	}
	return costs
}

// ChooseRemedy goes with Unchosen.
const ChooseRemedy = "name the resource under chooseDevices in berth's config, and set the kubelet's topologyManagerPolicy to none"
