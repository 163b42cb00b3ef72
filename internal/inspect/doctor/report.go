package doctor

import (
	"bytes"
	"fmt"
	"io"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
)

// Name says what a check is about.
type Name string

// The checks.
const (
	Machine     Name = "machine"
	Cgroups     Name = "cgroups"
	Permissions Name = "permissions"
	Config      Name = "config"
	Runtime     Name = "runtime"
	NRI         Name = "nri"
	Kubelet     Name = "kubelet"
	Rivals      Name = "rivals"
)

// Names lists the checks in their order.
func Names() []Name {
	return []Name{Machine, Cgroups, Permissions, Config, Runtime, NRI, Kubelet, Rivals}
}

// Result is what came of a check.
type Result string

// The results.
const (
	OK      Result = "ok"
	Skipped Result = "skipped"
	// A Note is a limit that berth can work within, and a Finding keeps it from working as it should.
	Note    Result = "note"
	Finding Result = "finding"
)

// Check is one result. A check can have several.
type Check struct {
	Name    Name   `json:"name"`
	Result  Result `json:"result"`
	Message string `json:"message"`
	// Remedy is set for every note and finding.
	Remedy string `json:"remedy,omitempty"`
}

// Report is the results of all checks.
type Report struct {
	Checks   []Check `json:"checks"`
	Findings int     `json:"findings"`
}

// WriteText writes a line for each result, and one for its remedy.
func (r *Report) WriteText(w io.Writer) error {
	var text bytes.Buffer
	for _, check := range r.Checks {
		result := string(check.Result)
		if check.Result == Finding {
			result = "FINDING"
		}
		fmt.Fprintf(&text, "%-8s %-12s %s\n", result, check.Name, printable.Line(check.Message))
		if check.Remedy != "" {
			fmt.Fprintf(&text, "%22s%s\n", "", printable.Line(check.Remedy))
		}
	}
	verdict := "No findings"
	if r.Findings > 0 {
		verdict = phrase.Count(r.Findings, "finding")
	}
	fmt.Fprintf(&text, "\n%s.\n", verdict)
	_, err := text.WriteTo(w)
	return err
}
