//go:build lab

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
)

// These readers share no code with berth's, so that a test's view of the kernel is its own.

// CPUs returns the CPUs on which a process may run.
func CPUs(t testing.TB, pid int) idset.Set {
	t.Helper()
	return statusSet(t, pid, "Cpus_allowed_list")
}

// MemoryNodes returns the nodes from which a process may take memory.
func MemoryNodes(t testing.TB, pid int) idset.Set {
	t.Helper()
	return statusSet(t, pid, "Mems_allowed_list")
}

func statusSet(t testing.TB, pid int, field string) idset.Set {
	t.Helper()
	_, rest, found := strings.Cut(Read(t, fmt.Sprintf("/proc/%d/status", pid)), field+":\t")
	list, _, _ := strings.Cut(rest, "\n")
	set, err := idset.Parse(list)
	if !found || err != nil {
		t.Fatalf("%s of process %d is %q: %v", field, pid, list, err)
	}
	return set
}

// Pages counts, by node, the anonymous 4 KiB pages and the hugepages of a process.
func Pages(t testing.TB, pid int) (ordinary, huge map[int]int) {
	t.Helper()
	ordinary, huge = map[int]int{}, map[int]int{}
	for line := range strings.Lines(Read(t, fmt.Sprintf("/proc/%d/numa_maps", pid))) {
		fields, counts := strings.Fields(line), ordinary
		if slices.Contains(fields, "huge") {
			counts = huge
		} else if strings.Contains(line, " file=") {
			continue
		}
		for _, field := range fields {
			var node, pages int
			if _, err := fmt.Sscanf(field, "N%d=%d", &node, &pages); err == nil {
				counts[node] += pages
			}
		}
	}
	return ordinary, huge
}

// Cgroup returns the folder of a process's cgroup. The controller matters only on v1.
func Cgroup(t testing.TB, pid int, controller string) string {
	t.Helper()
	if !Guest.CgroupV1 {
		controller = ""
	}
	for line := range strings.SplitSeq(Read(t, fmt.Sprintf("/proc/%d/cgroup", pid)), "\n") {
		if fields := strings.SplitN(line, ":", 3); slices.Contains(strings.Split(fields[1], ","), controller) {
			return filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
		}
	}
	t.Fatalf("process %d has no %s cgroup", pid, controller)
	return ""
}

// SetOnline takes a CPU offline or brings it back. It is online again when the test ends.
func SetOnline(t testing.TB, cpu int, online bool) {
	t.Helper()
	path := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu)
	if !online {
		Write(t, path, "0")
		t.Cleanup(func() { SetOnline(t, cpu, true) })
		return
	}
	Write(t, path, "1")
	// A process that loses its cpuset while a CPU is offline, as when systemd's last scope
	// ends, does not get that CPU back. Every later berth would inherit the gap.
	if own := CPUs(t, os.Getpid()); !own.Has(cpu) && !Guest.Isolated.Has(cpu) {
		t.Logf("the test was left with CPUs %s", own)
		Must(t, "taskset", "-apc", own.Union(idset.Of(cpu)).String(), strconv.Itoa(os.Getpid()))
	}
}

var heldLock = regexp.MustCompile(`(?m)^\d+: FLOCK .* WRITE (\d+) `)

// LockHolders returns the processes that have an exclusive file lock, and do not merely wait for one.
func LockHolders() (pids []int) {
	locks, _ := os.ReadFile("/proc/locks") // Every guest has it.
	for _, match := range heldLock.FindAllStringSubmatch(string(locks), -1) {
		pid, _ := strconv.Atoi(match[1])
		pids = append(pids, pid)
	}
	return pids
}
