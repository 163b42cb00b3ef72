package controlplane

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Patience is for a loaded host, and more than berth's longest pause.
const Patience = 3 * time.Minute

func check(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// Eventually tries until that succeeds, and logs how long it took.
func Eventually(t testing.TB, what string, try func() error) {
	t.Helper()
	// The pauses grow, as many that ask at once would slow down what they wait for.
	for began := time.Now(); ; time.Sleep(min(25*time.Millisecond+time.Since(began)/8, time.Second)) {
		err := try()
		if err == nil {
			t.Logf("%s: after %v", what, time.Since(began).Round(10*time.Millisecond))
			return
		}
		if time.Since(began) > Patience {
			t.Fatalf("%s: gave up: %v", what, err)
		}
	}
}

// FreeAddress returns a port of loopback, as HOST:PORT.
func FreeAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// Shell runs programs in one folder, with some more variables.
type Shell struct {
	T   testing.TB
	Dir string
	Env []string
}

// Write makes a file in the folder, and returns its path.
func (s Shell) Write(name, content string) string {
	s.T.Helper()
	path := filepath.Join(s.Dir, name)
	check(s.T, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Command returns a program that is not started yet.
func (s Shell) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.Dir, append(os.Environ(), s.Env...), endsWithTest()
	return cmd
}

// Run returns what a program that must succeed has printed.
func (s Shell) Run(program string, args ...string) string {
	s.T.Helper()
	var complaints bytes.Buffer
	cmd := s.Command(program, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		s.T.Fatalf("%s: %v\n%s%s", cmd, err, output, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// Process is a program that runs until it is killed, or the test ends.
type Process struct {
	shell Shell
	cmd   *exec.Cmd
	log   *os.File
}

// Start runs a server. The end of its log is shown if the test fails.
func (s Shell) Start(program string, args ...string) *Process {
	s.T.Helper()
	log, err := os.CreateTemp(s.Dir, filepath.Base(program)+"-*.log")
	check(s.T, err)
	p := &Process{shell: s, log: log}
	p.start(program, args)
	s.T.Cleanup(func() {
		if p.Kill(); s.T.Failed() {
			text := p.Log()
			s.T.Logf("the log of %s ends:\n%s", filepath.Base(program), text[max(len(text)-3000, 0):])
		}
		log.Close()
	})
	return p
}

func (p *Process) start(program string, args []string) {
	p.cmd = p.shell.Command(program, args...)
	p.cmd.Stdout, p.cmd.Stderr = p.log, p.log
	check(p.shell.T, p.cmd.Start())
}

// PID is the id that it has since it was last started.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	// Both fail for one that has been killed before.
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// Restart kills it if it runs, and starts it with the same arguments. It does not wait.
func (p *Process) Restart() {
	p.Kill()
	p.start(p.cmd.Path, p.cmd.Args[1:])
}

// Log returns all that it has printed, in every run.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log.Name())
	check(p.shell.T, err)
	return string(text)
}
