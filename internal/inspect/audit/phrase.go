package audit

import (
	"fmt"
	"strings"

	"github.com/berth/berth/idset"
)

func cpuList(cpus idset.Set) string   { return plural(cpus.Len(), "CPU") + " " + cpus.String() }
func nodeList(nodes idset.Set) string { return plural(nodes.Len(), "node") + " " + nodes.String() }

func plural(count int, noun string) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

// some names the first few of a list that is not empty; a finding's fields have them all.
func some[T fmt.Stringer](items []T) string {
	const most = 4
	var names []string
	for _, item := range items[:min(len(items), most)] {
		names = append(names, item.String())
	}
	if len(items) > most {
		names = append(names, fmt.Sprintf("%d more", len(items)-most))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return names[0]
}
