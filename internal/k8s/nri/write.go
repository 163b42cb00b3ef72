package nri

import (
	"maps"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
)

func writeAdjustment(a *Adjustment, c *Container) (*api.ContainerAdjustment, error) {
	adjust := &api.ContainerAdjustment{Annotations: a.Annotations}
	if settings := a.Settings; !settings.IsZero() {
		adjust.Linux = &api.LinuxContainerAdjustment{Resources: writeSettings(settings)}
		// Under systemd, crun up to 1.21 makes 1% of a CPU out of -1. At creation, 0 is no quota either.
		if settings.QuotaMicros == NoQuota && strings.HasSuffix(c.Cgroup, ".scope") {
			adjust.Linux.Resources.Cpu.Quota = api.Int64(int64(0))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		adjust.AddEnv(name, a.Env[name])
	}
	for _, mount := range a.Mounts {
		access := "rw"
		if mount.ReadOnly {
			access = "ro"
		}
		adjust.AddMount(&api.Mount{
			Source: mount.HostPath, Destination: mount.ContainerPath, Type: "bind", Options: []string{"rbind", "rprivate", access},
		})
	}
	nodes, err := deviceNodes(a.Files)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		adjust.AddDevice(node)
	}
	for _, name := range a.CDINames {
		adjust.AddCDIDevice(&api.CDIDevice{Name: name})
	}
	return adjust, nil
}

// writeUpdates lets each update fail, as a container may have ended just then and
// CRI-O would fail the request over it. The cgroups are read back instead.
func writeUpdates(updates []Update) []*api.ContainerUpdate {
	written := make([]*api.ContainerUpdate, len(updates))
	for i, update := range updates {
		written[i] = &api.ContainerUpdate{
			ContainerId: string(update.ID), IgnoreFailure: true,
			Linux: &api.LinuxContainerUpdate{Resources: writeSettings(update.Settings)},
		}
	}
	return written
}

func writeSettings(s Settings) *api.LinuxResources {
	cpu := &api.LinuxCPU{Cpus: s.CPUs.String(), Mems: s.MemoryNodes.String()}
	if s.QuotaMicros != 0 {
		cpu.Quota = api.Int64(s.QuotaMicros)
	}
	return &api.LinuxResources{Cpu: cpu}
}
