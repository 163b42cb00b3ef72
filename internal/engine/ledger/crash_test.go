package ledger_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/engine/ledger"
	"github.com/berth/berth/internal/engine/ledger/ledgertest"
	"github.com/berth/berth/placement"
)

// failing returns a process whose steps from first to last fail, and a way to
// learn whether any has.
func failing(disk *ledgertest.Disk, first, last int, cause error) (*ledgertest.Process, *bool) {
	process, steps, failed := disk.Process(), 0, false
	process.Fault = func(string) error {
		if steps++; steps < first || steps > last {
			return nil
		}
		failed = true
		return cause
	}
	return process, &failed
}

// play commits until something fails, and returns how many were acknowledged.
func play(folder ledger.Folder, entries []ledger.Entry) int {
	l, err := ledger.Open(ledger.Options{Folder: folder, MinLog: 1}, emptyState)
	if err != nil {
		return 0
	}
	defer l.Close()
	for i, entry := range entries {
		if commit(l, entry) != nil {
			return i
		}
	}
	return len(entries)
}

func TestCrashAtEveryStep(t *testing.T) {
	for seed := range uint64(3) {
		if seed > 0 && testing.Short() {
			break
		}
		// Homes come and go, and the file's format with them.
		entries, contents := history(t, seed, 30, func(random *rand.Rand, e *ledger.Entry) {
			if e.Pod != nil && seed != 1 && random.IntN(4) == 0 {
				e.Homes = map[placement.PodUID]*placement.Home{e.UID: {Node: 1}}
			}
		})
		random := rand.New(rand.NewPCG(seed, 1))
		for step := 1; ; step++ {
			disk := ledgertest.NewDisk(nil)
			process, crashed := failing(disk, step, step, ledgertest.ErrDead)
			acknowledged := play(process, entries)
			if !*crashed {
				wantCompacted(t, disk)
				break
			}
			possible := contents[acknowledged:min(acknowledged+2, len(contents))]
			check := func(what string, disk *ledgertest.Disk, possible ...string) (*ledger.Ledger, string) {
				l := open(t, ledger.Options{Folder: disk.Process()})
				got := content(t, l)
				if !slices.Contains(possible, got) {
					t.Fatalf("seed %d, step %d, %s: got %s\nwant one of %s", seed, step, what, got, possible)
				}
				return l, got
			}
			for range 4 {
				check("power loss", disk.AfterPowerLoss(random), possible...)
			}
			// What a successor acknowledges must last, though the dead never synced it.
			successor, seen := check("kill", disk, possible...)
			mustCommit(t, successor)
			for range 4 {
				check("kill, then power loss", disk.AfterPowerLoss(random), seen)
			}
		}
	}
}

func TestFailingDiskFailsOnlyTheRequest(t *testing.T) {
	spans := []int{2, 1, 6}
	if testing.Short() {
		spans = spans[:1]
	}
	for _, span := range spans {
		t.Run(fmt.Sprint(span, " steps"), func(t *testing.T) { failAtEveryStep(t, span) })
	}
}

func failAtEveryStep(t *testing.T, span int) {
	entries, contents := history(t, 7, 20)
	random := rand.New(rand.NewPCG(7, 1))
	for step := 2; ; step++ {
		disk := ledgertest.NewDisk(nil)
		process, failed := failing(disk, step, step+span-1, syscall.ENOSPC)
		l, err := ledger.Open(ledger.Options{Folder: process, MinLog: 1}, emptyState)
		if errors.Is(err, syscall.ENOSPC) {
			continue
		}
		for i := 0; i < len(entries); {
			if err := commit(must(l, err), entries[i]); err == nil {
				// Until a step has failed there is nothing that the crash test has not seen.
				if i++; !*failed {
					continue
				}
				if got := content(t, open(t, ledger.Options{Folder: disk.AfterPowerLoss(random).Process()})); got != contents[i] {
					t.Fatalf("step %d: the disk has %s\nwant %s", step, got, contents[i])
				}
			} else if !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
			if got := content(t, l); got != contents[i] {
				t.Fatalf("step %d: got %s\nwant %s", step, got, contents[i])
			}
		}
		if !*failed {
			wantCompacted(t, disk)
			return
		}
	}
}

func wantCompacted(t *testing.T, disk *ledgertest.Disk) {
	t.Helper()
	if first, _, _ := bytes.Cut(disk.Files()["ledger"], []byte(`"seq":1,`)); bytes.Contains(first, []byte(`"snapshot":0`)) {
		t.Error("the history never compacts the file")
	}
}

func TestReadOnlyDisk(t *testing.T) {
	disk := ledgertest.NewDisk(nil)
	mustCommit(t, open(t, ledger.Options{Folder: disk.Process()}), hold("a", 1))
	process := disk.Process()
	process.Fault = func(string) error { return syscall.EROFS }
	l := open(t, ledger.Options{Folder: process})
	if err := commit(l, hold("b", 2)); !errors.Is(err, syscall.EROFS) {
		t.Errorf("commit = %v", err)
	}
	wantHolders(t, l, "a=1 ")
	process.Fault = nil
	mustCommit(t, l, hold("b", 2))
	wantHolders(t, open(t, ledger.Options{Folder: disk.Process()}), "a=1 b=2 ")
}

// written returns the files that hold a history, uncompacted.
func written(t *testing.T, entries []ledger.Entry) map[string][]byte {
	disk := ledgertest.NewDisk(nil)
	l := open(t, ledger.Options{Folder: disk.Process()})
	for _, entry := range entries {
		mustCommit(t, l, entry)
	}
	return disk.Files()
}

func withLedger(files map[string][]byte, data []byte) *ledgertest.Disk {
	files = maps.Clone(files)
	files["ledger"] = data
	return ledgertest.NewDisk(files)
}

func wantSetAside(t *testing.T, disk *ledgertest.Disk, damaged []byte) {
	t.Helper()
	for name, data := range disk.Files() {
		if strings.HasPrefix(name, "ledger.damaged-") && bytes.Equal(data, damaged) {
			return
		}
	}
	t.Fatalf("the damaged file was not kept:\n%s", damaged)
}

func TestEveryCutIsNoticedAndKeepsWhatPrecedesIt(t *testing.T) {
	entries, contents := history(t, 1, 8)
	files := written(t, entries)
	for length := range len(files["ledger"]) {
		cut := files["ledger"][:length]
		disk := withLedger(files, cut)
		open(t, ledger.Options{Folder: disk.Process()})
		wantSetAside(t, disk, cut)
		// A second process must learn of the loss too.
		l := open(t, ledger.Options{Folder: disk.Process()})
		whole := max(bytes.Count(files["ledger"][:length+1], []byte("\n"))-2, 0)
		if got := content(t, l); got != contents[whole] || lost(t, l) != everything {
			t.Fatalf("cut at %d: lost %v, got %s\nwant %s", length, lost(t, l), got, contents[whole])
		}
	}
}

func TestOneBadByteCostsOneLine(t *testing.T) {
	var entries []ledger.Entry
	for cpu := range 4 {
		entries = append(entries, hold(podName(cpu), cpu))
	}
	files := written(t, entries)
	for at := range len(files["ledger"]) {
		damaged := bytes.Clone(files["ledger"])
		damaged[at] ^= 0x40
		disk := withLedger(files, damaged)
		l := open(t, ledger.Options{Folder: disk.Process()})
		wantSetAside(t, disk, damaged)
		want := ""
		for cpu := range 4 {
			if line := bytes.Count(files["ledger"][:at], []byte("\n")) - 2; line != cpu || files["ledger"][at] == '\n' {
				want += fmt.Sprintf("%s=%d ", podName(cpu), cpu)
			}
		}
		if got := holders(t, l); got != want || lost(t, l) != everything {
			t.Fatalf("byte %d: lost %v, got %q, want %q", at, lost(t, l), got, want)
		}
	}
}

func TestLostReleaseYieldsToTheNextHolder(t *testing.T) {
	files := written(t, []ledger.Entry{hold("old", 1, 2), hold("other", 3), {UID: "old"}, hold("new", 2)})
	lines := bytes.SplitAfter(files["ledger"], []byte("\n"))
	disk := withLedger(files, bytes.Join(slices.Delete(lines, 4, 5), nil))
	wantHolders(t, open(t, ledger.Options{Folder: disk.Process()}), "new=2 other=3 ")
}

func TestCrashDuringRepairKeepsTheEvidence(t *testing.T) {
	files := written(t, []ledger.Entry{hold("a", 1), hold("b", 2)})
	damaged := bytes.Replace(files["ledger"], []byte(`"a"`), []byte(`"x"`), 1)
	random := rand.New(rand.NewPCG(1, 1))
	for step, crashed := 1, new(true); *crashed; step++ {
		disk := withLedger(files, damaged)
		var process *ledgertest.Process
		process, crashed = failing(disk, step, step, ledgertest.ErrDead)
		play(process, nil)
		for range 10 {
			after := disk.AfterPowerLoss(random)
			l := open(t, ledger.Options{Folder: after.Process()})
			wantHolders(t, l, "b=2 ")
			wantSetAside(t, after, damaged)
			if lost(t, l) != everything {
				t.Fatalf("step %d: the loss is forgotten", step)
			}
		}
	}
}

func TestTornTailIsDropped(t *testing.T) {
	files := written(t, []ledger.Entry{hold("a", 1)})
	disk := withLedger(files, append(files["ledger"], `12345678 {"seq":2,"ui`...))
	l := open(t, ledger.Options{Folder: disk.Process()})
	mustCommit(t, l, hold("b", 2), ledger.Entry{Rebuilt: ledger.Loss{Jobs: true}})
	next := open(t, ledger.Options{Folder: disk.Process(), Warn: func(message string) { t.Error(message) }})
	wantHolders(t, next, "a=1 b=2 ")
	if names := slices.Sorted(maps.Keys(disk.Files())); len(names) != 2 || lost(t, next) != (ledger.Loss{Containers: true}) {
		t.Errorf("files %v, lost %v", names, lost(t, next))
	}
}
