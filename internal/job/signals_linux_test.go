package job

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func (u *user) listener(terminal *os.File) (job *running, pid int) {
	u.t.Helper()
	self, err := os.Executable()
	if err != nil {
		u.t.Fatal(err)
	}
	cmd := u.berth("run", "--cpus", "1", self, listenerArgument)
	if terminal != nil {
		cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	job = u.start(cmd)
	return job, job.number()
}

// getsOnce checks that a signal arrives, and no second one. berth is stopped
// meanwhile, so that a copy from it could not merge with the original.
func (u *user) getsOnce(job *running, sig syscall.Signal, viaBerth bool, send func()) {
	u.t.Helper()
	berth := job.Process.Pid
	if !viaBerth {
		job.signal(berth, syscall.SIGSTOP)
		u.awaitState(berth, true)
	}
	send()
	got := job.number()
	job.signal(berth, syscall.SIGCONT)
	// The first marker may overtake a signal that was pending beside it.
	for range 2 {
		job.signal(berth, markerSignal)
		if next := job.number(); got != int(sig) || next != int(markerSignal) {
			u.t.Fatalf("the job got signals %d and %d, want only %d", got, next, sig)
		}
	}
}

func (u *user) awaitState(pid int, stopped bool) {
	u.t.Helper()
	u.eventually(fmt.Sprintf("stopped to be %t", stopped), func() bool {
		return strings.HasPrefix(statusField(u.t, pid, "State"), "T") == stopped
	})
}

func TestEachSignalArrivesOnce(t *testing.T) {
	u := newUser(t, nil)
	job, _ := u.listener(nil)
	berth := job.Process.Pid
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, queuedSignal} {
		u.getsOnce(job, sig, false, func() { job.signal(-berth, sig) })
		u.getsOnce(job, sig, true, func() { job.signal(berth, sig) })
	}
	job.signal(berth, syscall.SIGTERM)
	if status := job.wait(); status != 143 {
		t.Errorf("status %d after SIGTERM", status)
	}
}

func TestCtrlCArrivesOnce(t *testing.T) {
	u := newUser(t, nil)
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer keyboard.Close()
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0) != nil {
		t.Skip("no pseudo-terminal:", err)
	}
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer terminal.Close()
	job, _ := u.listener(terminal)
	u.getsOnce(job, syscall.SIGINT, false, func() { fmt.Fprint(keyboard, "\x03") })
	u.getsOnce(job, syscall.SIGINT, true, func() { job.signal(job.Process.Pid, syscall.SIGINT) })
}

func TestBerthStopsAndContinuesWithTheJob(t *testing.T) {
	u := newUser(t, nil)
	job, pid := u.listener(nil)
	berth := job.Process.Pid
	for _, target := range []int{-berth, berth} {
		job.signal(target, syscall.SIGTSTP)
		u.awaitState(pid, true)
		u.awaitState(berth, true)
		job.signal(target, syscall.SIGCONT)
		u.awaitState(pid, false)
		u.getsOnce(job, syscall.SIGUSR1, true, func() { job.signal(berth, syscall.SIGUSR1) })
	}
	// Whoever stops the job alone continues it alone, so berth must not follow.
	job.signal(pid, syscall.SIGSTOP)
	u.awaitState(pid, true)
	job.signal(pid, syscall.SIGCONT)
	job.signal(berth, syscall.SIGTERM)
	if status := job.wait(); status != 143 {
		t.Errorf("status %d after SIGTERM", status)
	}
}
