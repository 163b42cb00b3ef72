package audit

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth"
	"github.com/berth/berth/containermap"
	"github.com/berth/berth/placement"
)

// expect compares the findings and the gaps with lines of "Kind: message".
func (w *world) expect(report *Report, want ...string) {
	w.t.Helper()
	var got []string
	for _, finding := range report.Findings {
		message := strings.ReplaceAll(strings.ReplaceAll(finding.Message, w.cgroups, ""), `\`, "/")
		got = append(got, fmt.Sprintf("%s: %s", finding.Kind, message))
	}
	for _, gap := range report.Unchecked {
		got = append(got, "unchecked: "+gap)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("(-want +got):\n%s", diff)
	}
}

type scenario struct {
	name  string
	plant func(*world)
	want  []string
}

func when(name string, plant func(*world), want ...string) scenario {
	return scenario{name, plant, want}
}

func play(t *testing.T, scenarios ...scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			w := newWorld(t)
			s.plant(w)
			w.expect(w.audit(nil), s.want...)
		})
	}
}

func TestCpusets(t *testing.T) {
	play(t,
		when("all is well", func(*world) {}),
		when("wider", func(w *world) { w.cgroup("/jobs/db", "cpuset.cpus.effective", "4-7") },
			"WrongCPUs: job db holds CPUs 4-5, but its cpuset has CPUs 4-7"),
		when("narrower", func(w *world) { w.cgroup("/jobs/db", "cpuset.cpus.effective", "4") },
			"WrongCPUs: job db holds CPUs 4-5, but its cpuset has CPU 4"),
		when("other nodes", func(w *world) { w.cgroup("/jobs/db", "cpuset.mems.effective", "0-1") },
			"WrongMemoryNodes: job db holds memory on node 1, but its cpuset has nodes 0-1"),
		when("one thread leaves a job without a cpuset", func(w *world) {
			w.changeJob(func(job *Job) { job.HasCpuset = false })
			w.tasks[dbPID].cgroup, w.tasks[101].allowed = "/", "3-4"
		}, "WrongCPUs: job db holds CPUs 4-5, but threads of postgres (100) may also run on CPU 3"),
		when("a mixed job uses the shared pool", func(w *world) {
			held := dbGrant()
			held.AlsoShared = true
			w.job("db", dbPID, held)
			w.cgroup("/jobs/db", "cpuset.cpus.effective", "0-7")
			w.tasks[dbPID].allowed = "0-7"
		}),
		when("isolated CPUs are not in the shared pool", func(w *world) {
			held := dbGrant()
			held.AlsoShared = true
			w.job("db", dbPID, held)
			w.books.State.Machine().Isolated = set("6-7")
			w.cgroup("/jobs/db", "cpuset.cpus.effective", "0-7")
		}, "WrongCPUs: job db holds CPUs 4-5, but its cpuset has CPUs 0-7"),
		when("a shared job stays on a held CPU", func(w *world) {
			w.job("web", 200, placement.ContainerGrant{})
			w.tasks[200] = &task{name: "nginx", allowed: "0-4"}
		}, "Overlap: job db holds CPU 4, on which job web may also run"),
		when("an offline CPU is only a conflict", func(w *world) {
			w.rebase("0-4,6-7", func(*placement.Policy) {})
			w.cgroup("/jobs/db", "cpuset.cpus.effective", "4")
		}, "OfflineCPUs: container job of db holds CPUs 5, which are offline"),
		when("only a zombie is left", func(w *world) { w.tasks[dbPID].state = "Z"; delete(w.tasks, 101) },
			"UnusedGrant: job db holds CPUs 4-5, but has no process"),
		when("the first thread has ended", func(w *world) { w.tasks[dbPID].state = "Z" }),
	)
}

func TestStrangers(t *testing.T) {
	isolate := func(w *world) { w.changeJob(func(job *Job) { job.Isolated = true }) }
	play(t,
		when("pinned", func(w *world) { w.tasks[300] = &task{name: "a) R (b", allowed: "5"} },
			"ForeignTask: job db holds CPUs 4-5, to which someone has pinned a) R (b (300)"),
		when("on an idle sibling", func(w *world) {
			held := dbGrant()
			held.IdleCPUs = set("6")
			w.job("db", dbPID, held)
			w.tasks[300] = &task{name: "cron", allowed: "6"}
		}, "ForeignTask: job db holds CPUs 4-6, to which someone has pinned cron (300)"),
		when("busy there", func(w *world) { w.tasks[21].ticks = 30 },
			"ForeignTask: job db holds CPUs 4-5, where kswapd1 (21) ran during the audit"),
		when("busy elsewhere", func(w *world) { w.tasks[1].ticks = 100 }),
		when("nearly idle there", func(w *world) { w.tasks[1].lastCPU, w.tasks[1].ticks = 4, 2 }),
		when("interrupt aimed", func(w *world) { w.irqs[30].affinity = "5" },
			"Interrupt: job db holds CPUs 4-5, at which someone has aimed IRQ 30 (eth0)"),
		when("interrupt firing", func(w *world) { w.irqs[30].fired = 400 },
			"Interrupt: job db holds CPUs 4-5, where IRQ 30 (eth0) fired during the audit"),
		when("isolation undone", isolate,
			"ForeignTask: job db is isolated on CPUs 4-5, but init (1) may run there",
			"Interrupt: job db is isolated on CPUs 4-5, but IRQ 30 (eth0) may fire there"),
		when("isolation kept", func(w *world) { isolate(w); w.tasks[1].allowed, w.irqs[30].affinity = "0-3", "0-3" }),
		when("many", func(w *world) {
			for pid := 300; pid < 306; pid++ {
				w.tasks[pid] = &task{name: "x", allowed: "4"}
			}
		}, "ForeignTask: job db holds CPUs 4-5, to which someone has pinned x (300), x (301), x (302), x (303) and 2 more"),
	)
}

func TestChildBornDuringTheAuditIsNoStranger(t *testing.T) {
	w := newWorld(t)
	w.expect(w.audit(func() { w.tasks[300] = &task{name: "psql", allowed: "4-5", cgroup: "/jobs/db", lastCPU: 4, ticks: 50} }))
}

func TestQuotas(t *testing.T) {
	const stalled = "nr_periods 40\nnr_throttled 12\nthrottled_usec 1500000"
	play(t,
		when("further up", func(w *world) { w.cgroup("/jobs", "cpu.max", "150000 100000", "cpu.stat", stalled) },
			"Throttled: job db holds CPUs 4-5, but has been stalled for 1.5s, in 12 of 40 periods, by a quota of 1.5 CPUs on /jobs"),
		when("lifted since", func(w *world) { w.cgroup("/jobs/db", "cpu.stat", stalled) }),
		when("never reached", func(w *world) {
			w.cgroup("/jobs/db", "cpu.max", "200000 100000", "cpu.stat", "nr_periods 40\nnr_throttled 0")
		}),
	)
}

func TestPages(t *testing.T) {
	const oneHugePage = "\n7f400000 default file=/dev/hugepages/ring huge dirty=1 N%d=1 kernelpagesize_kB=2048"
	play(t,
		when("anonymous", func(w *world) { w.tasks[dbPID].maps = "7f00 bind:0 anon=768 N0=512 N1=256 kernelpagesize_kB=4" },
			"MisplacedPages: job db holds memory on node 1, but has 2Mi of memory on node 0, of 3Mi in all"),
		when("shared memory counts once", func(w *world) {
			w.tasks[dbPID].maps = "7f00 default file=/dev/shm/pg dirty=512 N0=512 kernelpagesize_kB=4"
			w.tasks[102] = &task{name: "backend", allowed: "4", cgroup: "/jobs/db", maps: "7e00 default file=/dev/shm/pg dirty=1024 N0=1024 kernelpagesize_kB=4"}
			w.changeJob(func(job *Job) { job.Processes = func() ([]int, error) { return []int{dbPID, 102}, nil } })
		}, "MisplacedPages: job db holds memory on node 1, but has 4Mi of memory on node 0, of 4Mi in all"),
		when("a hugepage", func(w *world) { w.tasks[dbPID].maps += fmt.Sprintf(oneHugePage, 0); w.freeHugePages(0, 7) },
			"MisplacedPages: job db holds memory on node 1, but has 2Mi of hugepages-2Mi on node 0, of 8Mi in all",
			"HugePagesTaken: node 0 has 2Mi of hugepages-2Mi in use that the books do not show; of its 8 pages, 0 are booked and 7 are free"),
		when("a hugepage taken before its holder touches it", func(w *world) {
			w.tasks[1].maps = fmt.Sprintf(oneHugePage, 1)
			w.freeHugePages(1, 4)
		}, "HugePagesTaken: node 1 has 2Mi of hugepages-2Mi in use that the books do not show, by init (1); of its 8 pages, 4 are booked and 4 are free"),
		when("a reserved hugepage", func(w *world) {
			w.rebase("0-7", func(p *placement.Policy) {
				p.ReservedMemory = []placement.Block{{Resource: placement.HugePages(hugePage), Node: 0, Bytes: hugePage}}
			})
			w.tasks[1].maps = fmt.Sprintf(oneHugePage, 0)
			w.freeHugePages(0, 7)
		}),
	)
}

func TestGapsAreNamed(t *testing.T) {
	play(t,
		when("no privilege", func(w *world) { w.denied = []string{"proc/100/task/100/numa_maps", "proc/interrupts"} },
			"unchecked: interrupts: permission denied; run the audit as root",
			"unchecked: the pages of job db: permission denied; run the audit as root"),
		when("in a container", func(w *world) { w.tasks = map[int]*task{1: w.tasks[1]} },
			"unchecked: processes that are hidden here: run the audit as root, in the host's PID namespace"),
		when("a job in a container", func(w *world) {
			w.changeJob(func(job *Job) { job.Foreign = true })
		}, "unchecked: job db: it runs in another PID namespace"),
	)
}

func TestContainersUnderEveryDriver(t *testing.T) {
	const uid = "662f6b27-0000-4000-8000-00000000000a"
	for driver, layout := range map[string]string{
		"cgroupfs":       "/kubepods/pod%[1]s/%[3]s",
		"cgroupfs, QoS":  "/kubepods/burstable/pod%[1]s/%[3]s",
		"systemd":        "/kubepods.slice/kubepods-pod%[2]s.slice/cri-containerd-%[3]s.scope",
		"systemd, CRI-O": "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod%[2]s.slice/crio-%[3]s.scope/container",
		"own root":       "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod%[2]s.slice/cri-containerd-%[3]s.scope",
	} {
		t.Run(driver, func(t *testing.T) {
			w := newWorld(t)
			w.books.Keeper = Kubelet
			w.write("", "var/log/pods/prod_upf_%s/app/0.log", uid)
			w.grant(uid, "", []placement.Container{{Name: "setup", Role: placement.Init}, {Name: "app"}},
				placement.ContainerGrant{CPUs: set("1-3")}, placement.ContainerGrant{CPUs: set("1-2")})
			start := func(pid int, name, cpus string) string {
				id := fmt.Sprintf("%064x", pid)
				w.tasks[pid] = &task{name: "sh", allowed: cpus, cgroup: fmt.Sprintf(layout, uid, strings.ReplaceAll(uid, "-", "_"), id)}
				if name != "" {
					w.tasks[pid].mount = fmt.Sprintf("9 8 254:0 /var/lib/kubelet/pods/%s/containers/%s/0f1e /dev/termination-log rw", uid, name)
				}
				w.cgroup(w.tasks[pid].cgroup, "cpuset.cpus.effective", cpus, "cpuset.mems.effective", "0-1")
				return id
			}
			start(500, "", "0-7") // The sandbox.
			start(501, "app", "1-2")
			start(502, "logger", "0,2")
			w.books.Containers = &containermap.Map{}
			w.books.Containers.Add(containermap.ID(start(503, "", "0-1")), containermap.Ref{PodUID: uid, Container: "proxy"})
			w.expect(w.audit(nil),
				"Overlap: container app of prod/upf holds CPUs 1-2, on which container logger of prod/upf and container proxy of prod/upf may also run",
				"UnusedGrant: container setup of prod/upf holds CPU 3, but has no process")
		})
	}
}

func TestReservationOfTheDaemonIsNoHolder(t *testing.T) {
	w := newWorld(t)
	w.grant("upf", "upf", []placement.Container{{Name: berth.Reservation, Role: placement.Init}}, placement.ContainerGrant{CPUs: set("1-3")})
	w.expect(w.audit(nil))
}

func TestDevicesWithoutAListAreAGap(t *testing.T) {
	w := newWorld(t)
	state, err := w.books.State.With(w.books.State.Machine(), placement.DefaultPolicy(), []placement.Device{{Resource: "example.com/nic", ID: "nic-0"}})
	w.check(err)
	w.books.State = state
	w.grant("train", "train", []placement.Container{{Name: "app"}}, placement.ContainerGrant{
		Devices: map[placement.Resource][]placement.DeviceID{"example.com/nic": {"nic-0"}, "example.com/gpu": {"gpu-0"}},
	})
	w.expect(w.audit(nil), "unchecked: devices of example.com/gpu: no list of them was given with --devices")
}

func TestText(t *testing.T) {
	w := newWorld(t)
	w.tasks[300] = &task{name: "\x1b[2J", allowed: "5"}
	w.irqs[30].affinity = "5"
	w.denied = []string{"proc/100/task/100/numa_maps"}
	var text strings.Builder
	w.check(w.audit(nil, Interrupt).WriteText(&text))
	want := `ForeignTask: job db holds CPUs 4-5, to which someone has pinned \x1b[2J (300)
  Move them with taskset -acp CPUS PID, or start the job again with --isolate.

NODE  PAGES          TOTAL  RESERVED  BOOKED  FREE
0     hugepages-2Mi  8      0         0       8
1     hugepages-2Mi  8      0         4       5

Note: the host's processes are not kept off CPUs 4-5
Not checked: the pages of job db: permission denied; run the audit as root
1 finding in what could be checked; 1 of 1 holder in berth's books running, with exclusive CPUs 4-5.
`
	if diff := cmp.Diff(want, text.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEveryKindIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/audit.md")
	if err != nil {
		t.Fatal(err)
	}
	missing := slices.DeleteFunc(Kinds(), func(kind Kind) bool { return strings.Contains(string(manual), "`"+string(kind)+"`") })
	if len(missing) > 0 {
		t.Errorf("docs/audit.md leaves out %v", missing)
	}
}
