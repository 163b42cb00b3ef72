// Package cgroup reads and writes Linux control groups, v1 and v2 behind one
// type, and converts limits from the first to the second.
//
// The kernel accepts some writes that it does not honour, so every write is read
// back. The package builds everywhere; where there are no cgroups, Mounted says so.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Version is the kernel's interface to cgroups.
type Version int

// The versions.
const (
	V1 Version = 1
	V2 Version = 2
)

// Controller is a kind of resource that a cgroup governs.
type Controller string

// The controllers that this package uses.
const (
	Cpuset  Controller = "cpuset"
	CPU     Controller = "cpu"
	Memory  Controller = "memory"
	HugeTLB Controller = "hugetlb"
)

var allControllers = []Controller{Cpuset, CPU, Memory, HugeTLB}

// Group names a cgroup, which need not exist. It can be stored as JSON.
type Group struct {
	Version Version `json:"version"`
	// Dirs gives the folder of each controller. On v2 they are all the same.
	Dirs map[Controller]string `json:"dirs"`
}

// IsZero reports whether the group names nothing.
func (g Group) IsZero() bool { return len(g.Dirs) == 0 }

// Has reports whether the group has a folder for the controller.
func (g Group) Has(c Controller) bool { return g.Dirs[c] != "" }

// Only returns the group without any other controllers than these.
func (g Group) Only(controllers ...Controller) Group {
	dirs := maps.Clone(g.Dirs)
	maps.DeleteFunc(dirs, func(c Controller, _ string) bool { return !slices.Contains(controllers, c) })
	return Group{g.Version, dirs}
}

// Child names a group below this one.
func (g Group) Child(name string) Group {
	dirs := make(map[Controller]string, len(g.Dirs))
	for c, dir := range g.Dirs {
		dirs[c] = filepath.Join(dir, name)
	}
	return Group{g.Version, dirs}
}

// Parent names the group above this one. Above the top there is none that exists.
func (g Group) Parent() Group { return g.Child("..") }

// Folders returns each of the group's folders once, sorted.
func (g Group) Folders() []string { return slices.Compact(slices.Sorted(maps.Values(g.Dirs))) }

// String returns the folders.
func (g Group) String() string { return strings.Join(g.Folders(), ", ") }

// Exists reports whether the kernel has the group, for any of its controllers.
func (g Group) Exists() bool {
	return slices.ContainsFunc(g.Folders(), func(dir string) bool { return exists(dir, "cgroup.procs") })
}

// Create makes the group below its parent, ready to be joined: on v2 the parent
// hands its controllers down, and on v1 it starts with the parent's cpuset.
func (g Group) Create() error {
	if g.Version == V2 {
		if err := g.Parent().HandDown(); err != nil {
			return err
		}
	}
	for _, dir := range g.Folders() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if g.Version == V2 || !g.Has(Cpuset) {
		return nil
	}
	cpus, nodes, err := g.Parent().Cpuset()
	if err != nil {
		return err
	}
	return g.Set(Limits{CPUs: cpus, MemoryNodes: nodes})
}

// HandDown lets the children of a v2 group use the controllers that it names.
func (g Group) HandDown() error {
	for _, c := range slices.Sorted(maps.Keys(g.Dirs)) {
		enabled, err := g.read(c, "cgroup.subtree_control")
		if err == nil && !slices.Contains(strings.Fields(enabled), string(c)) {
			err = g.write(c, "cgroup.subtree_control", "+"+string(c))
		}
		if err != nil {
			return fmt.Errorf("cannot enable the %s controller: %w", c, err)
		}
	}
	return nil
}

// Remove deletes the group and all below it, which must have no processes. A
// group that is gone already is no error.
func (g Group) Remove() error {
	var errs []error
	for _, top := range g.Folders() {
		dirs, err := subtree(top)
		errs = append(errs, err)
		for _, dir := range slices.Backward(dirs) {
			if err := os.Remove(dir); !gone(err) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

// Add moves a process, with all its threads, into the group.
func (g Group) Add(pid int) error {
	for _, dir := range g.Folders() {
		if err := writeFile(filepath.Join(dir, "cgroup.procs"), strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Processes returns the processes in the group and below it, sorted. A group
// that is gone has none. On v2, those of other PID namespaces appear as one 0.
func (g Group) Processes() ([]int, error) {
	var pids []int
	for _, top := range g.Folders() {
		dirs, err := subtree(top)
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			list, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
			// The processes of a threaded group are listed further up.
			if err != nil && !gone(err) && !errors.Is(err, errors.ErrUnsupported) {
				return nil, err
			}
			for field := range strings.FieldsSeq(string(list)) {
				pid, err := strconv.Atoi(field)
				if err != nil {
					return nil, fmt.Errorf("%s: cgroup.procs: %w", dir, err)
				}
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), nil
}

// subtree lists a folder and those below it, parents first.
func subtree(top string) ([]string, error) {
	var dirs []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		if gone(err) {
			return nil
		}
		return err
	})
	return dirs, err
}

// gone reports whether a cgroup was removed before or while it was used.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) }
