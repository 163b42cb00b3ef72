package kube

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/devices"
	"github.com/berth/berth/internal/devices/reported"
	"github.com/berth/berth/internal/k8s/dra"
	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

const sliceKind = "ResourceSlice"

func isReply(v *document.Value) bool {
	return cmp.Or(podsIn(v), v.Get("devices"), v.Get("cpu_ids"), v.Get("cpuIds"), v.Get("memory")) != nil && v.Get("resource") == nil
}

func podsIn(reply *document.Value) *document.Value {
	return cmp.Or(reply.Get("pod_resources"), reply.Get("podResources"))
}

// readReply reads one to GetAllocatableResources, List or Get.
func (r *deviceReader) readReply(v *document.Value) error {
	if podsIn(v) == nil {
		r.allocatable = true
		return r.readReported(v)
	}
	r.held = true
	pods, err := podsIn(v).Elements()
	if podsIn(v).Is(document.Object) {
		pods, err = []*document.Value{podsIn(v)}, nil
	}
	for _, pod := range pods {
		containers, listErr := pod.Get("containers").Elements()
		err = cmp.Or(err, listErr)
		for _, container := range containers {
			err = cmp.Or(err, r.readReported(container))
		}
	}
	return err
}

func (r *deviceReader) readReported(holder *document.Value) error {
	elements, err := holder.Get("devices").Elements()
	for _, v := range elements {
		var entry reported.Entry
		if err := document.Decode(v, &entry); err != nil {
			return err
		}
		if !isExtended(string(entry.Resource)) || len(entry.IDs) == 0 || slices.Contains(entry.IDs, "") {
			return v.Errorf("want a resource_name such as example.com/gpu, and device_ids; berth's own list has no `devices:` above it")
		}
		for node := range entry.Topology.Nodes.All() {
			if _, ok := r.machine.NodeIndex(node); !ok {
				return v.Errorf("the machine has no node %d", node)
			}
		}
		if err := r.spend(len(entry.IDs)); err != nil {
			return v.Wrap(err)
		}
		r.reported = append(r.reported, entry)
	}
	return err
}

func (r *deviceReader) addReported() error {
	if r.held && !r.allocatable {
		r.warn(r.source + ": PodResources' List has only the devices that are held; GetAllocatableResources has them all")
	}
	units := placement.Amounts{}
	for _, d := range reported.Devices(r.reported) {
		if d.Resource.IsCount() {
			units[d.Resource]++
		} else if _, described := r.positions[deviceKey{d.Resource, d.ID}]; !described {
			if err := r.add(devices.Locate(r.machine, d, placement.Device{}), "PodResources"); err != nil {
				return err
			}
		}
	}
	for resource, count := range units {
		if _, stated := r.Counts[resource]; r.allocatable && !stated {
			r.Counts[resource] = count
		}
	}
	return nil
}

func (r *deviceReader) readSlice(v *document.Value) error {
	slice, err := dra.DecodeSlice(v, r.warn)
	if err != nil {
		return err
	}
	r.slices = append(r.slices, slice)
	return v.Wrap(r.spend(1 + len(slice.Spec.Devices)))
}

func (r *deviceReader) addSlices(kubernetesNode string) error {
	names := dra.NodeNames(r.slices)
	switch {
	case kubernetesNode == "" && len(names) > 1:
		return fmt.Errorf("%w (%s); save one's with --field-selector spec.nodeName=NAME", ErrSeveralKubernetesNodes, phrase.List(names, 3))
	case kubernetesNode == "" && len(names) == 1:
		kubernetesNode = names[0]
	case len(names) > 0 && !slices.Contains(names, kubernetesNode):
		r.warn(fmt.Sprintf("%s: no slice is of the Kubernetes node %s, only of %s", r.source, kubernetesNode, phrase.List(names, 3)))
	}
	entries := dra.Serving(r.slices, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: kubernetesNode}})
	leftOut, astray := map[string]int{}, map[string][]placement.DeviceID{}
	for _, e := range entries {
		driver, d := e.Slice.Spec.Driver, e.Locate(r.machine)
		if rule := r.firstRule(func(rule *deviceRule) bool { return rule.driver == driver }); rule != nil {
			d.Resource = rule.resource
		} else if d.Resource = e.Replaces(r.machine, d); d.Resource == "" {
			r.warn(fmt.Sprintf("%s: the devices of %s are left out; name their resource, as in {resource: example.com/nic, driver: %[2]s}", r.source, driver))
		}
		if d.Resource == "" {
			continue
		}
		if !isWhole(e) {
			leftOut[driver]++
			continue
		}
		if d.Nodes.IsZero() && len(r.machine.Nodes) > 1 {
			astray[driver] = append(astray[driver], d.ID)
		}
		d.Unhealthy = slices.ContainsFunc(e.Taints, func(t resourceapi.DeviceTaint) bool {
			return t.Effect == resourceapi.DeviceTaintEffectNoSchedule || t.Effect == resourceapi.DeviceTaintEffectNoExecute
		})
		if err := r.add(d, sliceKind+" "+e.Slice.Name); err != nil {
			return err
		}
	}
	for _, driver := range sortedKeys(astray) {
		r.warn(fmt.Sprintf("%s: nothing is aligned with %s of %s, for want of a node, PCI address or PCIe root that the machine has; lstopo's XML has its PCI devices",
			r.source, phrase.List(astray[driver], 3), driver))
	}
	for _, driver := range sortedKeys(leftOut) {
		r.warn(fmt.Sprintf("%s: %d of the devices of %s are left out, as they are parts or other forms of a card; to plan claims for them, give the slices to -f",
			r.source, leftOut[driver], driver))
	}
	return nil
}

// isWhole reports whether a device can be granted without regard to any other.
func isWhole(e dra.Entry) bool {
	kind := cmp.Or(e.Attributes["type"].StringValue, e.Attributes[resourceapi.QualifiedName(e.Slice.Spec.Driver+"/type")].StringValue)
	if kind != nil && devices.DriversResource(e.Slice.Spec.Driver, "") != "" {
		return slices.Contains([]string{"gpu", "amdgpu"}, *kind)
	}
	return len(e.ConsumesCounters) == 0
}
