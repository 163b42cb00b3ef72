//go:build lab

// Package jobs tests `berth run` and the commands around it against a real kernel.
package jobs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/test/lab"
)

var node0, node1 = idset.Range(0, 3), idset.Range(4, 7)

const nearNode1 = "--near=pci:" + lab.FarDevice

// books is a state folder that is reset when the test ends.
type books struct {
	t            *testing.T
	dir          string
	unprivileged bool
}

func newBooks(t *testing.T) *books {
	b := &books{t: t, dir: filepath.Join(t.TempDir(), "state")}
	t.Cleanup(func() { b.must("reset") })
	return b
}

func newUsersBooks(t *testing.T) *books {
	b := &books{t, "/home/tester/" + strings.ReplaceAll(t.Name(), "/", "-"), true}
	t.Cleanup(func() { os.RemoveAll(b.dir) })
	return b
}

func (b *books) berth(command string, args ...string) *exec.Cmd {
	cmd := exec.Command("berth", append([]string{command, "--state-dir", b.dir}, args...)...)
	if b.unprivileged {
		return lab.Unprivileged(cmd)
	}
	return cmd
}

// must runs a command line that has to succeed.
func (b *books) must(line string) lab.Result {
	b.t.Helper()
	return b.exits(0, line)
}

func (b *books) exits(status int, line string) lab.Result {
	b.t.Helper()
	words := strings.Fields(line)
	result := lab.Run(b.t, b.berth(words[0], words[1:]...))
	if result.Status != status {
		b.t.Fatalf("berth %s: status %d, want %d: %s", line, result.Status, status, result.Stderr)
	}
	return result
}

// job is a `berth run` of the workload program.
type job struct {
	*lab.Process
	pid int
}

func (b *books) start(flags string, workloadFlags ...string) job {
	b.t.Helper()
	process := lab.Start(b.t, b.berth("run", append(append(strings.Fields(flags), "--", "workload"), workloadFlags...)...))
	j := job{process, process.Ready()}
	b.t.Log(j.messages())
	return j
}

func (j job) messages() string {
	_, stderr := j.Output()
	return stderr
}

func (j job) end(t *testing.T) {
	t.Helper()
	j.Signal(syscall.SIGTERM)
	if result := j.Wait(); result.Status != 143 || strings.Contains(result.Stderr, "cannot") {
		t.Errorf("the job ended with %d: %s", result.Status, result.Stderr)
	}
}

// orphan kills the job's berth, and leaves the job.
func (j job) orphan() {
	j.Signal(syscall.SIGKILL)
	j.Wait()
}

// kill ends an orphan.
func (j job) kill(t *testing.T) {
	t.Helper()
	if err := syscall.Kill(j.pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

type pod struct {
	Name       string
	Degraded   bool
	Containers []struct{ CPUs, MemoryNodes idset.Set }
	Job        struct{ Mode string }
}

func (p pod) cpus() idset.Set { return p.Containers[0].CPUs }

func (b *books) held() map[string]pod {
	b.t.Helper()
	var status struct{ Pods []pod }
	if err := json.Unmarshal([]byte(b.must("status -o json").Stdout), &status); err != nil {
		b.t.Fatal(err)
	}
	pods := map[string]pod{}
	for _, p := range status.Pods {
		pods[p.Name] = p
	}
	return pods
}

func (b *books) awaitEmpty() {
	b.t.Helper()
	lab.Eventually(b.t, "all grants to be taken back", func() error {
		if held := b.held(); len(held) > 0 {
			return fmt.Errorf("held: %v", held)
		}
		return nil
	})
	lab.Eventually(b.t, "the jobs' cgroups to go", func() error {
		top, _ := filepath.Glob("/sys/fs/cgroup/berth-*")
		below, _ := filepath.Glob("/sys/fs/cgroup/*/berth-*")
		if left := append(top, below...); len(left) > 0 {
			return fmt.Errorf("left: %q", left)
		}
		return nil
	})
}

func wantCPUs(t *testing.T, what string, pid int, want idset.Set) {
	t.Helper()
	if got := lab.CPUs(t, pid); !got.Equal(want) {
		t.Errorf("%s is on CPUs %s, want %s", what, got, want)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func wantFile(t *testing.T, pid int, controller, v1, v2, want string) {
	t.Helper()
	if lab.Guest.CgroupV1 {
		v2 = v1
	}
	if got := lab.Read(t, filepath.Join(lab.Cgroup(t, pid, controller), v2)); got != want {
		t.Errorf("%s is %s, want %s", v2, got, want)
	}
}

func skipShort(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under emulation")
	}
}
