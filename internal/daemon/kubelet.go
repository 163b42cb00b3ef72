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

	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/kube/checkpoint"
	"github.com/berth/berth/placement"
)

func kubeletStateFiles(dir string) []string {
	if dir == "" {
		return nil
	}
	return []string{filepath.Join(dir, checkpoint.CPUFile), filepath.Join(dir, checkpoint.MemoryFile)}
}

// staticPolicyIn says which of a kubelet's state files has a static policy, if any
// does. They tell what the running kubelet does, which its config may not.
func staticPolicyIn(dir string) string {
	for _, file := range kubeletStateFiles(dir) {
		if policy, _ := PinningPolicy(file); policy != "" { // A file that cannot be read shows no rival.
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

// noticeRival stands by while the kubelet pins containers itself, and takes over
// when it has stopped.
func (k *keeper) noticeRival() {
	rival := staticPolicyIn(k.KubeletDir)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.Observe || rival == k.rival {
		return
	}
	wasDeciding := k.deciding()
	for _, c := range k.containers {
		c.due = nil
	}
	if k.rival = rival; rival != "" {
		k.Log.Warn("the kubelet pins containers itself, so berth stands by until cpuManagerPolicy is none and memoryManagerPolicy is None", "cause", rival)
		if wasDeciding {
			k.surrender()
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

// surrender forgets the running pods' grants. The kubelet decides afresh, and a
// later takeover must not move the pods back.
func (k *keeper) surrender() {
	var releases []ledger.Entry
	for uid, p := range k.pods {
		if p.grant != nil {
			releases, p.grant = append(releases, ledger.Entry{UID: uid}), nil
		}
	}
	k.warn("cannot give up the pods' grants", k.books.Update(context.Background(), func(tx *ledger.Tx) error { return tx.Commit(releases...) }))
}

// compareKubelet warns where the kubelet's config does not go with berth's.
func (k *keeper) compareKubelet() {
	if _, err := os.Stat(k.KubeletConfig); errors.Is(err, fs.ErrNotExist) || len(k.Configs) == 0 {
		return
	}
	ours, err := k.manager.Snapshot(context.Background())
	if err != nil {
		return
	}
	theirs, err := kubeletState(k.KubeletConfig, ours)
	if err != nil {
		k.warn("cannot compare the kubelet's config with berth's", err)
		return
	}
	for _, difference := range KubeletDifferences(ours, theirs) {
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

// KubeletDifferences lists what makes the scheduler send more than berth can grant, or less.
func KubeletDifferences(ours, theirs *placement.State) (found []string) {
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
