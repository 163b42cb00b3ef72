package cli

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/suggest"
)

// choiceFlag takes one of a list of names.
type choiceFlag[T ~string] struct {
	value *T
	// what names a value in an error.
	what  string
	valid []T
}

// addChoiceFlag adds a flag whose usage ends in its values.
func addChoiceFlag[T ~string](cmd *cobra.Command, value *T, name, usage string, valid []T) {
	cmd.Flags().Var(&choiceFlag[T]{value, "value", valid}, name, usage+": "+phrase.Join(valid, ", "))
	completeWith(cmd, name, valid...)
}

func (f *choiceFlag[T]) String() string { return string(*f.value) }
func (f *choiceFlag[T]) Type() string   { return "name" }

func (f *choiceFlag[T]) Set(name string) error {
	*f.value = T(name)
	return suggest.OneOf(f.what, *f.value, f.valid...)
}

// completeWith makes the shell offer these values for a flag.
func completeWith[T ~string](cmd *cobra.Command, flag string, values ...T) {
	// It fails only for a flag that is missing or already has values.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(phrase.Strings[string](values), cobra.ShellCompDirectiveNoFileComp))
}
