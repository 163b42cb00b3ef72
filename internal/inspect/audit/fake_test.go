package audit

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/berth/berth/cgroup"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const (
	mib      = 1 << 20
	hugePage = 2 * mib
	selfPID  = 99
	dbPID    = 100
)

// world is a machine of two nodes with CPUs 0-3 and 4-7, its books and its kernel.
// At first all is well: the job "db" holds CPUs 4-5, and memory and 4 hugepages on node 1.
type world struct {
	t       *testing.T
	books   Books
	files   fstest.MapFS
	denied  []string
	tasks   map[int]*task
	irqs    map[int]*irq
	cgroups string
}

// task is a thread; its process is the one with its own id unless it names another.
type task struct {
	process               int
	name, allowed, cgroup string
	state                 string
	flags                 uint64
	lastCPU               int
	// ticks is what it uses during the watch.
	ticks       int
	maps, mount string
}

type irq struct {
	name, affinity string
	readOnly       bool
	// fired is how often it fires on CPU 4 during the watch.
	fired int
}

func set(list string) idset.Set {
	ids, err := idset.Parse(list)
	if err != nil {
		panic(err)
	}
	return ids
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, files: fstest.MapFS{}, cgroups: t.TempDir()}
	w.books = Books{Keeper: Berth, State: w.emptyState("0-7", placement.DefaultPolicy()), Jobs: map[placement.PodUID]Job{}}
	w.tasks = map[int]*task{
		1:       {name: "init", allowed: "0-7"},
		2:       {name: "kthreadd", allowed: "0-7", flags: kernelThread},
		20:      {name: "ksoftirqd/4", allowed: "4", flags: kernelThread | fixedAffinity, lastCPU: 4, ticks: 50},
		21:      {name: "kswapd1", allowed: "4-5", flags: kernelThread, lastCPU: 4},
		selfPID: {name: "berth", allowed: "0-7", lastCPU: 4, ticks: 50},
		dbPID: {name: "postgres", allowed: "4-5", cgroup: "/jobs/db", lastCPU: 4, ticks: 100, maps: `
00400000 default file=/usr/bin/postgres mapped=9000 N0=9000 kernelpagesize_kB=4
7f000000 default anon=2050 dirty=2050 N0=2 N1=2048 kernelpagesize_kB=4
7f200000 default file=/anon_hugepage\040(deleted) huge anon=3 dirty=3 N1=3 kernelpagesize_kB=2048`},
		101: {process: dbPID, name: "worker", allowed: "5", lastCPU: 5},
	}
	w.irqs = map[int]*irq{
		0:  {name: "timer", affinity: "0-7", fired: 250},
		30: {name: "eth0", affinity: "0-7", fired: 2},
		40: {name: "nvme0q3", affinity: "4-5", fired: 5000},
		41: {name: "other-queue", affinity: "4", readOnly: true, fired: 5000},
	}
	w.cgroup("/", "cpuset.cpus.effective", "0-7", "cpuset.mems.effective", "0-1")
	w.cgroup("/jobs")
	w.cgroup("/jobs/db", "cpuset.cpus.effective", "4-5", "cpuset.mems.effective", "1", "cpu.max", "max 100000")
	w.freeHugePages(0, 8)
	w.freeHugePages(1, 5)
	w.job("db", dbPID, dbGrant())
	return w
}

func dbGrant() placement.ContainerGrant {
	return placement.ContainerGrant{CPUs: set("4-5"), MemoryNodes: set("1"), Memory: []placement.Block{
		{Resource: placement.Memory, Node: 1, Bytes: 64 * mib}, {Resource: placement.HugePages(hugePage), Node: 1, Bytes: 4 * hugePage},
	}}
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) emptyState(online string, policy placement.Policy) *placement.State {
	machine := &topology.Machine{CPUs: set(online), Offline: set("0-7").Minus(set(online)), Sockets: []idset.Set{set(online)}}
	for cpu := range machine.CPUs.All() {
		machine.Cores = append(machine.Cores, idset.Of(cpu))
	}
	for id, cpus := range []string{"0-3", "4-7"} {
		machine.Nodes = append(machine.Nodes, topology.Node{
			ID: id, CPUs: set(cpus).Intersect(machine.CPUs), MemoryBytes: new(int64(1024 * mib)),
			HugePages: []topology.HugePages{{PageBytes: hugePage, Count: 8}},
		})
	}
	state, err := placement.NewState(machine, policy, nil)
	w.check(err)
	return state
}

// rebase keeps the grants under other online CPUs and another policy.
func (w *world) rebase(online string, change func(*placement.Policy)) {
	policy := placement.DefaultPolicy()
	change(&policy)
	state, err := w.books.State.With(w.emptyState(online, policy).Machine(), policy, nil)
	w.check(err)
	w.books.State = state
}

func (w *world) grant(uid placement.PodUID, name string, containers []placement.Container, held ...placement.ContainerGrant) {
	request := placement.Request{UID: uid, Name: name, QoS: placement.Guaranteed, Containers: containers}
	w.check(w.books.State.Apply(placement.Change{Pod: uid, Grant: &placement.Grant{Request: request, Containers: held}}))
}

func (w *world) job(name string, pid int, held placement.ContainerGrant) {
	w.grant(placement.PodUID(name), name, []placement.Container{{Name: "job"}}, held)
	w.books.Jobs[placement.PodUID(name)] = Job{HasCpuset: true, Processes: func() ([]int, error) { return []int{pid}, nil }}
}

func (w *world) changeJob(change func(*Job)) {
	job := w.books.Jobs["db"]
	change(&job)
	w.books.Jobs["db"] = job
}

// cgroup writes files of a v2 cgroup, given as names and contents in turn.
func (w *world) cgroup(path string, files ...string) {
	dir := filepath.Join(w.cgroups, path)
	w.check(os.MkdirAll(dir, 0o755))
	for file := range slices.Chunk(append(files, "cgroup.procs", ""), 2) {
		w.check(os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]+"\n"), 0o644))
	}
}

func (w *world) write(content, format string, args ...any) *fstest.MapFile {
	file := &fstest.MapFile{Data: []byte(content + "\n"), Mode: 0o644}
	w.files[fmt.Sprintf(format, args...)] = file
	return file
}

func (w *world) freeHugePages(node, count int) {
	w.write(fmt.Sprint(count), "sys/devices/system/node/node%d/hugepages/hugepages-2048kB/free_hugepages", node)
}

// publish writes /proc as it is before the watch (0) or after it (1).
func (w *world) publish(elapsed int) {
	for id, t := range w.tasks {
		pid, state, huge := id, "S", 0
		if t.process != 0 {
			pid = t.process
		} else {
			w.write("0::"+t.cgroup, "proc/%d/cgroup", pid)
			w.write(t.mount, "proc/%d/mountinfo", pid)
		}
		if t.state != "" {
			state = t.state
		}
		if strings.Contains(t.maps, " huge ") {
			huge = 2048
		}
		w.write(fmt.Sprintf("%d (%s) %s 1 1 1 0 -1 %d 0 0 0 0 %d 700 %s%d%s", id, t.name, state, t.flags, 900+elapsed*t.ticks, strings.Repeat("0 ", 23), t.lastCPU, strings.Repeat(" 0", 13)),
			"proc/%d/task/%d/stat", pid, id)
		w.write(fmt.Sprintf("Name:\tx\nHugetlbPages:\t %d kB\nCpus_allowed_list:\t%s", huge, t.allowed), "proc/%d/task/%d/status", pid, id)
		w.write(strings.TrimSpace(t.maps), "proc/%d/task/%d/numa_maps", pid, id)
	}
	// CPU 1 has no column, as if it were offline, so a column's position is not its CPU.
	table := "  CPU0 CPU2 CPU3 CPU4 CPU5 CPU6 CPU7\n"
	for _, number := range slices.Sorted(maps.Keys(w.irqs)) {
		irq := w.irqs[number]
		table += fmt.Sprintf("%4d: 1 1 1 %d 1 1 1 PCI-MSI 512-edge %s\n", number, 80000+elapsed*irq.fired, irq.name)
		if file := w.write(irq.affinity, "proc/irq/%d/smp_affinity_list", number); irq.readOnly {
			file.Mode = 0o444
		}
	}
	w.write(table+fmt.Sprintf(" LOC: 1 1 1 %d 1 1 1 Local timer interrupts\n ERR: 0", elapsed*1000), "proc/interrupts")
}

// Open makes the world the audit's root folder.
func (w *world) Open(name string) (fs.File, error) {
	if slices.Contains(w.denied, name) {
		return nil, fs.ErrPermission
	}
	return w.files.Open(name)
}

func (w *world) audit(meanwhile func(), ignore ...Kind) *Report {
	w.publish(0)
	report, err := Run(w.books, System{
		Root: w, Self: selfPID,
		Watch: func() time.Duration {
			if meanwhile != nil {
				meanwhile()
			}
			w.publish(1)
			return time.Second
		},
		CgroupOf: func(pid int) (cgroup.Group, error) {
			dir := filepath.Join(w.cgroups, w.tasks[pid].cgroup)
			return cgroup.Group{Version: cgroup.V2, Dirs: map[cgroup.Controller]string{cgroup.Cpuset: dir, cgroup.CPU: dir}}, nil
		},
	}, ignore...)
	w.check(err)
	return report
}

// Flags of a task, from the kernel's include/linux/sched.h.
const kernelThread, fixedAffinity = 0x00200000, 0x04000000
