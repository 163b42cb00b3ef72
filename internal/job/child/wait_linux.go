package child

import (
	"errors"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/host/proc"
)

// Wait passes signals on until the command ends, and stops when it stops. It
// returns the status that a shell would give, and whether processes that the
// command started are still there.
func (p *Process) Wait() (status int, orphans bool) {
	changed := make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	var control jobControl
	for {
		if orphans = p.collect(&control, &status); p.reaped {
			break
		}
		control.follow(p.PID)
		select {
		case <-changed:
		case sig := <-p.signals:
			p.relay(sig.(unix.Signal), &control)
		}
	}
	p.witness.dismiss()
	// A write to the terminal from the background would spin on a caught SIGTTOU.
	actions := inheritedActions()
	swapAction(unix.SIGTTOU, &actions[unix.SIGTTOU])
	return status, orphans
}

// collect takes note of all that has happened to children, adopted ones
// included, and reports whether any are left.
func (p *Process) collect(control *jobControl, status *int) bool {
	for {
		var state unix.WaitStatus
		pid, err := unix.Wait4(-1, &state, unix.WNOHANG|unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case pid <= 0:
			return err == nil
		case pid != p.PID:
		case state.Stopped():
			control.stoppedBy = state.StopSignal()
		case state.Signaled():
			*status, p.reaped = 128+int(state.Signal()), true
		default:
			*status, p.reaped = state.ExitStatus(), true
		}
	}
}

// relay passes on a signal and any that have queued up behind it.
func (p *Process) relay(first unix.Signal, control *jobControl) {
	// Two quick Ctrl-Cs may reach us as two signals and the witness as one, so
	// its answer covers all of a kind that are queued by then. Real-time signals
	// are never merged.
	lastCovered := map[unix.Signal]int{}
	for number, sig := 1, first; ; number, sig = number+1, (<-p.signals).(unix.Signal) {
		control.note(sig)
		if p.witness.saw(sig) {
			if lastCovered[sig] = number; sig < firstRealtime {
				lastCovered[sig] += len(p.signals)
			}
		}
		if group, _ := unix.Getpgid(p.PID); number > lastCovered[sig] || group != unix.Getpgrp() {
			_ = unix.Kill(p.PID, sig) // It fails only if the command has made itself another user's.
		}
		if len(p.signals) == 0 {
			return
		}
	}
}

// jobControl makes this process stop after the command, so that a shell takes
// the terminal back only when the command is done with it.
type jobControl struct {
	// askedBy is a stop signal that we got; stoppedBy is the one that stopped the command.
	askedBy, stoppedBy unix.Signal
}

func (c *jobControl) note(sig unix.Signal) {
	if sig == unix.SIGCONT {
		c.askedBy = 0
	} else if slices.Contains(stopSignals, sig) {
		c.askedBy = sig
	}
}

// follow stops this process if the command was stopped as a job. Whoever stops
// the command alone will continue it alone, and would leave us stopped for good.
func (c *jobControl) follow(pid int) {
	if c.stoppedBy == 0 {
		return
	}
	stat, err := proc.ReadStat(pid)
	if err != nil || !stat.Stopped {
		c.stoppedBy = 0
		return
	}
	sig := c.askedBy
	if sig == 0 && stat.Terminal && c.stoppedBy != unix.SIGSTOP {
		sig = c.stoppedBy // A program that reads Ctrl-Z as a key stops itself.
	}
	if sig != 0 {
		*c = jobControl{}
		stopSelf(sig)
	}
}
