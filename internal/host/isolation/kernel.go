package isolation

import (
	"os"
	"path/filepath"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
)

// kernel is the real host.
type kernel struct{}

func (kernel) online() (idset.Set, error) { return proc.OnlineCPUs() }

// firstPIDNamespace has the inode that the kernel fixes for it.
const firstPIDNamespace = "pid:[4026531836]"

func (kernel) seesAllTasks() bool {
	namespace, _ := os.Readlink("/proc/self/ns/pid") // In doubt it does not.
	return namespace == firstPIDNamespace
}

func (kernel) tasks() ([]task, error) {
	var tasks []task
	cpusetOf := cpusetReader()
	err := proc.Each(func(process proc.Stat) {
		tasks = append(tasks, task{process.ID, process.Name, process.PID, process.Parent, process.Kernel, cpusetOf(process.PID)})
		for _, tid := range proc.Threads(process.PID) {
			if tid == process.PID {
				continue
			}
			if thread, err := proc.ReadStat(tid); err == nil {
				tasks = append(tasks, task{thread.ID, thread.Name, process.PID, process.PID, false, cpusetOf(tid)})
			}
		}
	})
	return tasks, err
}

// cpusetReader reads each cgroup once. A task whose cpuset cannot be read counts as having none.
func cpusetReader() func(tid int) idset.Set {
	hierarchy, err := cgroup.Mounted()
	if err != nil {
		return func(int) idset.Set { return unpinned }
	}
	byFolder := map[string]idset.Set{}
	return func(tid int) idset.Set {
		group, _ := hierarchy.Of(tid) // The zero group has no cpuset.
		folder := group.Dirs[cgroup.Cpuset]
		if _, read := byFolder[folder]; !read {
			byFolder[folder] = unpinned
			if cpus, _, err := group.Cpuset(); err == nil {
				byFolder[folder] = cpus
			}
		}
		return byFolder[folder]
	}
}

func (kernel) affinity(tid int) (idset.Set, error) { return proc.Affinity(tid) }

func (kernel) setAffinity(tid int, cpus idset.Set) error { return proc.SetAffinity(tid, cpus) }

func (kernel) steeringFiles() []string {
	interrupts, _ := filepath.Glob("/proc/irq/*/smp_affinity") // The pattern is well formed.
	return append(interrupts, newInterruptsFile, workqueuesFile)
}

func (kernel) readSteering(file string) (idset.Set, error) {
	mask, err := os.ReadFile(file)
	if err != nil {
		return idset.Set{}, err
	}
	return idset.ParseMask(string(mask))
}

func (kernel) writeSteering(file string, cpus idset.Set) error {
	return os.WriteFile(file, []byte(cpus.Mask()), 0)
}
