// Package kubectl is `kubectl berth`: flags in, output out, one file a command.
package kubectl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/plan"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/internal/version"
)

const exitFailure, exitNoRoom, exitInterrupted = 1, 3, 130

// errNoRoom follows a whole answer, and so prints nothing.
var errNoRoom = errors.New("a pod does not fit")

// Main runs one command and returns the exit status. args begins with the program's name.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	klog.SetLogger(logr.Discard())
	s := &session{flags: genericclioptions.NewConfigFlags(true), stdin: stdin, stdout: stdout, console: plan.NewConsole(stdout, stderr)}
	root := s.newRoot()
	// kubectl asks a program of this name to complete a plugin's arguments.
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete") {
		args = append([]string{args[0], cobra.ShellCompRequestCmd}, args[1:]...)
	}
	root.SetArgs(args[1:])
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	s.console.Close()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNoRoom):
		return exitNoRoom
	}
	fmt.Fprintln(stderr, "error:", printable.Lines(err.Error()))
	if errors.Is(err, context.Canceled) {
		return exitInterrupted
	}
	return exitFailure
}

func (s *session) newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-berth",
		Short: "Say why pods are refused, what room each machine has, and where pods would go",
		Long: `Say why pods are refused, what room each machine has, and where pods would go.

A "machine" is a Kubernetes node, and a "node" is a NUMA node. Nothing need be
installed in the cluster, and nothing there is changed without --collect or
--evict.`,
		Example: `  kubectl berth why                      # every pod in trouble, by cause
  kubectl berth why db/search-0 --collect
  kubectl berth top`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"},
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		SilenceUsage:      true,
		SilenceErrors:     true,
	}
	s.flags.AddFlags(root.PersistentFlags())
	s.completeKubectlFlags(root)
	// As in kubectl, they would bury each command's own.
	root.SetUsageTemplate(strings.NewReplacer(
		"Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}", `Flags such as --context and -n work as in kubectl; see "kubectl options".`,
		".LocalFlags.FlagUsages ", ".LocalFlags.FlagUsagesWrapped 80 ",
		"{{if .HasAvailableLocalFlags}}", "{{if and .HasParent .HasAvailableLocalFlags}}",
	).Replace(root.UsageTemplate()))
	root.AddCommand(s.newWhy(), s.newTop(), s.newMap(), s.newPlan(), s.newDefrag(), s.newDump(), &cobra.Command{
		Use: "version", Short: "Print the plugin's version", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintln(cmd.OutOrStdout(), "kubectl-berth", version.Current())
		},
	})
	return root
}
