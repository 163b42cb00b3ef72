package kubectl

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/text/printable"
)

const completionTimeout = 3 * time.Second

// complete offers the names of nodes, pods or namespaces, until there are most arguments. After an error it offers none.
func (s *session) complete(resource string, most int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if most == 0 || len(args) < most {
			names = s.names(cmd.Context(), resource)
		}
		return matching(names, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func matching(names []string, typed string) []string {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) || printable.Line(name) != name })
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *session) names(ctx context.Context, resource string) (names []string) {
	namespace := ""
	if resource == "pods" {
		namespace = s.namespace()
	}
	if s.from == "" {
		ctx, cancel := context.WithTimeout(ctx, completionTimeout)
		defer cancel()
		if s.connect() == nil {
			names, _ = s.asker.Names(ctx, resource, namespace)
		}
		return names
	}
	saved, err := snapshot.Load(s.from, strings.NewReader(""), func(string, int, int) {})
	if err != nil {
		return nil
	}
	byResource := map[string][]string{}
	for _, node := range saved.Nodes {
		byResource["nodes"] = append(byResource["nodes"], node.Name)
	}
	for _, pod := range saved.Pods {
		if byResource["namespaces"] = append(byResource["namespaces"], pod.Namespace); pod.Namespace == namespace {
			byResource["pods"] = append(byResource["pods"], pod.Name)
		}
	}
	return byResource[resource]
}

func (s *session) completeKubectlFlags(root *cobra.Command) {
	// Either fails only for a flag that is missing.
	_ = root.RegisterFlagCompletionFunc("namespace", s.complete("namespaces", 0))
	_ = root.RegisterFlagCompletionFunc("context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		config, _ := s.flags.ToRawKubeConfigLoader().RawConfig()
		return matching(slices.Collect(maps.Keys(config.Contexts)), typed), cobra.ShellCompDirectiveNoFileComp
	})
}
