package runtimetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// Host is a daemon.Host whose cgroups are ordinary files, laid out as version 1.
type Host struct {
	// Dir stands for the root cgroup.
	Dir string

	sliceQuotas sync.Map
	mu          sync.Mutex
	machine     *topology.Machine
}

// NewHost takes a machine as --machine does, such as "sockets=2,cores=4,threads=2,memory=16Gi".
func NewHost(dir, machine string) (*Host, error) {
	m, _, err := topology.Load(machine)
	if err != nil {
		return nil, err
	}
	h := &Host{Dir: dir, machine: m}
	return h, h.SetInUse()
}

// Machine implements daemon.Host.
func (h *Host) Machine() (*topology.Machine, []string, error) { return h.present(), nil, nil }

func (h *Host) present() *topology.Machine {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.machine
}

// SetMachine is hotplug.
func (h *Host) SetMachine(m *topology.Machine) {
	// The files of new nodes come first. A failure shows as the daemon's warning.
	_ = (&Host{Dir: h.Dir, machine: m}).SetInUse()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.machine = m
}

// CPUStamp implements daemon.Host.
func (h *Host) CPUStamp() string { return h.present().CPUs.String() }

// MemoryStamp implements daemon.Host.
func (h *Host) MemoryStamp() string { return "" }

// Cgroup implements daemon.Host.
func (h *Host) Cgroup(path string) cgroup.Group {
	dir := filepath.Join(h.Dir, path)
	return cgroup.Group{Version: cgroup.V1, Dirs: map[cgroup.Controller]string{cgroup.Cpuset: dir, cgroup.CPU: dir, cgroup.Memory: dir}}
}

// SetSliceQuota implements daemon.Host.
func (h *Host) SetSliceQuota(_ context.Context, slice string, microsPerSecond cgroup.Limit) error {
	h.sliceQuotas.Store(slice, microsPerSecond.String())
	return nil
}

// SliceQuota returns what systemd was last told of a cgroup, if anything.
func (h *Host) SliceQuota(path string) string {
	quota, _ := h.sliceQuotas.Load(filepath.Base(path))
	text, _ := quota.(string)
	return text
}

// Settings is what a cgroup holds. A Quota of -1 is none.
type Settings struct {
	CPUs, MemoryNodes string
	Quota             int64
}

// Read returns the zero value for a cgroup that does not exist. Unlike berth, which reads
// the files, a test sees all of a Write or none.
func (h *Host) Read(path string) Settings {
	h.mu.Lock()
	defer h.mu.Unlock()
	read := func(file string) string {
		// Unlike the kernel's, an ordinary file is empty while berth writes it.
		for deadline := time.Now().Add(time.Second); ; time.Sleep(time.Millisecond) {
			if content, err := os.ReadFile(filepath.Join(h.Dir, path, file)); err != nil || len(content) > 0 || time.Now().After(deadline) {
				return strings.TrimSpace(string(content))
			}
		}
	}
	quota, _ := strconv.ParseInt(read("cpu.cfs_quota_us"), 10, 64)
	return Settings{read("cpuset.cpus"), read("cpuset.mems"), quota}
}

// Write changes the fields that are set, each in one step as the kernel does.
func (h *Host) Write(path string, s Settings) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	files := map[string]string{"cpuset.cpus": s.CPUs, "cpuset.mems": s.MemoryNodes}
	if s.Quota != 0 {
		files["cpu.cfs_quota_us"] = strconv.FormatInt(s.Quota, 10)
	}
	for file, value := range files {
		if file = filepath.Join(h.Dir, path, file); value != "" {
			err = errors.Join(err, replace(file, value))
		}
	}
	return err
}

// writeAmounts sets those of a cgroup's shares and memory limit that are not 0.
func (h *Host) writeAmounts(path string, shares, memoryBytes int64) (err error) {
	for file, value := range map[string]int64{"cpu.shares": shares, "memory.limit_in_bytes": memoryBytes} {
		if value != 0 {
			err = errors.Join(err, replace(filepath.Join(h.Dir, path, file), strconv.FormatInt(value, 10)))
		}
	}
	return err
}

func replace(file, value string) error {
	return errors.Join(os.WriteFile(file+".next", []byte(value), 0o644), os.Rename(file+".next", file))
}

// create makes a cgroup that allows everything, and those above it.
func (h *Host) create(path string) error {
	dir := filepath.Join(h.Dir, path)
	if h.Cgroup(path).Exists() {
		return nil
	}
	if path != "/" {
		if err := h.create(filepath.Dir(path)); err != nil {
			return err
		}
	}
	var nodes idset.Set
	for _, node := range h.present().Nodes {
		nodes = nodes.Union(idset.Of(node.ID))
	}
	return errors.Join(
		os.MkdirAll(dir, 0o755),
		os.Symlink("cpuset.cpus", filepath.Join(dir, "cpuset.effective_cpus")),
		os.Symlink("cpuset.mems", filepath.Join(dir, "cpuset.effective_mems")),
		os.WriteFile(filepath.Join(dir, "cpu.cfs_period_us"), []byte("100000"), 0o644),
		h.Write(path, Settings{h.present().CPUs.String(), nodes.String(), -1}),
		os.WriteFile(filepath.Join(dir, "cgroup.procs"), nil, 0o644),
	)
}

// remove makes a cgroup vanish at once.
func (h *Host) remove(path string) error {
	dir := filepath.Join(h.Dir, path)
	if err := os.Rename(dir, dir+".gone"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(dir + ".gone")
}
