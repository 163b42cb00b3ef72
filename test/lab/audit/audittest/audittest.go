//go:build lab

// Package audittest runs `berth audit` for lab tests.
package audittest

import (
	"encoding/json"
	"os/exec"
	"slices"
	"testing"

	"github.com/berth/berth/internal/inspect/audit"
	"github.com/berth/berth/test/lab"
)

// Command returns `berth audit` with JSON output and these flags.
func Command(flags ...string) *exec.Cmd {
	return exec.Command("berth", append([]string{"audit", "--output=json"}, flags...)...)
}

// Run runs a Command, and checks that its exit status goes with its report.
func Run(t *testing.T, cmd *exec.Cmd) *audit.Report {
	t.Helper()
	result := lab.Run(t, cmd)
	var report audit.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v in %+v", err, result)
	}
	if want := 4 * min(len(report.Findings), 1); result.Status != want {
		t.Fatalf("want exit status %d: %+v", want, result)
	}
	return &report
}

// Expect audits with these flags, and fails unless everything is checked and
// the findings are of exactly these kinds, in the report's order.
func Expect(t *testing.T, flags []string, kinds ...audit.Kind) *audit.Report {
	t.Helper()
	// A task of the guest's own may really run on an exclusive CPU during one audit.
	const maxTries = 5
	for try := 1; ; try++ {
		report := Run(t, Command(flags...))
		var found []audit.Kind
		for _, finding := range report.Findings {
			t.Logf("%s: %s", finding.Kind, finding.Message)
			found = append(found, finding.Kind)
		}
		if slices.Equal(slices.Compact(found), kinds) && len(report.Unchecked) == 0 {
			return report
		}
		if try == maxTries {
			t.Fatalf("want findings %v, got %+v", kinds, report)
		}
	}
}
