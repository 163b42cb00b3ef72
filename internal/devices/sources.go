// Package devices joins the sources of devices (plugins, CDI specs and a plain
// list), finds their places in the machine, and prepares the granted ones.
package devices

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/berth/berth/device"
	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/cdi"
	"github.com/berth/berth/internal/deviceplugin"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Sources is what plugins and CDI specs offer at one moment. A resource has one
// source, its plugin if it has ever had one, since two sources would offer the
// same hardware under different ids.
type Sources struct {
	Plugins deviceplugin.Catalog
	CDI     *cdi.Specs
}

// Has reports whether a plugin or a spec is the source of a resource.
func (s *Sources) Has(resource placement.Resource) bool {
	return s.Plugins[resource] != nil || s.CDI.Devices()[resource] != nil
}

// Devices returns the sources' devices, and those of listed that are of other
// resources. An entry of listed for a source's device fills in what the source
// does not say of its place, and can mark it unhealthy.
func (s *Sources) Devices(machine *topology.Machine, listed []placement.Device) []placement.Device {
	type key struct {
		resource placement.Resource
		id       placement.DeviceID
	}
	var all, found []placement.Device
	notes := map[key]placement.Device{}
	for _, d := range listed {
		if s.Has(d.Resource) {
			notes[key{d.Resource, d.ID}] = d
		} else {
			all = append(all, d)
		}
	}
	for _, offer := range s.Plugins {
		found = append(found, offer.Devices...)
	}
	for resource, devices := range s.CDI.Devices() {
		if s.Plugins[resource] == nil {
			found = append(found, devices...)
		}
	}
	for _, d := range found {
		all = append(all, locate(machine, d, notes[key{d.Resource, d.ID}]))
	}
	return all
}

func locate(machine *topology.Machine, d, note placement.Device) placement.Device {
	d.Unhealthy = d.Unhealthy || note.Unhealthy
	if d.PCI = cmp.Or(note.PCI, d.PCI); d.PCI == "" {
		d.PCI = addressIn(machine, d.ID)
	}
	for node := range d.Nodes.All() {
		if _, exists := machine.NodeIndex(node); !exists {
			d.Nodes = d.Nodes.Minus(idset.Of(node))
		}
	}
	if d.Nodes.IsZero() {
		d.Nodes = note.Nodes
	}
	if function := findPCI(machine, d.PCI); d.Nodes.IsZero() && function != nil && function.Node != nil {
		d.Nodes = idset.Of(*function.Node)
	}
	return d
}

// embeddedAddress finds "0000:3b:00.0" in an id, also without the domain, or
// with the dashes or underscores that names use where colons are not allowed.
var embeddedAddress = regexp.MustCompile(`(?i)(?:^|[^0-9a-f])(?:([0-9a-f]{4,8})[:_-])?([0-9a-f]{2})[:_-]([0-9a-f]{2})[._-]([0-7])(?:$|[^0-9a-f])`)

// addressIn returns the PCI address that an id is or holds. Only one that the
// machine has counts, so that an id which merely looks like one misleads nobody.
func addressIn(machine *topology.Machine, id placement.DeviceID) topology.PCIAddress {
	if len(machine.PCI) == 0 {
		return ""
	}
	for _, part := range embeddedAddress.FindAllStringSubmatch(string(id), -1) {
		address, err := topology.ParsePCIAddress(cmp.Or(part[1], "0") + ":" + part[2] + ":" + part[3] + "." + part[4])
		if err == nil && findPCI(machine, address) != nil {
			return address
		}
	}
	return ""
}

func findPCI(machine *topology.Machine, address topology.PCIAddress) *topology.PCIDevice {
	i, found := slices.BinarySearchFunc(machine.PCI, address, func(d topology.PCIDevice, address topology.PCIAddress) int {
		return cmp.Compare(d.Address, address)
	})
	if !found {
		return nil
	}
	return &machine.PCI[i]
}

// Allocate returns the run options of one container's devices. Those that are
// only listed have none.
func (s *Sources) Allocate(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) (device.RunOptions, error) {
	switch {
	case s.Plugins[resource] != nil:
		return s.Plugins[resource].Allocate(ctx, ids)
	case s.Has(resource):
		return cdi.RunOptions(resource, ids), nil
	}
	return device.RunOptions{}, nil
}

// PreStart readies a container's devices for one start, where their plugin wants that.
func (s *Sources) PreStart(ctx context.Context, resource placement.Resource, ids []placement.DeviceID) error {
	if offer := s.Plugins[resource]; offer != nil {
		return offer.PreStart(ctx, ids)
	}
	return nil
}

// Absent returns a refusal if a resource's plugin is away, and otherwise nil.
// Placement would refuse too, but could only say that no device is free.
func (s *Sources) Absent(resource placement.Resource, need int64) error {
	offer := s.Plugins[resource]
	if offer == nil || offer.Present() {
		return nil
	}
	return &placement.Refusal{
		Reason: placement.UnexpectedAdmissionError, Message: offer.Absence(),
		Short: []placement.Shortfall{{Resource: resource, Need: need}},
	}
}
