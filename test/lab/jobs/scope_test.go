//go:build lab

package jobs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/host/proc"
	"github.com/berth/berth/internal/host/systemd"
	"github.com/berth/berth/test/lab"
)

// If berth is killed just as it has asked for a scope, its child dies before systemd moves it.
func TestAScopeThatWasBornEmptyIsEnded(t *testing.T) {
	if !systemd.Running() {
		t.Skip("it needs systemd")
	}
	b := newBooks(t)
	j := b.start("--cpus 1")
	scopes, _ := filepath.Glob("/sys/fs/cgroup/system.slice/berth-*")
	if len(scopes) != 1 {
		t.Fatalf("scopes: %q", scopes)
	}
	scope := scopes[0]
	j.orphan()
	j.kill(t)

	child := exec.Command("true")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, "the child to die", func() error {
		if !strings.Contains(proc.Field(child.Process.Pid, "status", "State:"), "Z") {
			return errors.New("it lives")
		}
		return nil
	})
	lab.Eventually(t, "the scope's name to be free", func() error {
		return systemd.StartScope(t.Context(), filepath.Base(scope), "system.slice", child.Process.Pid)
	})
	_ = child.Wait() // Only its end matters.
	if _, err := os.Stat(scope); err != nil {
		t.Fatalf("systemd has ended the scope itself: %v", err)
	}
	if said := b.must("run --cpus 1 --quiet true").Stderr; said != "" {
		t.Error(said)
	}
	b.awaitEmpty()
}
