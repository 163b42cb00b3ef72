package daemon

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/internal/daemon/enforce"
	"github.com/berth/berth/internal/host/memuse"
	"github.com/berth/berth/internal/host/systemd"
	"github.com/berth/berth/topology"
)

// Host is the kernel and the init system.
type Host interface {
	// Machine also returns warnings.
	Machine() (*topology.Machine, []string, error)
	// CPUStamp changes when a CPU goes offline or comes back, and MemoryStamp when
	// nodes or their hugepages do. The first is cheap.
	CPUStamp() string
	MemoryStamp() string
	// Meter reads what memory is in use.
	Meter() *memuse.Meter
	enforce.Cgroups
}

// LocalHost returns this machine.
func LocalHost() (Host, error) {
	hierarchy, err := cgroup.Mounted()
	if err != nil {
		return nil, err
	}
	return localHost{cgroups: hierarchy}, hierarchy.Top().Require(cgroup.Cpuset)
}

type localHost struct {
	Sysfs
	cgroups *cgroup.Hierarchy
}

func (localHost) Machine() (*topology.Machine, []string, error) { return topology.Local() }
func (localHost) Meter() *memuse.Meter                          { return memuse.Local() }
func (h localHost) Cgroup(path string) cgroup.Group             { return h.cgroups.At(path) }

func (localHost) SetSliceQuota(ctx context.Context, slice string, microsPerSecond cgroup.Limit) error {
	return systemd.SetSliceQuota(ctx, slice, microsPerSecond)
}

// Sysfs gives the stamps of this machine.
type Sysfs struct{}

// CPUStamp is as for Host.
func (Sysfs) CPUStamp() string { return contentOf("/sys/devices/system/cpu/online") }

// MemoryStamp is as for Host.
func (Sysfs) MemoryStamp() string {
	files, _ := filepath.Glob("/sys/devices/system/node/node*/hugepages/*/nr_hugepages") // The pattern is sound.
	return contentOf(append(files, "/sys/devices/system/node/has_memory")...)
}

func contentOf(files ...string) string {
	var all strings.Builder
	for _, file := range files {
		content, _ := os.ReadFile(file) // One that is missing has none.
		all.Write(content)
	}
	return all.String()
}
