package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// CheckMachine returns an error if the files name a CPU or node that the machine
// does not have.
func (f *Files) CheckMachine(m *topology.Machine) error {
	const advice = "the files are another machine's"
	if f.cpu != nil {
		if absent := f.cpu.all().Minus(m.CPUs).Minus(m.Offline); !absent.IsZero() {
			return fmt.Errorf("%s names CPUs %s, but the machine has %s: %s", CPUFile, absent, m.CPUs, advice)
		}
	}
	if f.memory != nil {
		for _, id := range slices.Sorted(maps.Keys(f.memory.MachineState)) {
			if _, ok := m.NodeIndex(id); !ok {
				return fmt.Errorf("%s names node %d, which the machine does not have: %s", MemoryFile, id, advice)
			}
		}
	}
	for _, device := range f.Devices() {
		for id := range device.Nodes.All() {
			if _, ok := m.NodeIndex(id); !ok {
				return fmt.Errorf("%s has device %q on node %d, which the machine does not have: %s", DeviceFile, device.ID, id, advice)
			}
		}
	}
	return nil
}

// Complete returns a copy of a machine whose memory is unknown, with the memory
// and hugepages that the files give its nodes. It returns any other as it is.
func (f *Files) Complete(m *topology.Machine) *topology.Machine {
	known := slices.ContainsFunc(m.Nodes, func(n topology.Node) bool { return n.MemoryBytes != nil && *n.MemoryBytes > 0 })
	if known || f.memory == nil || len(f.memory.MachineState) == 0 {
		return m
	}
	complete := *m
	complete.Nodes = slices.Clone(m.Nodes)
	for i := range complete.Nodes {
		node := &complete.Nodes[i]
		stored := f.memory.MachineState[node.ID]
		if stored == nil || stored.MemoryMap[placement.Memory] == nil {
			return m
		}
		node.MemoryBytes, node.HugePages = new(int64(stored.MemoryMap[placement.Memory].TotalMemSize)), nil
		for kind, amounts := range stored.MemoryMap {
			if page := kind.PageBytes(); page > 0 {
				node.HugePages = append(node.HugePages, topology.HugePages{PageBytes: page, Count: int64(amounts.TotalMemSize) / page})
			}
		}
		slices.SortFunc(node.HugePages, func(a, b topology.HugePages) int { return cmp.Compare(a.PageBytes, b.PageBytes) })
	}
	if complete.Validate() != nil {
		return m
	}
	return &complete
}

// Disagreements lists where the files contradict the state's policy. A kubelet
// with that policy would not start on them.
func (f *Files) Disagreements(s *placement.State) []string {
	return slices.Concat(f.cpuDisagreements(s), f.memoryDisagreements(s))
}

func (f *Files) cpuDisagreements(s *placement.State) []string {
	policy := s.Policy()
	switch {
	case f.cpu == nil:
		return nil
	case f.cpu.policy != policy.CPU:
		return []string{fmt.Sprintf("%s was written under cpuManagerPolicy %q, not %q", CPUFile, f.cpu.policy, policy.CPU)}
	case policy.CPU == placement.CPUNone || f.cpu.all().IsZero():
		return nil
	}
	var found []string
	report := func(format string, cpus fmt.Stringer) { found = append(found, CPUFile+fmt.Sprintf(format, cpus)) }
	named, expected := f.cpu.all(), s.Machine().CPUs
	if held := named.Minus(f.cpu.shared).Intersect(policy.ReservedCPUs); !held.IsZero() {
		report(" has pods on CPUs %s, which are reserved", held)
	}
	if policy.CPUOptions.StrictReservation {
		expected = s.GrantableCPUs()
		if shared := f.cpu.shared.Intersect(policy.ReservedCPUs); !shared.IsZero() {
			report(" shares the reserved CPUs %s, so it was not written under strict-cpu-reservation", shared)
		}
	}
	if left := expected.Minus(named); !left.IsZero() {
		report(" leaves out CPUs %s: they were offline, or reserved under strict-cpu-reservation", left)
	}
	if offline := named.Minus(s.Machine().CPUs); !offline.IsZero() {
		report(" names CPUs %s, which are offline", offline)
	}
	return found
}

func (f *Files) memoryDisagreements(s *placement.State) []string {
	policy := s.Policy()
	if f.memory == nil {
		return nil
	}
	if placement.MemoryPolicy(f.memory.PolicyName) != policy.Memory {
		return []string{fmt.Sprintf("%s was written under memoryManagerPolicy %q, not %q", MemoryFile, f.memory.PolicyName, policy.Memory)}
	}
	var found []string
	for _, id := range slices.Sorted(maps.Keys(f.memory.MachineState)) {
		if theirs, ours := reservedOn(f.ReservedMemory(), id), reservedOn(policy.ReservedMemory, id); theirs != ours {
			found = append(found, fmt.Sprintf("%s has %s of reservedMemory on node %d, not %s",
				MemoryFile, placement.Memory.Format(theirs), id, placement.Memory.Format(ours)))
		}
	}
	return found
}

func reservedOn(blocks []placement.Block, node int) (bytes int64) {
	for _, block := range blocks {
		if block.Node == node && block.Resource == placement.Memory {
			bytes += block.Bytes
		}
	}
	return bytes
}

// warnings lists what makes an answer less certain without ruling it out.
func (f *Files) warnings(s *placement.State) []string {
	var found []string
	for _, file := range []struct {
		name, what string
		matters    bool
	}{
		{CPUFile, "CPU", s.Policy().CPU == placement.CPUStatic},
		{MemoryFile, "memory", s.Policy().Memory == placement.MemoryStatic},
		{DeviceFile, "device", len(s.AllDevices()) > 0},
	} {
		if file.matters && f.Layouts[file.name] == 0 {
			found = append(found, fmt.Sprintf("%s is missing, so no %s counts as held", file.name, file.what))
		}
	}
	if f.memory == nil {
		return found
	}
	for _, id := range slices.Sorted(maps.Keys(f.memory.MachineState)) {
		position, _ := s.Machine().NodeIndex(id)
		amounts := f.memory.MachineState[id].MemoryMap
		for _, kind := range slices.Sorted(maps.Keys(amounts)) {
			if theirs, ours := int64(amounts[kind].TotalMemSize), decide.Installed(s.Machine(), position, kind); theirs != ours && s.Machine().Nodes[position].MemoryBytes != nil {
				found = append(found, fmt.Sprintf("%s gives node %d %d bytes of %s, and the machine %d; the machine's figure is used", MemoryFile, id, theirs, kind, ours))
			}
		}
	}
	return found
}
