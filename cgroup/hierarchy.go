package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// Hierarchy is the cgroups that this process can see. A system that mounts both
// versions counts as the one that has the cpuset controller.
type Hierarchy struct {
	version Version
	mounts  map[Controller]mount
}

type mount struct {
	// point is the folder at which the cgroup named root appears.
	point, root string
	unified     bool
	options     string
}

var mounted = sync.OnceValues(func() (*Hierarchy, error) {
	mounts, err := cgroupMounts()
	if err != nil {
		return nil, err
	}
	return newHierarchy(mounts)
})

// Mounted returns this system's hierarchy, which is probed once. The error is a
// *MissingError where none is mounted.
func Mounted() (*Hierarchy, error) { return mounted() }

func newHierarchy(mounts []mount) (*Hierarchy, error) {
	byVersion := map[Version]map[Controller]mount{V1: {}, V2: {}}
	for _, m := range mounts {
		version, offered := V1, m.options
		if m.unified {
			list, err := os.ReadFile(filepath.Join(m.point, "cgroup.controllers"))
			if err != nil {
				continue // Another mount hides this one.
			}
			version, offered = V2, string(list)
		}
		for _, c := range allControllers {
			old, seen := byVersion[version][c]
			// The mount that shows most is best, unless this one covers it.
			if hasWord(offered, string(c)) && (!seen || len(m.root) < len(old.root) || m.point == old.point) {
				byVersion[version][c] = m
			}
		}
	}
	version := V2
	if _, ok := byVersion[V1][Cpuset]; ok || len(byVersion[V2]) == 0 {
		version = V1
	}
	if len(byVersion[version]) == 0 {
		return nil, &MissingError{Feature: "mounted cgroup controllers", Since: controllerSince[V1][Cpuset]}
	}
	return &Hierarchy{version, byVersion[version]}, nil
}

// Version returns the version of the hierarchy's groups.
func (h *Hierarchy) Version() Version { return h.version }

// Top returns the highest group that is visible.
func (h *Hierarchy) Top() Group {
	return h.locate(func(c Controller) string { return h.mounts[c].root })
}

// At returns the group at a path as /proc/PID/cgroup spells it, such as
// "/kubepods/burstable". It leaves out controllers whose mount does not show it.
// In a container that mounts the host's cgroups, the path is the host's.
func (h *Hierarchy) At(path string) Group {
	return h.locate(func(c Controller) string {
		// From within a cgroup namespace, the host's root is "/../..".
		above := h.mounts[c].root
		if strings.ReplaceAll(above, "/..", "") != "" {
			above = ""
		}
		return above + "/" + strings.TrimPrefix(path, "/")
	})
}

// Of returns the group of a process or thread.
func (h *Hierarchy) Of(pid int) (Group, error) {
	membership, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cgroup")
	if err != nil {
		return Group{}, err
	}
	group := h.parseMembership(string(membership))
	if group.IsZero() {
		return Group{}, fmt.Errorf("the cgroup of process %d lies outside those that are mounted", pid)
	}
	return group, nil
}

func (h *Hierarchy) parseMembership(membership string) Group {
	return h.locate(func(c Controller) string {
		for line := range strings.Lines(membership) {
			id, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
			controllers, path, _ := strings.Cut(rest, ":")
			if h.version == V2 && id == "0" || h.version == V1 && hasWord(controllers, string(c)) {
				return path
			}
		}
		return ""
	})
}

func (h *Hierarchy) locate(pathOf func(Controller) string) Group {
	group := Group{h.version, map[Controller]string{}}
	for c, m := range h.mounts {
		below, ok := strings.CutPrefix(pathOf(c)+"/", strings.TrimSuffix(m.root, "/")+"/")
		if ok && pathOf(c) != "" && !strings.Contains("/"+below, "/../") {
			group.Dirs[c] = filepath.Join(m.point, below)
		}
	}
	return group
}

// IsRoot reports whether this is the kernel's root cgroup, and not merely the
// top of a container's view.
func (g Group) IsRoot() bool {
	for _, dir := range g.Folders() {
		if g.Version == V1 && !exists(dir, "release_agent") ||
			g.Version == V2 && (exists(dir, "cgroup.events") || !exists(dir, "cgroup.procs")) {
			return false
		}
	}
	return !g.IsZero()
}
