package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/text/suggest"
)

// format is a value of --output.
type format = plan.Format

const (
	formatText = plan.Text
	formatJSON = plan.JSON
	formatSVG  = plan.SVG
)

// outputFlag is --output, limited to the formats that a command has.
type outputFlag struct {
	format format
	valid  []format
}

// addOutputFlag adds --output; the first format is the default.
func addOutputFlag(cmd *cobra.Command, valid ...format) *outputFlag {
	flag := &outputFlag{valid[0], valid}
	cmd.Flags().VarP(flag, "output", "o", "output format: "+strings.Join(stringsOf(valid), ", "))
	completeWith(cmd, "output", valid...)
	return flag
}

func (f *outputFlag) String() string { return string(f.format) }
func (f *outputFlag) Type() string   { return "format" }

func (f *outputFlag) Set(name string) error {
	f.format = format(name)
	return suggest.OneOf("output format", f.format, f.valid...)
}

func stringsOf[T ~string](values []T) []string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = string(value)
	}
	return names
}

// parseIgnored returns the values of --ignore.
func parseIgnored[T ~string](what string, names []string, valid []T) (ignored []T, err error) {
	for _, name := range names {
		if err := suggest.OneOf(what, T(name), valid...); err != nil {
			return nil, fmt.Errorf("--ignore: %w", err)
		}
		ignored = append(ignored, T(name))
	}
	return ignored, nil
}

// writeFindings prints the report of an audit or a doctor, and returns its exit status.
func (f *outputFlag) writeFindings(out io.Writer, report interface{ WriteText(io.Writer) error }, findings int) (err error) {
	if f.format == formatJSON {
		err = writeJSON(out, report)
	} else {
		err = report.WriteText(out)
	}
	if err == nil && findings > 0 {
		return &exitError{status: exitFindings}
	}
	return err
}

// completeWith makes the shell offer these values for a flag.
func completeWith[T ~string](cmd *cobra.Command, flag string, values ...T) {
	// It fails only for a flag that is missing or already has values.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(stringsOf(values), cobra.ShellCompDirectiveNoFileComp))
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
