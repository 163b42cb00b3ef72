package plan

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

func TestConsoleClearsProgressAndBoundsWarnings(t *testing.T) {
	var screen strings.Builder
	c := NewConsole(io.Discard, &screen)
	if c.progress(1, 0); screen.Len() > 0 {
		t.Errorf("progress without a terminal: %q", &screen)
	}
	c.nextProgress = time.Unix(1, 0)
	c.progress(7, 2)
	for i := range mostWarnings + 3 {
		c.Warn(fmt.Sprint(i))
		c.Warn("0")
	}
	c.Close()
	const line = "berth: 7 events replayed, 2 pods refused"
	start := "\r" + line + "\r" + strings.Repeat(" ", len(line)) + "\rberth: warning: 0\nberth: warning: 1\n"
	if got := screen.String(); !strings.HasPrefix(got, start) || !strings.HasSuffix(got, " 3 more warnings are not shown\n") {
		t.Errorf("got %q", got)
	}
}
