// Package phrase words counts, sets and lists for messages.
package phrase

import (
	"fmt"
	"strings"

	"github.com/berth/berth/idset"
)

// CPUs returns "CPU 4" or "CPUs 4-7".
func CPUs(cpus idset.Set) string { return plural(cpus.Len(), "CPU") + " " + cpus.String() }

// Nodes returns "node 0" or "nodes 0-1".
func Nodes(nodes idset.Set) string { return plural(nodes.Len(), "node") + " " + nodes.String() }

// UnknownMemory returns the warning for nodes whose memory a machine's source lacks.
func UnknownMemory(nodes idset.Set) string {
	return "the memory of " + Nodes(nodes) + " is not given; assumed that any request for memory fits there " +
		"(supply it with --machine-memory, such as 512Gi,hugepages-1Gi=16Gi)"
}

// Count returns "1 core" or "2 cores".
func Count(count int, noun string) string { return fmt.Sprint(count, " ", plural(count, noun)) }

func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

// List returns "a, b and c", or "a, b and 3 more" if there are over most items. There must be one.
func List[T any](items []T, most int) string {
	var names []string
	for _, item := range items[:min(len(items), most)] {
		names = append(names, fmt.Sprint(item))
	}
	if len(items) > most {
		names = append(names, fmt.Sprintf("%d more", len(items)-most))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return names[0]
}

// Strings converts names from one type of string to another.
func Strings[To, From ~string](names []From) []To {
	converted := make([]To, len(names))
	for i, name := range names {
		converted[i] = To(name)
	}
	return converted
}

// Join is strings.Join for any type of string.
func Join[T ~string](names []T, separator string) string {
	return strings.Join(Strings[string](names), separator)
}

// Some returns "a, b, c", or "a, b and 3 more" if there are over most names.
func Some(names []string, most int) string {
	if len(names) > most {
		return List(names, most)
	}
	return strings.Join(names, ", ")
}
