package checkpoint

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

type deviceState struct {
	held  byContainer[map[placement.Resource][]placement.DeviceID]
	known map[deviceKey]placement.Device
}

type deviceKey struct {
	resource placement.Resource
	id       placement.DeviceID
}

// storedIDs is a plain list in layout 1.
type storedIDs interface{ []string | storedIDsByNode }

type storedIDsByNode map[int64][]string

// noNode is the key of the devices that report no node.
const noNode = -1

type storedDevices[IDs storedIDs] struct {
	PodDeviceEntries []storedDeviceEntry[IDs]
	// RegisteredDevices lists the healthy devices of each resource.
	RegisteredDevices map[string][]string
}

type storedDeviceEntry[IDs storedIDs] struct {
	PodUID        string
	ContainerName string
	ResourceName  string
	DeviceIDs     IDs
	AllocResp     []byte
}

func parseDevices(text []byte) (*deviceState, int, error) {
	var shape struct {
		Data *struct {
			PodDeviceEntries []struct{ DeviceIDs json.RawMessage }
		}
	}
	if err := decode(text, &shape); err != nil {
		return nil, 0, err
	}
	if shape.Data == nil {
		return nil, 0, errors.New("it has no Data, so it is not a kubelet's device checkpoint")
	}
	for _, entry := range shape.Data.PodDeviceEntries {
		if len(entry.DeviceIDs) > 0 && entry.DeviceIDs[0] == '[' {
			state, err := parseDeviceLayout(text, func(ids []string) storedIDsByNode { return storedIDsByNode{noNode: ids} })
			return state, 1, err
		}
	}
	state, err := parseDeviceLayout(text, func(ids storedIDsByNode) storedIDsByNode { return ids })
	return state, 2, err
}

func parseDeviceLayout[IDs storedIDs](text []byte, byNode func(IDs) storedIDsByNode) (*deviceState, error) {
	var file struct {
		Data     storedDevices[IDs]
		Checksum checksum
	}
	if err := decode(text, &file); err != nil {
		return nil, err
	}
	if err := verify(file.Checksum, file.Data); err != nil {
		return nil, err
	}
	s := &deviceState{byContainer[map[placement.Resource][]placement.DeviceID]{}, map[deviceKey]placement.Device{}}
	for resource, ids := range file.Data.RegisteredDevices {
		for _, id := range ids {
			key := deviceKey{placement.Resource(resource), placement.DeviceID(id)}
			s.known[key] = placement.Device{Resource: key.resource, ID: key.id}
		}
	}
	for _, entry := range file.Data.PodDeviceEntries {
		err := s.add(placement.PodUID(entry.PodUID), entry.ContainerName, placement.Resource(entry.ResourceName), byNode(entry.DeviceIDs))
		if err != nil {
			return nil, fmt.Errorf("container %q of pod %q: %w", entry.ContainerName, entry.PodUID, err)
		}
	}
	return s, nil
}

func (s *deviceState) add(pod placement.PodUID, container string, resource placement.Resource, ids storedIDsByNode) error {
	if !resource.IsDevice() {
		return fmt.Errorf("%q is not a kind of device", resource)
	}
	held := s.held[pod][container]
	if held == nil {
		held = map[placement.Resource][]placement.DeviceID{}
		s.held.set(pod, container, held)
	}
	for _, node := range slices.Sorted(maps.Keys(ids)) {
		if node < noNode || node >= topology.MaxNodes {
			return fmt.Errorf("node %d is out of range", node)
		}
		for _, id := range ids[node] {
			key := deviceKey{resource, placement.DeviceID(id)}
			device, registered := s.known[key]
			if !registered {
				device = placement.Device{Resource: resource, ID: key.id, Unhealthy: true}
			}
			if node != noNode {
				device.Nodes = device.Nodes.Union(idset.Of(int(node)))
			}
			s.known[key] = device
			held[resource] = append(held[resource], key.id)
		}
	}
	// A device on several nodes is stored under each.
	slices.Sort(held[resource])
	held[resource] = slices.Compact(held[resource])
	return nil
}

// Devices returns the devices that the kubelet knew, sorted by resource and id.
// The file gives nodes only for those that are held.
func (f *Files) Devices() []placement.Device {
	if f.devices == nil {
		return nil
	}
	return slices.SortedFunc(maps.Values(f.devices.known), func(a, b placement.Device) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.ID, b.ID))
	})
}
