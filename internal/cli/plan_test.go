package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/sharedtest"
)

func TestExamplesFitOnRealMachines(t *testing.T) {
	examples := filepath.Join("..", "..", "examples")
	for _, name := range []string{"xeon-6230-snc", "epyc-7451-2s-8n", "arm-2s-4n-128cpu", "xeon-4s-144cpu"} {
		var output strings.Builder
		status := Main([]string{
			"plan", "--machine", sharedtest.Path(t, "machines", name+".tar.gz"), "--machine-memory", "hugepages-1Gi=16Gi",
			"--config", filepath.Join(examples, "config.yaml"), "--devices", filepath.Join(examples, "devices.yaml"),
			"-f", filepath.Join(examples, "pods"),
		}, nil, &output, &output)
		if status != exitOK || !strings.Contains(output.String(), "4 admitted") {
			t.Errorf("%s: exit status %d\n%s", name, status, &output)
		}
	}
}

func TestConsoleClearsProgressAndBoundsWarnings(t *testing.T) {
	var screen strings.Builder
	cmd := &cobra.Command{}
	cmd.SetErr(&screen)
	c := newConsole(cmd)
	if c.progress(1, 0); screen.Len() > 0 {
		t.Errorf("progress without a terminal: %q", &screen)
	}
	c.nextProgress = time.Unix(1, 0)
	c.progress(7, 2)
	for i := range mostWarnings + 3 {
		c.warn(fmt.Sprint(i))
		c.warn("0")
	}
	c.close()
	const line = "berth: 7 events replayed, 2 pods refused"
	start := "\r" + line + "\r" + strings.Repeat(" ", len(line)) + "\rberth: warning: 0\nberth: warning: 1\n"
	if got := screen.String(); !strings.HasPrefix(got, start) || !strings.HasSuffix(got, " 3 more warnings are not shown\n") {
		t.Errorf("got %q", got)
	}
}

// BenchmarkPlan replays a watch stream in which 16 pods exist at a time.
func BenchmarkPlan(b *testing.B) {
	const event = `{"type":%q,"object":{"kind":"Pod","metadata":{"name":"p%d","uid":"u%[2]d"},"spec":{"containers":` +
		`[{"name":"app","image":"app","resources":{"limits":{"cpu":"%d","memory":"2Gi"}}}]}}}` + "\n"
	for _, events := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(events, "-events"), func(b *testing.B) {
			var stream strings.Builder
			for i := range events / 2 {
				fmt.Fprintf(&stream, event, "DELETED", i-16, 1)
				fmt.Fprintf(&stream, event, "ADDED", i, 1+i%5)
			}
			args := []string{"plan", "--machine", "sockets=2,cores=32,threads=2,memory=256Gi", "-f", "-", "-o", "json"}
			for b.Loop() {
				if status := Main(args, strings.NewReader(stream.String()), io.Discard, io.Discard); status != exitOK {
					b.Fatalf("exit status %d", status)
				}
			}
		})
	}
}
