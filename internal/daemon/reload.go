package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/internal/engine"
	"github.com/berth/berth/internal/host/kubeletdir"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// reloader follows the config, the machine and the kubelet's files, for the loop.
type reloader struct {
	*parts
	options   *Options
	allocator *allocator

	config  *kube.Config
	machine *topology.Machine
	stamps  stamps
	// nextConfig is the stamp of a config that has changed, and may still be changing.
	nextConfig string
}

// stamps change when what they are named after does.
type stamps struct{ config, cpus, memory, kubelet string }

func (r *reloader) stamp(withMemory bool) stamps {
	o := r.options
	s := stamps{
		config: stampOf(o.Configs...), cpus: o.Host.CPUStamp(), memory: r.stamps.memory,
		kubelet: stampOf(append(kubeletdir.StateFiles(o.KubeletDir), o.KubeletConfigs...)...),
	}
	if withMemory {
		s.memory = o.Host.MemoryStamp()
	}
	return s
}

// stampOf follows links, through which a mounted ConfigMap changes, and looks into folders.
func stampOf(paths ...string) string {
	var stamp strings.Builder
	// No stamp is empty, as that asks for a second attempt.
	stamp.WriteString(";")
	for path, info := range filesAt(paths) {
		fmt.Fprint(&stamp, path, " ", info.Size(), info.ModTime().UnixNano(), ";")
	}
	return stamp.String()
}

// filesAt yields those of the paths that exist, and what lies in the folders among them.
func filesAt(paths []string) iter.Seq2[string, fs.FileInfo] {
	return func(yield func(string, fs.FileInfo) bool) {
		for _, path := range paths {
			info, err := os.Stat(path)
			if err != nil {
				continue
			}
			if !yield(path, info) {
				return
			}
			if !info.IsDir() {
				continue
			}
			entries, _ := os.ReadDir(path) // Loading it reports the failure.
			for _, entry := range entries {
				inner := filepath.Join(path, entry.Name())
				if info, err := os.Stat(inner); err == nil && !yield(inner, info) {
					return
				}
			}
		}
	}
}

// load reads everything for the first time.
func (r *reloader) load() (config engine.Config, err error) {
	r.stamps = r.stamp(true)
	if r.machine, err = readMachine(r.options.Host.Machine, r.log); err != nil {
		return config, err
	}
	if r.config, err = r.readConfig(); err != nil {
		return config, err
	}
	policy, err := r.policyOf(r.config, r.machine)
	return engine.Config{Machine: r.machine, Policy: policy, Devices: r.options.Devices}, err
}

// poll takes up what has changed. Memory is looked at only if it is thorough.
func (r *reloader) poll(ctx context.Context, thorough bool) {
	now := r.stamp(thorough)
	if (now.cpus != r.stamps.cpus || now.memory != r.stamps.memory) && r.reloadMachine(ctx) {
		r.stamps.cpus = now.cpus
		r.stamps.memory = now.memory
	}
	// A file that is being written can be valid and incomplete.
	if now.config != r.stamps.config && now.config == r.nextConfig {
		r.reloadConfig(ctx)
	}
	r.nextConfig = now.config
	if now.kubelet != r.stamps.kubelet {
		r.stamps.kubelet = now.kubelet
		r.followKubelet(ctx)
	}
}

func readMachine(read machineReader, log *slog.Logger) (*topology.Machine, error) {
	machine, warnings, err := read()
	for _, warning := range warnings {
		log.Warn(warning)
	}
	return machine, err
}

func (r *reloader) readConfig() (*kube.Config, error) {
	config, err := kube.LoadConfig(r.options.Configs...)
	if err == nil && config.IsKubelet() && !r.options.Observe {
		return nil, fmt.Errorf("%s is a KubeletConfiguration, but the kubelet's policies must be none where berth's are not: "+
			"give berth a config of its own, with apiVersion: berth/v1 and kind: Config", r.options.Configs[0])
	}
	return config, err
}

func (r *reloader) policyOf(config *kube.Config, machine *topology.Machine) (placement.Policy, error) {
	policy, warnings, err := config.Policy(machine)
	if err != nil {
		return policy, err
	}
	// The kubelet counts the pods.
	policy.MaxPods = 0
	if _, err := placement.NewState(machine, policy, nil); err != nil {
		return policy, fmt.Errorf("%s: %w", strings.Join(r.options.Configs, ", "), err)
	}
	if len(r.options.Configs) > 0 && policy.CPU == placement.CPUStatic && policy.ReservedCPUs.IsZero() && policy.ReservedMilliCPU == 0 {
		warnings = append(warnings, "the config reserves no CPUs, so pods may be given those that the system's daemons need; set reservedSystemCPUs")
	}
	if len(r.options.Configs) > 0 && policy.Memory == placement.MemoryStatic && len(policy.ReservedMemory) == 0 {
		warnings = append(warnings, "the config reserves no memory on any node, so pods may be given all of it; set reservedMemory")
	}
	for _, warning := range warnings {
		r.log.Warn(warning)
	}
	return policy, nil
}

func (r *reloader) reloadConfig(ctx context.Context) {
	r.stamps.config = stampOf(r.options.Configs...)
	config, err := r.readConfig()
	if err == nil {
		err = r.apply(ctx, config, r.machine)
	}
	switch {
	case errors.Is(err, engine.ErrBusy):
		r.stamps.config = ""
		r.warn("cannot reload the config yet", err)
	case err != nil:
		r.metrics.Reloads.WithLabelValues("rejected").Inc()
		r.log.Error("the config is not valid, so the old one stays in force", "error", err)
	default:
		r.metrics.Reloads.WithLabelValues("applied").Inc()
		r.log.Info("the config is reloaded")
		r.compareKubelet()
	}
}

func (r *reloader) reloadMachine(ctx context.Context) bool {
	machine, err := readMachine(r.options.Host.Machine, r.log)
	if err == nil {
		err = r.apply(ctx, r.config, machine)
	}
	if err != nil {
		r.warn("cannot follow a change of the machine", err)
		return false
	}
	r.log.Info("the machine has changed", "cpus", machine.CPUs)
	return true
}

func (r *reloader) apply(ctx context.Context, config *kube.Config, machine *topology.Machine) error {
	policy, err := r.policyOf(config, machine)
	if err != nil {
		return err
	}
	if err := r.allocator.reconfigure(ctx, machine, policy, config.AllowedAnnotations()); err != nil {
		return err
	}
	r.allocator.chooseDevices(config.ChooseDevices())
	r.config = config
	r.machine = machine
	return nil
}

func (r *reloader) followKubelet(ctx context.Context) {
	r.compareKubelet()
	if err := r.allocator.followKubelet(ctx, kubeletdir.StaticPolicy(r.options.KubeletDir)); err != nil {
		r.stamps.kubelet = ""
		r.warn("cannot give up the pods' grants", err)
	}
}

// compareKubelet warns where the kubelet's config does not go with berth's.
func (r *reloader) compareKubelet() {
	paths := r.options.KubeletConfigs
	if len(paths) == 0 || len(r.options.Configs) == 0 {
		return
	}
	if _, err := os.Stat(paths[0]); errors.Is(err, fs.ErrNotExist) {
		return
	}
	setup, err := kubeletdir.Folders{Root: r.options.KubeletDir}.LoadSetup(paths, r.machine, nil)
	var theirs *placement.State
	if err == nil {
		theirs, err = setup.Configured()
	}
	if err != nil {
		r.warn("cannot compare the kubelet's config with berth's", err)
		return
	}
	for _, difference := range kubeletdir.Differences(r.engine.Idle(), theirs, len(r.config.ChooseDevices()) > 0) {
		r.log.Warn(difference, "kubeletConfig", paths[0])
	}
}
