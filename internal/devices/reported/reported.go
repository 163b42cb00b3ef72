// Package reported reads devices from saved replies of the kubelet's PodResources API:
// as Go marshals them, which must-gather does, and in protobuf's JSON, which grpcurl prints.
package reported

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/placement"
)

// Entry is some devices of one resource. A device on several nodes has an entry for each.
type Entry struct {
	Resource placement.Resource
	IDs      []placement.DeviceID
	Topology Topology
}

// UnmarshalJSON takes either spelling of the fields.
func (e *Entry) UnmarshalJSON(text []byte) error {
	var both struct {
		Resource     placement.Resource   `json:"resource_name"`
		IDs          []placement.DeviceID `json:"device_ids"`
		ResourceName placement.Resource
		DeviceIDs    []placement.DeviceID
		Topology     Topology
	}
	err := json.Unmarshal(text, &both)
	*e = Entry{cmp.Or(both.Resource, both.ResourceName), append(both.IDs, both.DeviceIDs...), both.Topology}
	return err
}

// Topology is the nodes of a device or of some memory.
type Topology struct{ Nodes idset.Set }

// UnmarshalJSON knows that node 0 has no ID, and that plugins report -1 for none.
func (t *Topology) UnmarshalJSON(text []byte) error {
	var listed struct{ Nodes []struct{ ID json.Number } }
	if err := json.Unmarshal(text, &listed); err != nil {
		return err
	}
	var ids []int
	for _, node := range listed.Nodes {
		switch id, err := strconv.Atoi(cmp.Or(string(node.ID), "0")); {
		case err != nil || id >= idset.Limit:
			return fmt.Errorf("%.40s is not a node", node.ID)
		case id >= 0:
			ids = append(ids, id)
		}
	}
	t.Nodes = idset.Of(ids...)
	return nil
}

// Devices returns each device once, with all its nodes, in the order of the entries.
func Devices(entries []Entry) (all []placement.Device) {
	positions := map[[2]string]int{}
	for _, entry := range entries {
		for _, id := range entry.IDs {
			key := [2]string{string(entry.Resource), string(id)}
			if _, known := positions[key]; !known {
				positions[key], all = len(all), append(all, placement.Device{Resource: entry.Resource, ID: id})
			}
			d := &all[positions[key]]
			d.Nodes = d.Nodes.Union(entry.Topology.Nodes)
		}
	}
	return all
}
