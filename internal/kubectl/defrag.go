package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/kubectl/cluster"
	"github.com/berth/berth/internal/text/phrase"
)

func (s *session) newDefrag() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "defrag (POD | NAMESPACE/POD | -f FILE)",
		Short: "Find the fewest pods to move so that a pod fits",
		Long: `Find the fewest pods to move off one machine so that a pod fits there, and where
each would go. The whole change is checked by planning again.

A pod stays if it has no controller, belongs to its machine, runs to completion,
has a higher priority, or would break a disruption budget. Nothing is changed
without --evict.

The exit status is 3 if no way was found.`,
		Example: `  kubectl berth defrag db/search-0
  kubectl berth defrag -f big.yaml --evict`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: s.complete("pods", 1),
	}
	s.addSourceFlags(cmd)
	s.addOutputFlag(cmd)
	files := addFilenameFlag(cmd)
	evict := cmd.Flags().Bool("evict", false, "evict the pods, for their controllers to replace")
	force := cmd.Flags().Bool("force", false, "evict despite constraints that were not weighed, or a split or unpinned place")
	cmd.MarkFlagsMutuallyExclusive("from", "evict")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		arrival, err := s.readArrival(cmd.Context(), args, *files)
		if err != nil {
			return err
		}
		d, err := s.Defrag(arrival)
		if err != nil {
			return err
		}
		a := defragAnswer{d, []string{}, answer{cluster.Assumptions(s.Machines, false)}}
		if *evict {
			err = s.evict(cmd.Context(), &a, *force)
		}
		if d.Placed == nil {
			err = errNoRoom
		}
		return cmp.Or(write(s, a, a.Assumed, func(p page) { p.defrag(&a, !*evict && s.from == "") }), err)
	}
	return cmd
}

type defragAnswer struct {
	*cluster.Defrag
	Evicted []string `json:"evicted"`
	answer
}

// readArrival also reads the cluster.
func (s *session) readArrival(ctx context.Context, args, files []string) (*cluster.Arrival, error) {
	if (len(args) == 0) == (len(files) == 0) {
		return nil, errors.New("name either a pod that waits, or a manifest with -f")
	}
	workloads, err := s.readWorkloads(files)
	if err != nil {
		return nil, err
	} else if len(workloads) > 1 {
		return nil, fmt.Errorf("defrag makes room for one pod, but there are %s and %s", workloads[0], workloads[1])
	}
	if err = s.read(ctx, true); err == nil && len(args) > 0 {
		_, err = s.findPod(args[0])
	}
	if err == nil {
		err = s.ask(ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	if len(workloads) == 1 {
		if replicas := len(workloads[0].Names); replicas > 1 {
			s.console.Warn(fmt.Sprintf("this makes room for one of the %d replicas of %s", replicas, workloads[0]))
		}
		s.Expect(workloads)
		return workloads[0].Arrival, nil
	}
	pod, err := s.findPod(args[0])
	if err != nil {
		return nil, err
	}
	if trouble := s.TroubleOf(pod); trouble != cluster.Waiting && trouble != cluster.Refused && trouble != cluster.Stuck {
		return nil, fmt.Errorf("%s already has a place on %s; `kubectl berth why %[1]s` says how good", pod, pod.Spec.NodeName)
	}
	return pod.Again(), nil
}

// evict first asks whether each pod may go, so that none goes for nothing.
func (s *session) evict(ctx context.Context, a *defragAnswer, force bool) error {
	if err := a.Objection(force); err != nil {
		return fmt.Errorf("nothing was evicted, as %w", err)
	}
	for _, move := range a.Moves {
		if err := s.asker.Evict(ctx, move.Namespace, move.Name, move.UID, true); err != nil {
			return fmt.Errorf("nothing was evicted, as %s cannot be: %w", move.String(), err)
		}
	}
	for _, move := range a.Moves {
		if err := s.asker.Evict(ctx, move.Namespace, move.Name, move.UID, false); err != nil {
			return fmt.Errorf("stopped after %d of %d evictions, at %s: %w", len(a.Evicted), len(a.Moves), move.String(), err)
		}
		a.Evicted = append(a.Evicted, move.String())
	}
	return nil
}

func (p page) defrag(a *defragAnswer, offerEvict bool) {
	if a.Placed == nil {
		p.noWay(a.Defrag)
		return
	}
	fits := a.Pod + " fits on " + a.Placed.Machine
	switch {
	case a.Placed.Trouble != "" && len(a.Moves) == 0:
		p.linef("%s, but only %s; no moves were found that do better.", fits, a.Placed.Trouble)
	case a.Placed.Trouble != "":
		p.linef("Move %s, and %s, but only %s.", phrase.Count(len(a.Moves), "pod"), fits, a.Placed.Trouble)
	case len(a.Moves) == 0:
		p.linef("%s, and nothing need move.", fits)
	default:
		p.linef("Move %s, and %s.", phrase.Count(len(a.Moves), "pod"), fits)
	}
	p.gap()
	rows := [][]string{{"POD", "FROM", "TO", "CPUS", "NODES"}, append([]string{a.Pod, "-", a.Placed.Machine}, placedCells(a.Placed)...)}
	var unweighed []string
	if len(a.NotWeighed) > 0 {
		unweighed = append(unweighed, "- "+a.Pod+": "+phrase.Join(a.NotWeighed, ", "))
	}
	for _, move := range a.Moves {
		rows = append(rows, append([]string{move.String(), move.From, move.Machine}, placedCells(&move.Placed)...))
		if len(move.NotWeighed) > 0 {
			unweighed = append(unweighed, "- "+move.String()+": "+phrase.Join(move.NotWeighed, ", "))
		}
	}
	p.table(rows)
	if len(a.Moves)+len(a.Leaving)+len(unweighed) > 0 || a.Recreate {
		p.gap()
	}
	if !a.Proven {
		p.field("Not proven:", "the search gave up, and fewer moves may do")
	}
	if len(a.Leaving) > 0 {
		p.field("Leaving:", "counted as gone: "+phrase.Some(a.Leaving, mostNames))
	}
	p.field("Not weighed:", unweighed...)
	if len(a.Evicted) > 0 {
		p.field("Evicted:", strings.Join(a.Evicted, ", "))
	}
	if len(a.Moves) > 0 {
		p.field("Caution:", "the scheduler places the new pods. One that cannot see nodes may choose otherwise, or refill the room.")
	}
	if a.Recreate {
		p.field("Caution:", a.Pod+" is bound for good; only a new pod can take this place, and its controller may have made one")
	}
	if objection := a.Objection(false); offerEvict && objection != nil {
		p.field("Next:", "nothing was changed; --evict would refuse, as "+objection.Error())
	} else if offerEvict && len(a.Moves) > 0 {
		p.field("Next:", "nothing was changed; --evict evicts the pods")
	}
}

func (p page) noWay(d *cluster.Defrag) {
	if d.Proven {
		p.linef("No moves make room for %s.", d.Pod)
	} else {
		p.linef("The search for moves that make room for %s gave up; -l narrows it.", d.Pod)
	}
	p.gap()
	p.field("Machines:", tallyLines(d.Obstacles)...)
	var lines []string
	for _, stays := range d.Staying {
		lines = append(lines, fmt.Sprintf("- %s: %s", stays.Tie, phrase.Some(stays.Pods, mostNames)))
	}
	p.field("Staying:", lines...)
}
