package cli

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/kube"
	"github.com/berth/berth/placement"
)

const (
	// heldOutput is how much of a plan is kept back, so that bad input prints no
	// part of one unless it is very long.
	heldOutput = 4 << 20
	// mostWarnings keeps a long replay from burying its result.
	mostWarnings = 50

	progressDelay, progressInterval = time.Second, 200 * time.Millisecond
)

// console keeps a plan's output, warnings and progress line apart.
type console struct {
	cmd *cobra.Command
	out *bufio.Writer

	warned   map[string]bool
	withheld int

	// nextProgress is zero when standard error is not a terminal.
	nextProgress time.Time
	// shown is the length of the progress line on the screen.
	shown int
}

func newConsole(cmd *cobra.Command) *console {
	c := &console{cmd: cmd, warned: map[string]bool{}}
	c.out = bufio.NewWriterSize(c, heldOutput)
	if file, ok := cmd.ErrOrStderr().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		c.nextProgress = time.Now().Add(progressDelay)
	}
	return c
}

// Write is for out alone.
func (c *console) Write(p []byte) (int, error) {
	c.clearProgress()
	return c.cmd.OutOrStdout().Write(p)
}

func (c *console) warn(warning string) {
	switch {
	case c.warned[warning]:
	case len(c.warned) == mostWarnings:
		c.withheld++
	default:
		c.warned[warning] = true
		c.warnAlways(warning)
	}
}

func (c *console) warnAlways(warning string) {
	c.clearProgress()
	warn(c.cmd, warning)
}

// warnAbout warns of a pod that looks meant to be pinned and is not, once for all its replicas.
func (c *console) warnAbout(event *workload.Event, policy *placement.Policy) {
	if event.Replica > 0 {
		return
	}
	for _, warning := range kube.Warnings(event.Pod, &event.Request, policy) {
		c.warn(fmt.Sprintf("%s: %s: %s", event.Position, event.Request.String(), warning))
	}
}

func (c *console) progress(events, refused int) {
	if c.nextProgress.IsZero() || time.Now().Before(c.nextProgress) {
		return
	}
	c.nextProgress = time.Now().Add(progressInterval)
	line := fmt.Sprintf("berth: %d events replayed, %d pods refused", events, refused)
	c.shown = len(line)
	fmt.Fprint(c.cmd.ErrOrStderr(), "\r", line)
}

func (c *console) clearProgress() {
	if c.shown > 0 {
		fmt.Fprint(c.cmd.ErrOrStderr(), "\r", strings.Repeat(" ", c.shown), "\r")
		c.shown = 0
	}
}

// finish prints what has been held back, and returns the plan's exit status.
func (c *console) finish(refused int) error {
	if err := c.out.Flush(); err != nil || refused == 0 {
		return err
	}
	return &exitError{status: exitRefused}
}

func (c *console) close() {
	c.clearProgress()
	if c.withheld > 0 {
		warn(c.cmd, fmt.Sprintf("%d more warnings are not shown", c.withheld))
	}
}
