package job

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/job/child"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Where is the place that the user has named for a job. The zero value leaves it to berth.
type Where struct {
	Nodes, CPUs List
	// Memory applies to MemoryNodes or, without those, to the nodes of the job's CPUs.
	Memory      child.MemoryMode
	MemoryNodes List
}

func (w *Where) namesCPUs() bool { return !w.Nodes.IsZero() || !w.CPUs.IsZero() }

// List names some ids, or all that the caller may use but those. The zero value names nothing.
type List struct {
	IDs    idset.Set
	Others bool
}

// IsZero reports whether the list was not given.
func (l List) IsZero() bool { return l.IDs.IsZero() && !l.Others }

// among returns the ids that a list stands for. describe words some of them.
func (l List) among(present, allowed idset.Set, describe func(idset.Set) string, lack string) (idset.Set, error) {
	if l.Others {
		if rest := allowed.Minus(l.IDs); !rest.IsZero() {
			return rest, nil
		}
		return idset.Set{}, fmt.Errorf("that leaves none of %s", describe(allowed))
	}
	if absent := l.IDs.Minus(present); !absent.IsZero() {
		return idset.Set{}, fmt.Errorf("this machine has no %s %s, only %s", describe(absent), lack, describe(present))
	}
	if !l.IDs.SubsetOf(allowed) {
		return idset.Set{}, fmt.Errorf("the caller may use only %s", describe(allowed))
	}
	return l.IDs, nil
}

func (spec *Spec) wantsIsolcpus(machine *topology.Machine) bool {
	named := spec.Where.CPUs
	return spec.Request.Intent.Isolated || !named.Others && !named.IDs.IsZero() && named.IDs.SubsetOf(machine.Isolated)
}

// narrow confines a request, which is bounded as its caller is, to the place.
func (w *Where) narrow(machine *topology.Machine, request *placement.Request) (MemoryRule, error) {
	intent := &request.Intent
	cpus := orAll(intent.AllowedCPUs, machine.CPUs)
	memoryNodes := orAll(intent.AllowedMemoryNodes, decide.MemoryNodes(machine))
	if !w.Nodes.IsZero() {
		nodes, err := w.Nodes.among(machine.NodesOf(machine.CPUs), machine.NodesOf(cpus), phrase.Nodes, "with CPUs")
		if err != nil {
			return MemoryRule{}, fmt.Errorf("--node: %w", err)
		}
		cpus = cpus.Intersect(decide.CPUsOn(machine, nodes))
		intent.AllowedCPUs = cpus
	}
	if !w.CPUs.IsZero() {
		if err := w.takeCPUs(machine, request, cpus); err != nil {
			return MemoryRule{}, fmt.Errorf("--cpu-list: %w", err)
		}
	}
	if w.MemoryNodes.IsZero() {
		keepsLocal := !w.Nodes.IsZero() || !w.CPUs.IsZero() && w.Memory == child.Bind
		if keepsLocal && intent.MemoryKind == "" && booksMemory(request) {
			intent.AllowedMemoryNodes = decide.LocalNodes(machine, intent.AllowedCPUs, memoryNodes)
		}
		return MemoryRule{Mode: w.Memory}, nil
	}
	nodes, err := w.MemoryNodes.among(decide.MemoryNodes(machine), memoryNodes, phrase.Nodes, "with memory")
	if err != nil {
		return MemoryRule{}, fmt.Errorf("memory cannot be placed as asked: %w", err)
	}
	if w.Memory == child.Bind {
		intent.AllowedMemoryNodes = nodes
		if !nodes.Overlaps(machine.NodesOf(machine.CPUs)) && intent.MemoryKind == "" && booksMemory(request) {
			intent.MemoryKind = topology.CPULess
		}
	}
	return MemoryRule{w.Memory, nodes}, nil
}

// takeCPUs deals all the named CPUs out to the ranks, unless the request says how many it wants of them.
func (w *Where) takeCPUs(machine *topology.Machine, request *placement.Request, allowed idset.Set) error {
	if !w.Nodes.IsZero() && !w.CPUs.Others && w.CPUs.IDs.SubsetOf(machine.CPUs) && !w.CPUs.IDs.SubsetOf(allowed) {
		return fmt.Errorf("--node leaves only %s", phrase.CPUs(allowed))
	}
	cpus, err := w.CPUs.among(machine.CPUs, allowed, phrase.CPUs, "online")
	if err != nil {
		return err
	}
	request.Intent.AllowedCPUs = cpus
	first, ranks := &request.Containers[0], len(request.Containers)
	switch {
	case first.Pinning == placement.PinNone:
	case first.Requests[placement.CPU]/1000*int64(ranks) > int64(cpus.Len()):
		return fmt.Errorf("it has %s, fewer than the job asks for", phrase.Count(cpus.Len(), "CPU"))
	case first.Requests[placement.CPU] > 0:
	case cpus.Len()%ranks != 0:
		return fmt.Errorf("%d ranks cannot have equal parts of %s; say how many each gets with --cpus", ranks, phrase.Count(cpus.Len(), "CPU"))
	default:
		for i := range request.Containers {
			request.Containers[i].Requests[placement.CPU] = 1000 * int64(cpus.Len()/ranks)
		}
	}
	return nil
}

func booksMemory(request *placement.Request) bool {
	return request.Containers[0].Pinning != placement.PinNone && slices.ContainsFunc(request.AppendResources(nil), placement.Resource.IsMemory)
}

// whoHas says why some of the CPUs that the user has named are not to be had, or returns "".
func whoHas(s *placement.State, intent *placement.Intent) string {
	var causes []string
	note := func(cpus idset.Set, format string, args ...any) {
		if cpus = cpus.Intersect(intent.AllowedCPUs); !cpus.IsZero() {
			causes = append(causes, fmt.Sprintf(format, args...)+" "+phrase.CPUs(cpus))
		}
	}
	for _, grant := range s.Grants() {
		note(grant.CPUs(), "%s holds", &grant.Request)
	}
	note(s.Policy().ReservedCPUs, "the config reserves")
	if !intent.Isolated {
		note(s.Machine().Isolated, "isolcpus sets apart")
	}
	const mostCauses = 8
	return strings.TrimSpace(phrase.Some(causes, mostCauses))
}
