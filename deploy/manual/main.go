// Command manual writes berth's man pages and shell completions. It is a program
// of its own so that berth links no Markdown converter.
package main

import (
	"cmp"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/cli"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: manual FOLDER VERSION")
	}
	if err := write(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func write(dir, version string) error {
	root := cli.NewRootCommand()
	pages, completions := filepath.Join(dir, "man"), filepath.Join(dir, "completions")
	if err := errors.Join(os.MkdirAll(pages, 0o755), os.MkdirAll(completions, 0o755)); err != nil {
		return err
	}
	escapeHelp(root)
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "berth " + version, Manual: "berth manual"}, pages),
		root.GenBashCompletionFileV2(filepath.Join(completions, "berth.bash"), true),
		root.GenZshCompletionFile(filepath.Join(completions, "_berth")),
		root.GenFishCompletionFile(filepath.Join(completions, "berth.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(completions, "berth.ps1")),
	)
}

// Help is plain text, but goes to the pages by way of Markdown.
var escape = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`).Replace

func escapeHelp(cmd *cobra.Command) {
	cmd.DisableAutoGenTag, cmd.Long = true, escape(cmd.Long)
	cmd.Flags().VisitAll(describeFlag)
	for _, child := range cmd.Commands() {
		escapeHelp(child)
	}
}

// describeFlag has a page show a flag as --help does. Left alone, it shows the default as the argument.
func describeFlag(flag *pflag.Flag) {
	argument, usage := pflag.UnquoteUsage(flag)
	if !slices.Contains([]string{"", "[]", "0", "0s", "false"}, flag.DefValue) {
		usage += " (default " + flag.DefValue + ")"
	}
	flag.Usage, flag.DefValue = escape(usage), cmp.Or(strings.ToUpper(argument), "BOOL")
}
