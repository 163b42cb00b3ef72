package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/topology"
)

// DeviceID names a device among those of its resource.
type DeviceID string

// Device is one unit of an extended resource.
type Device struct {
	Resource Resource `json:"resource"`
	ID       DeviceID `json:"id"`
	// Nodes are the nodes that the device is local to. With none it adds nothing
	// to a grant's width; with several, any one of them will do.
	Nodes idset.Set `json:"nodes,omitzero"`
	// An unhealthy device stays with its holder but is not granted anew.
	Unhealthy bool `json:"unhealthy,omitempty"`
	// PCI places the device in Machine.PCI, where it is known.
	PCI topology.PCIAddress `json:"pci,omitempty"`
}

// Stock is a device and who has it.
type Stock struct {
	Device
	// Holder is empty when nobody holds the device.
	Holder PodUID
}

// Free reports whether the device can be granted.
func (s *Stock) Free() bool { return s.Holder == "" && !s.Unhealthy }

type deviceKey struct {
	resource Resource
	id       DeviceID
}

// deviceBook tracks the listed devices, and held ones that are no longer listed.
type deviceBook struct {
	stocks  map[Resource][]Stock
	holders map[deviceKey]PodUID
}

func newStocks(m *topology.Machine, devices []Device) (map[Resource][]Stock, error) {
	sorted := slices.SortedFunc(slices.Values(devices), func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.ID, b.ID))
	})
	stocks := map[Resource][]Stock{}
	for i, device := range sorted {
		switch {
		case device.Resource == "" || !device.Resource.IsDevice():
			return nil, fmt.Errorf("device %q: %q is not the name of a kind of device", device.ID, device.Resource)
		case device.ID == "":
			return nil, fmt.Errorf("a device of %q has no id", device.Resource)
		case i > 0 && sorted[i-1].Resource == device.Resource && sorted[i-1].ID == device.ID:
			return nil, fmt.Errorf("device %q of %q is listed twice", device.ID, device.Resource)
		}
		for node := range device.Nodes.All() {
			if _, ok := m.NodeIndex(node); !ok {
				return nil, fmt.Errorf("device %q of %q is on node %d, which the machine does not have",
					device.ID, device.Resource, node)
			}
		}
		stocks[device.Resource] = append(stocks[device.Resource], Stock{Device: device})
	}
	return stocks, nil
}

func (b *deviceBook) find(key deviceKey) *Stock {
	stocks := b.stocks[key.resource]
	i, ok := slices.BinarySearchFunc(stocks, key.id, func(s Stock, id DeviceID) int { return cmp.Compare(s.ID, id) })
	if !ok {
		return nil
	}
	return &stocks[i]
}

// setHolder frees the device when holder is empty.
func (b *deviceBook) setHolder(key deviceKey, holder PodUID) {
	if holder == "" {
		delete(b.holders, key)
	} else {
		b.holders[key] = holder
	}
	if stock := b.find(key); stock != nil {
		stock.Holder = holder
	}
}

// Devices returns the devices of one resource, sorted by id. The slice is the
// state's own: read it, and not beyond the next Apply.
func (s *State) Devices(resource Resource) []Stock { return s.devices.stocks[resource] }

// Device returns one listed device.
func (s *State) Device(resource Resource, id DeviceID) (Stock, bool) {
	if stock := s.devices.find(deviceKey{resource, id}); stock != nil {
		return *stock, true
	}
	return Stock{}, false
}

// AllDevices returns every listed device, sorted by resource and id.
func (s *State) AllDevices() []Device {
	var devices []Device
	for _, resource := range s.Resources() {
		for _, stock := range s.Devices(resource) {
			devices = append(devices, stock.Device)
		}
	}
	return devices
}
