package cli

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/text/suggest"
)

// format is a value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatSVG  format = "svg"
)

// outputFlag is --output, limited to the formats that a command has.
type outputFlag struct {
	format format
	valid  []format
}

// addOutputFlag adds --output; the first format is the default.
func addOutputFlag(cmd *cobra.Command, valid ...format) *outputFlag {
	flag := &outputFlag{valid[0], valid}
	names := make([]string, len(valid))
	for i, name := range valid {
		names[i] = string(name)
	}
	cmd.Flags().VarP(flag, "output", "o", "output format: "+strings.Join(names, ", "))
	completeWith(cmd, "output", names...)
	return flag
}

func (f *outputFlag) String() string { return string(f.format) }
func (f *outputFlag) Type() string   { return "format" }

func (f *outputFlag) Set(name string) error {
	f.format = format(name)
	return suggest.OneOf("output format", f.format, f.valid...)
}

// completeWith makes the shell offer these values for a flag.
func completeWith[T ~string](cmd *cobra.Command, flag string, values ...T) {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = string(value)
	}
	// It fails only for a flag that is missing or already has values.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
