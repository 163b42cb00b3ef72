// Package dra reads the objects of dynamic resource allocation: where a slice's
// devices lie, which of them serve a Kubernetes node, and which containers use them.
// It links neither CEL nor a client. Choosing devices is the job of package allocate.
package dra

import (
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Ref names a device within the cluster.
type Ref struct{ Driver, Pool, Device string }

// RefOf returns the device of an allocation's result.
func RefOf(r *resourceapi.DeviceRequestAllocationResult) Ref { return Ref{r.Driver, r.Pool, r.Device} }

// Resource is the driver's name.
func (r Ref) Resource() placement.Resource { return placement.Resource(r.Driver) }

// ID is "POOL/DEVICE".
func (r Ref) ID() placement.DeviceID { return placement.DeviceID(r.Pool + "/" + r.Device) }

// Entry is a device, and the slice that lists it.
type Entry struct {
	Slice *resourceapi.ResourceSlice
	*resourceapi.Device
}

// Ref returns the device's name.
func (e Entry) Ref() Ref { return Ref{e.Slice.Spec.Driver, e.Slice.Spec.Pool.Name, e.Name} }

// Drivers had their own attributes before the standard ones, which come first here.
// The others are known by their names in any domain, and in any case.
var (
	nodeAttributes = []string{"resource.kubernetes.io/numaNode", "numaNode", "numaNodeID", "numa"}
	pciAttributes  = []string{"resource.kubernetes.io/pciBusID", "pciBusID", "pcieBusID", "pciAddress", "pciAddr"}
	rootAttributes = []string{"resource.kubernetes.io/pcieRoot", "pcieRoot"}
)

// Locate returns the device as berth knows one. Its node comes from its attributes, or else
// from its PCI address or PCIe root and the machine. It has none if nothing names one that the machine has.
func (e Entry) Locate(m *topology.Machine) placement.Device {
	d := placement.Device{Resource: e.Ref().Resource(), ID: placement.DeviceID(e.Name)}
	if node, ok := e.Node(); ok {
		if _, exists := m.NodeIndex(node); exists {
			d.Nodes = idset.Of(node)
		}
	}
	if address := e.attribute(pciAttributes).StringValue; address != nil {
		d.PCI, _ = topology.ParsePCIAddress(*address) // Another kind of address locates nothing.
	}
	d = devices.Locate(m, d, placement.Device{})
	if root := e.attribute(rootAttributes).StringValue; root != nil && d.Nodes.IsZero() {
		if nodes := devices.NodesUnder(m, *root); nodes.Len() == 1 {
			d.Nodes = nodes
		}
	}
	d.ID = e.Ref().ID()
	return d
}

// Replaces returns the extended resource under which its vendor's plugin would offer the device, or "".
// Its place is what Locate has returned.
func (e Entry) Replaces(m *topology.Machine, place placement.Device) placement.Resource {
	model := ""
	if function := devices.FindPCI(m, place.PCI); function != nil {
		model = function.Model
	} else if id := e.attribute([]string{"pciId"}).StringValue; id != nil {
		model = strings.TrimPrefix(strings.ToLower(*id), "0x")
	}
	return devices.DriversResource(e.Slice.Spec.Driver, model)
}

// Node returns the node that the device's attributes name.
func (e Entry) Node() (node int, ok bool) {
	switch a := e.attribute(nodeAttributes); {
	case a.IntValue != nil:
		return int(*a.IntValue), *a.IntValue >= 0
	case len(a.IntValues) > 0:
		// The rest of the list are its neighbours.
		return int(a.IntValues[0]), a.IntValues[0] >= 0
	case a.StringValue != nil:
		node, err := strconv.Atoi(*a.StringValue)
		return node, err == nil && node >= 0
	}
	return 0, false
}

// attribute returns the first of these that the device has, or the zero value.
func (e Entry) attribute(names []string) resourceapi.DeviceAttribute {
	var best resourceapi.QualifiedName
	bestRank := len(names)
	for name := range e.Attributes {
		bare := string(name[strings.IndexByte(string(name), '/')+1:])
		rank := slices.IndexFunc(names, func(known string) bool { return known == string(name) || strings.EqualFold(known, bare) })
		if rank >= 0 && (rank < bestRank || rank == bestRank && name < best) {
			best, bestRank = name, rank
		}
	}
	return e.Attributes[best]
}
