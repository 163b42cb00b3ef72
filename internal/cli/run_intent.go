package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/text/suggest"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// intentFlags say for a job what the berth/ annotations say for a pod.
type intentFlags struct {
	intent  placement.Intent
	pinning placement.Pinning
	near    []string
	home    bool
}

func addIntentFlags(cmd *cobra.Command) *intentFlags {
	f := &intentFlags{}
	addChoiceFlag(cmd, &f.intent.Topology, "topology-policy", "how many nodes the job may span", placement.TopologyPolicies())
	addChoiceFlag(cmd, &f.pinning, "pinning", "whether the job has CPUs of its own, the shared pool, or both", placement.Pinnings())
	addChoiceFlag(cmd, &f.intent.Cores, "cores", "how CPUs relate to physical cores", placement.CoreUses())
	addChoiceFlag(cmd, &f.intent.CoreKind, "core-kind", "kind of core on a hybrid machine", placement.CoreKinds())
	addChoiceFlag(cmd, &f.intent.MemoryKind, "memory-kind", "kind of memory", topology.MemoryKinds())
	cmd.Flags().BoolVar(&f.home, "home", false, "with --pinning none: keep to one node's part of the shared pool while it has room")
	cmd.Flags().BoolVar(&f.intent.Isolated, "isolcpus", false, "take the CPUs from those of the isolcpus boot parameter")
	cmd.Flags().StringSliceVar(&f.near, "near", nil, "run on the node of a `device`: net:NAME, block:NAME, rdma:NAME or pci:ADDRESS")
	return f
}

// nearNodes returns the nodes of the devices that --near names, and warnings.
func nearNodes(machine *topology.Machine, references []string) (nodes idset.Set, warnings []string, err error) {
	for _, reference := range references {
		devices, err := findDevices(machine, reference)
		if err != nil {
			return idset.Set{}, nil, fmt.Errorf("--near: %w", err)
		}
		for _, device := range devices {
			if device.Node != nil {
				nodes = nodes.Union(idset.Of(*device.Node))
			} else if len(machine.Nodes) > 1 {
				warnings = append(warnings, fmt.Sprintf("--near %s has no effect: the firmware names no node for %s", reference, device.Address))
			}
		}
	}
	return nodes, warnings, nil
}

// findDevices returns the PCI devices behind a name: several, for a disk with
// more than one path.
func findDevices(machine *topology.Machine, reference string) ([]*topology.PCIDevice, error) {
	kind, name, ok := strings.Cut(strings.TrimSpace(reference), ":")
	if !ok {
		return nil, fmt.Errorf("%.80q lacks its kind; write net:NAME, block:NAME, rdma:NAME or pci:ADDRESS", reference)
	}
	if err := suggest.OneOf("kind of device", kind, "net", "block", "rdma", "pci"); err != nil {
		return nil, err
	}
	if kind == "pci" {
		address, err := topology.ParsePCIAddress(name)
		if err != nil {
			return nil, err
		}
		name = string(address)
	}
	name = strings.TrimPrefix(name, "/dev/")
	var found []*topology.PCIDevice
	var known []string
	for i := range machine.PCI {
		device := &machine.PCI[i]
		names := map[string][]string{"net": device.Net, "block": device.Block, "rdma": device.RDMA, "pci": {string(device.Address)}}[kind]
		if known = append(known, names...); slices.Contains(names, name) {
			found = append(found, device)
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case len(known) == 0 || kind == "pci":
		return nil, fmt.Errorf("no PCI device is known as %.80q; `berth topology` lists those that are", reference)
	}
	return nil, fmt.Errorf("%w (a virtual device, bond or partition has no node: name the hardware under it)", suggest.OneOf(kind+" device", name, known...))
}
