//go:build lab

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/test/lab/internal/guests"
)

// Result is how a command ended. Status is 128+N after signal N.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Process is a command that runs beside the test.
type Process struct {
	PID            int
	t              testing.TB
	stdout, stderr string
	ended          chan struct{}
	state          *os.ProcessState
}

// Start starts a command in a process group of its own, which is killed when the test ends.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	// Files, unlike pipes, do not make Wait wait for the command's children.
	dir := t.TempDir()
	p := &Process{t: t, stdout: filepath.Join(dir, "stdout"), stderr: filepath.Join(dir, "stderr"), ended: make(chan struct{})}
	stdout, outErr := os.Create(p.stdout)
	stderr, errErr := os.Create(p.stderr)
	if err := errors.Join(outErr, errErr); err != nil {
		t.Fatal(err)
	}
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.PID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // The state says how it ended.
		p.state = cmd.ProcessState
		close(p.ended)
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-p.PID, syscall.SIGKILL) // The group may be gone.
		<-p.ended
	})
	return p
}

// Ended reports whether the command has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Signal signals the command alone, not its children.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := syscall.Kill(p.PID, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		p.t.Fatal(err)
	}
}

// Output returns what the command has printed so far.
func (p *Process) Output() (stdout, stderr string) {
	p.t.Helper()
	return Read(p.t, p.stdout), Read(p.t, p.stderr)
}

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("process %d has not ended after %s", p.PID, patience)
	}
	result := Result{Status: p.state.ExitCode()}
	if status := p.state.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	result.Stdout, result.Stderr = p.Output()
	return result
}

// Ready waits until the `workload` program, which the command is or starts, has
// touched its memory, and returns that program's PID.
func (p *Process) Ready() int {
	p.t.Helper()
	var pid int
	Eventually(p.t, "the workload", func() error {
		ended := p.Ended()
		stdout, stderr := p.Output()
		_, rest, _ := strings.Cut(stdout, "ready ")
		_, err := fmt.Sscan(rest, &pid)
		if err != nil && ended {
			p.t.Fatalf("the workload ended before it was ready (%s): %s", p.state, stderr)
		}
		return err
	})
	return pid
}

// Run runs a command to its end, whatever its status.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd).Wait()
}

// Must runs a program that has to succeed, and returns its standard output.
func Must(t testing.TB, program string, args ...string) string {
	t.Helper()
	result := Run(t, exec.Command(program, args...))
	if result.Status != 0 {
		t.Fatalf("%s %q: status %d\n%s\n%s", program, args, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Unprivileged makes a command run as the user "tester".
func Unprivileged(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: guests.TesterID, Gid: guests.TesterID}}
	cmd.Env = append(cmd.Environ(), "HOME=/home/tester", "USER=tester")
	return cmd
}
