//go:build lab

// Package audit_test plants each kind of fault under jobs, and sees `berth audit` find it.
package audit_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/inspect/audit"
	"github.com/berth/berth/test/lab"
	"github.com/berth/berth/test/lab/audit/audittest"
)

// job runs on node 1, in books of its own.
type job struct {
	t          *testing.T
	stateFlag  string
	supervisor *lab.Process
	pid        int
}

func startJob(t *testing.T, flags string, workload ...string) *job {
	t.Helper()
	j := &job{t: t, stateFlag: "--state-dir=" + filepath.Join(t.TempDir(), "state")}
	return j.another("--name=db --near=pci:"+lab.FarDevice+" "+flags, workload...)
}

// another starts a job in the same books.
func (j *job) another(flags string, workload ...string) *job {
	j.t.Helper()
	args := slices.Concat([]string{"run", j.stateFlag}, strings.Fields(flags), []string{"--", "workload"}, workload)
	next := &job{t: j.t, stateFlag: j.stateFlag, supervisor: lab.Start(j.t, exec.Command("berth", args...))}
	next.pid = next.supervisor.Ready()
	j.t.Cleanup(func() {
		_ = syscall.Kill(next.pid, syscall.SIGKILL) // It may have ended.
		next.supervisor.Signal(syscall.SIGCONT)
		next.supervisor.Wait()
	})
	// The supervisor would repair some faults before the audit saw them.
	lab.Eventually(j.t, "the supervisor to be stopped outside the ledger's lock", func() error {
		next.supervisor.Signal(syscall.SIGSTOP)
		if slices.Contains(lab.LockHolders(), next.supervisor.PID) {
			next.supervisor.Signal(syscall.SIGCONT)
			return errors.New("it holds the lock")
		}
		return nil
	})
	return next
}

func (j *job) expect(kinds ...audit.Kind) []audit.Finding {
	j.t.Helper()
	return audittest.Expect(j.t, []string{j.stateFlag}, kinds...).Findings
}

func (j *job) cpuset(file string) string {
	return filepath.Join(lab.Cgroup(j.t, j.pid, "cpuset"), file)
}

func equal[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestAuditOfACleanSystem(t *testing.T) {
	db := startJob(t, "--cpus=2 --memory=64Mi --hugepages=2Mi=8Mi", "-memory=8", "-hugepages=3")
	db.another("--cpus=500m --pinning=none")
	ledger := func() string {
		return lab.Must(t, "sh", "-c", "cat "+strings.TrimPrefix(db.stateFlag, "--state-dir=")+"/* | md5sum")
	}
	before := ledger()
	report := audittest.Expect(t, []string{db.stateFlag})
	if report.Running != 2 || report.ExclusiveCPUs.String() != "4-5" || len(report.Notes) == 0 {
		t.Errorf("got %+v", report)
	}
	equal(t, "pool of node 1", report.HugePages[1:],
		audit.HugePagePool{Node: 1, Resource: "hugepages-2Mi", Total: lab.HugePagesPerNode, Booked: 4, Free: lab.HugePagesPerNode - 3})
	if ledger() != before {
		t.Error("the audit changed the ledger")
	}
}

func TestAuditFindsWrongCpusets(t *testing.T) {
	db := startJob(t, "--cpus=2 --memory=64Mi")
	web := db.another("--name=web --cpus=500m --pinning=none")
	lab.Write(t, db.cpuset("cpuset.cpus"), "3-5")
	lab.Write(t, db.cpuset("cpuset.mems"), "0-1")
	lab.Write(t, web.cpuset("cpuset.cpus"), "0-4")
	found := db.expect(audit.WrongCPUs, audit.WrongMemoryNodes, audit.Overlap)
	equal(t, "cpuset, nodes and overlap", []string{found[0].CPUs.String(), found[1].Nodes.String(), found[2].CPUs.String()}, "3-5", "0-1", "4")
	equal(t, "overlapping processes", found[2].PIDs, web.pid)
}

// movableInterrupt aims the serial line's interrupt at CPUs until the test ends.
func movableInterrupt(t *testing.T, cpus string) int {
	t.Helper()
	number := regexp.MustCompile(`(\d+):.*ttyS1`).FindStringSubmatch(lab.Read(t, "/proc/interrupts"))[1]
	lab.Set(t, "/proc/irq/"+number+"/smp_affinity_list", cpus)
	irq, _ := strconv.Atoi(number)
	return irq
}

func TestAuditFindsStrangers(t *testing.T) {
	db := startJob(t, "--cpus=2")
	pinned := lab.Start(t, exec.Command("taskset", "-c", "5", "workload")).Ready()
	irq := movableInterrupt(t, "4")
	found := db.expect(audit.ForeignTask, audit.Interrupt)
	equal(t, "processes", found[0].PIDs, pinned)
	equal(t, "interrupts", found[len(found)-1].IRQs, irq)
}

func TestAuditFindsABusyStranger(t *testing.T) {
	db := startJob(t, "--cpus=2")
	// Once it runs on CPU 5, the scheduler has no reason to move it to the other busy CPU.
	lab.Start(t, exec.Command("taskset", "-c", "0", "workload", "-spin")).Ready()
	busy := lab.Start(t, exec.Command("taskset", "-c", "5", "sh", "-c", "echo ready $$; while :; do :; done")).Ready()
	lab.Must(t, "taskset", "-pc", "0,5", strconv.Itoa(busy))
	found := db.expect(audit.ForeignTask)
	if !slices.Contains(found[0].PIDs, busy) || !strings.Contains(found[0].Message, "ran during the audit") {
		t.Errorf("process %d: got %+v", busy, found)
	}
}

func TestAuditHoldsIsolationToItsPromise(t *testing.T) {
	db := startJob(t, "--cpus=2 --isolate")
	if report := audittest.Expect(t, []string{db.stateFlag}); len(report.Notes) > 0 {
		t.Errorf("notes about an isolated job: %q", report.Notes)
	}
	if !lab.Guest.CgroupV1 {
		lab.Write(t, db.cpuset("cpuset.cpus.partition"), "member")
	}
	free := lab.Start(t, exec.Command("taskset", "-c", "0-7", "workload")).Ready()
	irq := movableInterrupt(t, "0-7")
	found := db.expect(audit.ForeignTask, audit.Interrupt)
	if !slices.Contains(found[0].PIDs, free) {
		t.Errorf("process %d is not in %+v", free, found[0])
	}
	equal(t, "interrupts", found[len(found)-1].IRQs, irq)
}

func TestAuditFindsThrottling(t *testing.T) {
	db := startJob(t, "--cpus=1", "-spin")
	db.expect()
	group := lab.Cgroup(t, db.pid, "cpu")
	if lab.Guest.CgroupV1 {
		group = filepath.Join(group, "capped")
		if err := os.Mkdir(group, 0o755); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			lab.Write(t, filepath.Join(group, "../cgroup.procs"), strconv.Itoa(db.pid))
			lab.Must(t, "rmdir", group)
		})
		lab.Write(t, group+"/cgroup.procs", strconv.Itoa(db.pid))
		lab.Write(t, group+"/cpu.cfs_quota_us", "10000")
	} else {
		for dir := "/sys/fs/cgroup"; dir != group; {
			lab.Write(t, dir+"/cgroup.subtree_control", "+cpu")
			next, _, _ := strings.Cut(strings.TrimPrefix(group, dir+"/"), "/")
			dir += "/" + next
		}
		lab.Write(t, group+"/cpu.max", "10000")
	}
	if found := db.expect(audit.Throttled); !strings.HasSuffix(found[0].Message, "a quota of 0.1 CPUs on "+group) {
		t.Errorf("got %+v", found)
	}
}

func TestAuditFindsMisplacedPages(t *testing.T) {
	db := startJob(t, "--cpus=1 --memory=64Mi", "-memory=16")
	// Root may move pages out of a process's cpuset, if its own allows the node.
	lab.Must(t, "migratepages", strconv.Itoa(db.pid), "1", "0")
	if ordinary, _ := lab.Pages(t, db.pid); ordinary[0] < 16<<8 {
		t.Fatalf("the pages did not move: %v", ordinary)
	}
	equal(t, "nodes", db.expect(audit.MisplacedPages)[0].Nodes.Slice(), 0)
	lab.Must(t, "migratepages", strconv.Itoa(db.pid), "0", "1") // The remedy.
	db.expect()
}

func TestAuditFindsTakenHugePages(t *testing.T) {
	db := startJob(t, "--cpus=1 --memory=64Mi --hugepages=2Mi=8Mi")
	taker := lab.Start(t, exec.Command("numactl", "--membind=1", "workload", "-hugepages=2")).Ready()
	found := db.expect(audit.HugePagesTaken)
	equal(t, "processes", found[0].PIDs, taker)
	equal(t, "nodes", found[0].Nodes.Slice(), 1)
}

func TestAuditFindsAnUnusedGrant(t *testing.T) {
	db := startJob(t, "--cpus=2")
	if err := syscall.Kill(db.pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	equal(t, "CPUs", db.expect(audit.UnusedGrant)[0].CPUs.Slice(), 4, 5)
}

func TestAuditWithoutPrivilege(t *testing.T) {
	const stateFlag = "--state-dir=/home/tester/audited"
	supervisor := lab.Start(t, lab.Unprivileged(exec.Command("berth", "run", stateFlag, "--cpus=1", "--memory=64Mi", "--", "workload")))
	pid := supervisor.Ready()
	t.Cleanup(func() { supervisor.Signal(syscall.SIGTERM); supervisor.Wait() })
	granted := lab.CPUs(t, pid)
	lab.Must(t, "taskset", "-pc", "0-7", strconv.Itoa(pid))
	lab.Start(t, exec.Command("workload", "-hugepages=1")).Ready()

	report := audittest.Run(t, lab.Unprivileged(audittest.Command(stateFlag)))
	if len(report.Findings) == 0 || report.Findings[0].Kind != audit.WrongCPUs || report.Findings[0].CPUs.Union(granted).String() != "0-7" {
		t.Errorf("a job that left CPU %s: got %+v", granted, report.Findings)
	}
	equal(t, "unchecked", report.Unchecked,
		"the pages of processes that use hugepages outside the books: permission denied; run the audit as root")
}
