//go:build release && linux

// Package release tests berth as people get it: from the chart, a package or a git URL.
// `make test-cluster` and `make test-install` run it.
package release

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const module = "github.com/berth/berth"

// source is the top of the checkout.
var source = must(filepath.Abs("../.."))

// patience is for a loaded host, and more than berth's longest pause.
const patience = 3 * time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// shell runs programs in one folder, with some more variables.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	// Nothing outlives a test that is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// run returns what a program that must succeed has printed.
func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	var complaints bytes.Buffer
	cmd := s.command(program, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, output, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// server is a program that runs until it is stopped, or the test ends.
type server struct {
	cmd *exec.Cmd
	log string
}

func (s shell) start(program string, args ...string) *server {
	s.t.Helper()
	log := must(os.CreateTemp(s.dir, filepath.Base(program)+"-*.log"))
	defer log.Close()
	running := &server{s.command(program, args...), log.Name()}
	running.cmd.Stdout, running.cmd.Stderr = log, log
	check(s.t, running.cmd.Start())
	s.t.Cleanup(func() {
		if running.kill(); s.t.Failed() {
			text := running.logged()
			s.t.Logf("the log of %s ends:\n%s", filepath.Base(program), text[max(len(text)-3000, 0):])
		}
	})
	return running
}

func (s *server) kill() {
	// Both fail for one that has been killed before.
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func (s *server) logged() string { return string(must(os.ReadFile(s.log))) }

func eventually(t *testing.T, what string, try func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		err := try()
		if err == nil {
			t.Logf("%s: after %v", what, time.Since(began).Round(10*time.Millisecond))
			return
		}
		if time.Since(began) > patience {
			t.Fatalf("%s: gave up: %v", what, err)
		}
	}
}
