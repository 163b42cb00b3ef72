package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/host/proc"
)

// ticksPerSecond is USER_HZ, which is the same on every architecture that Go supports.
const ticksPerSecond = 100

type process struct {
	pid     int
	name    string
	threads []thread
	// membership is the text of /proc/PID/cgroup.
	membership    string
	usesHugePages bool
}

// thread has the Ticks since it began or, after survivors, since the first reading.
type thread struct {
	proc.Stat
	allowed idset.Set
}

func (p *process) String() string { return fmt.Sprintf("%s (%d)", p.name, p.pid) }

func (p *process) isKernel() bool { return p.threads[0].Kernel }

// readProcesses returns the live processes, by PID.
func (a *auditor) readProcesses() ([]*process, error) {
	pids, err := a.numberedEntries("proc")
	if err != nil {
		return nil, err
	}
	var processes []*process
	for _, pid := range pids {
		p, err := a.readProcess(pid)
		if !a.gaps.add("some processes", err) && len(p.threads) > 0 {
			processes = append(processes, p)
		}
	}
	// Kernel threads show only in the host's PID namespace, and only if /proc hides nothing.
	if a.seesAll = slices.ContainsFunc(processes, (*process).isKernel); !a.seesAll {
		a.gaps.require("processes that are hidden here", errors.New("run the audit as root, in the host's PID namespace"))
	}
	return processes, nil
}

func (a *auditor) numberedEntries(dir string) ([]int, error) {
	entries, err := fs.ReadDir(a.Root, dir)
	var numbers []int
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func (a *auditor) read(format string, args ...any) (string, error) {
	content, err := fs.ReadFile(a.Root, fmt.Sprintf(format, args...))
	return string(content), err
}

func (a *auditor) readProcess(pid int) (*process, error) {
	ids, err := a.numberedEntries(fmt.Sprintf("proc/%d/task", pid))
	if err != nil {
		return nil, err
	}
	p := &process{pid: pid}
	for _, id := range ids {
		stat, statErr := a.read("proc/%d/task/%d/stat", pid, id)
		status, err := a.read("proc/%d/task/%d/status", pid, id)
		if a.gaps.add("some processes", statErr) || a.gaps.add("some processes", err) {
			continue
		}
		if err := p.addThread(id, stat, status); err != nil {
			return nil, fmt.Errorf("/proc/%d/task/%d: %w", pid, id, err)
		}
	}
	// A kernel without cgroups has no such file; then no process is in a pod.
	p.membership, err = a.read("proc/%d/cgroup", pid)
	a.gaps.add("some processes", err)
	return p, nil
}

func (p *process) addThread(id int, stat, status string) (err error) {
	var t thread
	if t.Stat, err = proc.ParseStat(id, stat); err != nil {
		return err
	}
	if id == p.pid || p.name == "" {
		p.name = t.Name
	}
	if t.ThreadEnded {
		return nil
	}
	if t.allowed, err = idset.Parse(statusField(status, "Cpus_allowed_list")); err != nil {
		return fmt.Errorf("status: %w", err)
	}
	huge := statusField(status, "HugetlbPages")
	p.usesHugePages = huge != "" && huge != "0 kB"
	p.threads = append(p.threads, t)
	return nil
}

func statusField(status, name string) string {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// survivors returns the processes that are in both readings, with the CPU time used in between.
func survivors(earlier, later []*process) []*process {
	before, existed := map[int]int64{}, map[int]bool{}
	for _, p := range earlier {
		existed[p.pid] = true
		for _, t := range p.threads {
			before[t.PID] = t.Ticks
		}
	}
	for _, p := range later {
		for i := range p.threads {
			p.threads[i].Ticks -= before[p.threads[i].PID]
		}
	}
	return slices.DeleteFunc(later, func(p *process) bool { return !existed[p.pid] })
}

func pidsOf(processes []*process) []int {
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.pid
	}
	return pids
}
