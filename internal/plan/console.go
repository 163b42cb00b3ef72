package plan

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/berth/berth/internal/plan/workload"
	"github.com/berth/berth/internal/text/printable"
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

// Console keeps a plan's output, warnings and progress line apart.
type Console struct {
	stdout, stderr io.Writer
	out            *bufio.Writer

	warned   map[string]bool
	withheld int

	// nextProgress is zero when standard error is not a terminal.
	nextProgress time.Time
	// shown is the length of the progress line on the screen.
	shown int
}

// NewConsole returns a console, which the caller must close.
func NewConsole(stdout, stderr io.Writer) *Console {
	c := &Console{stdout: stdout, stderr: stderr, warned: map[string]bool{}}
	c.out = bufio.NewWriterSize(c, heldOutput)
	if file, ok := stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		c.nextProgress = time.Now().Add(progressDelay)
	}
	return c
}

// Write writes to standard output, past what out holds back.
func (c *Console) Write(p []byte) (int, error) {
	c.clearProgress()
	return c.stdout.Write(p)
}

// Warn prints a warning once, unless there have been too many.
func (c *Console) Warn(warning string) {
	switch {
	case c.warned[warning]:
	case len(c.warned) == mostWarnings:
		c.withheld++
	default:
		c.warned[warning] = true
		c.WarnAlways(warning)
	}
}

// WarnAlways prints a warning.
func (c *Console) WarnAlways(warning string) {
	c.clearProgress()
	fmt.Fprintln(c.stderr, "berth: warning:", printable.Line(warning))
}

// warnAbout warns of a pod that looks meant to be pinned and is not, once for all its replicas.
func (c *Console) warnAbout(event *workload.Event, policy *placement.Policy) {
	if event.Replica > 0 {
		return
	}
	for _, warning := range event.Warnings(policy) {
		c.Warn(fmt.Sprintf("%s: %s: %s", event.Position, event.Request.String(), warning))
	}
}

func (c *Console) progress(events, refused int) {
	c.Progress(func() string { return fmt.Sprintf("%d events replayed, %d pods refused", events, refused) })
}

// Progress shows a terminal how far long work has come, a few times a second.
func (c *Console) Progress(describe func() string) {
	if c.nextProgress.IsZero() || time.Now().Before(c.nextProgress) {
		return
	}
	c.nextProgress = time.Now().Add(progressInterval)
	line := fmt.Sprintf("%-*s", c.shown, "berth: "+describe())
	c.shown = len(line)
	fmt.Fprint(c.stderr, "\r", line)
}

func (c *Console) clearProgress() {
	if c.shown > 0 {
		fmt.Fprint(c.stderr, "\r", strings.Repeat(" ", c.shown), "\r")
		c.shown = 0
	}
}

// Close clears the progress line, and says how many warnings were withheld.
func (c *Console) Close() {
	c.clearProgress()
	if c.withheld > 0 {
		c.WarnAlways(fmt.Sprintf("%d more warnings are not shown", c.withheld))
	}
}
