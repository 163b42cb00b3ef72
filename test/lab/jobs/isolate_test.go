//go:build lab

package jobs

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
)

// host is some bystanders, and the settings from before any isolation.
type host struct {
	t        *testing.T
	tasks    map[int]idset.Set
	steering map[string]string
}

func newHost(t *testing.T) *host {
	h := &host{t, map[int]idset.Set{}, steering(t)}
	pids := []int{1, os.Getpid(), lab.Start(t, exec.Command("workload")).Ready()}
	for _, mask := range []string{"10", "21"} {
		pids = append(pids, lab.Start(t, exec.Command("taskset", mask, "workload")).Ready())
	}
	for _, pid := range pids {
		h.tasks[pid] = lab.CPUs(t, pid)
	}
	return h
}

func steering(t *testing.T) map[string]string {
	files, _ := filepath.Glob("/proc/irq/*/smp_affinity")
	settings := map[string]string{}
	for _, file := range append(files, "/proc/irq/default_smp_affinity", "/sys/devices/virtual/workqueue/cpumask") {
		settings[file] = lab.Read(t, file)
	}
	return settings
}

// wantOff checks that nothing is on the CPUs but what the job's messages name.
func (h *host) wantOff(cpus idset.Set, messages string) {
	h.t.Helper()
	for pid := range h.tasks {
		if on := lab.CPUs(h.t, pid); on.Overlaps(cpus) {
			h.t.Errorf("process %d is on %s while %s is isolated", pid, on, cpus)
		}
	}
	_, stuck, _ := strings.Cut(messages, "; interrupts ")
	stuck, _, _ = strings.Cut(stuck, "\n")
	for file, mask := range steering(h.t) {
		on, err := idset.ParseMask(mask)
		if err != nil || on.Overlaps(cpus) && !strings.Contains(", "+stuck+",", " "+filepath.Base(filepath.Dir(file))+",") {
			h.t.Errorf("%s is %s while %s is isolated, and is not among: %s", file, mask, cpus, stuck)
		}
	}
}

func (h *host) wantRestored() {
	h.t.Helper()
	for pid, cpus := range h.tasks {
		wantCPUs(h.t, "process "+strconv.Itoa(pid), pid, cpus)
	}
	if now := steering(h.t); !maps.Equal(now, h.steering) {
		h.t.Errorf("interrupts are steered to %v, want %v", now, h.steering)
	}
	if _, err := os.Stat("/run/berth/isolation.json"); err == nil {
		h.t.Error("the record of isolation is left")
	}
}

func TestIsolationIsUndone(t *testing.T) {
	h, b := newHost(t), newBooks(t)
	j := b.start("--isolate --cpus 2 " + nearNode1)
	cpus := idset.Of(4, 5)
	wantCPUs(t, "the job", j.pid, cpus)
	wantText(t, j.messages(), "per-CPU kernel threads")
	wantPartition(t, j.pid)
	// One that is born meanwhile must get the CPUs afterwards too.
	h.tasks[lab.Start(t, exec.Command("workload")).Ready()] = h.tasks[os.Getpid()]
	h.wantOff(cpus, j.messages())
	j.end(t)
	h.wantRestored()
	b.awaitEmpty()
}

func TestOverlappingIsolationSurvivesKills(t *testing.T) {
	skipShort(t)
	h, b := newHost(t), newBooks(t)
	first, second := b.start("--isolate --cpus 2 "+nearNode1), b.start("--name second --isolate --cpus 1")
	b.must("resize second --cpus 2")
	cpus := b.held()["second"].cpus()
	wantCPUs(t, "the first job", first.pid, idset.Of(4, 5))
	h.wantOff(idset.Of(4, 5), first.messages())

	first.orphan()
	first.kill(t)
	b.must("run --cpus 2 --wait --topology-policy single-numa-node " + nearNode1 + " true")
	lab.Eventually(t, "the first job's CPUs to return", func() error {
		if b.held(); !lab.CPUs(t, 1).Has(4) {
			return os.ErrNotExist
		}
		return nil
	})
	wantCPUs(t, "the second job", second.pid, cpus)
	for pid := range h.tasks {
		if on := lab.CPUs(t, pid); on.Overlaps(cpus) {
			t.Errorf("process %d is on %s while %s is isolated", pid, on, cpus)
		}
	}

	second.orphan()
	lab.Write(t, filepath.Join(b.dir, "ledger"), "rubbish")
	if held := b.held(); !held["second"].cpus().Equal(cpus) {
		t.Errorf("after damage the books say %+v", held)
	}
	second.kill(t)
	b.awaitEmpty()
	h.wantRestored()
}

func TestResetEndsIsolationOfRunningJob(t *testing.T) {
	skipShort(t)
	h, b := newHost(t), newBooks(t)
	j := b.start("--isolate --cpus 2 --memory 64Mi " + nearNode1)
	b.must("reset")
	h.wantRestored()
	if cpus, nodes := lab.CPUs(t, j.pid), lab.MemoryNodes(t, j.pid); !node0.SubsetOf(cpus) || nodes.Len() != 2 {
		t.Errorf("the job is still on CPUs %s and nodes %s", cpus, nodes)
	}
	j.end(t)
	b.awaitEmpty()
}

func wantPartition(t *testing.T, pid int) {
	t.Helper()
	if !lab.Guest.CgroupV1 {
		wantFile(t, pid, "cpuset", "", "cpuset.cpus.partition", "root")
	}
}

func TestIsolationFollowsHotplug(t *testing.T) {
	skipShort(t)
	h, b := newHost(t), newBooks(t)
	// Linux 6.12 does not let the only CPU of a partition go.
	j := b.start("--name db --isolate --cpus 3")
	b.must("resize db --cpus 2") // Its node has a spare CPU, even beside isolcpus.
	lost := idset.Of(lab.CPUs(t, j.pid).Max())
	lab.SetOnline(t, lost.Min(), false)
	b.reconcile()
	cpus := b.held()["db"].cpus()
	if cpus.Len() != 2 || cpus.Overlaps(lost) {
		t.Fatalf("in place of CPU %s the job has %s", lost, cpus)
	}
	awaitCPUs(t, j.pid, cpus.Equal)
	wantPartition(t, j.pid)
	for pid := range h.tasks {
		if on := lab.CPUs(t, pid); on.Overlaps(cpus) {
			t.Errorf("process %d is on %s while %s is isolated", pid, on, cpus)
		}
	}
	lab.SetOnline(t, lost.Min(), true)
	j.end(t)
	h.wantRestored()
}
