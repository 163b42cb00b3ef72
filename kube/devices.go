package kube

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

const maxDevices = 100_000

// LoadDevices reads a YAML or JSON list of {resource, id, numaNodes, healthy,
// pci}. A device with a PCI address and no numaNodes is on the node where the
// machine has that address.
func LoadDevices(path string, m *topology.Machine) ([]placement.Device, error) {
	type key struct {
		resource placement.Resource
		id       placement.DeviceID
	}
	var listed []placement.Device
	first := map[key]string{}
	err := document.ReadFile(path, nil, func(v *document.Value) error {
		device, err := readDevice(v, m)
		if err != nil {
			return err
		}
		k := key{device.Resource, device.ID}
		if position, twice := first[k]; twice {
			return v.Errorf("device %.80q of %s is listed twice, first at %s", k.id, k.resource, position)
		}
		if len(listed) == maxDevices {
			return v.Errorf("there are more than the limit of %d devices", maxDevices)
		}
		listed, first[k] = append(listed, device), v.Position()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return listed, nil
}

func readDevice(v *document.Value, m *topology.Machine) (d placement.Device, err error) {
	if err := v.Only("resource", "id", "numaNodes", "healthy", "pci"); err != nil {
		return d, err
	}
	name, nameErr := v.Get("resource").Text()
	id, idErr := v.Get("id").Text()
	healthy, healthErr := v.Get("healthy").Bool()
	nodes, nodesErr := readNodes(v.Get("numaNodes"), m)
	if err := cmp.Or(nameErr, idErr, healthErr, nodesErr); err != nil {
		return d, err
	}
	if name == "" || id == "" {
		return d, v.Errorf("a device needs a resource and an id")
	}
	d = placement.Device{ID: placement.DeviceID(id), Nodes: nodes, Unhealthy: v.Get("healthy") != nil && !healthy}
	if d.Resource, err = extendedName(name); err != nil || d.Resource == "" || !strings.Contains(name, "/") {
		return d, v.Get("resource").Errorf("%.80q is not an extended resource, which is named as in example.com/gpu", name)
	}
	if pci := v.Get("pci"); pci != nil {
		err = pci.Wrap(locate(&d, pci.Hint(), v.Get("numaNodes") != nil, m))
	}
	return d, err
}

func readNodes(v *document.Value, m *topology.Machine) (idset.Set, error) {
	elements, err := v.Elements()
	if err != nil {
		return idset.Set{}, err
	}
	ids := make([]int, len(elements))
	for i, element := range elements {
		if element.Is(document.Null) || element.Hint() == "-1" {
			return idset.Set{}, element.Errorf("not a node; for a device on none, write numaNodes: []")
		}
		if ids[i], err = element.Count(); err != nil {
			return idset.Set{}, err
		}
		if _, ok := m.NodeIndex(ids[i]); !ok {
			return idset.Set{}, element.Errorf("the machine has no node %d", ids[i])
		}
	}
	return idset.Of(ids...), nil
}

func locate(d *placement.Device, address string, hasNodes bool, m *topology.Machine) (err error) {
	if d.PCI, err = topology.ParsePCIAddress(address); err != nil || hasNodes {
		return err
	}
	function := devices.FindPCI(m, d.PCI)
	if function == nil {
		return fmt.Errorf("the machine lists no PCI device %s; give the device's numaNodes", d.PCI)
	}
	if node := function.Node; node != nil {
		d.Nodes = idset.Of(*node)
	}
	return nil
}
