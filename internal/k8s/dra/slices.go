package dra

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// Serving returns the devices that a Kubernetes node can reach, each once, in the order of
// the slices. Only the newest generation of a pool counts. Of node it reads the name and labels, and nil reaches all.
func Serving(all []*resourceapi.ResourceSlice, node *corev1.Node) []Entry {
	newest := map[Ref]int64{}
	for _, slice := range all {
		newest[poolOf(slice)] = max(newest[poolOf(slice)], slice.Spec.Pool.Generation)
	}
	var entries []Entry
	seen := map[Ref]bool{}
	for _, slice := range all {
		spec := &slice.Spec
		whole := reaches(node, spec.NodeName, spec.AllNodes, spec.NodeSelector)
		if spec.Pool.Generation < newest[poolOf(slice)] || !whole && !ptr.Deref(spec.PerDeviceNodeSelection, false) {
			continue
		}
		for i := range spec.Devices {
			e := Entry{slice, &spec.Devices[i]}
			if !seen[e.Ref()] && (whole || reaches(node, e.NodeName, e.AllNodes, e.NodeSelector)) {
				entries, seen[e.Ref()] = append(entries, e), true
			}
		}
	}
	return entries
}

func poolOf(slice *resourceapi.ResourceSlice) Ref {
	return Ref{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name}
}

func reaches(node *corev1.Node, name *string, all *bool, selector *corev1.NodeSelector) bool {
	switch {
	case node == nil:
		return true
	case ptr.Deref(name, "") != "":
		return *name == node.Name
	case selector != nil:
		return Selects(selector, node)
	}
	return ptr.Deref(all, false)
}

// Selects reports whether the selector of a slice or an allocation admits a Kubernetes node. Nil admits all.
func Selects(selector *corev1.NodeSelector, node *corev1.Node) bool {
	if selector == nil {
		return true
	}
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(selector).Match(node) // A faulty term matches nothing.
	return matches
}

// Devices returns the devices that serve a Kubernetes node, located on its machine.
func Devices(m *topology.Machine, all []*resourceapi.ResourceSlice, node *corev1.Node) []placement.Device {
	var located []placement.Device
	for _, e := range Serving(all, node) {
		located = append(located, e.Locate(m))
	}
	return located
}

// NodeNames returns, sorted, the Kubernetes nodes that slices or their devices name.
func NodeNames(all []*resourceapi.ResourceSlice) []string {
	var names []string
	for _, slice := range all {
		names = append(names, ptr.Deref(slice.Spec.NodeName, ""))
		for i := range slice.Spec.Devices {
			names = append(names, ptr.Deref(slice.Spec.Devices[i].NodeName, ""))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
