//go:build lab

package jobs

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/test/lab"
)

// inUse returns the MiB of memory and of hugepages that are in use on node 1.
func (b *books) inUse() (memory, hugePages int64) {
	b.t.Helper()
	var status struct{ InUse []placement.Block }
	if err := json.Unmarshal([]byte(b.must("status -o json").Stdout), &status); err != nil {
		b.t.Fatal(err)
	}
	for _, block := range status.InUse {
		if block.Node == 1 && block.Resource == placement.Memory {
			memory = block.Bytes >> 20
		} else if block.Node == 1 {
			hugePages = block.Bytes >> 20
		}
	}
	return memory, hugePages
}

func TestWhatCountsAsInUse(t *testing.T) {
	skipShort(t)
	b, shm := newBooks(t), t.TempDir()
	lab.Must(t, "mount", "-t", "tmpfs", "tmpfs", shm)
	t.Cleanup(func() { lab.Must(t, "umount", shm) })
	before, _ := b.inUse()
	want := func(what string, moreMemory, hugePages int64) {
		t.Helper()
		// The kernel's counters lag by some pages a CPU, and the programs need a little.
		memory, pages := b.inUse()
		if off := memory - before - moreMemory; max(off, -off) > 40 || pages != hugePages {
			t.Errorf("after %s, %d MiB more memory and %d MiB of hugepages are in use; want %d and %d", what, memory-before, pages, moreMemory, hugePages)
		}
		before = memory
	}
	b.start("--cpus 1 --memory 300Mi --hugepages 16 "+nearNode1, "-memory=150", "-hugepages=4")
	want("a job that uses half of its memory", 0, 0)
	lab.Start(t, exec.Command("numactl", "--membind=1", "workload", "-memory=100", "-hugepages=3")).Ready()
	want("a process outside the books", 100, 6)
	lab.Must(t, "numactl", "--membind=1", "dd", "if=/dev/zero", "of="+shm+"/others", "bs=1M", "count=100")
	want("a file in tmpfs", 100, 6)
	lab.Start(t, b.berth("run", "--cpus=1", "--memory=150Mi", nearNode1, "--", "sh", "-c",
		"dd if=/dev/zero of="+shm+"/own bs=1M count=100 && exec workload")).Ready()
	want("a job's file in tmpfs", 0, 6)
}
