package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/kube"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

func (k *keeper) kubeletStateFiles() []string {
	if k.KubeletDir == "" {
		return nil
	}
	return []string{filepath.Join(k.KubeletDir, checkpoint.CPUFile), filepath.Join(k.KubeletDir, checkpoint.MemoryFile)}
}

// noticeRival stands by while the kubelet pins containers itself, and takes over
// when it has stopped. The state files say what the running kubelet does, which
// its config may not.
func (k *keeper) noticeRival() {
	rival := ""
	for _, file := range k.kubeletStateFiles() {
		var state struct{ PolicyName string }
		if text, err := os.ReadFile(file); err == nil && json.Unmarshal(text, &state) == nil && strings.EqualFold(state.PolicyName, "static") {
			rival = fmt.Sprintf("the kubelet pins containers itself: %s has policy %s", file, state.PolicyName)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.Observe || rival == k.rival {
		return
	}
	if k.rival = rival; rival != "" {
		k.Log.Warn("berth stands by and changes nothing until cpuManagerPolicy is none and memoryManagerPolicy is None", "cause", rival)
		for _, c := range k.containers {
			c.due = nil
		}
		return
	}
	k.Log.Info("the kubelet pins no more, so berth takes over")
	for _, p := range k.pods {
		p.grant, p.unsettled = nil, true
	}
	if k.checkDue = true; k.connected {
		k.square(context.Background())
	}
}

// compareKubelet warns where the kubelet's config does not go with berth's.
func (k *keeper) compareKubelet() {
	if _, err := os.Stat(k.KubeletConfig); errors.Is(err, fs.ErrNotExist) || len(k.Configs) == 0 {
		return
	}
	ours, err := k.manager.Snapshot()
	if err != nil {
		return
	}
	theirs, err := kubeletState(k.KubeletConfig, ours)
	if err != nil {
		k.warn("cannot compare the kubelet's config with berth's", err)
		return
	}
	for _, difference := range differences(ours, theirs) {
		k.Log.Warn(difference, "kubeletConfig", k.KubeletConfig)
	}
}

func kubeletState(path string, ours *placement.State) (*placement.State, error) {
	config, err := kube.LoadConfig(path)
	if err != nil {
		return nil, err
	}
	policy, _, err := config.Policy(ours.Machine())
	if err != nil {
		return nil, err
	}
	return placement.NewState(ours.Machine(), policy, nil)
}

// differences lists what makes the scheduler send more than berth can grant, or less.
func differences(ours, theirs *placement.State) (found []string) {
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
