// Package cdi reads devices from Container Device Interface specs. A spec's kind
// is the resource, and a device's name is its id.
package cdi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	library "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/berth/berth/device"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// pciAnnotation lets a spec give a device's PCI address.
const pciAnnotation = "berth/pci"

// DefaultDirs returns the folders in which runtimes look for specs.
func DefaultDirs() []string { return slices.Clone(library.DefaultSpecDirs) }

// Specs is what some folders held at one moment. The nil value has no devices.
type Specs struct {
	cache    *library.Cache
	devices  map[placement.Resource][]placement.Device
	serials  map[placement.Resource]map[placement.DeviceID]string
	warnings []string
}

// Load reads the specs in folders, of which a later one overrides an earlier.
// One vendor's bad file does not hide another's devices.
func Load(dirs []string) (*Specs, error) {
	if len(dirs) == 0 {
		return nil, nil
	}
	cache, err := library.NewCache(library.WithSpecDirs(dirs...), library.WithAutoRefresh(false))
	if err != nil {
		return nil, fmt.Errorf("read CDI specs: %w", err)
	}
	s := &Specs{cache: cache, devices: map[placement.Resource][]placement.Device{}, serials: map[placement.Resource]map[placement.DeviceID]string{}}
	faults := cache.GetErrors()
	for _, path := range slices.Sorted(maps.Keys(faults)) {
		for _, fault := range faults[path] {
			s.warnings = append(s.warnings, fmt.Sprintf("CDI spec %s is left out: %v", path, fault))
		}
	}
	kinds := map[placement.Resource][]*library.Device{}
	for _, name := range cache.ListDevices() {
		d := cache.GetDevice(name)
		if kind := placement.Resource(d.GetSpec().Kind); kind.IsDevice() {
			kinds[kind] = append(kinds[kind], d)
		}
	}
	s.offer(kinds)
	return s, nil
}

// offer takes each card under one kind. Device plugins write specs for their own use, of a
// longer kind than the vendor's, such as k8s.device-plugin.nvidia.com/gpu beside nvidia.com/gpu.
func (s *Specs) offer(kinds map[placement.Resource][]*library.Device) {
	shortestFirst := func(a, b placement.Resource) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }
	// taken has the serials, and the lists of device nodes, of the earlier kinds.
	taken := map[string]bool{}
	for _, kind := range slices.SortedFunc(maps.Keys(kinds), shortestFirst) {
		var marks []string
		s.serials[kind] = map[placement.DeviceID]string{}
		for _, d := range distinct(kinds[kind]) {
			id, serial := placement.DeviceID(d.Name), serialOf(d, kinds[kind])
			if taken[serial] || taken[nodesOf(d)] {
				continue
			}
			marks = append(marks, serial, nodesOf(d))
			s.serials[kind][id] = serial
			s.devices[kind] = append(s.devices[kind], placement.Device{Resource: kind, ID: id, PCI: s.address(d)})
		}
		for _, mark := range marks {
			taken[mark] = mark != ""
		}
	}
}

// serialOf looks in all the names that a kind has for a device.
func serialOf(d *library.Device, kind []*library.Device) string {
	serial, nodes := devices.SerialIn(placement.DeviceID(d.Name)), nodesOf(d)
	for _, other := range kind {
		if serial == "" && nodes != "" && nodesOf(other) == nodes {
			serial = devices.SerialIn(placement.DeviceID(other.Name))
		}
	}
	return serial
}

func nodesOf(d *library.Device) string {
	return strings.Join(slices.Sorted(slices.Values(hostPaths(d))), " ")
}

// distinct leaves out other names for the same hardware. Vendors list a GPU by
// index and by UUID, and all of them as "all"; granting each name would give
// one GPU to three holders. A device is such a name if it has every device
// node of another.
func distinct(all []*library.Device) []*library.Device {
	slices.SortFunc(all, func(a, b *library.Device) int {
		return cmp.Or(len(a.ContainerEdits.DeviceNodes)-len(b.ContainerEdits.DeviceNodes), cmp.Compare(a.Name, b.Name))
	})
	var kept []*library.Device
	var taken [][]string
	for _, d := range all {
		paths := hostPaths(d)
		covers := func(other []string) bool {
			return !slices.ContainsFunc(other, func(path string) bool { return !slices.Contains(paths, path) })
		}
		if d.Name == "all" && len(all) > 1 || slices.ContainsFunc(taken, covers) {
			continue
		}
		if kept = append(kept, d); len(paths) > 0 {
			taken = append(taken, paths)
		}
	}
	return kept
}

func hostPaths(d *library.Device) []string {
	var paths []string
	for _, node := range d.ContainerEdits.DeviceNodes {
		paths = append(paths, cmp.Or(node.HostPath, node.Path))
	}
	return paths
}

func (s *Specs) address(d *library.Device) topology.PCIAddress {
	if text, given := d.Annotations[pciAnnotation]; given {
		address, err := topology.ParsePCIAddress(text)
		if err != nil {
			s.warnings = append(s.warnings, fmt.Sprintf("CDI spec %s: device %s: %s: %v", d.GetSpec().GetPath(), d.Name, pciAnnotation, err))
		}
		return address
	}
	for _, path := range hostPaths(d) {
		if address := addressOfNode(path); address != "" {
			return address
		}
	}
	return ""
}

// Devices returns the devices by resource. The result must not be changed.
func (s *Specs) Devices() map[placement.Resource][]placement.Device {
	if s == nil {
		return nil
	}
	return s.devices
}

// Warnings names the files that could not be read, and why.
func (s *Specs) Warnings() []string {
	if s == nil {
		return nil
	}
	return s.warnings
}

// Sources returns a supply for each kind. Its run options only name the devices,
// which a container runtime resolves by itself.
func (s *Specs) Sources() devices.Sources {
	sources := devices.Sources{}
	for resource, listed := range s.Devices() {
		allocate := func(_ context.Context, ids []placement.DeviceID) (options device.RunOptions, _ error) {
			for _, id := range ids {
				options.CDINames = append(options.CDINames, string(resource)+"="+string(id))
			}
			return options, nil
		}
		sources[resource] = &devices.Supply{Devices: listed, Serials: s.serials[resource], Allocate: allocate}
	}
	return sources
}

// Env returns the variables that the named devices set. As in a runtime, a spec's
// come before its devices', and the last value for a name stands.
func (s *Specs) Env(names []string) (map[string]string, error) {
	env, seen := map[string]string{}, map[*library.Spec]bool{}
	for _, name := range names {
		var d *library.Device
		if s != nil {
			d = s.cache.GetDevice(name)
		}
		if d == nil {
			return nil, fmt.Errorf("no CDI spec has the device %.200q", name)
		}
		entries := d.ContainerEdits.Env
		if spec := d.GetSpec(); !seen[spec] {
			seen[spec], entries = true, slices.Concat(spec.ContainerEdits.Env, entries)
		}
		for _, entry := range entries {
			variable, value, _ := strings.Cut(entry, "=")
			env[variable] = value
		}
	}
	return env, nil
}
