//go:build lab

package jobs

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth/berth/test/lab"
)

func TestBadDiskFailsOnlyTheRequest(t *testing.T) {
	skipShort(t)
	disk := t.TempDir()
	lab.Must(t, "mount", "-t", "tmpfs", "-o", "size=64k,mode=700", "tmpfs", disk)
	t.Cleanup(func() { lab.Must(t, "umount", disk) })
	b := &books{t: t, dir: filepath.Join(disk, "state")}
	db := b.start("--name db --cpus 2")
	db.orphan() // Its open ledger would keep the disk from turning read-only.
	cpus := lab.CPUs(t, db.pid)
	wantRefusal := func(cause string) {
		t.Helper()
		// A full disk still takes what fits into the last page of the ledger.
		for range 8 {
			result := lab.Run(t, b.berth("run", "--cpus=1", "echo", "ran"))
			if result.Status == 0 {
				continue
			}
			if wantText(t, result.Stderr, cause); result.Status != 125 || result.Stdout != "" {
				t.Errorf("got %+v", result)
			}
			if held := b.held(); !held["db"].cpus().Equal(cpus) {
				t.Errorf("the books say %+v", held)
			}
			wantCPUs(t, "the earlier job", db.pid, cpus)
			return
		}
		t.Fatalf("no request failed with %q", cause)
	}

	lab.Must(t, "mount", "-o", "remount,ro", disk)
	wantRefusal("read-only file system")
	lab.Must(t, "mount", "-o", "remount,rw", disk)
	lab.Run(t, exec.Command("dd", "if=/dev/zero", "of="+disk+"/filler"))
	wantRefusal("no space left")
	lab.Must(t, "rm", disk+"/filler")
	b.must("run --cpus 1 true")
	db.kill(t)
	b.awaitEmpty()
}
