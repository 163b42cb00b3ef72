//go:build lab

package jobs

import (
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
)

func TestResizeInPlace(t *testing.T) {
	for mode, newBooks := range map[string]func(*testing.T) *books{"cgroup": newBooks, "affinity": newUsersBooks} {
		t.Run(mode, func(t *testing.T) {
			b := newBooks(t)
			j := b.start("--name db --cpus 1 --memory 128Mi --topology-policy single-numa-node "+nearNode1, "-memory=32")
			small := lab.CPUs(t, j.pid)
			b.must("resize db --cpus 2 --memory 256Mi")
			large := b.held()["db"].cpus()
			if large.Len() != 2 || !small.SubsetOf(large) {
				t.Errorf("the job grew from %s to %s", small, large)
			}
			b.exits(1, "resize db --cpus 5")
			if mode == "cgroup" {
				wantText(t, b.exits(1, "resize db --memory 8Mi").Stderr, "would be killed")
				wantFile(t, j.pid, "memory", "memory.limit_in_bytes", "memory.max", "268435456")
			}
			wantCPUs(t, "the grown job", j.pid, large)
			b.must("resize db --cpus 1")
			wantCPUs(t, "the shrunk job", j.pid, b.held()["db"].cpus())
			j.end(t)
		})
	}
}

func TestMendMovesCPUsAndKeepsPages(t *testing.T) {
	skipShort(t)
	b, config := newBooks(t), filepath.Join(t.TempDir(), "config.yaml")
	j := b.start("--name db --cpus 1 --memory 128Mi "+nearNode1, "-memory=32")
	before := lab.CPUs(t, j.pid)
	lab.Write(t, config, fmt.Sprintf("apiVersion: berth/v1\nkind: Config\nreservedSystemCPUs: %q\n", before))
	wantText(t, b.must("status --config "+config).Stdout, "which are reserved")
	wantCPUs(t, "the job in conflict", j.pid, before)
	b.must("mend --config " + config)
	after := lab.CPUs(t, j.pid)
	if pages, _ := lab.Pages(t, j.pid); after.Overlaps(before) || after.Len() != 1 || !after.SubsetOf(node1) || pages[0] > 0 {
		t.Errorf("the job went from %s to %s, with pages %v", before, after, pages)
	}
	j.end(t)
}

// reconcile runs a command that may move jobs, which status does not, and that leaves no trace.
func (b *books) reconcile() { b.must("run --cpus 10m --pinning none true") }

func awaitCPUs(t *testing.T, pid int, good func(idset.Set) bool) {
	t.Helper()
	lab.Eventually(t, "the job's CPUs", func() error {
		if cpus := lab.CPUs(t, pid); !good(cpus) {
			return fmt.Errorf("they are %s", cpus)
		}
		return nil
	})
}

func TestSupervisorReplacesOfflineCPU(t *testing.T) {
	skipShort(t)
	for mode, newBooks := range map[string]func(*testing.T) *books{"cgroup": newBooks, "affinity": newUsersBooks} {
		t.Run(mode, func(t *testing.T) {
			b := newBooks(t)
			j := b.start("--name db --cpus 1 " + nearNode1)
			lost := lab.CPUs(t, j.pid)
			lab.SetOnline(t, lost.Min(), false)
			awaitCPUs(t, j.pid, func(cpus idset.Set) bool { return cpus.Len() == 1 && cpus.SubsetOf(node1.Minus(lost)) })
			if held := b.held()["db"]; held.Degraded || !held.cpus().Equal(lab.CPUs(t, j.pid)) {
				t.Errorf("the books say %+v", held)
			}
			j.end(t)
		})
	}
}

func TestDegradedJobGetsItsCPUBack(t *testing.T) {
	skipShort(t)
	b, all := newBooks(t), node1.Minus(lab.Guest.Isolated)
	j := b.start(fmt.Sprintf("--name db --cpus %d %s", all.Len(), nearNode1))
	j.orphan()
	lab.SetOnline(t, 5, false)
	b.reconcile()
	if held := b.held()["db"]; !held.Degraded || !held.cpus().Equal(all) {
		t.Errorf("with no CPU free on its node, the books say %+v", held)
	}
	awaitCPUs(t, j.pid, all.Minus(idset.Of(5)).Equal)
	lab.SetOnline(t, 5, true)
	lab.Eventually(t, "the CPU to be given back", func() error {
		b.reconcile()
		if held := b.held()["db"]; held.Degraded || !lab.CPUs(t, j.pid).Equal(all) {
			return fmt.Errorf("the books say %+v, and the kernel %s", held, lab.CPUs(t, j.pid))
		}
		return nil
	})
	j.kill(t)
	b.awaitEmpty()
}

func TestResizeKeepsAThreadsOwnPin(t *testing.T) {
	skipShort(t)
	b := newBooks(t)
	j := b.start("--name db --cpus 2")
	own := idset.Of(lab.CPUs(t, j.pid).Max())
	lab.Must(t, "taskset", "-pc", own.String(), strconv.Itoa(j.pid))
	b.must("resize db --cpus 3")
	wantCPUs(t, "the thread that pinned itself", j.pid, own)
	j.end(t)
}
