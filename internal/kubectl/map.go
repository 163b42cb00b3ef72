package kubectl

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/kubectl/cluster"
	"github.com/berth/berth/internal/kubectl/snapshot"
	"github.com/berth/berth/internal/plan/replay"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/render"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

func (s *session) newMap() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "map MACHINE",
		Short: "Draw who holds what on one machine",
		Example: `  kubectl berth map worker-1 --collect
  kubectl berth map worker-1 -o svg > worker-1.svg`,
		Args:              oneMachine,
		ValidArgsFunction: s.complete("nodes", 1),
	}
	s.addSourceFlags(cmd)
	s.addOutputFlag(cmd, "svg")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		names := machineNames(args)
		err := s.read(cmd.Context(), false, names...)
		if err == nil {
			err = s.ask(cmd.Context(), nil, names...)
		}
		if err != nil {
			return err
		}
		return s.writeMap(s.Machines[0])
	}
	return cmd
}

func oneMachine(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one Kubernetes node, not %d; `kubectl berth top` lists them", len(args))
	}
	return nil
}

func (s *session) writeMap(m *cluster.Machine) error {
	assumed := cluster.Assumptions(s.Machines, true)
	if m.Source == snapshot.Unknown {
		return fmt.Errorf("too little is known of %s to draw it: %s", m.Name, strings.Join(m.Notes, "; "))
	}
	if s.format == "svg" {
		for _, a := range assumed {
			s.console.Warn(a.Message)
		}
		return render.MapSVG(s.console, m.State)
	}
	room, pool := m.Room(), replay.SharedPool(m.State, m.Rules.Placement)
	return write(s, struct {
		cluster.Room
		Topology   *topology.Machine `json:"topology"`
		Pods       []render.Pod      `json:"pods"`
		SharedCPUs idset.Set         `json:"sharedCPUs"`
		answer
	}{room, m.State.Machine(), render.Held(m.State), pool, answer{assumed}}, assumed, func(p page) {
		policy := room.Policy
		p.linef("%s (%s): %s placement, CPU policy %s, memory policy %s, %s, %s scope", m.Name, m.Source, room.Placement, policy.CPU, policy.Memory, policy.Topology, policy.Scope)
		_ = render.Map(p, m.State, p.terminal) // The page keeps an error.
		p.gap()
		p.field("Shared pool:", cmp.Or(pool.String(), "empty"))
		p.field("Requested:", fmt.Sprintf("%s of %s and %s of %s, by %s",
			placement.CPU.Format(m.State.Requested(placement.CPU)), placement.CPU.Phrase(room.Allocatable[placement.CPU]),
			placement.Memory.Format(m.State.Requested(placement.Memory)), placement.Memory.Phrase(room.Allocatable[placement.Memory]),
			phrase.Count(int(m.State.Requested(placement.Pods)), "pod")))
		p.field("Largest pod:", brief(room.Largest))
		p.field("Stranded:", brief(room.Stranded))
	})
}
