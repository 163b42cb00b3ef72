package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/idset"
	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/reported"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// AutoDevices stands for the machine's own GPUs, accelerators and NICs, in place of a file or as an entry of one.
const AutoDevices = "auto"

// ErrSeveralKubernetesNodes means that ResourceSlices need a Kubernetes node to choose among them.
var ErrSeveralKubernetesNodes = errors.New("the slices are of several Kubernetes nodes")

const maxDevices = 100_000

// DeviceList is a machine's extended resources.
type DeviceList struct {
	Devices []placement.Device
	// Counts is for placement.Policy, and nil if there are none.
	Counts placement.Amounts
	// Guessed has the resources that are known only from the machine's PCI devices. A plugin may offer more of them.
	Guessed  []placement.Resource
	Warnings []string
}

// LoadDevices reads a YAML or JSON list of {resource, id, numaNodes, healthy, pci}. A device with a PCI
// address and no numaNodes is on the node where the machine has that address. Other entries need LoadDeviceList.
func LoadDevices(path string, m *topology.Machine) ([]placement.Device, error) {
	r := &deviceReader{machine: m, positions: map[deviceKey]string{}}
	if err := document.ReadFile(path, nil, r.readListed); err != nil {
		return nil, err
	}
	return r.Devices, nil
}

// LoadDeviceList takes AutoDevices, or a YAML or JSON file that has any of: devices as {resource, id,
// numaNodes, healthy, pci}; counts as {resource, count}; rules that name the machine's devices, as {resource,
// vendor, model, class, name}; ResourceSlices; and replies of the kubelet's PodResources API.
// kubernetesNode may be empty unless there are slices of several.
func LoadDeviceList(source string, m *topology.Machine, kubernetesNode string) (DeviceList, error) {
	r := &deviceReader{source: source, machine: m, auto: source == AutoDevices, positions: map[deviceKey]string{}}
	r.Counts = placement.Amounts{}
	if !r.auto {
		if err := document.ReadFile(source, nil, r.read); err != nil {
			return DeviceList{}, err
		}
	}
	if err := cmp.Or(r.addReported(), r.addSlices(kubernetesNode), r.addFound()); err != nil {
		return DeviceList{}, fmt.Errorf("%s: %w", source, err)
	}
	for _, d := range r.Devices {
		if _, counted := r.Counts[d.Resource]; counted {
			return DeviceList{}, fmt.Errorf("%s: %s has both a count and devices", source, d.Resource)
		}
	}
	if r.auto && len(m.PCI) == 0 {
		r.warn("--devices auto finds nothing, as the machine lists no PCI devices; lstopo's XML has them, and a description takes gpus= and nics=")
	}
	if len(r.Counts) == 0 {
		r.Counts = nil
	}
	return r.DeviceList, nil
}

type deviceKey struct {
	resource placement.Resource
	id       placement.DeviceID
}

// deviceReader adds devices and counts as it meets them. The rest waits for the end of the file.
type deviceReader struct {
	DeviceList
	source    string
	machine   *topology.Machine
	positions map[deviceKey]string
	entries   int

	auto     bool
	rules    []*deviceRule
	slices   []*resourceapi.ResourceSlice
	reported []reported.Entry
	// held and allocatable say which replies of PodResources there were.
	held, allocatable bool
}

func (r *deviceReader) warn(warning string) {
	const most = 20
	if len(r.Warnings) < most && !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

func (r *deviceReader) spend(entries int) error {
	if r.entries += entries; r.entries > maxDevices {
		return fmt.Errorf("there are more than the limit of %d devices", maxDevices)
	}
	return nil
}

func (r *deviceReader) read(v *document.Value) error {
	// The API server leaves the kind out of a list's items.
	switch kind := cmp.Or(v.Get("kind").Hint(), strings.TrimSuffix(v.List().Get("kind").Hint(), "List")); {
	case v.Hint() == AutoDevices:
		r.auto = true
		return nil
	case v.Is(document.String):
		return v.Errorf("want %s, or an object such as {resource: example.com/gpu, id: gpu-0}; found %.60q", AutoDevices, v.Hint())
	case kind == sliceKind:
		return r.readSlice(v)
	case kind != "":
		return v.Errorf("a %.80s lists no devices; of Kubernetes' objects only a %s does, and pods and claims go to -f", kind, sliceKind)
	case isReply(v):
		return r.readReply(v)
	case v.Get("count") != nil:
		return r.readCount(v)
	case v.Get("id") == nil && slices.ContainsFunc(ruleFields, func(key string) bool { return v.Get(key) != nil }):
		return r.readRule(v)
	}
	if v.Get("id") == nil {
		return cmp.Or(v.Only(slices.Concat(deviceFields, []string{"count"}, ruleFields)...),
			v.Errorf("a device needs a resource and an id; another entry has a resource and a count, or one of %s", strings.Join(ruleFields, ", ")))
	}
	return r.readListed(v)
}

func (r *deviceReader) readListed(v *document.Value) error {
	device, err := readDevice(v, r.machine)
	if err != nil {
		return err
	}
	return v.Wrap(cmp.Or(r.spend(1), r.add(device, v.Position())))
}

func (r *deviceReader) add(d placement.Device, position string) error {
	key := deviceKey{d.Resource, d.ID}
	if first, twice := r.positions[key]; twice {
		return fmt.Errorf("device %.80q of %s is listed twice, first at %s", d.ID, d.Resource, first)
	}
	r.Devices, r.positions[key] = append(r.Devices, d), position
	return nil
}

func (r *deviceReader) readCount(v *document.Value) error {
	resource, err := readDeviceResource(v)
	quantity, countErr := v.Get("count").Quantity()
	if err := cmp.Or(v.Only("resource", "count"), err, countErr, v.Wrap(r.spend(1))); err != nil {
		return err
	}
	if _, twice := r.Counts[resource]; twice {
		return v.Errorf("%s has two counts", resource)
	}
	milli, err := readAmount(resource, quantity)
	if quantity.Sign() < 0 || err != nil {
		return v.Get("count").Errorf("want a whole number from 0 to %d", int64(placement.MaxAmount))
	}
	r.Counts[resource] = wholeUnits(milli)
	return nil
}

func isExtended(name string) bool {
	resource, err := extendedName(name)
	return err == nil && resource != "" && resource.IsDevice() && strings.Contains(name, "/")
}

func readDeviceResource(entry *document.Value) (placement.Resource, error) {
	name, err := entry.Get("resource").Text()
	if err == nil && !isExtended(name) {
		err = cmp.Or(entry.Get("resource"), entry).Errorf("%.80q is not an extended resource, which is named as in example.com/gpu", name)
	}
	return placement.Resource(name), err
}

var deviceFields = []string{"resource", "id", "numaNodes", "healthy", "pci"}

func readDevice(v *document.Value, m *topology.Machine) (d placement.Device, err error) {
	if err := v.Only(deviceFields...); err != nil {
		return d, err
	}
	id, idErr := v.Get("id").Text()
	healthy, healthErr := v.Get("healthy").Bool()
	nodes, nodesErr := readNodes(v.Get("numaNodes"), m)
	if err := cmp.Or(idErr, healthErr, nodesErr); err != nil {
		return d, err
	}
	if v.Get("resource") == nil || id == "" {
		return d, v.Errorf("a device needs a resource and an id")
	}
	d = placement.Device{ID: placement.DeviceID(id), Nodes: nodes, Unhealthy: v.Get("healthy") != nil && !healthy}
	if d.Resource, err = readDeviceResource(v); err != nil {
		return d, err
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
