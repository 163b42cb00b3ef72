package allocate

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// thin keeps, of devices that the allocator cannot tell apart, only as many as the slots could take.
// It would otherwise try every set of them before it gave up.
func (j *job) thin(slots []slot, m mask) mask {
	if slices.ContainsFunc(slots, func(s slot) bool { return s.Capacity != nil || len(s.DerivedAttributes) > 0 }) {
		return m
	}
	// A device's looks are the slots that may take it, and what their constraints see of it.
	looks, most := make([]string, len(j.devices)), make([]int, len(j.devices))
	for i := range slots {
		count, constraints := slots[i].least, j.constraintsOn(&slots[i])
		if slots[i].all() {
			count = len(j.devices)
		} else if slices.ContainsFunc(constraints, func(c resourceapi.DeviceConstraint) bool { return c.DistinctAttribute != nil }) {
			count = 1
		}
		for _, d := range m[i] {
			looks[d], most[d] = fmt.Sprint(looks[d], ",", i), most[d]+count
			for _, c := range constraints {
				looks[d] += j.see(trait{d, ptr.Deref(c.MatchAttribute, ptr.Deref(c.DistinctAttribute, ""))})
			}
		}
	}
	type kind struct {
		slice *resourceapi.ResourceSlice
		looks string
	}
	seen, kept := map[kind]int{}, make([]bool, len(j.devices))
	for i := range j.devices {
		d := &j.devices[i]
		if kept[i] = d.shareable() || len(d.ConsumesCounters) > 0; !kept[i] {
			k := kind{d.Slice, looks[i]}
			seen[k]++
			kept[i] = seen[k] <= most[i]
		}
	}
	thinned := make(mask, len(m))
	for i := range m {
		thinned[i] = keep(m[i], func(d int) bool { return kept[d] })
	}
	return thinned
}

func (j *job) constraintsOn(s *slot) []resourceapi.DeviceConstraint {
	parent, _, _ := strings.Cut(s.name, "/")
	return slices.DeleteFunc(slices.Clone(j.pending[s.claim].spec.Devices.Constraints), func(c resourceapi.DeviceConstraint) bool {
		return len(c.Requests) > 0 && !slices.Contains(c.Requests, parent) && !slices.Contains(c.Requests, s.name)
	})
}

// trait is an attribute of a device.
type trait struct {
	device    int
	attribute resourceapi.FullyQualifiedName
}

// see returns a text that is equal for equal values.
func (j *job) see(t trait) string {
	if j.traits[t] == "" {
		// A driver may leave its own domain out of a name.
		d := &j.devices[t.device]
		bare := strings.TrimPrefix(string(t.attribute), d.Slice.Spec.Driver+"/")
		text, _ := json.Marshal([]resourceapi.DeviceAttribute{ // Nothing in them can fail.
			d.Attributes[resourceapi.QualifiedName(t.attribute)], d.Attributes[resourceapi.QualifiedName(bare)],
		})
		j.traits[t] = string(text)
	}
	return j.traits[t]
}
