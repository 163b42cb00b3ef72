package render

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
	"github.com/berth/berth/placement"
)

// Home is where a pod is at home now.
type Home struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	*placement.Home
}

// Homes lists those of a state, in the order of its grants.
func Homes(s *placement.State) (homes []Home) {
	if !s.HasHomes() {
		return nil
	}
	for _, g := range s.Grants() {
		if home := s.Home(g.Request.UID); home != nil {
			pod := Admitted(g)
			homes = append(homes, Home{pod.Namespace, pod.Name, home})
		}
	}
	return homes
}

// atHome puts a pod's home into the cells of a container that has no CPUs of its own.
func atHome(home *placement.Home, cpus, nodes, memory *string) {
	if home.Widened {
		*cpus += " (home " + strconv.Itoa(home.Node) + " is full)"
		return
	}
	*cpus, *nodes = *cpus+" at home", strconv.Itoa(home.Node)
	if home.MemoryBound {
		*memory = "at home"
	}
}

// tenants returns the names of the pods that run on a node's part of the pool, and the CPU that they request.
func tenants(s *placement.State, node int) (names []string, milliCPU int64) {
	if !s.HasHomes() {
		return nil, 0
	}
	for _, g := range s.Grants() {
		if home := s.Home(g.Request.UID); home != nil && home.Node == node && !home.Widened {
			names = append(names, printable.Line(g.Request.String()))
			milliCPU += g.Request.Effective(placement.CPU)
		}
	}
	return names, milliCPU
}

func homeNote(s *placement.State, node int) string {
	if names, _ := tenants(s, node); len(names) > 0 {
		return ", home to " + phrase.Count(len(names), "pod")
	}
	return ""
}

func (t *textMap) writeHomes() {
	for _, node := range t.machine.Nodes {
		if names, milliCPU := tenants(t.state, node.ID); len(names) > 0 {
			t.wrap(span{}, fmt.Sprintf("At home on node %d, with requests of %s: %s", node.ID, placement.CPU.Phrase(milliCPU), strings.Join(names, ", ")))
		}
	}
	var widened []string
	for _, home := range Homes(t.state) {
		if home.Widened {
			widened = append(widened, printable.Line((&Pod{Namespace: home.Namespace, Name: home.Name}).String()))
		}
	}
	if len(widened) > 0 {
		t.wrap(span{}, "In the whole pool while their homes are full: "+strings.Join(widened, ", "))
	}
}
