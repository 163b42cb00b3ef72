package daemon

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/containermap"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// watched is what maintain remembers from one round to the next.
type watched struct {
	stamps
	// nextConfig is the stamp of a config that has changed, and may still be changing.
	nextConfig string
	// strangers counts the listings in a row that had a container which the roster lacks.
	strangers map[containermap.ID]int
	steered   *idset.Set
}

// stamps change when what they are named after does.
type stamps struct{ config, cpus, memory, kubelet string }

func (k *keeper) stamp(withMemory bool) stamps {
	s := stamps{stampOf(k.Configs...), k.Host.CPUStamp(), k.watched.memory, stampOf(append(kubeletStateFiles(k.KubeletDir), k.KubeletConfig)...)}
	if withMemory {
		s.memory = k.Host.MemoryStamp()
	}
	return s
}

// stampOf follows links, through which a mounted ConfigMap changes, and looks into folders.
func stampOf(paths ...string) string {
	var stamp strings.Builder
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			stamp.WriteString("none;")
			continue
		}
		fmt.Fprint(&stamp, info.Size(), info.ModTime().UnixNano(), ";")
		if !info.IsDir() {
			continue
		}
		entries, _ := os.ReadDir(path) // Loading it reports the failure.
		for _, entry := range entries {
			if info, err := os.Stat(filepath.Join(path, entry.Name())); err == nil {
				fmt.Fprint(&stamp, entry.Name(), info.Size(), info.ModTime().UnixNano(), ";")
			}
		}
	}
	return stamp.String()
}

// glance follows changes of the config, the machine and the kubelet.
func (k *keeper) glance(thorough bool) {
	w, now := &k.watched, k.stamp(thorough)
	if (now.cpus != w.cpus || now.memory != w.memory) && k.reloadMachine() {
		w.cpus, w.memory = now.cpus, now.memory
	}
	// A file that is being written can be valid and incomplete.
	if now.config != w.config && now.config == w.nextConfig {
		k.reloadConfig()
	}
	w.nextConfig = now.config
	if now.kubelet != w.kubelet {
		w.kubelet = now.kubelet
		k.compareKubelet()
		k.noticeRival()
	}
}

func (k *keeper) readMachine() (*topology.Machine, error) {
	machine, warnings, err := k.Host.Machine()
	for _, warning := range warnings {
		k.Log.Warn(warning)
	}
	return machine, err
}

func (k *keeper) readConfig() (*kube.Config, error) {
	config, err := kube.LoadConfig(k.Configs...)
	if err == nil && config.IsKubelet() && !k.Observe {
		return nil, fmt.Errorf("%s is a KubeletConfiguration, but the kubelet's policies must be none where berth's are not: "+
			"give berth a config of its own, with apiVersion: berth/v1 and kind: Config", k.Configs[0])
	}
	return config, err
}

func (k *keeper) policyOf(config *kube.Config, machine *topology.Machine) (placement.Policy, error) {
	policy, warnings, err := config.Policy(machine)
	if err != nil {
		return policy, err
	}
	// The kubelet counts the pods.
	policy.MaxPods = 0
	if _, err := placement.NewState(machine, policy, nil); err != nil {
		return policy, fmt.Errorf("%s: %w", strings.Join(k.Configs, ", "), err)
	}
	if len(k.Configs) > 0 && policy.CPU == placement.CPUStatic && policy.ReservedCPUs.IsZero() && policy.ReservedMilliCPU == 0 {
		warnings = append(warnings, "the config reserves no CPUs, so pods may be given those that the system's daemons need; set reservedSystemCPUs")
	}
	if len(k.Configs) > 0 && policy.Memory == placement.MemoryStatic && len(policy.ReservedMemory) == 0 {
		warnings = append(warnings, "the config reserves no memory on any node, so pods may be given all of it; set reservedMemory")
	}
	for _, warning := range warnings {
		k.Log.Warn(warning)
	}
	return policy, nil
}

func (k *keeper) reloadConfig() {
	k.watched.config = stampOf(k.Configs...)
	config, err := k.readConfig()
	if err == nil {
		err = k.reconfigure(config, nil)
	}
	if err != nil {
		k.metrics.Reloads.WithLabelValues("rejected").Inc()
		k.Log.Error("the config is not valid, so the old one stays in force", "error", err)
		return
	}
	k.metrics.Reloads.WithLabelValues("applied").Inc()
	k.Log.Info("the config is reloaded")
	k.compareKubelet()
}

func (k *keeper) reloadMachine() bool {
	machine, err := k.readMachine()
	if err == nil {
		err = k.reconfigure(nil, machine)
	}
	if k.warn("cannot follow a change of the machine", err); err == nil {
		k.Log.Info("the machine has changed", "cpus", machine.CPUs)
	}
	return err == nil
}

// reconfigure replaces the config or the machine, whichever is not nil.
func (k *keeper) reconfigure(config *kube.Config, machine *topology.Machine) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	config, machine = cmp.Or(config, k.config), cmp.Or(machine, k.machine)
	policy, err := k.policyOf(config, machine)
	if err != nil {
		return err
	}
	if back := machine.CPUs.Minus(k.machine.CPUs); !back.IsZero() && k.enforcing() {
		k.readmit(back)
	}
	if err := k.manager.Reconfigure(context.Background(), func(c *engine.Config) { c.Machine, c.Policy = machine, policy }); err != nil {
		return err
	}
	k.config, k.checkDue = config, true
	k.refresh()
	return nil
}

func (k *keeper) warnOfConflicts() {
	conflicts, _ := engine.Read(context.Background(), k.manager, func(b *engine.Books) ([]placement.Conflict, error) { return b.State().Conflicts(), nil }) // A failure to read the ledger has been logged.
	for _, conflict := range conflicts {
		switch conflict.Kind {
		case placement.MissingDevice: // The kubelet looks after its devices, and the host logs a plugin that is gone.
		case placement.UnhealthyDevice:
			k.Log.Warn("a device that is held is not healthy; a container that is created anew gets another", "message", conflict.Message)
		default:
			k.Log.Warn("a grant conflicts with the config or the machine, and stays until `berth mend` moves it",
				"kind", conflict.Kind, "message", conflict.Message)
		}
	}
}
