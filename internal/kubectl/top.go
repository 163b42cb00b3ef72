package kubectl

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/kubectl/cluster"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
)

func (s *session) newTop() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top [MACHINE...]",
		Short: "Show each node's room, the largest pod, and what is stranded",
		Long: `Show what is free on each node of each machine. Where a machine does not pin
CPUs or memory, "all" has what pods have not requested.

LARGEST POD is the Guaranteed pod of one container with the most CPUs, and then
the most memory, that the machine would admit now. STRANDED is free, and of no
use to a pod with exclusive CPUs: CPUs without memory beside them or in broken
cores, and memory and devices on a node where no CPU is to be had.`,
		Example: `  kubectl berth top --sort-by largest
  kubectl berth top -l pool=gpu -o json`,
		ValidArgsFunction: s.complete("nodes", 0),
	}
	s.addSourceFlags(cmd)
	s.addOutputFlag(cmd)
	orders := []string{"name", "largest", "stranded"}
	order := cmd.Flags().String("sort-by", orders[0], "`order` of the machines: "+strings.Join(orders, ", "))
	_ = cmd.RegisterFlagCompletionFunc("sort-by", cobra.FixedCompletions(orders, cobra.ShellCompDirectiveNoFileComp)) // The flag is there.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		names := machineNames(args)
		err := suggest.OneOf("order", *order, orders...)
		if err == nil {
			err = s.read(cmd.Context(), false, names...)
		}
		if err == nil {
			err = s.ask(cmd.Context(), nil, names...)
		}
		if err != nil {
			return err
		}
		rooms, assumed := s.Top(), cluster.Assumptions(s.Machines, false)
		slices.SortStableFunc(rooms, func(a, b cluster.Room) int {
			switch *order {
			case "largest":
				return compareAmounts(b.Largest, a.Largest)
			case "stranded":
				return compareAmounts(b.Stranded, a.Stranded)
			}
			return 0
		})
		return write(s, struct {
			Machines []cluster.Room `json:"machines"`
			answer
		}{rooms, answer{assumed}}, assumed, func(p page) { p.top(rooms) })
	}
	return cmd
}

// compareAmounts goes by devices, then CPUs, then memory.
func compareAmounts(a, b placement.Amounts) int {
	devices := func(amounts placement.Amounts) (count int64) {
		for resource, amount := range amounts {
			if resource.IsDevice() {
				count += amount
			}
		}
		return count
	}
	return cmp.Or(cmp.Compare(devices(a), devices(b)), cmp.Compare(a[placement.CPU], b[placement.CPU]), cmp.Compare(a[placement.Memory], b[placement.Memory]))
}

func (p page) top(rooms []cluster.Room) {
	rows := [][]string{{"MACHINE", "NODE", "CPUS FREE", "MEMORY", "OTHER", "LARGEST POD", "STRANDED"}}
	stranded, hasOther, hasGuess := placement.Amounts{}, false, false
	var largest *cluster.Room
	for i := range rooms {
		room := &rooms[i]
		first := len(rows)
		rest := maps.Clone(room.Allocatable)
		for _, node := range room.Nodes {
			rows = append(rows, roomRow(fmt.Sprint(node.Node), node.Free, node.Allocatable))
			maps.DeleteFunc(rest, func(resource placement.Resource, _ int64) bool { return node.Allocatable[resource] > 0 })
		}
		if delete(rest, placement.Pods); len(rest) > 0 || len(room.Nodes) == 0 {
			rows = append(rows, roomRow("all", room.Unrequested, rest))
		}
		rows[first][0], rows[first][5], rows[first][6] = room.Name, brief(room.Largest), brief(room.Stranded)
		switch {
		case room.Source == snapshot.Unknown:
			rows[first][5], rows[first][6] = "unknown", "unknown"
		case room.NotReady:
			rows[first][5] = "not ready"
		case room.Cordoned:
			rows[first][5] = "cordoned"
		case largest == nil || compareAmounts(room.Largest, largest.Largest) > 0:
			largest = room
		}
		if room.Guessed {
			rows[first][0], hasGuess = room.Name+" *", true
		}
		for resource, amount := range room.Stranded {
			stranded[resource] += amount
		}
	}
	for _, row := range rows[1:] {
		hasOther = hasOther || row[4] != ""
	}
	for i := 0; i < len(rows) && !hasOther; i++ {
		rows[i] = slices.Delete(rows[i], 4, 5)
	}
	p.table(rows)
	if len(rooms) > 1 {
		p.gap()
		if largest != nil && len(largest.Largest) > 0 {
			p.field("Largest pod:", brief(largest.Largest)+", on "+largest.Name)
		}
		p.field("Stranded:", brief(stranded))
	}
	if hasGuess {
		p.linef("* in part a guess")
	}
}

func roomRow(node string, free, allocatable placement.Amounts) []string {
	row := []string{"", node, "-", "-", "", "", ""}
	var others []string
	for _, resource := range slices.Sorted(maps.Keys(allocatable)) {
		switch resource {
		case placement.CPU:
			row[2] = resource.Format(free[resource]) + "/" + resource.Format(allocatable[resource])
		case placement.Memory:
			row[3] = roughly(free[resource]) + "/" + roughly(allocatable[resource])
		default:
			unit := max(resource.PageBytes(), 1)
			others = append(others, fmt.Sprintf("%d/%d %s", free[resource]/unit, allocatable[resource]/unit, shortName(resource)))
		}
	}
	row[4] = strings.Join(others, ", ")
	return row
}

// roughly rounds bytes down to a few digits.
func roughly(bytes int64) string {
	for _, unit := range []int64{1 << 30, 1 << 20} {
		if bytes >= 10*unit || bytes >= unit && unit < 1<<30 && bytes < 1<<30 {
			return placement.Memory.Format(bytes / unit * unit)
		}
	}
	return placement.Memory.Format(bytes)
}

func shortName(resource placement.Resource) string {
	if page := resource.PageBytes(); page > 0 {
		return "x" + resource.Format(page)
	}
	return path.Base(string(resource))
}

func brief(amounts placement.Amounts) string {
	var parts []string
	if amounts[placement.CPU] > 0 {
		parts = append(parts, placement.CPU.Phrase(amounts[placement.CPU]))
	}
	if amounts[placement.Memory] > 0 {
		parts = append(parts, roughly(amounts[placement.Memory]))
	}
	for _, resource := range slices.Sorted(maps.Keys(amounts)) {
		if resource != placement.CPU && resource != placement.Memory {
			parts = append(parts, fmt.Sprintf("%d %s", amounts[resource]/max(resource.PageBytes(), 1), shortName(resource)))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
