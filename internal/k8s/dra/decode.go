package dra

import (
	"cmp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/internal/text/suggest"
)

// Group is the API group of all the kinds here.
const Group = resourceapi.GroupName

// decoder reads one object in any version of the API as v1. Only v1beta1 has another layout.
type decoder struct {
	*document.Value
	beta1 bool
	warn  func(string)
}

func newDecoder(v *document.Value, meta *metav1.ObjectMeta, warn func(string)) (decoder, error) {
	version := cmp.Or(v.Get("apiVersion"), v.List().Get("apiVersion"))
	d := decoder{v, version.Hint() == Group+"/v1beta1", warn}
	// A plain List is of version v1, whatever it holds.
	if text := version.Hint(); text != "" && text != "v1" {
		if err := suggest.OneOf("version", text, Group+"/v1", Group+"/v1beta2", Group+"/v1beta1"); err != nil {
			return d, version.Wrap(err)
		}
	}
	if err := cmp.Or(v.Only("apiVersion", "kind", "metadata", "spec", "status"), document.Decode(v.Get("metadata"), meta)); err != nil {
		return d, err
	}
	if meta.Name = cmp.Or(meta.Name, meta.GenerateName); meta.Name == "" {
		return d, v.Errorf("the object has no metadata.name")
	}
	meta.ManagedFields = nil
	return d, checkQuantities(v, false)
}

// checkQuantities keeps from Kubernetes' parser what it would take too long over.
func checkQuantities(v *document.Value, within bool) error {
	var children []*document.Value
	var err error
	switch {
	case v.Key() == "opaque" || v.Key() == "attributes" || v.Key() == "metadata" || v.Key() == "capacityKey" || v.Is(document.Null):
	case v.Is(document.Object):
		children, err = v.Fields()
	case v.Is(document.Array):
		children, err = v.Elements()
	case within:
		_, err = v.Quantity()
	}
	within = within || slices.Contains([]string{"capacity", "counters", "consumedCapacity", "nodeAllocatableResources"}, v.Key())
	for _, child := range children {
		err = cmp.Or(err, checkQuantities(child, within))
	}
	return err
}

// decode refuses an unknown field in a manifest, as kubectl does. In an object from a cluster it is a newer Kubernetes' field.
func decode[T any](d decoder, v *document.Value, into *T) error {
	err := document.DecodeStrict(v, into)
	if err == nil || d.Get("metadata", "uid") == nil || document.Decode(v, into) != nil {
		return err
	}
	d.warn(err.Error() + "; berth does not model it")
	return nil
}

// DecodeSlice reads a ResourceSlice. warn hears of fields that berth does not know.
func DecodeSlice(v *document.Value, warn func(string)) (*resourceapi.ResourceSlice, error) {
	slice := &resourceapi.ResourceSlice{}
	d, err := newDecoder(v, &slice.ObjectMeta, warn)
	if err != nil {
		return nil, err
	}
	if d.beta1 {
		var old struct {
			resourceapi.ResourceSliceSpec
			Devices []struct {
				Name  string             `json:"name"`
				Basic resourceapi.Device `json:"basic"`
			} `json:"devices"`
		}
		err = decode(d, v.Get("spec"), &old)
		slice.Spec = old.ResourceSliceSpec
		for _, device := range old.Devices {
			device.Basic.Name = device.Name
			slice.Spec.Devices = append(slice.Spec.Devices, device.Basic)
		}
	} else {
		err = decode(d, v.Get("spec"), &slice.Spec)
	}
	return slice, cmp.Or(err, checkSlice(cmp.Or(v.Get("spec"), v), &slice.Spec))
}

func checkSlice(v *document.Value, spec *resourceapi.ResourceSliceSpec) error {
	switch {
	case spec.Driver == "" || spec.Pool.Name == "":
		return v.Errorf("a ResourceSlice needs a driver and a pool.name")
	case strings.Contains(spec.Driver, "/") || !(Ref{Driver: spec.Driver}).Resource().IsDevice():
		return v.Get("driver").Errorf("%.80q is not the name of a driver, such as gpu.example.com", spec.Driver)
	case spec.NodeName == nil && spec.NodeSelector == nil && spec.AllNodes == nil && spec.PerDeviceNodeSelection == nil:
		return v.Errorf("a ResourceSlice needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection")
	case len(spec.Devices) > resourceapi.ResourceSliceMaxDevices:
		return v.Errorf("%d devices are more than Kubernetes' limit of %d in a slice", len(spec.Devices), resourceapi.ResourceSliceMaxDevices)
	}
	for i, device := range spec.Devices {
		if device.Name == "" || slices.ContainsFunc(spec.Devices[:i], func(d resourceapi.Device) bool { return d.Name == device.Name }) {
			return v.Get("devices").Errorf("device %d needs a name of its own, not %.80q", i, device.Name)
		}
	}
	return nil
}
